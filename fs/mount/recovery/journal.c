#include "fs/mount/recovery/journal.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The head's other bits are the length. */
#define SECOND_FILE ((uint64_t)1 << 63)
#define LOST ((uint64_t)1 << 62)

#define GROWTH_STEP (256 * RFS_KIB)

static int map(struct rfs_journal_file *file, size_t size)
{
    void *bytes = file->bytes ? mremap(file->bytes, file->size, size, MREMAP_MAYMOVE)
                              : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);

    if (bytes == MAP_FAILED)
        return -errno;
    file->bytes = bytes;
    file->size = size;
    return 0;
}

static void unmap(struct rfs_journal_file *file)
{
    if (file->bytes)
        munmap(file->bytes, file->size);
    file->bytes = NULL;
    file->size = 0;
}

static void empty(struct rfs_journal_file *file)
{
    unmap(file);
    /* Failing only leaves the memory in use. */
    if (ftruncate(file->fd, 0))
        return;
}

int rfs_journal_open(struct rfs_journal *journal, const int *fds, _Atomic uint64_t *head)
{
    uint64_t word = atomic_load(head);
    struct stat status;

    *journal = (struct rfs_journal){ .head = head,
                                     .files = { { .fd = fds[0] }, { .fd = fds[1] } },
                                     .current = (word & SECOND_FILE) != 0,
                                     .used = word & LOST ? 0 : word & ~SECOND_FILE,
                                     .lost = (word & LOST) != 0 };
    if (journal->used == 0)
        return 0;
    if (fstat(fds[journal->current], &status) || (size_t)status.st_size < journal->used)
        return -EPROTO;
    return map(&journal->files[journal->current], journal->used);
}

void rfs_journal_close(struct rfs_journal *journal)
{
    unmap(&journal->files[0]);
    unmap(&journal->files[1]);
}

struct rfs_decoder rfs_journal_read(const struct rfs_journal *journal)
{
    return (struct rfs_decoder){ .data = journal->files[journal->current].bytes,
                                 .left = journal->used };
}

/* The pages are taken here, where a lack of them is an error and not a SIGBUS. */
static int grow(struct rfs_journal_file *file, size_t min)
{
    size_t size = rfs_divide_up(min + min / 8, GROWTH_STEP) * GROWTH_STEP;

    if (fallocate(file->fd, 0, (off_t)file->size, (off_t)(size - file->size)))
        return -errno;
    return map(file, size);
}

struct rfs_encoder rfs_journal_reserve(struct rfs_journal *journal, size_t size)
{
    struct rfs_journal_file *file = &journal->files[journal->current];

    if (journal->lost || (journal->used + size > file->size && grow(file, journal->used + size)))
        return (struct rfs_encoder){ .failed = true };
    return (struct rfs_encoder){ .data = file->bytes + journal->used, .size = size };
}

static void publish(struct rfs_journal *journal)
{
    uint64_t word = (journal->current ? SECOND_FILE : 0) | (journal->lost ? LOST : journal->used);

    atomic_store_explicit(journal->head, word, memory_order_release);
}

void rfs_journal_commit(struct rfs_journal *journal, const struct rfs_encoder *encoder)
{
    assert(encoder->failed || journal->lost ||
           journal->used + encoder->used <= journal->files[journal->current].size);
    journal->lost |= encoder->failed;
    if (!journal->lost)
        journal->used += encoder->used;
    if (!journal->rewriting)
        publish(journal);
}

void rfs_journal_begin_rewrite(struct rfs_journal *journal)
{
    assert(!journal->rewriting);
    journal->current = !journal->current;
    journal->used = 0;
    journal->lost = false;
    journal->rewriting = true;
    empty(&journal->files[journal->current]);
}

void rfs_journal_end_rewrite(struct rfs_journal *journal)
{
    assert(journal->rewriting);
    journal->rewriting = false;
    publish(journal);
    empty(&journal->files[!journal->current]);
}
