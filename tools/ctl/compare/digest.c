#include "tools/ctl/compare/digest.h"

#include "common/clock.h"
#include "tools/ctl/copy/reader.h"
#include "tools/ctl/core/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A server says nothing when it cannot compute a digest. On a network filesystem it begins 2 s
 * after the file's last change. */
#define WAIT_AT_LEAST_US (4 * RFS_SECOND)
#define SLOWEST_BYTES_A_SECOND (32 * RFS_MIB)
#define ASK_AGAIN_US RFS_SECOND
#define SHORTEST_PAUSE_US 200
#define LONGEST_PAUSE_US (20 * RFS_MILLISECOND)

bool rfs_listed_file_changed(int result)
{
    return result == -ESTALE || result == -ENOENT || result == -ENOTDIR || result == -EISDIR;
}

int rfs_check_listed(int result, const struct rfs_entry *entry, struct rfs_error *error)
{
    if (rfs_listed_file_changed(result))
        return rfs_fail(error, RFS_IO, EAGAIN, "%s changed while it was read",
                        entry->path[0] ? entry->path : "the file");
    if (result == -ENOMEM)
        return rfs_fail_memory(error);
    return rfs_copy_reader_check(result, error);
}

int rfs_open_listed(struct rdmafs_client *client, const char *root, const struct rfs_entry *entry,
                    struct rdmafs_file **out, struct rfs_error *error)
{
    struct rdmafs_attributes attributes;
    struct rdmafs_file *file = NULL;
    int result = rdmafs_open(client, rfs_join_path(root, entry->path).text, 0, &file);

    if (result == 0)
        result = rdmafs_fstat(file, &attributes, sizeof(attributes));
    if (result == 0 &&
        memcmp(attributes.version, entry->version.bytes, sizeof(attributes.version)) != 0)
        result = -ESTALE;
    if (result)
        rdmafs_close(file);
    else
        *out = file;
    return rfs_check_listed(result, entry, error);
}

struct rfs_hash rfs_digest_if_known(struct rdmafs_file *file)
{
    struct rdmafs_attributes attributes = { 0 };
    struct rfs_hash digest;

    rdmafs_fstat(file, &attributes, sizeof(attributes));
    memcpy(digest.bytes, attributes.digest, sizeof(digest.bytes));
    return digest;
}

int rfs_digest_await(struct rdmafs_file *file, uint64_t size, struct rfs_hash *digest)
{
    uint64_t limit_us = WAIT_AT_LEAST_US + size / SLOWEST_BYTES_A_SECOND * RFS_SECOND;
    uint64_t started_us = rfs_now_us();
    uint64_t ask_at_us = 0;

    for (;;) {
        uint64_t waited_us = rfs_now_us() - started_us;

        *digest = rfs_digest_if_known(file);
        if (rfs_hash_known(digest) || waited_us >= limit_us)
            return 0;
        if (waited_us >= ask_at_us) {
            /* A read waits for the server to come back, for `timeout`, and opens the file again. */
            int64_t result =
                rdmafs_request_digest(file) ? rdmafs_pread(file, &(char){ 0 }, 1, 0) : 0;

            if (result < 0)
                return (int)result;
            ask_at_us = waited_us + ASK_AGAIN_US;
        }
        usleep((useconds_t)rfs_clamp(waited_us / 4, SHORTEST_PAUSE_US, LONGEST_PAUSE_US));
    }
}

/* Reads from `file`, or without one from `fd`. */
static int read_digest(struct rdmafs_file *file, int fd, uint64_t size, int copy_fd,
                       struct rfs_hash *digest)
{
    struct rfs_hash *hashes = calloc(rfs_extent_count(size) + 1, sizeof(*hashes));
    void *buffer = malloc(rfs_clamp(size, 1, RFS_EXTENT_SIZE));
    int result = hashes && buffer ? 0 : -ENOMEM;

    for (uint64_t extent = 0; result == 0 && extent < rfs_extent_count(size); extent++) {
        uint32_t length = rfs_extent_length(size, extent);
        uint64_t offset = extent * RFS_EXTENT_SIZE;
        int64_t got = file ? rdmafs_pread(file, buffer, length, offset)
                           : pread(fd, buffer, length, (off_t)offset);

        if (got < 0) {
            result = file ? (int)got : -errno;
        } else if (got < length) {
            result = -ESTALE;
        } else {
            hashes[extent] = rfs_hash_of(buffer, length);
            result = copy_fd < 0 ? 0 : rfs_write_all(copy_fd, buffer, length);
        }
    }
    if (result == 0)
        *digest = rfs_content_digest(hashes, size);
    free(buffer);
    free(hashes);
    return result;
}

int rfs_digest_read_remote(struct rdmafs_file *file, uint64_t size, struct rfs_hash *digest)
{
    return read_digest(file, -1, size, -1, digest);
}

int rfs_digest_read_local(int fd, uint64_t size, int copy_fd, struct rfs_hash *digest)
{
    return read_digest(NULL, fd, size, copy_fd, digest);
}
