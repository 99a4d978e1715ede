/* A sysfs tree of our own, with the files as Linux 6.12 writes them. */
#include "common/text.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/provider/verbs/sysfs.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROOT "infiniband"

static void make_parents(char *path)
{
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static void put(const char *directory, const char *name, const char *text)
{
    char path[PATH_MAX];

    rfs_text_format(path, sizeof(path), "%s/%s", directory, name);
    make_parents(path);
    scratch_write(path, text, strlen(text));
}

static void add_port(const char *directory, const char *layer, const char *state, const char *rate)
{
    put(directory, "link_layer", layer);
    put(directory, "state", state);
    put(directory, "rate", rate);
}

static const struct {
    const char *layer;
    const char *state;
    const char *rate;
    struct rfs_port_traits traits;
} ports[] = {
    { "InfiniBand\n", "4: ACTIVE\n", "800 Gb/sec (4X XDR)\n", { RFS_LAYER_INFINIBAND, 800000 } },
    { "Ethernet\n", "4: ACTIVE\n", "2.5 Gb/sec (1X SDR)\n", { RFS_LAYER_ETHERNET, 2500 } },
    { "Ethernet\n", "1: DOWN\n", "40 Gb/sec (4X QDR)\n", { RFS_LAYER_ETHERNET, 0 } },
    { "Unknown\n", "4: ACTIVE\n", "100 Gb/sec (4X EDR)\n", { RFS_LAYER_UNKNOWN, 100000 } },
};

START_TEST(a_port_has_a_layer_and_a_speed)
{
    struct rfs_port_traits traits;

    add_port(ROOT "/card/ports/2", ports[_i].layer, ports[_i].state, ports[_i].rate);
    traits = rfs_sysfs_port_traits(ROOT, "card", 2);
    ck_assert_int_eq(traits.link_layer, ports[_i].traits.link_layer);
    ck_assert_uint_eq(traits.speed_mbps, ports[_i].traits.speed_mbps);
    ck_assert_uint_eq(rfs_sysfs_port_traits(ROOT, "card", 1).speed_mbps, 0);
}

START_TEST(infiniband_without_an_address_is_sent_to_ucx)
{
    struct rfs_error error;

    add_port(ROOT "/mlx5_0/ports/1", "Ethernet\n", "4: ACTIVE\n", "100 Gb/sec (4X EDR)\n");
    add_port(ROOT "/mlx5_1/ports/1", "InfiniBand\n", "2: INIT\n", "400 Gb/sec (4X NDR)\n");
    add_port(ROOT "/mlx5_2/ports/1", "InfiniBand\n", "4: ACTIVE\n", "400 Gb/sec (4X NDR)\n");
    ck_assert_int_eq(rfs_sysfs_suggest_ucx(ROOT, "mlx5_0:mlx5_1", true, &error), 0);
    ck_assert_int_eq(rfs_sysfs_suggest_ucx(ROOT, NULL, false, &error), 0);
    ck_assert_int_eq(rfs_sysfs_suggest_ucx(ROOT, NULL, true, &error), -ENODEV);
    ck_assert_ptr_nonnull(strstr(error.message, "transport=ucx"));
    ck_assert_ptr_nonnull(strstr(error.message, "UCX_NET_DEVICES=mlx5_2:1"));
}

START_TEST(efa_is_known_by_its_driver)
{
    struct rfs_sysfs_device devices[RFS_MAX_SYSFS_DEVICES];
    char link[] = ROOT "/rdmap79s0/device/driver";
    struct rfs_error error;

    make_parents(link);
    ck_assert_int_eq(symlink("../../bus/pci/drivers/efa", link), 0);
    put(ROOT "_verbs/uverbs0", "ibdev", "rdmap79s01\n");
    put(ROOT "_verbs/uverbs3", "ibdev", "rdmap79s0\n");
    ck_assert_uint_eq(rfs_sysfs_list_devices(ROOT, NULL, devices), 1);
    ck_assert_str_eq(devices[0].uverbs, "uverbs3");
    ck_assert_int_eq(rfs_sysfs_suggest_ucx(ROOT, NULL, false, &error), -ENODEV);
    ck_assert_ptr_nonnull(strstr(error.message, "rdmap79s0 is an EFA device"));
    ck_assert_ptr_nonnull(strstr(error.message, "transport=ucx"));
}

RFS_TESTS(sysfs)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_loop_test(tests, a_port_has_a_layer_and_a_speed, 0, RFS_COUNT_OF(ports));
    tcase_add_test(tests, infiniband_without_an_address_is_sent_to_ucx);
    tcase_add_test(tests, efa_is_known_by_its_driver);
}
