#include "fs/mount/setup/log_writer.h"

#include "common/log.h"
#include "tests/unit/suites.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGES = 2000 };

START_TEST(every_message_is_written_in_order_or_counted)
{
    int saved = dup(STDERR_FILENO);
    long written = 0;
    char line[200];
    FILE *log;
    int ends[2];

    ck_assert_int_eq(pipe(ends), 0);
    fcntl(ends[1], F_SETPIPE_SZ, 1);
    dup2(ends[1], STDERR_FILENO);
    rfs_log_writer_start();
    for (int i = 0; i < MESSAGES; i++)
        rfs_log("%0100d", i);

    log = fdopen(ends[0], "r");
    while (fgets(line, sizeof(line), log) && !strstr(line, "dropped"))
        ck_assert_int_eq(strtol(strchr(line, ' '), NULL, 10), written++);
    ck_assert_int_eq(strtol(strchr(line, ' '), NULL, 10), MESSAGES - written);
    rfs_log("again");
    ck_assert_ptr_nonnull(strstr(fgets(line, sizeof(line), log), "again"));
    dup2(saved, STDERR_FILENO);
    (void)fclose(log);
}
END_TEST

RFS_TESTS(log_writer)
{
    tcase_add_test(tests, every_message_is_written_in_order_or_counted);
}
