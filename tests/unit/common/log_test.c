#include "common/clock.h"
#include "common/log.h"
#include "tests/unit/suites.h"

#include <string.h>

struct tally {
    unsigned lines;
    unsigned notes; /* that lines were left out */
};

static void count_line(void *context, const char *line)
{
    struct tally *tally = context;

    if (strstr(line, "too many servers"))
        tally->notes++;
    else
        tally->lines++;
}

START_TEST(news_of_many_servers_gets_a_few_lines_a_second)
{
    const uint64_t start_us = rfs_now_us();
    struct tally tally = { 0 };
    uint64_t seconds;

    rfs_log_redirect(count_line, &tally);
    for (int i = 0; i < 1024; i++)
        rfs_log_sparingly("server %d is down", i);
    rfs_log_redirect(NULL, NULL);
    seconds = (rfs_now_us() - start_us) / RFS_SECOND + 1;
    ck_assert(tally.lines >= 16 && tally.lines <= 16 * seconds);
    ck_assert(tally.notes >= 1 && tally.notes <= seconds);
}

RFS_TESTS(log)
{
    tcase_add_test(tests, news_of_many_servers_gets_a_few_lines_a_second);
}
