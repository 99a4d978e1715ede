#include "common/text.h"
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

RFS_TESTS(link)
{
    tcase_add_test(tests, only_three_statuses_are_path_faults);
    tcase_add_test(tests, statuses_have_the_names_that_verbs_gives_them);
}
