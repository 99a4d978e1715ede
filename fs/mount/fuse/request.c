#include "fs/mount/fuse/request.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#define STALLED_AFTER_US (100 * RFS_MILLISECOND)
#define WATCH_EVERY_US (50 * RFS_MILLISECOND)

static void abort_request(struct rfs_request *request, int code)
{
    request->cancel(request);
    rfs_request_fail(request, code);
}

static void stop_interrupted_wait(struct rfs_mount *mount)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed request left the list. */
    RFS_LIST_EACH (&mount->pending, request, struct rfs_request, in_mount) {
        if (request->interrupted && request->stop_waiting) {
            request->interrupted = false;
            /* This may free other requests in the list, so the rest wait for the next check. */
            request->stop_waiting(request);
            return;
        }
    }
}

static void check_stalled(struct rfs_timer *timer)
{
    struct rfs_mount *mount = container_of(timer, struct rfs_mount, stall_check);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&mount->pending, request, struct rfs_request, in_mount) {
        if (now - request->started_us < STALLED_AFTER_US)
            break;
        rfs_activity_note_stall(request, now);
        if (request->entry &&
            rfs_callers_is_ending(&mount->callers, &mount->state.inflight, request->entry, now))
            abort_request(request, EINTR);
    }
    stop_interrupted_wait(mount);
    if (!rfs_list_empty(&mount->pending) || !rfs_list_empty(&mount->replying))
        rfs_timer_start(mount->loop, timer, rfs_next_tick_us(now, WATCH_EVERY_US));
}

void *rfs_request_create(fuse_req_t fuse, size_t size, void (*cancel)(struct rfs_request *request))
{
    struct rfs_mount *mount = fuse_req_userdata(fuse);
    struct rfs_request *request = calloc(1, size);

    assert(rfs_loop_is_current(mount->loop));
    assert(size >= sizeof(*request));
    if (!request) {
        fuse_reply_err(fuse, ENOMEM);
        return NULL;
    }
    *request = (struct rfs_request){
        .mount = mount, .fuse = fuse, .cancel = cancel, .started_us = rfs_now_us()
    };
    rfs_activity_begin_request(request);
    request->entry = mount->dispatched;
    mount->dispatched = NULL;
    rfs_list_append(&mount->pending, &request->in_mount);
    rfs_timer_advance(mount->loop, &mount->stall_check, request->started_us + STALLED_AFTER_US);
    return request;
}

/* The supervisor's watchdog looks at the repliers if this stays the same. */
static void publish_oldest_reply(struct rfs_mount *mount)
{
    const struct rfs_request *oldest =
        RFS_LIST_FIRST(&mount->replying, struct rfs_request, in_mount);

    atomic_store_explicit(&mount->state.inflight.shared->oldest_reply,
                          oldest ? oldest->entry->header.unique : 0, memory_order_relaxed);
}

void rfs_request_commit(struct rfs_request *request)
{
    rfs_list_remove(&request->in_mount);
    rfs_list_append(&request->mount->replying, &request->in_mount);
    publish_oldest_reply(request->mount);
}

void rfs_request_destroy(struct rfs_request *request)
{
    assert(rfs_loop_is_current(request->mount->loop));
    rfs_list_remove(&request->in_mount);
    publish_oldest_reply(request->mount);
    rfs_activity_end_request(request);
    if (request->entry)
        rfs_inflight_free(&request->mount->state.inflight, request->entry);
    free(request);
}

void rfs_request_fail(struct rfs_request *request, int code)
{
    assert(code > 0);
    fuse_reply_err(request->fuse, code);
    rfs_request_destroy(request);
}

struct rfs_node *rfs_request_node(fuse_req_t fuse, fuse_ino_t id)
{
    struct rfs_mount *mount = fuse_req_userdata(fuse);
    struct rfs_node *node = rfs_node_with_id(mount->client, id);

    if (!node)
        fuse_reply_err(fuse, ESTALE);
    return node;
}

void rfs_requests_init(struct rfs_mount *mount)
{
    rfs_list_init(&mount->pending);
    rfs_list_init(&mount->replying);
    mount->stall_check.fire = check_stalled;
    rfs_activity_start(&mount->activity);
}

void rfs_requests_note_answered(struct rfs_mount *mount)
{
    RFS_LIST_EACH (&mount->replying, request, struct rfs_request, in_mount) {
        if (!atomic_load(&request->answered_us))
            return;
        rfs_activity_end_request(request);
    }
}

void rfs_requests_interrupt(struct rfs_mount *mount, uint64_t number)
{
    RFS_LIST_EACH (&mount->pending, request, struct rfs_request, in_mount) {
        if (request->entry && request->entry->header.unique == number)
            request->interrupted =
                !mount->state.inflight.sees_callers || request->entry->header.pid == 0;
    }
}

static void leave_to_next_worker(struct rfs_request *request)
{
    request->cancel(request);
    fuse_reply_none(request->fuse);
    request->entry = NULL;
    rfs_request_destroy(request);
}

void rfs_requests_stop(struct rfs_mount *mount)
{
    struct rfs_request *request;

    assert(mount->stopping);
    rfs_timer_stop(&mount->stall_check);
    rfs_callers_clear(&mount->callers);
    rfs_activity_stop(&mount->activity);
    while ((request = RFS_LIST_POP(&mount->pending, struct rfs_request, in_mount))) {
        if (mount->ended)
            abort_request(request, ENOTCONN);
        else
            leave_to_next_worker(request);
    }
}
