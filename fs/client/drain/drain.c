#include "fs/client/drain/drain.h"

#include "fs/cache/cache.h"
#include "fs/client/core/context.h"
#include "fs/client/file/open.h"
#include "fs/client/file/source.h"
#include "fs/client/lag/lag.h"
#include "fs/client/names/model.h"

#include <stdlib.h>
#include <string.h>

#define CHECK_WHILE_MOVING_US (25 * RFS_MILLISECOND)
#define CHECK_EVERY_US (500 * RFS_MILLISECOND)
/* The longest pause between two dials to a server that is away, and time for a handshake. */
#define NEXT_DIAL_US (4 * RFS_SECOND)

/* What the client has to say to one server. The nodes are the first of their kinds, or NULL. */
struct report {
    uint8_t flags;
    const struct rfs_node *needed;
    const struct rfs_node *moving;
    const struct rfs_node *stranded;
};

static bool is_leaving(const struct rfs_replica *replica)
{
    return replica->peer.session.up && replica->peer.session.draining;
}

static void note_moving(struct report *report, const struct rfs_node *node)
{
    report->flags |= RFS_DRAIN_MOVING;
    if (!report->moving)
        report->moving = node;
}

/* In a rolling restart, a drain may begin before the client knows that the last server is back. */
static bool may_come_up(const struct rfs_replica *replica)
{
    const struct rfs_session *session = &replica->peer.session;

    if (!session->draining)
        return rfs_session_is_connecting(session);
    return !session->up && rfs_now_us() - replica->client->replicas->changed_us < NEXT_DIAL_US;
}

/* Two replicas may be one server at two addresses. */
static void count_other_servers(const struct rfs_replica *replica, struct report *report)
{
    const struct rfs_replicas *replicas = replica->client->replicas;
    bool has_other = replicas->unresolved;
    bool is_connecting = false;

    for (size_t i = 0; i < replicas->count; i++) {
        const struct rfs_session *other = &replicas->each[i]->peer.session;

        if (rfs_hash_equal(&other->server_identity, &replica->peer.session.server_identity))
            continue;
        if (rfs_replica_stays(replicas->each[i]))
            return;
        has_other = true;
        is_connecting |= may_come_up(replicas->each[i]);
    }
    if (is_connecting)
        report->flags |= RFS_DRAIN_MOVING;
    else
        report->flags |= has_other ? RFS_DRAIN_NEEDS_SERVER : RFS_DRAIN_ONLY_SERVER;
}

static bool needs_a_server(const struct rfs_file *file)
{
    return rfs_file_reader_count(file) > 0 && file->size > 0 && !file->is_resident &&
           !(file->cache_entry && !file->overwritten &&
             rfs_cache_stored(file->cache_entry) == file->size);
}

static bool relies_on(const struct rfs_file *file, const struct rfs_replica *replica)
{
    const struct rfs_source *source = rfs_file_source_on(file, replica, false);

    return rfs_hash_equal(&file->node->server, &replica->peer.session.server_identity) ||
           (source && rfs_source_proven(source));
}

static void move_files(const struct rfs_replica *replica, struct report *report)
{
    RFS_LIST_EACH (&replica->client->open_files->all, file, struct rfs_file, in_open_files) {
        enum rfs_departure_state departure =
            relies_on(file, replica) ? rfs_file_leave_draining(file) : RFS_LEFT;

        if (departure == RFS_LEAVING)
            note_moving(report, file->node);
        if (departure == RFS_CANNOT_LEAVE && !report->needed && needs_a_server(file))
            report->needed = file->node;
    }
}

/* A model that is not retained chooses afresh at its next use. */
static void move_models(const struct rfs_replica *replica, struct report *report)
{
    struct rfs_client *client = replica->client;

    for (struct rfs_table_entry *entry = NULL;
         (entry = rfs_table_walk(&client->nodes->by_id, entry));) {
        struct rfs_node *node = container_of(entry, struct rfs_node, by_id);

        if (!node->directory || !node->directory->model || !rfs_node_is_retained(node) ||
            !rfs_directory_relies_on(node->directory, &replica->peer.session.server_identity))
            continue;
        if (rfs_model_leave_draining(node) == RFS_LEAVING)
            note_moving(report, node);
        else if (!report->stranded)
            report->stranded = node;
    }
}

static void send_report(struct rfs_replica *replica, const struct report *report)
{
    const struct rfs_node *named = report->needed ? report->needed : report->moving;
    uint8_t flags = report->flags;
    uint8_t bytes[PATH_MAX + 8];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    char path[PATH_MAX] = "";
    struct rfs_hash hash;

    if (!flags && (report->stranded || replica->drain.only_name)) {
        flags = RFS_DRAIN_ONLY_NAME;
        named = report->stranded;
    }
    if (named)
        rfs_node_path(named, NULL, path);
    rfs_put_u8(&body, flags);
    rfs_put_text(&body, flags == RFS_DRAIN_ONLY_NAME && !named ? replica->drain.only_name : path);
    hash = rfs_hash_of(body.data, body.used);
    if (rfs_hash_equal(&hash, &replica->drain.reported))
        return;
    replica->drain.reported = hash;
    rfs_session_send(&replica->peer.session, RFS_DRAIN_REPORT, replica->drain.number, &body);
}

/* Returns whether something is still moving. */
static bool leave(struct rfs_drains *drains, struct rfs_replica *replica)
{
    struct report report = { 0 };

    count_other_servers(replica, &report);
    /* What would be found now is no verdict, since another server may be about to come up. */
    if (!(report.flags & RFS_DRAIN_MOVING)) {
        move_models(replica, &report);
        move_files(replica, &report);
    }
    report.flags |= report.needed ? RFS_DRAIN_NEEDS_FILE : 0;
    if (!rfs_tree_walk_is_over(&drains->walk))
        note_moving(&report, drains->walk.directories[drains->walk.listed]);
    /* Only READs that are under way hold the leases that remain. */
    if (!report.flags) {
        rfs_leases_recall(&replica->leases);
        report.flags |= replica->leases.count ? RFS_DRAIN_MOVING : 0;
    }
    send_report(replica, &report);
    return report.flags & RFS_DRAIN_MOVING;
}

static void check(struct rfs_timer *timer)
{
    struct rfs_drains *drains = container_of(timer, struct rfs_drains, check);
    const struct rfs_replicas *replicas = drains->client->replicas;
    uint64_t pause_us = RFS_NEVER;
    bool any_draining = false;

    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_replica *replica = replicas->each[i];

        any_draining |= replica->peer.session.draining;
        if (!is_leaving(replica) || !replica->drain.number)
            continue;
        if (leave(drains, replica))
            pause_us = CHECK_WHILE_MOVING_US;
        pause_us = rfs_min(pause_us, CHECK_EVERY_US);
    }
    if (pause_us != RFS_NEVER)
        rfs_timer_advance(drains->client->loop, timer, rfs_now_us() + pause_us);
    else if (any_draining)
        rfs_tree_walk_stop(&drains->walk);
    else
        rfs_tree_walk_clear(&drains->walk);
}

/* Another relay of its group has all of a relay's names. */
static bool may_have_names_of_its_own(const struct rfs_replica *replica)
{
    const struct rfs_replicas *replicas = replica->client->replicas;
    const struct rfs_hash *upstream = &replica->peer.session.upstream;

    for (size_t i = 0; i < replicas->count && rfs_hash_known(upstream); i++) {
        if (rfs_replica_stays(replicas->each[i]) &&
            rfs_hash_equal(upstream, &replicas->each[i]->peer.session.upstream))
            return false;
    }
    return replicas->count > 1;
}

static void check_soon(struct rfs_drains *drains)
{
    rfs_timer_advance(drains->client->loop, &drains->check, rfs_now_us() + CHECK_WHILE_MOVING_US);
}

static void drain_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    struct rfs_drains *drains = container_of(observer, struct rfs_drains, observer);

    check_soon(drains);
    if (!replica->drain.number)
        return;
    if (may_have_names_of_its_own(replica))
        rfs_tree_walk_start(&drains->walk, drains->client->nodes->root);
    /* Another server may have got a file since it was last asked. */
    RFS_LIST_EACH (&drains->client->open_files->all, file, struct rfs_file, in_open_files) {
        rfs_sources_ask_again(file);
        rfs_file_review(file);
    }
}

static void replica_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    struct rfs_drains *drains = container_of(observer, struct rfs_drains, observer);

    (void)replica;
    if (drains->walk.count || rfs_list_linked(&drains->check.in_loop))
        check_soon(drains);
}

static void file_opened_or_closed(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_drains *drains = container_of(observer, struct rfs_drains, observer);

    (void)file;
    if (rfs_list_linked(&drains->check.in_loop))
        check_soon(drains);
}

/* A comparison that has just ended holds only until the next fetch, so it cannot await a check. */
static void file_reviewed(struct rfs_observer *observer, struct rfs_file *file)
{
    struct rfs_drains *drains = container_of(observer, struct rfs_drains, observer);
    const struct rfs_replica *origin =
        rfs_list_linked(&drains->check.in_loop)
            ? rfs_replica_with_identity(file->client->replicas, &file->node->server)
            : NULL;

    if (origin && is_leaving(origin))
        rfs_file_leave_draining(file);
}

static bool all_that_stay_lack(const struct rfs_survey *survey, const char *name)
{
    bool is_lacked = false;

    for (size_t i = 0; i < survey->count; i++) {
        const struct rfs_survey_answer *answer = &survey->answers[i];
        const struct rfs_replica *replica =
            answer->listing || answer->absent
                ? rfs_replica_with_identity(survey->directory->client->replicas, &answer->server)
                : NULL;

        if (!replica || !rfs_replica_stays(replica))
            continue;
        if (!rfs_survey_answer_lacks(answer, name))
            return false;
        is_lacked = true;
    }
    return is_lacked;
}

static void find_only_name(const struct rfs_survey *survey, const struct rfs_listing *listing,
                           struct rfs_replica *replica)
{
    struct rfs_lookup_result entry;
    char path[PATH_MAX];

    for (size_t i = 0; i < listing->count && !replica->drain.only_name; i++) {
        rfs_listing_entry(listing, i, &entry);
        if (rfs_is_store_content(&entry) && all_that_stay_lack(survey, entry.name) &&
            rfs_node_path(survey->directory, entry.name, path) == 0)
            replica->drain.only_name = strdup(path);
    }
}

static void surveyed(struct rfs_observer *observer, struct rfs_survey *survey)
{
    struct rfs_drains *drains = container_of(observer, struct rfs_drains, observer);

    if (rfs_tree_walk_is_over(&drains->walk) || survey->partial)
        return;
    for (size_t i = 0; i < survey->count; i++) {
        const struct rfs_listing *listing = survey->answers[i].listing;
        struct rfs_replica *replica =
            listing ? rfs_replica_with_identity(drains->client->replicas, &listing->server) : NULL;

        if (replica && is_leaving(replica))
            find_only_name(survey, listing, replica);
    }
}

void rfs_drains_init(struct rfs_drains *drains, struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .drain_changed = drain_changed,
                                                 .replica_changed = replica_changed,
                                                 .replica_removed = replica_changed,
                                                 .file_opened = file_opened_or_closed,
                                                 .file_closed = file_opened_or_closed,
                                                 .file_reviewed = file_reviewed,
                                                 .directory_surveyed = surveyed };

    drains->client = client;
    drains->check.fire = check;
    rfs_observer_attach(&drains->observer, client, &ops);
}

void rfs_drains_stop(struct rfs_drains *drains)
{
    rfs_observer_detach(&drains->observer);
    rfs_timer_stop(&drains->check);
    rfs_tree_walk_clear(&drains->walk);
}
