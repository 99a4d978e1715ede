#include "server/session/opens.h"

#include <errno.h>
#include <stdlib.h>

enum { MAX_OPENS_EACH = 65536 };

struct rfs_open *rfs_open_find(struct rfs_client_session *session, uint64_t handle)
{
    return RFS_TABLE_FIND(&session->opens, handle, struct rfs_open, entry);
}

static struct rfs_open *add_open(struct rfs_client_session *session, uint64_t handle,
                                 struct rfs_error *error)
{
    struct rfs_open *open;

    if (session->opens.count - session->inherited_opens >= MAX_OPENS_EACH) {
        rfs_fail(error, RFS_CAPACITY, ENFILE, "a session may have at most %d files open",
                 MAX_OPENS_EACH);
        return NULL;
    }
    open = calloc(1, sizeof(*open));
    if (!open) {
        rfs_fail_memory(error);
        return NULL;
    }
    open->session = session;
    rfs_table_insert(&session->opens, &open->entry, handle);
    return open;
}

static void set_inherited(struct rfs_open *open, bool inherited)
{
    open->session->inherited_opens += (size_t)inherited - open->inherited;
    open->inherited = inherited;
}

struct rfs_open *rfs_open_claim(struct rfs_client_session *session, uint64_t handle, uint64_t id,
                                struct rfs_error *error)
{
    struct rfs_open *open = rfs_open_find(session, handle);

    if (!open)
        open = add_open(session, handle, error);
    if (!open)
        return NULL;
    set_inherited(open, false);
    open->awaits_answer = false;
    open->request_id = id;
    open->requested_us = rfs_now_us();
    return open;
}

static void put_version(struct rfs_open *open)
{
    rfs_list_remove(&open->in_version);
    if (!open->version)
        return;
    if (rfs_list_empty(&open->version->opens))
        open->version->backend->note_unused(open->version);
    rfs_version_put(open->version);
}

/* A new process opens its files again under handles of its own, and each replaces an old one. */
static void close_inherited(struct rfs_client_session *session, struct rfs_version *version)
{
    RFS_LIST_EACH (&version->opens, open, struct rfs_open, in_version) {
        if (open->session == session && open->inherited) {
            rfs_open_close(open);
            return;
        }
    }
}

static void answer(struct rfs_open *open)
{
    struct rfs_version *version = open->version;
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    open->awaits_answer = false;
    rfs_put_attributes(&body, &version->attributes, "");
    rfs_put_hash(&body, &version->digest);
    rfs_put_u8(&body, version->backend->is_being_written(version) ? RFS_OPENED_BEING_WRITTEN : 0);
    if (rfs_hash_known(&version->provenance[0])) {
        rfs_put_hash(&body, &version->provenance[0]);
        rfs_put_hash(&body, &version->provenance[1]);
    }
    rfs_client_session_send(open->session, RFS_REPLY, open->request_id, &body);
    if (open->wants_digest && !rfs_hash_known(&version->digest))
        version->backend->want_digest(version);
}

void rfs_open_complete(struct rfs_open *open, struct rfs_version *version, const char *path)
{
    const struct rfs_root *root = &open->session->root;

    if (!version->model.text[0])
        version->model = rfs_label_of_model(root->export->name, root->below, path);
    put_version(open);
    open->version = version;
    if (open->session->inherited_opens)
        close_inherited(open->session, version);
    rfs_list_append(&version->opens, &open->in_version);
    open->awaits_answer = true;
    if (!version->awaits_digest)
        answer(open);
}

void rfs_open_close(struct rfs_open *open)
{
    set_inherited(open, false);
    put_version(open);
    rfs_table_remove(&open->session->opens, &open->entry);
    free(open);
}

void rfs_opens_close_older(struct rfs_client_session *session, uint64_t than_us)
{
    struct rfs_table_entry *entry = rfs_table_walk(&session->opens, NULL);

    while (entry) {
        struct rfs_open *open = container_of(entry, struct rfs_open, entry);

        entry = rfs_table_walk(&session->opens, entry);
        if (open->requested_us < than_us)
            rfs_open_close(open);
    }
}

/* After owners that died in a row, the earlier ones' opens go as far as the limit requires. */
void rfs_opens_pass_to_new_owner(struct rfs_client_session *session)
{
    struct rfs_table_entry *entry = rfs_table_walk(&session->opens, NULL);

    while (entry) {
        struct rfs_open *open = container_of(entry, struct rfs_open, entry);

        entry = rfs_table_walk(&session->opens, entry);
        open->awaits_answer = false;
        if (open->inherited && (!open->version || session->opens.count > 2 * MAX_OPENS_EACH))
            rfs_open_close(open);
        else
            set_inherited(open, true);
    }
}

void rfs_opens_announce_digest(struct rfs_version *version)
{
    uint8_t bytes[2 * sizeof(struct rfs_hash)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_hash(&body, &version->attributes.version);
    rfs_put_hash(&body, &version->digest);
    RFS_LIST_EACH (&version->opens, open, struct rfs_open, in_version) {
        if (open->awaits_answer)
            answer(open);
        else if (rfs_hash_known(&version->digest))
            rfs_client_session_send(open->session, RFS_NOTICE_DIGEST, open->entry.key, &body);
    }
}
