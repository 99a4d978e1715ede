#include "tests/unit/scratch.h"

#include "common/text.h"

#include <check.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

struct rfs_loop *test_loop;
static char directory[PATH_MAX];

void scratch_set_up(void)
{
    const char *parent = getenv("TMPDIR");

    rfs_text_format(directory, sizeof(directory), "%s/rdmafs-test-XXXXXX",
                    parent ? parent : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(directory));
    ck_assert_int_eq(chdir(directory), 0);
    ck_assert_int_eq(rfs_loop_create(&test_loop), 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void scratch_tear_down(void)
{
    ck_assert_int_eq(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    rfs_loop_destroy(test_loop);
}

static void do_nothing(struct rfs_task *task)
{
    (void)task;
}

void scratch_settle(void)
{
    struct rfs_task wake = { .run = do_nothing };

    rfs_loop_post(test_loop, &wake);
    rfs_loop_turn(test_loop);
}

void scratch_write(const char *name, const void *data, size_t length)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(write(fd, data, length), (ssize_t)length);
    close(fd);
}
