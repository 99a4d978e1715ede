#include "tests/unit/assertions.h"
#include "tests/unit/suites.h"
#include "transport/provider/fault.h"

#include <errno.h>

static struct rfs_fault fault;
static struct rfs_error error;

static int parse(const char *text)
{
    json_t *request = json_from(text);
    int result = rfs_fault_parse(request, &fault, &error);

    json_decref(request);
    return result;
}

START_TEST(each_field_is_read)
{
    ck_assert_int_eq(parse("{'cmd':'fault', 'kind':'delay', 'link':3, 'delay_us':10000}"), 0);
    ck_assert(fault.kind == RFS_FAULT_DELAY && fault.link == 3 && fault.delay_us == 10000);
    ck_assert_uint_eq(fault.count, RFS_UNTIL_CLEARED);
    ck_assert_int_eq(parse("{'kind':'post_error', 'link':'all', 'errno':'EAGAIN', 'count':2}"), 0);
    ck_assert(fault.link == RFS_ALL_LINKS && fault.post_errno == EAGAIN && fault.count == 2);
    ck_assert_int_eq(
        parse("{'kind':'completion', 'link':0, 'status':'GENERAL_ERR', 'synthesize':true}"), 0);
    ck_assert(fault.status == RFS_GENERAL_ERR && fault.synthesize);
    ck_assert_int_eq(parse("{'kind':'clear'}"), 0);
    ck_assert(fault.kind == RFS_FAULT_CLEAR && fault.link == RFS_ALL_LINKS);
}

START_TEST(a_refusal_names_the_field)
{
    static const char *const refusals[][2] = {
        { "{'link':0}", "needs \"kind\"" },
        { "{'kind':'melt', 'link':0}", "\"melt\" for \"kind\"" },
        { "{'kind':'stall'}", "needs \"link\"" },
        { "{'kind':'stall', 'link':-1}", "-1 for \"link\"" },
        { "{'kind':'clear', 'link':'0'}", "\"0\" for \"link\"" },
        { "{'kind':'stall', 'link':0, 'count':0}", "0 for \"count\"" },
        { "{'kind':'stall', 'link':0, 'delay_us':1}", "no field \"delay_us\"" },
        { "{'kind':'delay', 'link':0}", "needs \"delay_us\"" },
        { "{'kind':'delay', 'link':0, 'delay_us':1.5}", "1.5 for \"delay_us\"" },
        { "{'kind':'post_error', 'link':0, 'errno':'EWHAT'}", "\"EWHAT\" for \"errno\"" },
        { "{'kind':'completion', 'link':0, 'status':'SUCCESS'}", "for \"status\"" },
        { "{'kind':'completion', 'link':0, 'status':'FATAL_ERR', 'synthesize':1}",
          "true or false" },
    };

    for (size_t i = 0; i < RFS_COUNT_OF(refusals); i++)
        assert_failed(parse(refusals[i][0]), &error, refusals[i][1]);
}

RFS_TESTS(fault_parse)
{
    tcase_add_test(tests, each_field_is_read);
    tcase_add_test(tests, a_refusal_names_the_field);
}
