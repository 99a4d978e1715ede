#include "fs/client/file/source_health.h"

#include "fs/client/core/context.h"
#include "fs/client/file/home.h"

#include <errno.h>

/* Long enough for a replica to take over from a server whose disk fails. */
#define REST_AFTER_ERROR_US (400 * RFS_MILLISECOND)
#define REST_WHILE_COMPARING_US (5 * RFS_SECOND)
/* A relay's answers queue behind the data that it sends to all other nodes, and to leave a relay
 * costs its origin a second copy. So it gets this much longer, and is never merely late. */
#define RELAY_EXTRA_US (RFS_RELAY_DEADLINE_US - RFS_SECOND)

bool rfs_source_reachable(const struct rfs_source *source)
{
    const struct rfs_peer *peer = &source->replica->peer;

    if (source->state != RFS_SOURCE_OPEN || !peer->has_path ||
        source->connection != peer->session.up_since_us)
        return false;
    /* An origin whose disk fails rests for as long as another source is compared. */
    return !source->rest_until_us ||
           (rfs_now_us() >= source->rest_until_us &&
            !(source->disk_errors && source->file->comparison && rfs_source_on_origin(source)));
}

/* A relay is judged as for a lease even while it opens the file. Probes for names allow it no extra
 * time, and so must not cost it its extents. */
static struct rfs_question question_for(const struct rfs_file *file,
                                        const struct rfs_replica *replica, enum rfs_message type)
{
    bool is_relay = rfs_replica_is_relay(replica);

    return (struct rfs_question){ .type = is_relay ? RFS_LEASE : type,
                                  .directory = file->node->parent,
                                  .name = file->node->name,
                                  .extra_us = is_relay ? RELAY_EXTRA_US : 0 };
}

static struct rfs_question question_of(const struct rfs_source *source)
{
    return question_for(source->file, source->replica,
                        source->state == RFS_SOURCE_ASKING ? RFS_OPEN : RFS_LEASE);
}

static enum rfs_delay delay_since(struct rfs_replica *replica, const struct rfs_question *question,
                                  uint64_t since_us)
{
    enum rfs_delay delay = rfs_replica_delay(replica, question, since_us);

    return delay == RFS_LATE && rfs_replica_is_relay(replica) && !rfs_replica_is_avoided(replica)
               ? RFS_PROMPT
               : delay;
}

enum rfs_delay rfs_file_delay_on(const struct rfs_file *file, struct rfs_replica *replica)
{
    const struct rfs_question open = question_for(file, replica, RFS_OPEN);
    const struct rfs_question lease = question_for(file, replica, RFS_LEASE);

    return (enum rfs_delay)rfs_max(delay_since(replica, &open, 0), delay_since(replica, &lease, 0));
}

enum rfs_delay rfs_source_delay(const struct rfs_source *source)
{
    const struct rfs_question question = question_of(source);
    uint64_t since_us = source->state == RFS_SOURCE_ASKING ? source->heard_us : 0;

    if (source->checked_us > source->heard_us &&
        rfs_now_us() - source->checked_us < 4 * RFS_LEASE_POLL_US)
        since_us = source->silent_since_us;
    return delay_since(source->replica, &question, since_us);
}

static void suspect_if_late(struct rfs_source *source, uint64_t extent, uint64_t since_us)
{
    struct rfs_question question = question_of(source);

    if (source->suspected || !rfs_delay_is_late(source->replica, question.type, since_us) ||
        delay_since(source->replica, &question, since_us) == RFS_PROMPT)
        return;
    source->suspected = true;
    question.extent = extent;
    rfs_delay_suspect(source->replica, &question, since_us);
}

enum rfs_delay rfs_source_check_delay(struct rfs_source *source)
{
    if (source->state == RFS_SOURCE_ASKING)
        suspect_if_late(source, 0, source->heard_us);
    return rfs_source_delay(source);
}

/* A slow source keeps its leases until another can really take its place, since it may be the only
 * one. The review looks for one that can be proven. A server that is merely busy keeps granting
 * leases, so only its silence counts. */
static bool check_stall(struct rfs_remote_file *remote, const struct rfs_lease *lease)
{
    struct rfs_source *source = container_of(remote, struct rfs_source, remote);
    struct rfs_file *file = source->file;
    uint64_t now = rfs_now_us();
    const struct rfs_source *other;
    enum rfs_delay delay;

    /* The file has failed over meanwhile, and the source is not being compared. */
    if (!rfs_source_proven(source) && !source->invalidated)
        return true;
    /* The oldest lease comes first in each round. */
    if (now - source->checked_us >= RFS_LEASE_POLL_US / 2) {
        source->silent_since_us =
            rfs_max(rfs_max(lease->asked_us, source->heard_us),
                    rfs_pool_linking_until_us(&source->replica->peer.pool, now));
        source->checked_us = now;
        suspect_if_late(source, lease->extent, source->silent_since_us);
    }
    delay = rfs_source_delay(source);
    if (delay < RFS_SLOW || !rfs_source_proven(source))
        return false;
    if (!rfs_file_is_held_up(file))
        rfs_file_review(file);
    file->held_up_us = now;
    other = rfs_file_choose_source(file, lease->extent);
    return other && other != source && rfs_source_reachable(other) &&
           rfs_delay_is_worth_leaving(delay, rfs_source_delay(other));
}

static void lease_granted(struct rfs_remote_file *remote, const struct rfs_lease *lease)
{
    struct rfs_source *source = container_of(remote, struct rfs_source, remote);

    source->heard_us = rfs_now_us();
    source->suspected = false;
    source->disk_errors = 0;
    rfs_delay_note_answer(source->replica, RFS_LEASE, source->heard_us - lease->asked_us);
}

/* A few disk errors fail a read. So after the second, failing disks rest for long enough that a
 * sound replica can be compared, even if another has to be ruled out first. */
static void rest_failing_disks(struct rfs_file *file)
{
    unsigned errors = 0;
    bool has_untried = false;

    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        errors += source->disk_errors;
        has_untried |= !source->disk_errors && !source->differs && !rfs_source_proven(source) &&
                       rfs_source_reachable(source);
    }
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        if (source->disk_errors && errors > 1 && has_untried)
            source->rest_until_us = rfs_now_us() + REST_WHILE_COMPARING_US;
    }
}

static void lease_refused(struct rfs_remote_file *remote, const struct rfs_error *error)
{
    struct rfs_source *source = container_of(remote, struct rfs_source, remote);
    bool was_resting = source->disk_errors && rfs_now_us() < source->rest_until_us;
    struct rfs_error report = *error;

    if (error->code == ECONNRESET)
        return;
    if ((error->code == EBADF || error->code == EREMCHG) && source->state == RFS_SOURCE_OPEN)
        source->state = RFS_SOURCE_UNASKED;
    source->rest_until_us =
        rfs_now_us() + (error->recoverable ? RFS_REST_WHEN_BUSY_US : REST_AFTER_ERROR_US);
    rfs_file_review(source->file);
    if (error->recoverable || source->differs)
        return;
    if (error->code == ESTALE)
        rfs_source_mark_changed(source);
    else if (!was_resting)
        source->disk_errors++;
    rest_failing_disks(source->file);
    rfs_error_prefix(&report, "server %s", source->replica->peer.name);
    rfs_error_report(&report);
}

const struct rfs_remote_file_ops rfs_source_lease_ops = { lease_granted, lease_refused,
                                                          check_stall };
