#include "fs/client/file/model_failover.h"

#include "fs/client/core/context.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/named_copy.h"
#include "fs/client/file/open.h"
#include "fs/client/file/source_health.h"
#include "fs/client/names/inode.h"
#include "fs/client/names/model.h"

#include <stdlib.h>
#include <sys/stat.h>

#define ADVANCE_EVERY_US (10 * RFS_MILLISECOND)
/* A successor that makes no progress for this long gives way, even with no rival in sight. */
#define STALL_US (10 * RFS_SECOND)
/* The same for one that has no path for data. Its links may only just be connecting. */
#define NO_PATH_US (2 * RFS_SECOND)

enum { FILES_COMPARED_AT_ONCE = 4 };

/* From the best to the worst. A model is as its worst file. */
enum verdict { MATCHES, PENDING, FAILS, DIFFERS };

/* A file that the failover holds open. */
struct member {
    struct rfs_table_entry by_node;
    struct rfs_file *file;
    struct rfs_source *source; /* on the successor, as of this pass */
    bool reopened; /* on the successor, because its source was from before the failover */
    bool left_out; /* the successor may not read it, and nobody has */
};

struct model_failover {
    struct rfs_node *directory;
    struct rfs_listing *successor;
    struct rfs_table members;
    uint64_t started_us;
    enum rfs_delay delay; /* the successor's worst, as seen in this pass */
    unsigned comparisons; /* under way, as counted in this pass */
    struct rfs_timer advance;
    struct rfs_list in_all;
};

static void close_member(struct rfs_table_entry *entry)
{
    struct member *member = container_of(entry, struct member, by_node);

    rfs_file_close_internal(member->file);
    free(member);
}

static void destroy(struct model_failover *failover)
{
    rfs_timer_stop(&failover->advance);
    rfs_list_remove(&failover->in_all);
    rfs_table_clear(&failover->members, close_member);
    rfs_listing_put(failover->successor);
    rfs_node_put(failover->directory, 1);
    free(failover);
}

/* NULL without memory. */
static struct member *hold_open(struct model_failover *failover, struct rfs_node *node)
{
    struct member *member = RFS_TABLE_FIND(&failover->members, node->id, struct member, by_node);

    if (member)
        return member;
    member = calloc(1, sizeof(*member));
    if (member)
        member->file = rfs_file_open_at_once(node);
    if (!member || !member->file) {
        free(member);
        return NULL;
    }
    rfs_file_mark_internal(member->file);
    rfs_table_insert(&failover->members, &member->by_node, node->id);
    return member;
}

/* A file that is shorter on a half-copied authority is left out. It gets a new node afterwards. */
static bool open_listed_files(struct model_failover *failover)
{
    const struct rfs_listing *files = failover->directory->directory->model->files;
    struct rfs_lookup_result entry;
    struct rfs_lookup_result theirs;
    bool opened = true;

    for (size_t i = 0; files && opened && i < files->count; i++) {
        struct rfs_node *node;

        rfs_listing_entry(files, i, &entry);
        if (!S_ISREG(entry.attributes.mode) || entry.attributes.unexamined ||
            rfs_model_ignores(entry.name) ||
            !rfs_listing_find(failover->successor, entry.name, &theirs) ||
            theirs.attributes.size != entry.attributes.size)
            continue;
        node = rfs_node_adopt(failover->directory, &entry);
        opened = node && (!S_ISREG(node->attributes.mode) || hold_open(failover, node));
        if (node)
            rfs_node_put(node, 1);
    }
    return opened;
}

/* Whether the successor must have this file's bytes. One that both replicas have lost is no part of
 * the model any more, and neither is a hidden one that the successor lacks. */
static bool must_match(const struct model_failover *failover, const struct rfs_node *node)
{
    const struct member *member =
        RFS_TABLE_FIND(&failover->members, node->id, struct member, by_node);

    if (!node->file || !rfs_model_covers(node) || (member && member->left_out))
        return false;
    return (node->current && !rfs_model_ignores(node->name)) ||
           rfs_listing_find(failover->successor, node->name, NULL);
}

/* A source that has been open for long may hold a version that its server has replaced since. It
 * then says nothing about the successor, unless it is proven and the file was merely touched. */
static bool is_outdated(const struct rfs_source *source, const struct rfs_attributes *listed)
{
    const struct rfs_attributes *held = &source->attributes;

    if (rfs_hash_equal(&held->version, &listed->version))
        return false;
    return !rfs_source_proven(source) || !rfs_inode_identifies(&held->inode) ||
           !rfs_hash_equal(&held->inode, &listed->inode) ||
           !rfs_same_time(&held->modified, &listed->modified);
}

/* A relay opens the file's own version for as long as its store has it, even if the relay lists
 * another store's. */
static struct rfs_source *open_listed_copy(struct rfs_file *file, struct rfs_replica *replica,
                                           const struct rfs_attributes *listed)
{
    struct rfs_source *source = rfs_source_open_soon(file, replica);

    if (source && rfs_source_proven(source) && is_outdated(source, listed) &&
        rfs_inodes_differ_in_store(&source->attributes.inode, &listed->inode))
        return rfs_source_open(file, replica, true);
    return source;
}

static enum verdict judge(struct model_failover *failover, struct member *member,
                          struct rfs_replica *replica)
{
    struct rfs_file *file = member->file;
    struct rfs_lookup_result listed;
    struct rfs_source *source;

    if (!rfs_listing_find(failover->successor, file->node->name, &listed))
        return DIFFERS;
    source = member->source = open_listed_copy(file, replica, &listed.attributes);
    if (source && !rfs_source_matches(source))
        failover->delay = (enum rfs_delay)rfs_max(failover->delay, rfs_source_check_delay(source));
    if (!source || source->state == RFS_SOURCE_UNASKED || source->state == RFS_SOURCE_ASKING)
        return PENDING;
    if (!member->reopened && !rfs_source_proven(source) &&
        (source->state == RFS_SOURCE_REFUSED || source->being_written ||
         is_outdated(source, &listed.attributes))) {
        member->reopened = true;
        rfs_source_destroy(source);
        rfs_file_review(file);
        return PENDING;
    }
    if (source->state == RFS_SOURCE_REFUSED && source->refusal == EACCES && !file->fixed_extents &&
        !rfs_hash_known(&file->passed_digest) && rfs_file_reader_count(file) == 0) {
        member->left_out = true;
        return MATCHES;
    }
    if (source->state == RFS_SOURCE_REFUSED || is_outdated(source, &listed.attributes))
        return FAILS;
    if (rfs_source_matches(source))
        return MATCHES;
    if (source->being_written || (source->disk_errors && !rfs_source_reachable(source)))
        return FAILS;
    if (!rfs_source_may_match(source))
        return DIFFERS;
    /* One with an earlier successor, whose disk hangs, would never end. */
    if (file->comparison && rfs_comparison_source(file) != source &&
        rfs_source_check_delay(rfs_comparison_source(file)) >= RFS_SLOW)
        rfs_comparison_cancel(file);
    if (!file->comparison && failover->comparisons < FILES_COMPARED_AT_ONCE)
        rfs_comparison_start(source);
    failover->comparisons += file->comparison != NULL;
    return PENDING;
}

static enum verdict judge_all(struct model_failover *failover, struct rfs_replica *replica)
{
    struct rfs_directory *directory = failover->directory->directory;
    enum verdict worst = MATCHES;

    failover->comparisons = 0;
    failover->delay = RFS_PROMPT;
    RFS_LIST_EACH (&directory->children, child, struct rfs_node, in_parent) {
        struct member *member;
        enum verdict verdict;

        if (!must_match(failover, child))
            continue;
        member = hold_open(failover, child);
        verdict = member ? judge(failover, member, replica) : FAILS;
        if (member && member->file->compared_us > failover->started_us)
            directory->model->trial_progress_us =
                rfs_max(directory->model->trial_progress_us, member->file->compared_us);
        worst = verdict > worst ? verdict : worst;
    }
    return worst;
}

/* A replica that has come up since the successor was chosen has not had its chance. */
static bool is_rival(const struct model_failover *failover, const struct rfs_replica *replica)
{
    const struct rfs_directory *directory = failover->directory->directory;
    const struct rfs_session *session = &replica->peer.session;

    return rfs_replica_set_has(&directory->model->rivals, replica) ||
           (session->up_since_us > failover->successor->asked_us &&
            !rfs_directory_relies_on(directory, &session->server_identity));
}

static bool is_too_slow(const struct model_failover *failover, const struct rfs_replica *replica)
{
    const struct rfs_replicas *replicas = replica->client->replicas;
    const struct rfs_model *model = failover->directory->directory->model;
    uint64_t idle_us = rfs_now_us() - rfs_max(failover->started_us, model->trial_progress_us);
    bool is_cut_off = !replica->peer.has_path && idle_us >= NO_PATH_US / 4;

    for (size_t i = 0; i < replicas->count; i++) {
        struct rfs_replica *rival = replicas->each[i];

        if (rival != replica && is_rival(failover, rival) &&
            rfs_delay_is_worth_leaving(is_cut_off ? RFS_HUNG : failover->delay,
                                       rfs_model_delay_on(failover->directory, rival)))
            return true;
    }
    return idle_us >= (replica->peer.has_path ? STALL_US : NO_PATH_US);
}

static void move_files(struct model_failover *failover)
{
    RFS_LIST_EACH (&failover->directory->directory->children, child, struct rfs_node, in_parent) {
        if (must_match(failover, child))
            rfs_named_copy_adopt(
                RFS_TABLE_FIND(&failover->members, child->id, struct member, by_node)->source);
    }
    rfs_model_accept_successor(failover->directory);
}

static void advance(struct rfs_timer *timer)
{
    struct model_failover *failover = container_of(timer, struct model_failover, advance);
    struct rfs_node *directory = failover->directory;
    const struct rfs_model *model = directory->directory->model;
    struct rfs_replica *replica =
        rfs_replica_with_identity(directory->client->replicas, &failover->successor->server);
    enum verdict verdict;

    /* The directory has been swapped meanwhile. */
    if (!model || model->successor != failover->successor) {
        destroy(failover);
        return;
    }
    if (!replica || !replica->peer.session.up || !rfs_model_wants_successor(directory)) {
        rfs_model_reject_successor(directory, RFS_SUCCESSOR_IS_AWAY);
        destroy(failover);
        return;
    }
    verdict = judge_all(failover, replica);
    /* Without a path it would only hand the model back, however well its files match. */
    if (verdict == MATCHES && !replica->peer.has_path)
        verdict = PENDING;
    if (verdict == PENDING && !is_too_slow(failover, replica)) {
        rfs_timer_start(directory->client->loop, timer, rfs_now_us() + ADVANCE_EVERY_US);
        return;
    }
    if (verdict == MATCHES)
        move_files(failover);
    else if (verdict == PENDING)
        rfs_model_reject_successor(directory, RFS_SUCCESSOR_IS_AWAY);
    else
        rfs_model_reject_successor(directory, verdict == DIFFERS ? RFS_SUCCESSOR_DIFFERS
                                                                 : RFS_SUCCESSOR_FAILS);
    destroy(failover);
}

static void successor_chosen(struct rfs_observer *observer, struct rfs_node *directory)
{
    struct rfs_model_failovers *failovers =
        container_of(observer, struct rfs_model_failovers, observer);
    struct model_failover *failover = calloc(1, sizeof(*failover));

    if (failover) {
        failover->directory = rfs_node_get(directory);
        failover->successor = rfs_listing_get(directory->directory->model->successor);
        failover->started_us = rfs_now_us();
        failover->advance.fire = advance;
        rfs_list_append(&failovers->all, &failover->in_all);
        rfs_timer_soon(directory->client->loop, &failover->advance);
    }
    if (failover && open_listed_files(failover))
        return;
    rfs_model_reject_successor(directory, RFS_SUCCESSOR_FAILS);
    if (failover)
        destroy(failover);
}

void rfs_model_failovers_init(struct rfs_client *client)
{
    static const struct rfs_observer_ops ops = { .successor_chosen = successor_chosen };

    rfs_list_init(&client->model_failovers->all);
    rfs_observer_attach(&client->model_failovers->observer, client, &ops);
}

void rfs_model_failovers_stop(struct rfs_client *client)
{
    RFS_LIST_EACH (&client->model_failovers->all, failover, struct model_failover, in_all)
        destroy(failover);
}
