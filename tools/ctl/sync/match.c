/* Finds the files of the source whose bytes are in the destination already.
 *
 * Only equal digests count. Sizes, times and names merely suggest which digests are worth learning.
 */
#include "tools/ctl/sync/sync.h"

#include "common/log.h"
#include "common/units.h"
#include "tools/ctl/compare/digest.h"
#include "tools/ctl/compare/parallel.h"
#include "tools/ctl/core/screen.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A server takes longer over a digest than over sending the file. So before a file of this size is
 * waited for, one block of it is compared. */
#define SAMPLE_FROM (64 * RFS_MIB)

struct batch {
    struct rfs_sync_attempt *attempt;
    struct rfs_sync_file **files;
    size_t count;
    uint64_t bytes;
};

static uint64_t size_and_time(const struct rfs_entry *entry)
{
    return rfs_mix(rfs_mix(entry->size) + (uint64_t)entry->modified.tv_sec) +
           (uint64_t)entry->modified.tv_nsec;
}

static const struct rfs_entry *namesake_of_same_size(const struct rfs_sync_file *file)
{
    RFS_LIST_EACH (&file->names, name, struct rfs_sync_name, in_file) {
        if (name->local_file && name->local->size == file->entry->size)
            return name->local;
    }
    return NULL;
}

/* Whether a block in the middle of the file shows that it is not its local namesake. A file with
 * the same time too is probably equal, and no byte of it should move. */
static bool sample_differs(const struct batch *batch, const struct rfs_sync_file *file,
                           struct rdmafs_file *remote)
{
    const struct rfs_entry *local = namesake_of_same_size(file);
    uint64_t offset = file->entry->size / 2 / RFS_BLOCK_SIZE * RFS_BLOCK_SIZE;
    uint8_t blocks[2][RFS_BLOCK_SIZE];
    struct rfs_error ignored;
    bool differs;
    int fd;

    if (!local || local->size < SAMPLE_FROM || size_and_time(local) == size_and_time(file->entry))
        return false;
    fd = rfs_sync_open_local(batch->attempt->root, local, &ignored);
    if (fd < 0)
        return true;
    differs = pread(fd, blocks[0], RFS_BLOCK_SIZE, (off_t)offset) != RFS_BLOCK_SIZE ||
              rdmafs_pread(remote, blocks[1], RFS_BLOCK_SIZE, offset) != RFS_BLOCK_SIZE ||
              memcmp(blocks[0], blocks[1], RFS_BLOCK_SIZE) != 0;
    close(fd);
    return differs;
}

void rfs_sync_note_digest(const struct rfs_sync_attempt *attempt, struct rfs_sync_file *file,
                          struct rfs_hash digest)
{
    if (rfs_hash_known(&file->digest) || !rfs_hash_known(&digest))
        return;
    file->digest = digest;
    rfs_known_add(attempt->known, &file->entry->version, &digest);
}

/* A file whose digest stays unknown is fetched. */
static int learn_source_digest(void *context, size_t index, struct rfs_error *error)
{
    const struct batch *batch = context;
    const struct rfs_copy_reader *reader = batch->attempt->reader;
    struct rfs_sync_file *file = batch->files[index];
    struct rdmafs_file *remote;
    struct rfs_hash digest;
    int result = 0;

    if (rfs_open_listed(reader->client, reader->location->path, file->entry, &remote, error))
        return -error->code;
    digest = rfs_digest_if_known(remote);
    if (!rfs_hash_known(&digest) && !sample_differs(batch, file, remote))
        result = rfs_check_listed(rfs_digest_await(remote, file->entry->size, &digest), file->entry,
                                  error);
    rdmafs_close(remote);
    rfs_sync_note_digest(batch->attempt, file, digest);
    return result;
}

/* A local file that cannot be read is replaced. One that changes meanwhile gets a new version, so
 * the digest that is recorded for the old one is not used again. */
static int learn_local_digest(void *context, size_t index, struct rfs_error *error)
{
    const struct batch *batch = context;
    struct rfs_sync_file *file = batch->files[index];
    int fd = rfs_sync_open_local(batch->attempt->root, file->entry, error);

    if (fd < 0)
        return fd == -EAGAIN ? fd : 0;
    /* Whoever wrote it may have left its bytes in the page cache, where a power cut loses them. */
    if (rfs_digest_read_local(fd, file->entry->size, -1, &file->digest) == 0 && fdatasync(fd) == 0)
        rfs_known_add(batch->attempt->known, &file->entry->version, &file->digest);
    close(fd);
    return 0;
}

static void add_to_batch(struct batch *batch, struct rfs_sync_file *file)
{
    batch->files[batch->count++] = file;
    batch->bytes += file->entry->size;
}

static void announce(const struct batch *batch, const char *where)
{
    const struct rfs_copy_progress *progress = batch->attempt->progress;

    if (batch->count && (progress->logs || progress->draws))
        rfs_log("checking %zu file%s, %s, %s", batch->count, rfs_plural(batch->count),
                rfs_size_text(batch->bytes).text, where);
}

static int compare_sizes(const void *a, const void *b)
{
    uint64_t first = (*(struct rfs_sync_file *const *)a)->entry->size;
    uint64_t second = (*(struct rfs_sync_file *const *)b)->entry->size;

    return (first > second) - (first < second);
}

/* `displaced` has the local files that may have been moved, by their size and time. */
static int learn_source_digests(struct batch *batch, const struct rfs_table *displaced,
                                struct rfs_error *error)
{
    size_t small = 0;

    RFS_LIST_EACH (&batch->attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        if (rfs_hash_known(&file->digest) ||
            !(namesake_of_same_size(file) || rfs_table_find(displaced, size_and_time(file->entry))))
            continue;
        add_to_batch(batch, file);
        small += file->entry->size <= RFS_DIGEST_SMALL_FILE;
    }
    announce(batch, "on the source");
    qsort(batch->files, batch->count, sizeof(struct rfs_sync_file *), compare_sizes);
    if (rfs_parallel_run(small, learn_source_digest, batch, error))
        return -error->code;
    for (size_t i = small; i < batch->count; i++) {
        if (learn_source_digest(batch, i, error))
            return -error->code;
    }
    return 0;
}

static int learn_local_digests(struct batch *batch, const struct rfs_table *displaced,
                               struct rfs_error *error)
{
    RFS_LIST_EACH (&batch->attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        struct rfs_sync_file *moved =
            RFS_TABLE_FIND(displaced, size_and_time(file->entry), struct rfs_sync_file, by_content);

        if (!rfs_hash_known(&file->digest))
            continue;
        for (; moved && !moved->needs_digest;
             moved = RFS_TABLE_FIND_NEXT(moved, struct rfs_sync_file, by_content))
            moved->needs_digest = true;
        RFS_LIST_EACH (&file->names, name, struct rfs_sync_name, in_file) {
            if (name->local_file && name->local->size == file->entry->size)
                name->local_file->needs_digest = true;
        }
    }
    RFS_LIST_EACH (&batch->attempt->local_files, file, struct rfs_sync_file, in_attempt) {
        if (file->needs_digest && !rfs_hash_known(&file->digest))
            add_to_batch(batch, file);
    }
    announce(batch, "here");
    batch->attempt->found_new_files = batch->count > 0;
    return rfs_parallel_run(batch->count, learn_local_digest, batch, error);
}

static size_t recall_digests(struct rfs_known *known, struct rfs_list *files)
{
    static const struct rfs_hash no_extents[1];
    size_t count = 0;

    RFS_LIST_EACH (files, file, struct rfs_sync_file, in_attempt) {
        file->digest = file->entry->size ? rfs_known_find(known, &file->entry->version)
                                         : rfs_content_digest(no_extents, 0);
        count++;
    }
    return count;
}

static int learn_digests(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    size_t most = recall_digests(attempt->known, &attempt->source_files) +
                  recall_digests(attempt->known, &attempt->local_files);
    struct rfs_sync_file **files = calloc(most + 1, sizeof(struct rfs_sync_file *));
    struct rfs_table displaced = { 0 };
    int result;

    if (!files)
        return rfs_fail_memory(error);
    if (json_object_size(attempt->busy) == 0)
        rfs_known_compact(attempt->known);
    RFS_LIST_EACH (&attempt->local_files, file, struct rfs_sync_file, in_attempt) {
        if (file->is_displaced)
            rfs_table_insert(&displaced, &file->by_content, size_and_time(file->entry));
    }
    result = learn_source_digests(&(struct batch){ .attempt = attempt, .files = files }, &displaced,
                                  error);
    if (result == 0)
        result = learn_local_digests(&(struct batch){ .attempt = attempt, .files = files },
                                     &displaced, error);
    rfs_table_clear(&displaced, NULL);
    free(files);
    return result;
}

/* The attributes of an inode may change only if no other name of it would see that, since such a
 * name may be outside the destination. */
static bool may_keep(const struct rfs_sync_file *file, const struct rfs_sync_file *local)
{
    uint32_t own_names = 0;

    if (local->is_kept || local->volume != file->volume)
        return false;
    if (rfs_sync_has_attributes(local->entry, file->entry))
        return true;
    RFS_LIST_EACH (&file->names, name, struct rfs_sync_name, in_file)
        own_names += name->local_file == local;
    return own_names == local->entry->links;
}

static void consider_match(struct rfs_sync_file *file, struct rfs_sync_file *local,
                           bool may_be_kept)
{
    if (file->keeps_match || !local || !rfs_hash_known(&file->digest) ||
        !rfs_hash_equal(&file->digest, &local->digest))
        return;
    file->match = local;
    file->keeps_match = may_be_kept && may_keep(file, local);
    local->is_matched = true;
    local->is_kept |= file->keeps_match;
}

/* Files under their own names choose first, so that no other takes their inodes. */
static void choose_matches(struct rfs_sync_attempt *attempt)
{
    struct rfs_table spare = { 0 }; /* local files that nothing keeps, by digest */

    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        RFS_LIST_EACH (&file->names, name, struct rfs_sync_name, in_file)
            consider_match(file, name->local_file, true);
    }
    RFS_LIST_EACH (&attempt->local_files, local, struct rfs_sync_file, in_attempt) {
        if (!local->is_kept && rfs_hash_known(&local->digest))
            rfs_table_insert(&spare, &local->by_content, rfs_hash_key(&local->digest));
    }
    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        struct rfs_sync_file *local =
            RFS_TABLE_FIND(&spare, rfs_hash_key(&file->digest), struct rfs_sync_file, by_content);

        if (!local)
            continue;
        consider_match(file, local, local->is_displaced);
        if (local->is_kept)
            rfs_table_remove(&spare, &local->by_content);
    }
    rfs_table_clear(&spare, NULL);
}

int rfs_sync_match(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    if (learn_digests(attempt, error))
        return -error->code;
    choose_matches(attempt);
    return 0;
}
