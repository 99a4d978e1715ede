#include "fs/client/file/named_copy.h"

#include "fs/client/core/context.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/open.h"
#include "fs/client/file/source_health.h"
#include "fs/client/names/inode.h"
#include "fs/client/names/model.h"

#include <errno.h>

/* How long an open waits for the next step of a comparison, and for links that may be connecting.
 */
#define LONGEST_PAUSE_US (5 * RFS_SECOND)
#define NO_PATH_US (500 * RFS_MILLISECOND)

void rfs_named_copy_abandon(struct rfs_file *file)
{
    const struct rfs_model *model = file->node->parent->directory->model;

    /* A model's failover may be comparing such a source. */
    if (model && model->successor)
        return;
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->by_name)
            rfs_source_destroy(source);
    }
}

/* The ordinary source may hold an earlier version, which the file's readers still need. */
static struct rfs_source *source_for_name(struct rfs_file *file, struct rfs_replica *replica)
{
    struct rfs_source *source = rfs_source_open_soon(file, replica);

    if (!source || (source->state != RFS_SOURCE_REFUSED &&
                    (!rfs_hash_known(&source->attributes.version) ||
                     rfs_hash_equal(&source->attributes.version, &file->node->named.version))))
        return source;
    return rfs_source_open(file, replica, true);
}

/* Readers who can go on with their version must not be moved to one that merely began the same. */
static bool would_move_readers(const struct rfs_source *source, bool is_served)
{
    const struct rfs_file *file = source->file;
    bool has_readers = rfs_file_reader_count(file) > file->opening_count;

    if (!has_readers || !is_served || rfs_hash_known(&file->digest))
        return false;
    return !rfs_source_on_origin(source) || !rfs_inode_identifies(&source->attributes.inode);
}

void rfs_named_copy_adopt(struct rfs_source *source)
{
    struct rfs_source *earlier = rfs_file_source_on(source->file, source->replica, false);

    source->by_name = false;
    rfs_file_change_origin(source);
    if (earlier && earlier != source)
        rfs_source_destroy(earlier);
}

static bool has_prompt_spare(const struct rfs_source *source)
{
    RFS_LIST_EACH (&source->file->sources, other, struct rfs_source, in_file) {
        if (other->replica != source->replica && rfs_source_reachable(other) &&
            rfs_source_delay(other) == RFS_PROMPT)
            return true;
    }
    return false;
}

/* The origin opens its old version even if the name has gone, so that is no answer. A model's copy
 * is on its authority, and has at most been touched. */
static int result_without_the_copy(const struct rfs_file *file, const struct rfs_replica *replica)
{
    struct rfs_node *directory = file->node->parent;

    if (directory->directory->model || !rfs_has_working_replica(directory, replica) ||
        rfs_hash_equal(&file->node->named.server, &file->node->server))
        return 0;
    return -ESTALE;
}

int rfs_named_copy_check(struct rfs_file *file, bool is_served, uint64_t arrived_us)
{
    const struct rfs_hash *server = &file->node->named.server;
    struct rfs_replica *replica =
        rfs_hash_known(server) ? rfs_replica_with_identity(file->client->replicas, server) : NULL;
    struct rfs_source *source =
        replica && replica->peer.session.up ? source_for_name(file, replica) : NULL;

    if (!source)
        return rfs_hash_known(server) ? result_without_the_copy(file, replica) : 0;
    if (source->state == RFS_SOURCE_REFUSED)
        return -ESTALE;
    if (source->state == RFS_SOURCE_OPEN) {
        if (!rfs_source_proven(source) && (!rfs_source_may_match(source) || source->being_written ||
                                           would_move_readers(source, is_served)))
            return -ESTALE;
        if (rfs_source_matches(source)) {
            rfs_named_copy_adopt(source);
            return 0;
        }
        rfs_comparison_start(source);
    }
    /* A new node is always right, and so is the answer to a server that takes too long. But a spare
     * that cannot even open the file, or has no path, is like one that is down. */
    if (has_prompt_spare(source) &&
        (rfs_source_check_delay(source) >= RFS_SLOW ||
         (!replica->peer.has_path && rfs_now_us() - arrived_us >= NO_PATH_US)))
        return rfs_source_on_origin(source) || rfs_source_reachable(source)
                   ? -ESTALE
                   : result_without_the_copy(file, replica);
    return rfs_now_us() - rfs_max(arrived_us, source->heard_us) < LONGEST_PAUSE_US ? -EAGAIN
                                                                                   : -ESTALE;
}
