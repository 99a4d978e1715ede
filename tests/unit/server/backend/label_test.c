#include "server/backend/label.h"
#include "tests/unit/suites.h"

#include <limits.h>
#include <string.h>

static const struct {
    const char *below;
    const char *path;
    const char *model;
} files[] = {
    { ".", "llama/a.bin", "e/llama" },
    { ".", "llama.gguf", "e/llama.gguf" },
    { "team/llama", "a.bin", "e/team/llama" },
    { ".", ".revisions/llama/5f1c/a.bin", "e/llama" },
    { "team", ".revisions/llama/5f1c/unet/a.bin", "e/team/llama" },
    { "team/.revisions/llama/5f1c", "a.bin", "e/team/llama" },
    { ".", "hub/models--org--name/blobs/5f1c", "e/org/name" },
    { "models--gpt2/snapshots/5f1c", "a.bin", "e/gpt2" },
    { ".", "a\nb/c", "e/a\\x0ab" },
};

START_TEST(a_model_is_named_as_its_users_name_it)
{
    ck_assert_str_eq(rfs_label_of_model("e", files[_i].below, files[_i].path).text,
                     files[_i].model);
}

START_TEST(names_that_are_cut_to_the_same_text_are_one_label)
{
    char path[PATH_MAX] = "";
    struct rfs_label first;

    memset(path, 'a', sizeof(path) - 1);
    first = rfs_label_of_model("e", ".", path);
    path[1000] = 'b';
    ck_assert_uint_eq(rfs_label_of_model("e", ".", path).key, first.key);
    path[10] = 'b';
    ck_assert_uint_ne(rfs_label_of_model("e", ".", path).key, first.key);
}

RFS_TESTS(label)
{
    tcase_add_loop_test(tests, a_model_is_named_as_its_users_name_it, 0, RFS_COUNT_OF(files));
    tcase_add_test(tests, names_that_are_cut_to_the_same_text_are_one_label);
}
