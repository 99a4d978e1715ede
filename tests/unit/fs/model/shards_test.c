#include "fs/model/shards.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <string.h>

static const char index_text[] =
    "{\"metadata\": {\"total_size\": 12}, \"weight_map\": {\"w\": \"c.st\", \"x\": \"a.st\","
    " \"y\": \"b.st\", \"z\": 7}}";

static char next[NAME_MAX + 1];

static int look_in_index(const char *name, size_t length)
{
    return rfs_shard_after_in_index((const uint8_t *)index_text, length, name, false, next);
}

START_TEST(numbers_count_up_and_keep_their_width)
{
    ck_assert_int_eq(rfs_shard_after_name("model-00009-of-00010.gguf", false, next), 0);
    ck_assert_str_eq(next, "model-00010-of-00010.gguf");
    ck_assert_int_eq(rfs_shard_after_name("1-of-2-mix-9-of-000163.safetensors", false, next), 0);
    ck_assert_str_eq(next, "1-of-2-mix-10-of-000163.safetensors");
}

START_TEST(some_names_have_no_successor)
{
    ck_assert_int_eq(rfs_shard_after_name("model-00004-of-00004.gguf", false, next), -ENOENT);
    ck_assert_int_eq(rfs_shard_after_name("mixture-of-8.gguf", false, next), -ENOTSUP);
    ck_assert_int_eq(rfs_shard_after_name("-of-", false, next), -ENOTSUP);
    ck_assert_int_eq(rfs_shard_after_name("99999999999999999999-of-1", false, next), -ENOTSUP);
}

START_TEST(an_index_gives_its_files_in_sorted_order)
{
    ck_assert_int_eq(look_in_index("a.st", strlen(index_text)), 0);
    ck_assert_str_eq(next, "b.st");
    ck_assert_int_eq(look_in_index("c.st", strlen(index_text)), -ENOENT);
    ck_assert_int_eq(look_in_index("adapter.st", strlen(index_text)), -ENOENT);
}

START_TEST(the_first_can_follow_the_last)
{
    ck_assert_int_eq(rfs_shard_after_name("model-00004-of-00004.gguf", true, next), 0);
    ck_assert_str_eq(next, "model-00000-of-00004.gguf");
    ck_assert_int_eq(rfs_shard_after_in_index((const uint8_t *)index_text, strlen(index_text),
                                              "c.st", true, next),
                     0);
    ck_assert_str_eq(next, "a.st");
}

START_TEST(a_truncated_index_is_refused)
{
    for (size_t length = 0; length < strlen(index_text); length++)
        ck_assert_int_eq(look_in_index("a.st", length), -EBADMSG);
}

RFS_TESTS(shards)
{
    tcase_add_test(tests, numbers_count_up_and_keep_their_width);
    tcase_add_test(tests, some_names_have_no_successor);
    tcase_add_test(tests, an_index_gives_its_files_in_sorted_order);
    tcase_add_test(tests, the_first_can_follow_the_last);
    tcase_add_test(tests, a_truncated_index_is_refused);
}
