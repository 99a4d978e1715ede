#include "fs/mount/recovery/log_buffer.h"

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

static int map(struct rfs_log_buffer_file *file, size_t size)
{
    void *bytes = file->bytes ? mremap(file->bytes, file->size, size, MREMAP_MAYMOVE)
                              : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);

    if (bytes == MAP_FAILED)
        return -errno;
    file->bytes = bytes;
    file->size = size;
    return 0;
}

static void unmap(struct rfs_log_buffer_file *file)
{
    if (file->bytes)
        munmap(file->bytes, file->size);
    file->bytes = NULL;
    file->size = 0;
}

static void empty(struct rfs_log_buffer_file *file)
{
    unmap(file);
    /* Failing only leaves the memory in use. */
    if (ftruncate(file->fd, 0))
        return;
}

int rfs_log_buffer_open(struct rfs_log_buffer *buffer, const int *fds, _Atomic uint64_t *head)
{
    uint64_t word = atomic_load(head);
    struct stat status;

    *buffer = (struct rfs_log_buffer){ .head = head,
                                       .files = { { .fd = fds[0] }, { .fd = fds[1] } },
                                       .current = (word & SECOND_FILE) != 0,
                                       .used = word & LOST ? 0 : word & ~SECOND_FILE,
                                       .lost = (word & LOST) != 0 };
    if (buffer->used == 0)
        return 0;
    if (fstat(fds[buffer->current], &status) || (size_t)status.st_size < buffer->used)
        return -EPROTO;
    return map(&buffer->files[buffer->current], buffer->used);
}

void rfs_log_buffer_close(struct rfs_log_buffer *buffer)
{
    unmap(&buffer->files[0]);
    unmap(&buffer->files[1]);
}

struct rfs_decoder rfs_log_buffer_read(const struct rfs_log_buffer *buffer)
{
    return (struct rfs_decoder){ .data = buffer->files[buffer->current].bytes,
                                 .left = buffer->used };
}

/* The pages are taken here, where a lack of them is an error and not a SIGBUS. */
static int grow(struct rfs_log_buffer_file *file, size_t min)
{
    size_t size = rfs_divide_up(min + min / 8, GROWTH_STEP) * GROWTH_STEP;

    if (fallocate(file->fd, 0, (off_t)file->size, (off_t)(size - file->size)))
        return -errno;
    return map(file, size);
}

struct rfs_encoder rfs_log_buffer_reserve(struct rfs_log_buffer *buffer, size_t size)
{
    struct rfs_log_buffer_file *file = &buffer->files[buffer->current];

    if (buffer->lost || (buffer->used + size > file->size && grow(file, buffer->used + size)))
        return (struct rfs_encoder){ .failed = true };
    return (struct rfs_encoder){ .data = file->bytes + buffer->used, .size = size };
}

static void publish(struct rfs_log_buffer *buffer)
{
    uint64_t word = (buffer->current ? SECOND_FILE : 0) | (buffer->lost ? LOST : buffer->used);

    atomic_store_explicit(buffer->head, word, memory_order_release);
}

void rfs_log_buffer_commit(struct rfs_log_buffer *buffer, const struct rfs_encoder *encoder)
{
    assert(encoder->failed || buffer->lost ||
           buffer->used + encoder->used <= buffer->files[buffer->current].size);
    buffer->lost |= encoder->failed;
    if (!buffer->lost)
        buffer->used += encoder->used;
    if (!buffer->rewriting)
        publish(buffer);
}

void rfs_log_buffer_begin_rewrite(struct rfs_log_buffer *buffer)
{
    assert(!buffer->rewriting);
    buffer->current = !buffer->current;
    buffer->used = 0;
    buffer->lost = false;
    buffer->rewriting = true;
    empty(&buffer->files[buffer->current]);
}

void rfs_log_buffer_end_rewrite(struct rfs_log_buffer *buffer)
{
    assert(buffer->rewriting);
    buffer->rewriting = false;
    publish(buffer);
    empty(&buffer->files[!buffer->current]);
}
