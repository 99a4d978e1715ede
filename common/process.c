#include "common/process.h"

#include "common/text.h"
#include "common/version.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int rfs_read_small_file(const char *path, char *text, size_t size)
{
    return rfs_read_small_file_at(AT_FDCWD, path, text, size);
}

int rfs_read_small_file_at(int directory, const char *path, char *text, size_t size)
{
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    size_t used = 0;
    ssize_t length = 1;
    int result;

    if (fd < 0)
        return -errno;
    while (length > 0 && used < size - 1) {
        length = read(fd, text + used, size - 1 - used);
        used += length > 0 ? (size_t)length : 0;
    }
    result = length < 0 ? -errno : (int)used;
    close(fd);
    text[used] = '\0';
    return result;
}

struct rfs_descriptor_link rfs_descriptor_link(int fd)
{
    struct rfs_descriptor_link link;

    rfs_text_format(link.path, sizeof(link.path), "/proc/self/fd/%d", fd);
    return link;
}

int rfs_make_directories(const char *path)
{
    char partial[PATH_MAX];

    if (!rfs_text_format(partial, sizeof(partial), "%s/", path))
        return -ENAMETOOLONG;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0700) && errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return 0;
}

bool rfs_process_capable(int capability)
{
    static const char label[] = "CapEff:";
    char text[4096];
    const char *line;

    /* Only the first user namespace maps all 2^32 - 1 ids. */
    if (rfs_read_small_file("/proc/self/uid_map", text, sizeof(text)) > 0 &&
        !strstr(text, "4294967295"))
        return false;
    if (rfs_read_small_file("/proc/self/status", text, sizeof(text)) <= 0)
        return false;
    line = strstr(text, label);
    return line && (strtoull(line + strlen(label), NULL, 16) >> capability & 1);
}

static uint64_t raise_limit(__rlimit_resource_t resource)
{
    struct rlimit limit = { 0 };

    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
    getrlimit(resource, &limit);
    return limit.rlim_cur;
}

uint64_t rfs_process_lockable(void)
{
    return rfs_process_capable(CAP_IPC_LOCK) ? UINT64_MAX : raise_limit(RLIMIT_MEMLOCK);
}

uint64_t rfs_process_descriptors(void)
{
    return raise_limit(RLIMIT_NOFILE);
}

bool rfs_process_explain(int count, char **arguments, const char *name, void (*print_help)(void))
{
    for (int i = 1; i < count && strcmp(arguments[i], "--") != 0; i++) {
        if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0) {
            print_help();
            return true;
        }
        if (strcmp(arguments[i], "--version") == 0) {
            printf("%s %s\n", name, rfs_version);
            return true;
        }
    }
    return false;
}
