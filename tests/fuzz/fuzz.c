#include "tests/fuzz/fuzz.h"

#include "common/text.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WALK_DESCRIPTORS = 8 };

static char scratch[PATH_MAX];

void fuzz_abort(const char *file, int line, const char *condition)
{
    (void)fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

struct rfs_decoder fuzz_take(struct rfs_decoder *input, size_t length)
{
    struct rfs_decoder taken = { .data = input->data, .left = rfs_min(length, input->left) };

    input->data += taken.left;
    input->left -= taken.left;
    return taken;
}

struct rfs_decoder fuzz_take_piece(struct rfs_decoder *input)
{
    return fuzz_take(input, rfs_get_u8(input));
}

uint8_t *fuzz_copy(struct rfs_decoder bytes)
{
    uint8_t *copy = malloc(rfs_max(bytes.left, 1));

    REQUIRE(copy);
    return memcpy(copy, bytes.data, bytes.left);
}

char *fuzz_copy_text(struct rfs_decoder bytes)
{
    char *copy = strndup((const char *)bytes.data, bytes.left);

    REQUIRE(copy);
    return copy;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void fuzz_remove_tree(const char *path)
{
    nftw(path, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
}

static void remove_scratch(void)
{
    fuzz_remove_tree(scratch);
}

void fuzz_enter_scratch(void)
{
    const char *parent = getenv("TMPDIR");

    if (scratch[0])
        return;
    rfs_text_format(scratch, sizeof(scratch), "%s/rdmafs-fuzz-XXXXXX", parent ? parent : "/tmp");
    REQUIRE(mkdtemp(scratch) && chdir(scratch) == 0 && atexit(remove_scratch) == 0);
}

void fuzz_write_file(const char *path, const void *data, size_t length)
{
    int fd = open(path, O_WRONLY | O_CREAT, 0600);

    REQUIRE(fd >= 0 && write(fd, data, length) == (ssize_t)length);
    REQUIRE(ftruncate(fd, (off_t)length) == 0);
    close(fd);
}
