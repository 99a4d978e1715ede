#include "common/text.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"
#include "transport/provider/link.h"

#include <infiniband/verbs.h>

START_TEST(only_three_statuses_are_path_faults)
{
    for (enum rfs_status status = RFS_SUCCESS; status < RFS_STATUS_COUNT; status++)
        ck_assert_int_eq(
            rfs_status_is_path_fault(status),
            rfs_text_lists("WR_FLUSH_ERR,RETRY_EXC_ERR,PORT_DOWN", rfs_status_names[status]));
}

START_TEST(statuses_have_the_names_that_verbs_gives_them)
{
    ck_assert_str_eq(rfs_status_names[IBV_WC_LOC_QP_OP_ERR], "LOC_QP_OP_ERR");
    ck_assert_str_eq(rfs_status_names[IBV_WC_WR_FLUSH_ERR], "WR_FLUSH_ERR");
    ck_assert_str_eq(rfs_status_names[IBV_WC_REM_ACCESS_ERR], "REM_ACCESS_ERR");
    ck_assert_str_eq(rfs_status_names[IBV_WC_RETRY_EXC_ERR], "RETRY_EXC_ERR");
    ck_assert_str_eq(rfs_status_names[IBV_WC_GENERAL_ERR], "GENERAL_ERR");
}

static unsigned chains;
static unsigned reads_sent;

static void count_chain(struct rfs_link *link, struct rfs_list *chain)
{
    (void)link;
    chains++;
    while (RFS_LIST_POP(chain, struct rfs_wr, in_queue))
        reads_sent++;
}

START_TEST(the_reads_of_one_turn_leave_in_one_chain)
{
    static const struct rfs_provider_operations operations = { .send = count_chain };
    struct rfs_provider provider = { .operations = &operations, .loop = test_loop };
    struct rfs_link link = { 0 };
    struct rfs_wr reads[4] = { 0 };

    rfs_link_init(&link, &provider, &(struct rfs_connect_params){ 0 });
    for (size_t i = 0; i < 3; i++)
        rfs_link_enqueue(&link, &reads[i]);
    rfs_loop_turn(test_loop);
    ck_assert(chains == 1 && reads_sent == 3);
    rfs_link_enqueue(&link, &reads[3]);
    link.silent = true;
    rfs_loop_turn(test_loop);
    ck_assert_uint_eq(chains, 1);
}

RFS_TESTS(link)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_test(tests, the_reads_of_one_turn_leave_in_one_chain);
    tcase_add_test(tests, only_three_statuses_are_path_faults);
    tcase_add_test(tests, statuses_have_the_names_that_verbs_gives_them);
}
