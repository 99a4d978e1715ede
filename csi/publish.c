/* NodePublishVolume. A publication inspects its target, opens its directory, warms that if it is
 * asked to, and binds it. The bind comes last, because the kubelet does not unpublish a volume that
 * was refused.
 *
 * A publication outlasts a call that gives up, and the kubelet's next call joins it. So retries
 * neither start a warming over, nor take more threads of a store that hangs.
 */
#include "csi/driver.h"

#include "common/log.h"
#include "common/text.h"
#include "csi/mount_table.h"
#include "csi/record.h"
#include "csi/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DIAGNOSE_AFTER_US RFS_SECOND
/* The kubelet's back-off is at most about two minutes. */
#define KEEP_WARMED_US (600 * RFS_SECOND)

enum stage {
    INSPECTING, /* on the table thread */
    OPENING,    /* in the store's lane */
    WARMING,
    WARMED,  /* well or badly, and no call has heard of it yet */
    BINDING, /* on the table thread */
};

struct publication {
    struct rfs_csi_driver *driver;
    struct rfs_list in_driver;
    struct rfs_csi_volume volume;
    enum stage stage;
    _Atomic bool cancelled;
    _Atomic bool seems_published; /* the target has this volume, and is not known to be dead */

    struct rfs_grpc_pending pending;
    struct rfs_timer deadline; /* of the call, or of the stage WARMED */
    struct rfs_timer slow;
    struct rfs_csi_command_wait diagnosis;
    struct rfs_csi_command_wait warming;

    /* While the work is out, the rest belongs to its thread. */
    struct rfs_work work;
    struct rfs_error error;        /* if its code is set */
    struct rfs_csi_mount existing; /* at the target */
    char resolved[PATH_MAX];       /* the path, as far as its links have been followed */
    bool is_recorded;              /* the target has had this volume, at that path */
    int directory;                 /* -1 after OPENING if the existing mount will do */
    bool store_is_down;
    bool is_warm;    /* or need not be */
    bool is_checked; /* the node is known to have all of the directory */
};

static struct publication *publication_of(struct rfs_work *work)
{
    return container_of(work, struct publication, work);
}

static void inspect(struct publication *publication)
{
    struct rfs_csi_volume *volume = &publication->volume;
    struct rfs_csi_mount *existing = &publication->existing;
    struct rfs_csi_record record;
    const char *difference;

    if (rfs_csi_mount_find(volume->target, existing, &publication->error) ||
        rfs_csi_record_read(volume->target, &record, &publication->error))
        return;
    difference = rfs_csi_volume_difference(volume, record.request);
    if (existing->found && (!existing->is_rdmafs || !record.request)) {
        rfs_fail(&publication->error, RFS_REQUEST, EEXIST,
                 "what is mounted on %s is no volume of rdmafs", volume->target);
    } else if (existing->found && difference) {
        rfs_fail(&publication->error, RFS_REQUEST, EEXIST,
                 "%s is already published, with another %s", volume->target, difference);
    } else if (!difference) {
        /* The pod keeps its store and its revision, whatever has become of its mount. */
        memcpy(volume->store, record.store, sizeof(record.store));
        memcpy(publication->resolved, record.directory, sizeof(record.directory));
        publication->is_recorded = true;
        publication->seems_published = existing->found;
        /* A pod that has started is not held up by a second warming. */
        publication->is_warm |= existing->found;
    }
    json_decref(record.request);
}

static void open_directory(struct publication *publication)
{
    const struct rfs_csi_volume *volume = &publication->volume;

    if (publication->existing.found) {
        struct rfs_error cause;
        int result = rfs_csi_store_probe_bind(volume->target, NULL, &cause);

        if (result != -ENOTCONN && result != -ESTALE)
            return;
        publication->seems_published = false;
    }
    publication->directory = rfs_csi_store_open(volume, publication->resolved,
                                                &publication->store_is_down, &publication->error);
    if (publication->directory == -ENOENT && publication->is_recorded)
        rfs_error_prefix(&publication->error,
                         "replace the pod, since what it started with is gone");
}

/* The record comes first, so that a driver that is killed leaves no mount without one. */
static void bind_directory(struct publication *publication)
{
    const struct rfs_csi_volume *volume = &publication->volume;
    struct rfs_error *error = &publication->error;
    bool replaces = publication->existing.found;

    if ((volume->has_one_target && !replaces && rfs_csi_check_unpublished(volume->id, error)) ||
        rfs_csi_record_write(volume->target, volume->request, volume->store, publication->resolved,
                             error) ||
        rfs_csi_bind(publication->directory, volume->target, volume->noexec, replaces, error))
        return;
    rfs_log("published %s of store '%s' at %s%s", publication->resolved, volume->store,
            volume->target, replaces ? ", in place of a dead mount" : "");
}

static void run_stage(struct rfs_work *work)
{
    struct publication *publication = publication_of(work);

    if (publication->cancelled)
        return;
    if (publication->stage == INSPECTING)
        inspect(publication);
    else if (publication->stage == OPENING)
        open_directory(publication);
    else
        bind_directory(publication);
}

static void stop_waiting(struct publication *publication)
{
    rfs_timer_stop(&publication->deadline);
    rfs_timer_stop(&publication->slow);
    rfs_csi_command_cancel(&publication->diagnosis);
}

static void close_directory(struct publication *publication)
{
    if (publication->directory >= 0)
        close(publication->directory);
    publication->directory = -1;
}

/* Its work is not out, and no call waits. */
static void destroy(struct publication *publication)
{
    stop_waiting(publication);
    rfs_csi_command_cancel(&publication->warming);
    rfs_list_remove(&publication->in_driver);
    close_directory(publication);
    rfs_csi_volume_release(&publication->volume);
    free(publication);
}

static void finish(struct publication *publication)
{
    if (publication->error.code)
        rfs_grpc_refuse(publication->pending.call, &publication->error);
    else
        rfs_grpc_reply(publication->pending.call, NULL);
    destroy(publication);
}

/* Ends the call, and leaves the publication to the next. */
static void give_up(struct publication *publication, const struct rfs_error *error)
{
    rfs_grpc_refuse(publication->pending.call, error);
    stop_waiting(publication);
}

/* A dead mount fails at once, so one that is slow to answer is alive. */
static bool accept_if_published(struct publication *publication)
{
    if (publication->stage != OPENING || !publication->seems_published)
        return false;
    rfs_grpc_reply(publication->pending.call, NULL);
    stop_waiting(publication);
    return true;
}

/* Sets the timers of the call that waits, for the present stage. */
static void start_waiting(struct publication *publication)
{
    struct rfs_csi_driver *driver = publication->driver;
    uint64_t duration_us = publication->stage == WARMING ? driver->settings.warm_timeout_us
                                                         : driver->settings.timeout_us;

    stop_waiting(publication);
    rfs_timer_start(driver->loop, &publication->deadline,
                    rfs_grpc_wait_until_us(publication->pending.call, duration_us));
    if (publication->stage == OPENING || publication->store_is_down)
        rfs_timer_start(driver->loop, &publication->slow, rfs_now_us() + DIAGNOSE_AFTER_US);
}

/* It warms the revision that will be bound, and no link leads it to other namespaces' files. A
 * volume that is not to be warmed comes here while its store is down, and is only checked. */
static int start_warming(struct publication *publication)
{
    const struct rfs_csi_volume *volume = &publication->volume;
    const char *const flags[] = { [RFS_CSI_WARM_NONE] = "--check",
                                  [RFS_CSI_WARM_DISK] = NULL,
                                  [RFS_CSI_WARM_RESIDENT] = "--resident" };
    char path[2 * PATH_MAX];

    rfs_text_format(path, sizeof(path), "%s%s", volume->mount, publication->resolved);
    return rfs_csi_command_start(
        &publication->driver->commands, &publication->warming,
        (const char *[]){ "rdmafsctl", "warm", "--no-follow", path, flags[volume->warm], NULL },
        &publication->error);
}

/* Each stage gets the rules afresh, since they may have changed while the last one waited. Returns
 * whether to go on. No change of the config fails a volume whose mount is alive. */
static bool apply_config(struct publication *publication)
{
    struct rfs_csi_volume *volume = &publication->volume;
    struct rfs_error error;

    if (rfs_csi_volume_configure(volume, publication->driver->config.stores, &error) == 0 &&
        (publication->seems_published ||
         rfs_csi_volume_check_allowed(volume, publication->resolved, &error) == 0))
        return true;
    if (!publication->seems_published)
        publication->error = error;
    return false;
}

/* A call waits. */
static void enter(struct publication *publication, enum stage stage)
{
    struct rfs_csi_driver *driver = publication->driver;
    int result = 0;

    if (stage != INSPECTING && !apply_config(publication)) {
        finish(publication);
        return;
    }
    publication->stage = stage;
    start_waiting(publication);
    if (stage == WARMING)
        result = start_warming(publication);
    else if (stage == OPENING)
        result = rfs_csi_lane_submit(&driver->lanes, publication->volume.mount, &publication->work,
                                     &publication->error);
    else
        rfs_workqueue_submit(driver->table_thread, &publication->work);
    if (result)
        finish(publication);
}

/* A new pod must not start on a directory that the mount only remembers. */
static bool may_bind(const struct publication *publication)
{
    return publication->is_warm &&
           (!publication->store_is_down || publication->is_checked || publication->existing.found);
}

static void stage_done(struct rfs_work *work)
{
    struct publication *publication = publication_of(work);
    enum stage stage = publication->stage;

    rfs_csi_lane_leave(&publication->driver->lanes, work);
    if (!publication->pending.call || publication->error.code || stage == BINDING ||
        (stage == OPENING && publication->directory < 0)) {
        finish(publication);
    } else if (stage == INSPECTING) {
        enter(publication, OPENING);
    } else if (may_bind(publication)) {
        enter(publication, BINDING);
    } else {
        /* The mount may be another by the end of the warming, so the directory is opened again. */
        close_directory(publication);
        enter(publication, WARMING);
    }
}

static void leave_warmed(struct publication *publication)
{
    if (publication->error.code)
        finish(publication);
    else
        enter(publication, OPENING);
}

static void warmed(struct rfs_csi_command_wait *wait, const char *complaint)
{
    struct publication *publication = container_of(wait, struct publication, warming);

    if (complaint && publication->volume.warm == RFS_CSI_WARM_NONE)
        rfs_fail(&publication->error, RFS_NETWORK, ENOTCONN,
                 "store '%s' is down: no server answers, and this node has not cached all of %s",
                 publication->volume.store, publication->volume.path);
    else if (complaint)
        rfs_fail(&publication->error, RFS_IO, ENOTSUP, "cannot warm the volume: %s", complaint);
    publication->is_warm = true;
    publication->is_checked = true;
    publication->stage = WARMED;
    if (publication->pending.call)
        leave_warmed(publication);
    else
        rfs_timer_start(publication->driver->loop, &publication->deadline,
                        rfs_now_us() + KEEP_WARMED_US);
}

static void deadline_passed(struct rfs_timer *timer)
{
    struct publication *publication = container_of(timer, struct publication, deadline);
    const struct rfs_csi_volume *volume = &publication->volume;
    struct rfs_error error;

    if (publication->stage == WARMED) {
        destroy(publication);
        return;
    }
    if (accept_if_published(publication))
        return;
    if (publication->stage == WARMING)
        rfs_fail(&error, RFS_IO, EINPROGRESS,
                 "%s of store '%s' is still being warmed; the pod starts when that is done",
                 volume->path, volume->store);
    else if (publication->stage == OPENING)
        rfs_fail(&error, RFS_IO, ETIMEDOUT,
                 "store '%s' gave no answer about %s in time: its servers or their disks hang",
                 volume->store, volume->path);
    else
        rfs_fail(&error, RFS_IO, ETIMEDOUT, "the node is too slow to mount %s in time",
                 volume->target);
    give_up(publication, &error);
}

static void diagnosed(struct rfs_csi_command_wait *wait, const char *complaint)
{
    struct publication *publication = container_of(wait, struct publication, diagnosis);
    struct rfs_error error;

    if (!complaint)
        return;
    rfs_fail(&error, RFS_NETWORK, ENOTCONN, "store '%s' is down: %s", publication->volume.store,
             complaint);
    give_up(publication, &error);
}

/* The mount is asked only now, because it serves known and warmed models without any server. */
static void diagnose(struct rfs_timer *timer)
{
    struct publication *publication = container_of(timer, struct publication, slow);
    const char *words[] = {
        "rdmafsctl", "-m", publication->volume.mount, "status", "--check", NULL
    };
    struct rfs_error error;

    if (!accept_if_published(publication) &&
        rfs_csi_command_start(&publication->driver->commands, &publication->diagnosis, words,
                              &error))
        rfs_error_report(&error);
}

static void call_cancelled(struct rfs_grpc_pending *pending)
{
    stop_waiting(container_of(pending, struct publication, pending));
}

static struct publication *find(struct rfs_csi_driver *driver, const char *target)
{
    RFS_LIST_EACH (&driver->publications, publication, struct publication, in_driver) {
        if (strcmp(publication->volume.target, target) == 0)
            return publication;
    }
    return NULL;
}

void rfs_csi_publish_cancel(struct rfs_csi_driver *driver, const char *target)
{
    struct publication *publication = find(driver, target);
    struct rfs_error error;

    if (!publication)
        return;
    rfs_fail(&error, RFS_REQUEST, EINPROGRESS, "%s is being unpublished", target);
    give_up(publication, &error);
    publication->cancelled = true;
    rfs_list_remove(&publication->in_driver);
    if (publication->stage == WARMING || publication->stage == WARMED)
        destroy(publication);
}

static void join(struct publication *publication, struct rfs_grpc_call *call)
{
    rfs_grpc_defer(call, &publication->pending);
    if (publication->stage == WARMED)
        leave_warmed(publication);
    else
        start_waiting(publication);
}

/* May take the volume's `request`. */
static int start(struct rfs_csi_driver *driver, struct rfs_grpc_call *call,
                 struct rfs_csi_volume *volume, struct rfs_error *error)
{
    struct publication *publication = find(driver, volume->target);

    if (publication && publication->pending.call)
        return rfs_fail(error, RFS_REQUEST, EINPROGRESS, "%s is already being published",
                        volume->target);
    if (publication && !rfs_csi_volume_difference(volume, publication->volume.request)) {
        join(publication, call);
        return 0;
    }
    rfs_csi_publish_cancel(driver, volume->target);
    publication = malloc(sizeof(*publication));
    if (!publication)
        return rfs_fail_memory(error);
    *publication = (struct publication){ .driver = driver,
                                         .volume = *volume,
                                         .pending.cancelled = call_cancelled,
                                         .deadline.fire = deadline_passed,
                                         .slow.fire = diagnose,
                                         .diagnosis.done = diagnosed,
                                         .warming.done = warmed,
                                         .work = { .run = run_stage, .done = stage_done },
                                         .directory = -1,
                                         .is_warm = volume->warm == RFS_CSI_WARM_NONE };
    volume->request = NULL;
    memcpy(publication->resolved, volume->path, sizeof(volume->path));
    rfs_list_append(&driver->publications, &publication->in_driver);
    rfs_grpc_defer(call, &publication->pending);
    enter(publication, INSPECTING);
    return 0;
}

void rfs_csi_publish(void *context, struct rfs_grpc_call *call, const void *request)
{
    struct rfs_csi_driver *driver = context;
    struct rfs_csi_volume volume = { .request = NULL };
    struct rfs_error error;

    rfs_csi_config_refresh(&driver->config);
    if (rfs_csi_volume_parse(&volume, request, &error) || start(driver, call, &volume, &error))
        rfs_grpc_refuse(call, &error);
    rfs_csi_volume_release(&volume);
}
