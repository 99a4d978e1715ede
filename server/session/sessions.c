#include "server/session/session.h"

#include "common/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SWEEP_EVERY_US (500 * RFS_MILLISECOND)

static struct rfs_server *server_of(struct rfs_gate *gate)
{
    return container_of(gate, struct rfs_server, gate);
}

static struct rfs_client_session *find_session(struct rfs_server *server, uint64_t id)
{
    return RFS_TABLE_FIND(&server->sessions, id, struct rfs_client_session, entry);
}

static void holder_send(struct rfs_lease_holder *holder, enum rfs_message type, uint64_t id,
                        const struct rfs_encoder *body)
{
    rfs_client_session_send(container_of(holder, struct rfs_client_session, holder), type, id,
                            body);
}

static void holder_refuse(struct rfs_lease_holder *holder, uint64_t id,
                          const struct rfs_error *error)
{
    rfs_client_session_refuse(container_of(holder, struct rfs_client_session, holder), id, error);
}

static void link_ended(struct rfs_gate *gate, struct rfs_served_link *link)
{
    ((struct rfs_link_slot *)link->owner)->link = NULL;
    server_of(gate)->link_count--;
}

static void end_link(struct rfs_link_slot *slot)
{
    struct rfs_served_link *link = slot->link;

    if (!link)
        return;
    link_ended(&slot->session->server->gate, link);
    link->end(link);
}

static bool admit(struct rfs_gate *gate, const struct rfs_ticket *ticket,
                  struct rfs_served_link *link)
{
    struct rfs_ticket_claim claim = rfs_ticket_read(ticket);
    struct rfs_client_session *session = find_session(server_of(gate), claim.session);
    struct rfs_link_slot *slot;

    if (!session || claim.slot >= RFS_MAX_LINKS || !rfs_ticket_genuine(&session->key, ticket))
        return false;
    slot = &session->link_slots[claim.slot];
    if (claim.serial <= slot->serial)
        return false;
    end_link(slot);
    *slot = (struct rfs_link_slot){ session, link, claim.serial };
    link->owner = slot;
    session->server->link_count++;
    return true;
}

void rfs_client_session_free_if_done(struct rfs_client_session *session)
{
    if (!session->ended || session->disk_requests)
        return;
    rfs_export_put(session->root.export);
    free(session->root.below);
    free(session);
}

/* Links go first, so that no READ meets a slot whose lease has ended. */
static void end_links_and_leases(struct rfs_client_session *session)
{
    for (size_t i = 0; i < RFS_MAX_LINKS; i++)
        end_link(&session->link_slots[i]);
    rfs_lease_holder_drop(&session->holder, true);
}

/* Nobody can use it again. Its files stay open, so that the client's next session finds even those
 * that have lost their names. */
static void dismiss(struct rfs_client_session *session)
{
    if (session->dismissed)
        return;
    if (session->connection)
        rfs_connection_disconnect(session->connection);
    end_links_and_leases(session);
    rfs_table_remove(&session->server->sessions, &session->entry);
    session->dismissed = true;
}

void rfs_client_session_end(struct rfs_client_session *session)
{
    dismiss(session);
    rfs_opens_close_older(session, RFS_NEVER);
    rfs_table_clear(&session->opens, NULL);
    rfs_list_remove(&session->in_server);
    session->ended = true;
    rfs_client_session_free_if_done(session);
}

static bool has_lost_its_key(const struct rfs_client_session *session)
{
    return !rfs_keyring_holds(&session->server->keyring, &session->made_with) ||
           (session->connection && rfs_connection_has_lost_its_key(session->connection));
}

size_t rfs_sessions_review(struct rfs_server *server)
{
    size_t count = server->sessions.count;

    rfs_pending_conns_review(server);
    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        const char *name = session->root.export->name;
        const struct rfs_export *export = rfs_exports_find(&server->exports, name, strlen(name));

        if (!export)
            rfs_client_session_end(session);
        else if (export != session->root.export || has_lost_its_key(session))
            dismiss(session);
    }
    return count - server->sessions.count;
}

/* At the limit, a session whose client has gone away gives way to one whose client is here. */
static int make_room(struct rfs_server *server, struct rfs_error *error)
{
    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        if (server->sessions.count < server->settings.max_sessions)
            break;
        if (!session->connection && !session->dismissed &&
            rfs_now_us() - session->heard_us > RFS_SECOND)
            rfs_client_session_end(session);
    }
    if (server->sessions.count < server->settings.max_sessions)
        return 0;
    return rfs_fail(error, RFS_CAPACITY, EBUSY,
                    "the server is at its limit of %" PRIu64 " sessions; raise --max-sessions",
                    server->settings.max_sessions);
}

struct rfs_client_session *rfs_client_session_create(struct rfs_server *server,
                                                     const struct rfs_channel *channel,
                                                     const char *export_path,
                                                     struct rfs_error *error)
{
    struct rfs_secret random = rfs_secret_random();
    struct rfs_decoder id = { .data = random.bytes, .left = sizeof(random.bytes) };
    struct rfs_client_session *session = calloc(1, sizeof(*session));

    if (!session) {
        rfs_fail_memory(error);
        return NULL;
    }
    if (rfs_root_parse(&server->exports, export_path, &session->root, error) ||
        make_room(server, error)) {
        free(session->root.below);
        free(session);
        return NULL;
    }
    session->server = server;
    session->key = channel->shared;
    session->made_with = channel->key;
    session->root.follows_symlinks = channel->peer_abilities & RFS_FOLLOWS_SYMLINKS;
    rfs_export_get(session->root.export);
    session->holder = (struct rfs_lease_holder){ .send = holder_send, .refuse = holder_refuse };
    rfs_lease_holder_init(&session->holder, &server->lease_manager);
    rfs_list_init(&session->disk_queue);
    rfs_table_insert(&server->sessions, &session->entry, rfs_get_u64(&id) | 1);
    rfs_list_append(&server->session_list, &session->in_server);
    rfs_timer_advance(server->loop, &server->sweep, rfs_now_us() + SWEEP_EVERY_US);
    return session;
}

struct rfs_client_session *rfs_client_session_resume(struct rfs_server *server,
                                                     const struct rfs_channel *channel, uint64_t id,
                                                     const struct rfs_secret *proof)
{
    struct rfs_client_session *session = find_session(server, id);
    struct rfs_secret wanted;

    if (!session)
        return NULL;
    wanted = rfs_secret_derive(&session->key, "resume", &channel->transcript);
    if (!rfs_secret_equal(proof, &wanted))
        return NULL;
    if (session->connection)
        rfs_connection_disconnect(session->connection);
    session->resumed_us = rfs_now_us();
    return session;
}

void rfs_client_session_pass_to_new_owner(struct rfs_client_session *session,
                                          const struct rfs_channel *channel)
{
    end_links_and_leases(session);
    session->inherited_us = session->resumed_us;
    session->root.follows_symlinks = channel->peer_abilities & RFS_FOLLOWS_SYMLINKS;
}

static void sweep_session(struct rfs_client_session *session, uint64_t now)
{
    uint64_t timeout_us = session->server->settings.session_timeout_us;

    if (now - session->heard_us > timeout_us) {
        if (!session->dismissed)
            rfs_log("a session on %s has been silent too long; freeing its links and files",
                    session->root.export->name);
        rfs_client_session_end(session);
    } else if (session->resumed_us && now - session->resumed_us > timeout_us) {
        rfs_opens_close_older(session, session->resumed_us);
        session->resumed_us = 0;
    }
}

static void sweep(struct rfs_timer *timer)
{
    struct rfs_server *server = container_of(timer, struct rfs_server, sweep);
    uint64_t now = rfs_now_us();
    /* After the server itself was stopped, its clients get time to be heard again. */
    bool was_stopped = now - timer->due_us > 2 * SWEEP_EVERY_US;

    RFS_LIST_EACH (&server->session_list, session, struct rfs_client_session, in_server) {
        if (was_stopped)
            session->heard_us = now;
        sweep_session(session, now);
    }
    if (!rfs_list_empty(&server->session_list))
        rfs_timer_start(server->loop, timer, now + SWEEP_EVERY_US);
}

void rfs_sessions_init(struct rfs_server *server)
{
    server->gate = (struct rfs_gate){ server->loop, &server->memory, (uint8_t)server->settings.tos,
                                      admit, link_ended };
    server->sweep.fire = sweep;
    rfs_list_init(&server->session_list);
    rfs_connections_init(server);
}
