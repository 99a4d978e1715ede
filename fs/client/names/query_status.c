/* Asks for a directory's attributes, its identity and its filesystem's space. */
#include "fs/client/names/query_kind.h"

#include "fs/client/core/context.h"

#include <sys/stat.h>

static int decode_own_attributes(struct rfs_query *query, struct rfs_decoder *reply,
                                 struct rfs_error *error)
{
    struct rfs_lookup_result seen;

    if (rfs_query_decode(query, reply, &seen, error))
        return -error->code;
    if (!S_ISDIR(seen.attributes.mode))
        return rfs_fail(error, RFS_IO, ENOTDIR, "it is not a directory");
    rfs_node_refresh(query->subject, &seen);
    return query->subject->directory->swapped;
}

static bool remember_own_attributes(struct rfs_query *query)
{
    return query->subject->checked_us != 0;
}

void rfs_query_refresh(struct rfs_query *query, struct rfs_node *directory)
{
    static const struct rfs_query_kind kind = { .message = RFS_LOOKUP,
                                                .advance = rfs_query_ask_in_turn,
                                                .decode_reply = decode_own_attributes,
                                                .fall_back = remember_own_attributes };

    rfs_query_start(query, &kind, directory, rfs_node_fresh_for_us(directory));
}

/* The attributes are left alone, or they would alternate between two replicas' times. A symlink in
 * the directory's place, as after its first publishing, is a swap too. */
static int decode_confirmation(struct rfs_query *query, struct rfs_decoder *reply,
                               struct rfs_error *error)
{
    struct rfs_directory *directory = query->subject->directory;
    struct rfs_lookup_result seen;

    if (rfs_query_decode(query, reply, &seen, error))
        return -error->code;
    if (rfs_directory_is_contradicted(directory, &seen.server, &seen.attributes.inode,
                                      seen.asked_us))
        rfs_node_swap(query->subject);
    if (!directory->swapped)
        rfs_directory_note(directory, &seen.server, &seen.attributes.inode, seen.asked_us);
    return directory->swapped;
}

static bool assume_confirmed(struct rfs_query *query)
{
    (void)query;
    return true;
}

static void advance_confirmation(struct rfs_query *query)
{
    const struct rfs_directory *directory = query->subject->directory;
    const struct rfs_hash *server = directory->model ? &directory->authority : &query->server;
    const struct rfs_directory_copy *copy = rfs_directory_copy_on(directory, server);
    struct rfs_replica *replica =
        rfs_replica_with_identity(query->subject->client->replicas, server);
    bool cannot_say = copy && copy->seen_us && !rfs_hash_known(&copy->inode);

    /* Without the directory on its authority, the next request waits, and one wait is enough. */
    if (rfs_query_directory_state(query) == RFS_MODEL_UNDECIDED &&
        !(directory->model && directory->model->missing))
        rfs_query_wait(query);
    else if (replica && replica->peer.session.up && !cannot_say &&
             !rfs_query_may_skip(query, replica, 0))
        rfs_query_send(query, replica);
    else
        rfs_query_finish(query, 0);
}

void rfs_query_confirm(struct rfs_query *query, struct rfs_node *directory,
                       const struct rfs_hash *server)
{
    static const struct rfs_query_kind kind = { .message = RFS_LOOKUP,
                                                .advance = advance_confirmation,
                                                .decode_reply = decode_confirmation,
                                                .fall_back = assume_confirmed,
                                                .optional = true };

    query->server = *server;
    rfs_query_start(query, &kind, directory, false);
}

static int decode_space(struct rfs_query *query, struct rfs_decoder *reply, struct rfs_error *error)
{
    rfs_get_space(reply, &query->space);
    if (reply->failed)
        return rfs_fail_malformed(error, "answer about space");
    query->subject->client->queries->last_space = query->space;
    return 0;
}

static bool remember_space(struct rfs_query *query)
{
    query->space = query->subject->client->queries->last_space;
    return true;
}

void rfs_query_space(struct rfs_query *query, struct rfs_node *any)
{
    static const struct rfs_query_kind kind = { .message = RFS_STATFS,
                                                .advance = rfs_query_ask_in_turn,
                                                .decode_reply = decode_space,
                                                .fall_back = remember_space };

    rfs_query_start(query, &kind, any->client->nodes->root, false);
}
