/* Runs each target on its corpus: lines of a name and an input in hexadecimal. */
#include "common/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/suites.h"

#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    { "client", fuzz_client }, { "csi", fuzz_csi },         { "link", fuzz_link },
    { "model", fuzz_model },   { "options", fuzz_options }, { "server", fuzz_server },
    { "stored", fuzz_stored },
};

static void replay(fuzz_target *run, const char *hex)
{
    size_t size = strcspn(hex, "\n") / 2;
    uint8_t *input = malloc(size + 1);

    REQUIRE(input && sodium_hex2bin(input, size, hex, 2 * size, NULL, NULL, NULL) == 0);
    run(input, size);
    free(input);
}

START_TEST(the_corpus_breaks_no_promise)
{
    char path[PATH_MAX];
    char *line = NULL;
    size_t room = 0;
    int number = 0;
    FILE *corpus;

    rfs_text_format(path, sizeof(path), "tests/fuzz/corpus/%s.txt", targets[_i].name);
    corpus = fopen(path, "r");
    ck_assert_msg(corpus, "there is no %s: run this from the top of the source tree", path);
    while (getline(&line, &room, corpus) > 0) {
        ck_assert_ptr_nonnull(strchr(line, ' '));
        /* A crash is then reported at the corpus's line. */
        _mark_point(path, ++number);
        replay(targets[_i].run, strchr(line, ' ') + 1);
    }
    ck_assert_int_gt(number, 0);
    free(line);
    (void)fclose(corpus);
}

RFS_TESTS(corpus)
{
    tcase_add_loop_test(tests, the_corpus_breaks_no_promise, 0, RFS_COUNT_OF(targets));
}
