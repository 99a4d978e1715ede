#include "fs/client/file/named_copy.h"

#include "fs/client/core/context.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/open.h"

#include <errno.h>

void rfs_named_copy_abandon(struct rfs_file *file)
{
    file->naming_since_us = 0;
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->by_name)
            rfs_source_destroy(source);
    }
}

/* The ordinary source may hold an earlier version, which the file's readers still need. */
static struct rfs_source *source_for_name(struct rfs_file *file, struct rfs_replica *replica)
{
    struct rfs_source *source = rfs_file_source_on(file, replica, false);

    if (!source || (source->state != RFS_SOURCE_REFUSED &&
                    (!rfs_hash_known(&source->attributes.version) ||
                     rfs_hash_equal(&source->attributes.version, &file->node->named.version))))
        return source;
    return rfs_source_open_by_name(file, replica);
}

/* Readers who can go on with their version must not be moved to one that merely began the same. */
static bool would_move_readers(const struct rfs_source *source, bool is_served)
{
    const struct rfs_file *file = source->file;
    bool has_readers = rfs_file_reader_count(file) > file->opening_count;

    if (!has_readers || !is_served || rfs_hash_known(&file->digest))
        return false;
    return !rfs_source_on_origin(source) || !rfs_hash_known(&source->attributes.inode);
}

static void adopt(struct rfs_source *source)
{
    struct rfs_source *earlier = rfs_file_source_on(source->file, source->replica, false);

    source->by_name = false;
    rfs_file_change_origin(source);
    if (earlier && earlier != source)
        rfs_source_destroy(earlier);
}

int rfs_named_copy_check(struct rfs_file *file, bool is_served)
{
    const struct rfs_hash *server = &file->node->named.server;
    struct rfs_replica *replica =
        rfs_hash_known(server) ? rfs_replica_with_identity(file->client->replicas, server) : NULL;
    struct rfs_source *source =
        replica && replica->peer.session.up ? source_for_name(file, replica) : NULL;
    uint64_t now = rfs_now_us();

    if (!source)
        return 0;
    if (!file->naming_since_us)
        file->naming_since_us = now;
    if (source->state == RFS_SOURCE_REFUSED)
        return -ESTALE;
    if (source->state == RFS_SOURCE_OPEN) {
        if (!rfs_source_proven(source) && (!rfs_source_may_match(source) || source->being_written ||
                                           would_move_readers(source, is_served)))
            return -ESTALE;
        if (rfs_source_matches(source)) {
            adopt(source);
            return 0;
        }
        rfs_comparison_start(source);
    }
    /* A new node is always right, and so is the answer to a server that takes too long. */
    return now - rfs_max(file->naming_since_us, source->heard_us) < RFS_SOURCE_DISK_TIMEOUT_US
               ? -EAGAIN
               : -ESTALE;
}
