/* The doctor's judgement of made-up facts, for what needs hardware or another kernel. */
#include "tools/ctl/doctor/doctor.h"

#include "common/admin/stats.h"
#include "common/text.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <string.h>
#include <sys/stat.h>

static struct rfs_doctor doctor;

static void set_up(void)
{
    doctor = (struct rfs_doctor){ .json = true, .findings = json_array(), .loads = json_array() };
}

static void tear_down(void)
{
    json_decref(doctor.findings);
    json_decref(doctor.loads);
}

/* Of the check's last finding. */
static void expect(const char *check, const char *level, const char *words, const char *fix)
{
    const json_t *last = NULL;
    const json_t *finding;
    size_t index;

    json_array_foreach (doctor.findings, index, finding) {
        if (rfs_stats_is(finding, "check", check))
            last = finding;
    }
    ck_assert_str_eq(rfs_stats_text(last, "level"), level);
    ck_assert_msg(strstr(rfs_stats_text(last, "message"), words), "%s",
                  rfs_stats_text(last, "message"));
    ck_assert_msg(strstr(rfs_stats_text(last, "fix"), fix), "%s", rfs_stats_text(last, "fix"));
}

static union rfs_address address_of(const char *host)
{
    union rfs_address address;
    struct rfs_error error;

    ck_assert_int_eq(rfs_address_resolve(host, 0, &address, 1, &error), 1);
    return address;
}

static struct rfs_ports one_port(const char *host)
{
    struct rfs_ports ports = { .each[0].device = "card0", .count = 1, .device_count = 1 };

    ports.each[0].interface.address = address_of(host);
    return ports;
}

static const struct rfs_port_facts healthy = { .device = "card0",
                                               .number = 1,
                                               .state = RFS_PORT_IS_ACTIVE,
                                               .mtu = 4096,
                                               .largest_mtu = 4096,
                                               .interface = "net0" };

START_TEST(infiniband)
{
    struct rfs_ports usable = one_port("10.0.0.1");
    struct rfs_port_facts port = healthy;

    port.kind = RFS_INFINIBAND;
    port.mtu = 2048;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("port", "ok", "card0/1 is active (InfiniBand on net0)", "");
    expect("mtu", "warning", "2048", "subnet manager");
    expect("gid", "ok", "reached as 10.0.0.1", "");

    usable.count = 0;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("gid", "problem", "no IPoIB address", "use transport=ucx");
    doctor.on_ucx = true;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("gid", "note", "no IPoIB address", "UCX_NET_DEVICES=card0:1");
    port.state = RFS_PORT_AWAITS_MANAGER;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("port", "problem", "no subnet manager", "opensm");
    port.state = RFS_PORT_IS_DOWN;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_WARNING);
    expect("port", "warning", "is down", "ibstat card0 1");
}

START_TEST(iwarp_is_not_used)
{
    struct rfs_ports usable = one_port("10.0.0.1");
    struct rfs_port_facts port = healthy;

    port.kind = RFS_IWARP;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("port", "warning", "iWARP, which rdmafs does not use", "RoCE");
    ck_assert_uint_eq(json_array_size(doctor.findings), 1);
}

START_TEST(a_virtual_function_without_a_guid)
{
    struct rfs_ports usable = { .count = 0 };
    struct rfs_port_facts port = healthy;

    port.kind = RFS_ROCE;
    port.lacks_guid = true;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("port", "problem", "no node GUID", "vf N mac");
    ck_assert_uint_eq(json_array_size(doctor.findings), 1);
}

START_TEST(roce_v1)
{
    struct rfs_ports usable = one_port("10.0.0.1");
    struct rfs_port_facts port = healthy;

    port.kind = RFS_ROCE;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("gid", "warning", "no RoCE v2 GID", "firmware");
}

START_TEST(efa_is_not_asked_for_an_address)
{
    struct rfs_ports usable = { .count = 0 };
    struct rfs_port_facts port = healthy;

    port.kind = RFS_EFA;
    rfs_doctor_judge_port(&doctor, &port, &usable, RFS_PROBLEM);
    expect("port", "warning", "EFA", "transport=ucx");
    ck_assert_uint_eq(json_array_size(doctor.findings), 1);
}

START_TEST(a_device_without_a_provider)
{
    struct rfs_sysfs_device device = { .name = "card0", .driver = "bnxt_en" };

    ck_assert(!rfs_doctor_judge_provider(&doctor, &device, &healthy, 1));
    ck_assert(rfs_doctor_judge_provider(&doctor, &device, NULL, 0));
    expect("devices", "problem", "card0 with the driver bnxt_en", "rdma-core");
    device.name[4] = '1';
    ck_assert(rfs_doctor_judge_provider(&doctor, &device, &healthy, 1));
    expect("devices", "warning", "no provider", "rdma-core");
}

START_TEST(arp_in_a_shared_subnet)
{
    struct rfs_ports ports = one_port("10.0.0.1");

    scratch_set_up();
    ports.each[0].interface.netmask = address_of("255.255.255.0");
    ports.each[0].interface.index = if_nametoindex("lo");
    ports.each[ports.count++] = ports.each[0];
    ports.each[1].interface.address = address_of("10.0.0.2");
    rfs_doctor_check_arp(&doctor, ".", &ports);
    ports.each[1].interface.index = INT_MAX;
    ports.each[1].interface.address = address_of("10.0.1.2");
    rfs_doctor_check_arp(&doctor, ".", &ports);
    ck_assert_uint_eq(json_array_size(doctor.findings), 0);

    ports.each[1].interface.address = address_of("10.0.0.2");
    ck_assert_int_eq(mkdir("all", 0700) | mkdir("lo", 0700), 0);
    scratch_write("all/arp_ignore", "2\n", 2);
    rfs_doctor_check_arp(&doctor, ".", &ports);
    expect("arp", "note", "each other", "accept_local=1");
    scratch_write("all/accept_local", "1\n", 2);
    rfs_doctor_check_arp(&doctor, ".", &ports);
    expect("arp", "ok", "only for themselves", "");
    scratch_write("all/arp_ignore", "0\n", 2);
    scratch_write("lo/arp_ignore", "1\n", 2);
    rfs_doctor_check_arp(&doctor, ".", &ports);
    expect("arp", "warning", "10.0.0.2", "arp_ignore=2");
    scratch_tear_down();
}

START_TEST(ports_without_a_rail)
{
    static const struct rfs_rail_rules none;
    static struct rfs_rail_search search;
    struct rfs_ports ports = one_port("10.0.0.1");
    struct rfs_offer offer = { .addresses[0].verbs = true, .count = 1 };

    ports.each[0].interface.netmask = address_of("255.255.255.0");
    offer.addresses[0].address = address_of("fd00::2");
    rfs_pairing_update(&search.pairing, &ports, &offer, &none);
    rfs_doctor_judge_rails(&doctor, &search, RFS_WARNING);
    expect("verbs", "warning", "IPv6 on the other", "one family");

    offer.addresses[0].address = address_of("10.9.0.2");
    rfs_pairing_update(&search.pairing, &ports, &offer, &none);
    rfs_doctor_judge_rails(&doctor, &search, RFS_WARNING);
    expect("verbs", "warning", "10.0.0.1, 10.9.0.2", "ping -I");
    search.rails.count = 1;
    rfs_doctor_judge_rails(&doctor, &search, RFS_WARNING);
    expect("verbs", "note", "reach none", "ping -I");
}

START_TEST(passthrough)
{
    rfs_doctor_judge_passthrough(&doctor, "6.8.12-generic", true);
    expect("passthrough", "note", "cannot", "Linux 6.9");
    rfs_doctor_judge_passthrough(&doctor, "6.12.1", false);
    expect("passthrough", "note", "cannot", "CAP_SYS_ADMIN");
    rfs_doctor_judge_passthrough(&doctor, "7.0", true);
    expect("passthrough", "ok", "allow it", "");
}

START_TEST(an_idle_reader_keeps_no_buffer_busy)
{
    json_t *look = json_pack("{s:{s:[{s:{s:i, s:i, s:i}}]}}", "activity", "loads", "time_us",
                             "buffers", 500, "reader", 300, "cache_disk", 200);

    rfs_doctor_explain_loads(&doctor, look);
    ck_assert_str_eq(rfs_stats_text(json_array_get(doctor.loads, 0), "verdict"), "cache_disk");
    json_decref(look);
}

static const char *fix_for(int reader_us, int delivery_us, int resident_bytes)
{
    json_t *look = json_pack("{s:{s:[{s:i, s:i, s:{s:i, s:i}}]}}", "activity", "loads", "bytes",
                             1000, "resident_bytes", resident_bytes, "time_us", "reader", reader_us,
                             "delivery", delivery_us);

    json_array_clear(doctor.loads);
    rfs_doctor_explain_loads(&doctor, look);
    json_decref(look);
    return rfs_stats_text(json_array_get(doctor.loads, 0), "fix");
}

START_TEST(resident_is_recommended_only_against_copies)
{
    ck_assert_ptr_nonnull(strstr(fix_for(600, 400, 0), "resident=SIZE"));
    ck_assert_ptr_null(strstr(fix_for(900, 100, 0), "resident"));
    ck_assert_ptr_null(strstr(fix_for(600, 400, 1000), "resident"));
}

RFS_TESTS(doctor)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, infiniband);
    tcase_add_test(tests, iwarp_is_not_used);
    tcase_add_test(tests, a_virtual_function_without_a_guid);
    tcase_add_test(tests, roce_v1);
    tcase_add_test(tests, efa_is_not_asked_for_an_address);
    tcase_add_test(tests, a_device_without_a_provider);
    tcase_add_test(tests, arp_in_a_shared_subnet);
    tcase_add_test(tests, ports_without_a_rail);
    tcase_add_test(tests, passthrough);
    tcase_add_test(tests, an_idle_reader_keeps_no_buffer_busy);
    tcase_add_test(tests, resident_is_recommended_only_against_copies);
}
