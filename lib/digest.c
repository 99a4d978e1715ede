/* Asks a server for a file's digest, which a client of one server has no use for by itself. */
#include "lib/library.h"

#include "fs/client/file/source.h"

#include <errno.h>

struct digest_sync_call {
    struct rfs_sync_call call;
    struct rfs_call open;
};

/* The digest itself comes to the source, in a notice. After a failure the caller asks again. */
static void answered(struct rfs_call *open, struct rfs_decoder *reply,
                     const struct rfs_error *error)
{
    (void)reply;
    (void)error;
    rfs_sync_call_finish(&container_of(open, struct digest_sync_call, open)->call, 0);
}

/* An OPEN of a handle that is open already only changes its flags. */
static void start_request(struct rfs_sync_call *call)
{
    struct rfs_call *open = &container_of(call, struct digest_sync_call, call)->open;
    const struct rfs_file *file = call->subject;
    uint8_t bytes[PATH_MAX + 64];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    char path[PATH_MAX];

    if (rfs_hash_known(&file->digest)) {
        rfs_sync_call_finish(call, 0);
        return;
    }
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        struct rfs_session *session = &source->replica->peer.session;

        if (source->state != RFS_SOURCE_OPEN || !session->up || !rfs_source_proven(source) ||
            rfs_node_path(file->node, NULL, path))
            continue;
        rfs_put_u64(&body, source->remote.handle);
        rfs_put_hash(&body, &source->attributes.version);
        rfs_put_u32(&body, RFS_OPEN_WANT_DIGEST);
        rfs_put_text(&body, path);
        rfs_session_call(session, open, RFS_OPEN, &body);
        return;
    }
    rfs_sync_call_finish(call, rfs_fail(&call->error, RFS_NETWORK, ENOTCONN,
                                        "no server has %s open", file->node->name));
}

int rdmafs_request_digest(struct rdmafs_file *file)
{
    struct digest_sync_call request = {
        .call = { .start = start_request, .client = file->client, .subject = file->core },
        .open.done = answered,
    };

    return rfs_sync_call_run(&request.call);
}
