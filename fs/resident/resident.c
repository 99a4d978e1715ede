/* Takes requests for resident files, and moves each file on until they can be answered. */
#include "fs/resident/state.h"

#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "fs/client/fill/caching.h"
#include "fs/client/io/read.h"
#include "fs/resident/tmpfs.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Nothing announces the end of a mapping or a shortage of memory, so both are polled for. */
#define POLL_EVERY_US (250 * RFS_MILLISECOND)
/* An open that has seen no progress for this long, or for `timeout`, becomes an ordinary one. It is
 * longer than any failover. */
#define MAX_STALL_US (10 * RFS_SECOND)
#define MIN_STALL_US RFS_SECOND
/* The supervisor kills a worker that has not ended 10 s after the unmount. */
#define FINAL_WRITEBACK_US (5 * RFS_SECOND)
#define LOG_FALLBACKS_EVERY_US (10 * RFS_SECOND)

enum { MAX_THREADS = 16 };

static struct rfs_resident_file *find_file(const struct rfs_resident *resident,
                                           const struct rfs_node *node)
{
    return RFS_TABLE_FIND(&resident->files, node->id, struct rfs_resident_file, by_node);
}

static struct rfs_resident_request *first_unanswered(const struct rfs_resident_file *file)
{
    RFS_LIST_EACH (&file->requests, request, struct rfs_resident_request, in_file) {
        if (!request->answered)
            return request;
    }
    return NULL;
}

static void answer_requests(struct rfs_resident_file *file)
{
    struct rfs_resident_request *request;

    /* A `done` may start or end other requests, so the search starts afresh after each. */
    while ((request = first_unanswered(file))) {
        request->answered = true;
        if (request->done)
            request->done(request, NULL);
    }
    rfs_list_remove(&file->in_pending);
}

/* Ordinary reads wait out the rest of an outage, and may need only what the caches have. */
static void release_stalled_opens(struct rfs_resident_file *file, uint64_t now_us)
{
    const struct rfs_landing *landing = &file->landing;
    uint64_t limit_us = rfs_clamp(rfs_client_settings(file->resident->client)->timeout_us,
                                  MIN_STALL_US, MAX_STALL_US);
    uint64_t advanced_us = rfs_file_advanced_us(landing->file);
    struct rfs_error error;

    if (landing->queue.arrived_bytes != file->seen_bytes)
        file->progress_us = now_us;
    file->seen_bytes = landing->queue.arrived_bytes;
    if (now_us < rfs_max(file->progress_us, advanced_us) + limit_us)
        return;
    rfs_fail(&error, RFS_NETWORK, ETIMEDOUT,
             "none of it arrived for %s: see the servers and the cache in 'rdmafsctl status'",
             rfs_time_text(limit_us).text);
    rfs_file_note_vain_wait(landing->file, rfs_max(file->progress_us, advanced_us));
    rfs_resident_file_refuse(file, RFS_CLAIM_OPEN, &error);
}

static bool can_be_read(const struct rfs_node *node)
{
    struct rfs_cache_entry *entry = node->file ? node->file->cache_entry : NULL;

    return !rfs_client_is_cut_off(node->client) ||
           (entry && rfs_cache_stored(entry) == node->attributes.size);
}

/* Returns whether the file still waits for room. */
static bool admit(struct rfs_resident_file *file)
{
    struct rfs_error error;
    /* In an outage, what is resident is worth more than room for a file that cannot come. */
    int result = can_be_read(file->node)
                     ? rfs_resident_make_room(file, &error)
                     : rfs_fail(&error, RFS_NETWORK, ENOTCONN,
                                "no server could be reached: see 'rdmafsctl status'");

    if (result == 0)
        rfs_resident_file_land(file);
    else if (result != -EAGAIN)
        rfs_resident_file_remove(file, &error);
    return result == -EAGAIN;
}

static void advance(struct rfs_resident_file *file, uint64_t now_us)
{
    enum rfs_claim claim = rfs_resident_file_claim(file);
    struct rfs_error error;

    if (file->state == RFS_RESIDENT_COMPLETE) {
        answer_requests(file);
    } else if (claim < RFS_CLAIM_AHEAD) {
        rfs_fail(&error, RFS_REQUEST, ECANCELED, "nobody waits for it");
        rfs_resident_file_remove(file, &error);
    } else {
        rfs_resident_file_set_awaited(file, claim == RFS_CLAIM_OPEN);
        if (file->is_awaited && file->state == RFS_RESIDENT_LANDING)
            release_stalled_opens(file, now_us);
    }
}

/* Takes the pending files one at a time, since admitting one may evict any of the others. Returns
 * whether one with that claim still waits. */
static bool admit_all(struct rfs_resident *resident, enum rfs_claim claim)
{
    struct rfs_resident_file *file;
    struct rfs_list files;
    bool waits = false;

    rfs_list_take_all(&files, &resident->pending);
    while ((file = RFS_LIST_POP(&files, struct rfs_resident_file, in_pending))) {
        rfs_list_append(&resident->pending, &file->in_pending);
        if (file->state == RFS_RESIDENT_WAITING && rfs_resident_file_claim(file) == claim)
            waits |= admit(file);
    }
    return waits;
}

/* Callbacks only start and end requests. Files are removed here and by polls, and nowhere else. */
static void review(struct rfs_timer *timer)
{
    struct rfs_resident *resident = container_of(timer, struct rfs_resident, review);
    uint64_t now = rfs_now_us();
    enum rfs_claim claim = RFS_CLAIM_OPEN;

    RFS_LIST_EACH (&resident->pending, file, struct rfs_resident_file, in_pending)
        advance(file, now);
    rfs_resident_write_next(resident);
    /* A weaker claim must not take the room that is being freed for a stronger one. */
    while (claim >= RFS_CLAIM_AHEAD && !admit_all(resident, claim))
        claim--;
    if (resident->files.count || !resident->tmpfs_has_limit)
        rfs_timer_advance(rfs_client_loop(resident->client), &resident->poll, now + POLL_EVERY_US);
}

static void poll_files(struct rfs_timer *timer)
{
    struct rfs_resident *resident = container_of(timer, struct rfs_resident, poll);

    rfs_resident_trim(resident);
    review(&resident->review);
}

int rfs_resident_request_start(struct rfs_resident_request *request, struct rfs_resident *resident,
                               struct rfs_node *node)
{
    struct rfs_resident_file *file = find_file(resident, node);

    assert(!request->file && rfs_resident_accepts(resident, node));
    if (!file)
        file = rfs_resident_file_create(resident, node);
    if (!file)
        return -ENOMEM;
    request->file = file;
    request->answered = false;
    rfs_list_append(&file->requests, &request->in_file);
    if (!rfs_list_linked(&file->in_pending))
        rfs_list_append(&resident->pending, &file->in_pending);
    resident->counters.waits +=
        request->claim == RFS_CLAIM_OPEN && file->state != RFS_RESIDENT_COMPLETE;
    rfs_resident_review_soon(resident);
    return 0;
}

int rfs_resident_open(const struct rfs_resident_request *request)
{
    struct rfs_resident_file *file = request->file;

    assert(file->state == RFS_RESIDENT_COMPLETE);
    file->may_be_in_use = true;
    return rfs_tmpfs_open(file->resident->tmpfs, file->node->id);
}

void rfs_resident_count_open(struct rfs_resident *resident, const struct rfs_node *node)
{
    struct rfs_resident_file *file = find_file(resident, node);

    resident->counters.opens++;
    if (!file)
        return;
    file->was_opened = true;
    rfs_list_remove(&file->in_lru);
    rfs_list_append(&resident->lru, &file->in_lru);
}

void rfs_resident_count_fallback(struct rfs_resident *resident, const struct rfs_node *node,
                                 const struct rfs_error *error)
{
    bool repeats = error->code == resident->last_fallback.code &&
                   rfs_now_us() - resident->fallback_logged_us < LOG_FALLBACKS_EVERY_US;
    char path[PATH_MAX];

    rfs_node_path(node, NULL, path);
    resident->counters.fallbacks++;
    resident->last_fallback = *error;
    rfs_error_prefix(&resident->last_fallback, "%.120s is read without resident memory",
                     strlen(path) > 120 ? node->name : path);
    if (repeats)
        return;
    resident->fallback_logged_us = rfs_now_us();
    rfs_log("%s", resident->last_fallback.message);
}

void rfs_resident_note_release(struct rfs_resident *resident)
{
    if (!rfs_list_empty(&resident->pending))
        rfs_resident_review_soon(resident);
}

const char *rfs_resident_why_off(const struct rfs_resident *resident)
{
    return resident->limit ? NULL : resident->why_off;
}

bool rfs_resident_accepts(const struct rfs_resident *resident, const struct rfs_node *node)
{
    return resident->limit && S_ISREG(node->attributes.mode) &&
           node->attributes.size >= resident->settings->min_size;
}

static uint64_t landed_bytes(const struct rfs_resident_file *file)
{
    return file->state == RFS_RESIDENT_COMPLETE ? file->node->attributes.size
                                                : file->landing.queue.arrived_bytes;
}

struct rfs_residency rfs_resident_look_up(const struct rfs_resident *resident,
                                          const struct rfs_node *node)
{
    const struct rfs_resident_file *file = find_file(resident, node);

    if (!file)
        return (struct rfs_residency){ 0 };
    return (struct rfs_residency){ .has_room = file->state != RFS_RESIDENT_WAITING,
                                   .complete = file->state == RFS_RESIDENT_COMPLETE,
                                   .was_opened = file->was_opened,
                                   .in_use = file->may_be_in_use,
                                   .landed_bytes = landed_bytes(file) };
}

void rfs_resident_record_all(const struct rfs_resident *resident)
{
    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        if (file->state == RFS_RESIDENT_COMPLETE)
            resident->record(resident->context, file->node);
    }
}

struct rfs_resident *rfs_resident_create(struct rfs_client *client,
                                         const struct rfs_resident_settings *settings,
                                         rfs_resident_recorder *record, void *context)
{
    struct rfs_resident *resident = malloc(sizeof(*resident));

    if (!resident)
        return NULL;
    *resident = (struct rfs_resident){ .client = client,
                                       .settings = settings,
                                       .record = record,
                                       .context = context,
                                       .why_off = "it is not mounted yet",
                                       .tmpfs = -1,
                                       .review.fire = review,
                                       .poll.fire = poll_files };
    rfs_list_init(&resident->lru);
    rfs_list_init(&resident->removed);
    rfs_list_init(&resident->pending);
    return resident;
}

void rfs_resident_start(struct rfs_resident *resident, int tmpfs, const char *why_off)
{
    unsigned thread_count = (unsigned)rfs_min(rfs_processor_count(), MAX_THREADS);

    assert(!resident->workqueue && (tmpfs >= 0 || why_off));
    if (tmpfs >= 0 && rfs_workqueue_create(rfs_client_loop(resident->client), "landing",
                                           thread_count, &resident->workqueue))
        why_off = "a thread could not be started: raise the mount's limit on tasks";
    rfs_text_format(resident->why_off, sizeof(resident->why_off), "%s", why_off ? why_off : "");
    if (why_off && resident->settings->limit)
        rfs_log("files are read without resident memory: %s", why_off);
    if (!resident->workqueue)
        return;
    resident->limit = why_off ? 0 : resident->settings->limit;
    resident->tmpfs = tmpfs;
    resident->tmpfs_has_limit = rfs_tmpfs_resize(tmpfs, resident->limit);
    rfs_landings_init(&resident->landings, resident->client, resident->workqueue, thread_count);
}

static void adopt_file(void *resident, uint64_t id)
{
    rfs_resident_file_adopt(resident, id);
}

void rfs_resident_adopt(struct rfs_resident *resident)
{
    if (resident->workqueue)
        rfs_tmpfs_list(resident->tmpfs, adopt_file, resident);
}

static void finish_writeback(struct rfs_resident *resident, uint64_t deadline_us)
{
    rfs_resident_write_next(resident);
    /* The poll wakes the loop even if the disk hangs. */
    while (resident->written && rfs_now_us() < deadline_us) {
        rfs_loop_turn(rfs_client_loop(resident->client));
        rfs_resident_write_next(resident);
    }
}

void rfs_resident_destroy(struct rfs_resident *resident, bool last)
{
    struct rfs_error error;

    if (last)
        finish_writeback(resident, rfs_now_us() + FINAL_WRITEBACK_US);
    rfs_fail(&error, RFS_IPC, ENOTCONN, "the mount is ending");
    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        assert(rfs_list_empty(&file->requests));
        if (last || file->state != RFS_RESIDENT_COMPLETE)
            rfs_resident_file_remove(file, &error);
        else if (file != resident->written)
            rfs_resident_file_forget(file);
    }
    if (resident->written)
        rfs_writeback_cancel(&resident->writeback);
    while (resident->written || !rfs_list_empty(&resident->removed))
        rfs_loop_turn(rfs_client_loop(resident->client));
    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru)
        rfs_resident_file_forget(file);
    if (resident->workqueue) {
        rfs_workqueue_destroy(resident->workqueue);
        rfs_landings_finish(&resident->landings);
    }
    assert(resident->reserved_bytes == 0);
    rfs_timer_stop(&resident->review);
    rfs_timer_stop(&resident->poll);
    rfs_table_clear(&resident->files, NULL);
    free(resident);
}

json_t *rfs_resident_stats(const struct rfs_resident *resident)
{
    const struct rfs_resident_counters *counters = &resident->counters;
    json_t *stats = json_pack("{s:b}", "enabled", resident->limit != 0);
    uint64_t complete = 0;
    uint64_t landing = 0;
    uint64_t missing_bytes = 0;
    uint64_t in_use_bytes = 0;
    uint64_t uncached_bytes = 0;

    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        complete += file->state == RFS_RESIDENT_COMPLETE;
        in_use_bytes += file->may_be_in_use ? file->cost : 0;
        uncached_bytes += file->is_uncached ? file->cost : 0;
        if (file->state == RFS_RESIDENT_LANDING) {
            landing++;
            missing_bytes += file->node->attributes.size - landed_bytes(file);
        }
    }
    rfs_json_set_text(stats, "reason", rfs_resident_why_off(resident));
    rfs_json_set_count(stats, "limit", resident->limit);
    rfs_json_set_count(stats, "used", rfs_resident_used(resident));
    rfs_json_set_count(stats, "files", complete);
    rfs_json_set_count(stats, "opens", counters->opens);
    rfs_json_set_count(stats, "in_use_bytes", in_use_bytes);
    rfs_json_set_count(stats, "uncached_bytes", uncached_bytes);
    rfs_json_set_count(stats, "landing", landing);
    rfs_json_set_count(stats, "missing_bytes", missing_bytes);
    rfs_json_set_count(stats, "waits", counters->waits);
    rfs_json_set_count(stats, "landed", counters->landings);
    rfs_json_set_count(stats, "landed_ahead", counters->landings_ahead);
    rfs_json_set_count(stats, "small_page_bytes", resident->landings.small_page_bytes);
    rfs_json_set_count(stats, "evictions", counters->evictions);
    rfs_json_set_count(stats, "fallbacks", counters->fallbacks);
    rfs_json_set_text(stats, "last_fallback",
                      counters->fallbacks ? resident->last_fallback.message : NULL);
    return stats;
}
