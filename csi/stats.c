/* NodeGetVolumeStats: the space of the store, and whether the volume works. */
#include "csi/driver.h"

#include "common/text.h"
#include "csi/mount_table.h"
#include "csi/record.h"
#include "csi/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct survey {
    struct rfs_csi_driver *driver;
    struct rfs_grpc_pending pending;
    struct rfs_timer deadline;
    struct rfs_csi_command_wait check;
    char id[PATH_MAX];
    char target[PATH_MAX];

    /* While the work is out, the rest belongs to its thread. */
    struct rfs_work work;
    struct rfs_error error; /* if its code is set */
    struct rfs_csi_mount mount;
    struct statvfs space;
};

static int64_t bytes_of(const struct statvfs *space, uint64_t blocks)
{
    return (int64_t)rfs_min(blocks * space->f_frsize, INT64_MAX);
}

/* The kubelet drops an answer without usage, so a volume in trouble has one of zeros. */
static void reply(struct rfs_grpc_call *call, const struct statvfs *space, const char *trouble)
{
    Csi__Stats stats = CSI__STATS__INIT;
    Csi__Stats__Usage usage = CSI__STATS__USAGE__INIT;
    Csi__Stats__Usage *usages[] = { &usage };
    Csi__Stats__Condition condition = CSI__STATS__CONDITION__INIT;
    char message[sizeof(((struct rfs_error *)NULL)->message)];

    usage.unit = CSI__STATS__UNIT__BYTES;
    if (!trouble) {
        usage.total = bytes_of(space, space->f_blocks);
        usage.available = bytes_of(space, space->f_bavail);
        usage.used = bytes_of(space, space->f_blocks - rfs_min(space->f_bfree, space->f_blocks));
    }
    condition.abnormal = trouble != NULL;
    condition.message =
        rfs_text_escape(message, sizeof(message), trouble ? trouble : "the volume is mounted");
    stats.n_usage = RFS_COUNT_OF(usages);
    stats.usage = usages;
    stats.condition = &condition;
    rfs_grpc_reply(call, &stats.base);
}

static void destroy(struct survey *survey)
{
    rfs_timer_stop(&survey->deadline);
    free(survey);
}

static void deadline_passed(struct rfs_timer *timer)
{
    reply(container_of(timer, struct survey, deadline)->pending.call, NULL,
          "the store gave no answer in time: its servers or their disks hang");
}

/* If the store is down, the probe only looks for a cause that lies in this volume. */
static void measure(struct rfs_work *work)
{
    struct survey *survey = container_of(work, struct survey, work);

    rfs_csi_store_probe_bind(survey->target, survey->error.code ? NULL : &survey->space,
                             &survey->error);
}

static void report(struct survey *survey)
{
    reply(survey->pending.call, &survey->space, survey->error.code ? survey->error.message : NULL);
    destroy(survey);
}

static void measured(struct rfs_work *work)
{
    struct survey *survey = container_of(work, struct survey, work);

    rfs_csi_lane_leave(&survey->driver->lanes, work);
    report(survey);
}

/* The lane is the device's, so stats that hang take no thread from a publication. */
static void checked(struct rfs_csi_command_wait *wait, const char *complaint)
{
    struct survey *survey = container_of(wait, struct survey, check);

    if (complaint)
        rfs_fail(&survey->error, RFS_NETWORK, ENOTCONN, "the store is down: %s", complaint);
    survey->work = (struct rfs_work){ .run = measure, .done = measured };
    if (!survey->pending.call || rfs_csi_lane_submit(&survey->driver->lanes, survey->mount.device,
                                                     &survey->work, &survey->error))
        report(survey);
}

static int fail_absent(const char *path, struct rfs_error *error)
{
    return rfs_fail(error, RFS_REQUEST, ENOENT, "no such volume is published at %s", path);
}

static void find_mount(struct rfs_work *work)
{
    struct survey *survey = container_of(work, struct survey, work);
    char id[PATH_MAX];

    if (rfs_csi_mount_find(survey->target, &survey->mount, &survey->error) ||
        (survey->mount.is_rdmafs && rfs_csi_record_read_id(survey->target, id, &survey->error)))
        return;
    if (!survey->mount.is_rdmafs || strcmp(id, survey->id) != 0)
        fail_absent(survey->target, &survey->error);
}

/* In an outage the mount answers from what it remembers, or waits. Only its status tells of one. */
static void mount_found(struct rfs_work *work)
{
    struct survey *survey = container_of(work, struct survey, work);
    const char *words[] = { "rdmafsctl", "-m", survey->target, "status", "--check", NULL };

    if (survey->error.code || !survey->pending.call ||
        rfs_csi_command_start(&survey->driver->commands, &survey->check, words, &survey->error)) {
        rfs_grpc_refuse(survey->pending.call, &survey->error);
        destroy(survey);
    }
}

static int parse(struct survey *survey, const Csi__Published *volume, struct rfs_error *error)
{
    rfs_text_format(survey->id, sizeof(survey->id), "%s", volume->volume_id);
    if (rfs_csi_target_parse(volume->volume_id, volume->target, survey->target, error) == 0)
        return 0;
    /* No volume can be at a path that would have been refused for one. */
    return *volume->volume_id && *volume->target ? fail_absent(volume->target, error)
                                                 : -error->code;
}

void rfs_csi_stats(void *context, struct rfs_grpc_call *call, const void *request)
{
    struct rfs_csi_driver *driver = context;
    struct survey *survey = calloc(1, sizeof(*survey));
    struct rfs_error error;

    if (!survey)
        rfs_fail_memory(&error);
    if (!survey || parse(survey, request, &error)) {
        rfs_grpc_refuse(call, &error);
        free(survey);
        return;
    }
    survey->driver = driver;
    survey->check.done = checked;
    survey->deadline.fire = deadline_passed;
    survey->work = (struct rfs_work){ .run = find_mount, .done = mount_found };
    rfs_grpc_defer(call, &survey->pending);
    rfs_timer_start(driver->loop, &survey->deadline,
                    rfs_grpc_wait_until_us(call, driver->settings.timeout_us));
    rfs_workqueue_submit(driver->table_thread, &survey->work);
}
