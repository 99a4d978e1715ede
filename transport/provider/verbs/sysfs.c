#include "transport/provider/verbs/sysfs.h"

#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE_SIZE = 64, MOST_PORTS = 2 };

static void describe(const char *directory, struct rfs_sysfs_device *device)
{
    char path[PATH_MAX];
    char target[PATH_MAX] = "";

    *device = (struct rfs_sysfs_device){ .name = "" };
    rfs_text_format(device->name, sizeof(device->name), "%s", basename(directory));
    rfs_text_format(path, sizeof(path), "%s/device/driver", directory);
    if (readlink(path, target, sizeof(target) - 1) > 0)
        rfs_text_format(device->driver, sizeof(device->driver), "%s", basename(target));
}

static void find_uverbs(const char *root, struct rfs_sysfs_device *devices, size_t count)
{
    char path[PATH_MAX];
    glob_t found;

    rfs_text_format(path, sizeof(path), "%s_verbs/uverbs*", root);
    if (glob(path, 0, NULL, &found))
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[RFS_DEVICE_NAME_SIZE + 1];

        rfs_text_format(path, sizeof(path), "%s/ibdev", found.gl_pathv[i]);
        if (rfs_read_small_file(path, name, sizeof(name)) <= 0)
            continue;
        name[strcspn(name, "\n")] = '\0';
        for (size_t j = 0; j < count; j++) {
            if (strcmp(devices[j].name, name) == 0)
                rfs_text_format(devices[j].uverbs, sizeof(devices[j].uverbs), "%s",
                                basename(found.gl_pathv[i]));
        }
    }
    globfree(&found);
}

size_t rfs_sysfs_list_devices(const char *root, const char *devices, struct rfs_sysfs_device *out)
{
    char pattern[PATH_MAX];
    size_t count = 0;
    glob_t found;

    rfs_text_format(pattern, sizeof(pattern), "%s/*", root);
    if (glob(pattern, 0, NULL, &found))
        return 0;
    for (size_t i = 0; i < found.gl_pathc && count < RFS_MAX_SYSFS_DEVICES; i++) {
        if (!devices || rfs_text_lists(devices, basename(found.gl_pathv[i])))
            describe(found.gl_pathv[i], &out[count++]);
    }
    globfree(&found);
    find_uverbs(root, out, count);
    return count;
}

/* `line` has LINE_SIZE bytes. */
static bool read_port_file(const char *root, const char *device, unsigned port, const char *name,
                           char *line)
{
    char path[PATH_MAX];

    rfs_text_format(path, sizeof(path), "%s/%s/ports/%u/%s", root, device, port, name);
    return rfs_read_small_file(path, line, LINE_SIZE) > 0;
}

/* The kernel multiplies the active speed by the active width, as in "2.5 Gb/sec (1X SDR)". It knows
 * speeds that an older libibverbs cannot express. strtod would follow the caller's locale. */
static uint32_t parse_rate_mbps(const char *line)
{
    char *rest;
    uint64_t mbps = 1000 * rfs_min(strtoul(line, &rest, 10), UINT16_MAX);

    return (uint32_t)(mbps + (rest[0] == '.' && rest[1] == '5' ? 500 : 0));
}

struct rfs_port_traits rfs_sysfs_port_traits(const char *root, const char *device, unsigned port)
{
    struct rfs_port_traits traits = { 0 };
    char line[LINE_SIZE];

    if (!read_port_file(root, device, port, "link_layer", line))
        return traits;
    if (strstr(line, "InfiniBand"))
        traits.link_layer = RFS_LAYER_INFINIBAND;
    else if (strstr(line, "Ethernet"))
        traits.link_layer = RFS_LAYER_ETHERNET;
    /* A port that is down still shows a rate. */
    if (read_port_file(root, device, port, "state", line) && strstr(line, "ACTIVE") &&
        read_port_file(root, device, port, "rate", line))
        traits.speed_mbps = parse_rate_mbps(line);
    return traits;
}

static bool has_active_infiniband(const char *root, const char *device)
{
    for (unsigned port = 1; port <= MOST_PORTS; port++) {
        struct rfs_port_traits traits = rfs_sysfs_port_traits(root, device, port);

        if (traits.link_layer == RFS_LAYER_INFINIBAND && traits.speed_mbps)
            return true;
    }
    return false;
}

int rfs_sysfs_suggest_ucx(const char *root, const char *devices, bool no_address,
                          struct rfs_error *error)
{
    struct rfs_sysfs_device found[RFS_MAX_SYSFS_DEVICES];
    size_t count = rfs_sysfs_list_devices(root, devices, found);

    for (size_t i = 0; i < count; i++) {
        const char *name = found[i].name;

        if (strcmp(found[i].driver, "efa") == 0)
            return rfs_fail(error, RFS_HARDWARE, ENODEV,
                            "%s is an EFA device, which has no RC queue pairs; " RFS_UCX_ADVICE,
                            name, name);
        if (no_address && has_active_infiniband(root, name))
            return rfs_fail(
                error, RFS_HARDWARE, ENODEV,
                "%s is on InfiniBand without IPoIB, which verbs links need; " RFS_UCX_ADVICE, name,
                name);
    }
    return 0;
}
