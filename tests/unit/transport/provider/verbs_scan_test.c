#include "tests/unit/addresses.h"
#include "tests/unit/suites.h"
#include "transport/provider/verbs/scan.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>

static struct ibv_gid_entry entry_of(const char *gid, enum ibv_gid_type type, uint32_t interface)
{
    struct ibv_gid_entry entry = { .gid_type = type, .ndev_ifindex = interface };

    ck_assert_int_eq(inet_pton(AF_INET6, gid, entry.gid.raw), 1);
    return entry;
}

static bool serves(struct ibv_gid_entry entry, const struct rfs_interface *interface)
{
    return rfs_gid_serves(&entry, interface);
}

START_TEST(a_roce_gid_is_the_address_on_its_own_interface)
{
    const struct rfs_interface v4 = { .address = address_from("10.0.0.1"), .index = 5 };
    const struct rfs_interface v6 = { .address = address_from("[fd00::1]"), .index = 5 };

    ck_assert(serves(entry_of("::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2, 5), &v4));
    ck_assert(serves(entry_of("::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1, 5), &v4));
    ck_assert(!serves(entry_of("::ffff:10.0.0.2", IBV_GID_TYPE_ROCE_V2, 5), &v4));
    ck_assert(!serves(entry_of("::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2, 6), &v4));
    ck_assert(serves(entry_of("fd00::1", IBV_GID_TYPE_ROCE_V2, 5), &v6));
    ck_assert(!serves(entry_of("fd00::2", IBV_GID_TYPE_ROCE_V2, 5), &v6));
}

START_TEST(an_infiniband_gid_is_in_the_hardware_address)
{
    struct rfs_interface ipoib = { .address = address_from("10.0.0.1"), .is_ipoib = true };
    const struct rfs_interface ethernet = { .address = ipoib.address };

    inet_pton(AF_INET6, "fe80::2:c903:1:1", ipoib.port_gid);
    ck_assert(serves(entry_of("fe80::2:c903:1:1", IBV_GID_TYPE_IB, 0), &ipoib));
    ck_assert(!serves(entry_of("fe80::2:c903:1:2", IBV_GID_TYPE_IB, 0), &ipoib));
    ck_assert(!serves(entry_of("::", IBV_GID_TYPE_IB, 0), &ethernet));
}

RFS_TESTS(verbs_scan)
{
    tcase_add_test(tests, a_roce_gid_is_the_address_on_its_own_interface);
    tcase_add_test(tests, an_infiniband_gid_is_in_the_hardware_address);
}
