#include "server/backend/health_check.h"

#include "common/log.h"

#include <errno.h>
#include <stdlib.h>

static void run_check(struct rfs_disk_job *job)
{
    struct rfs_export *export = container_of(job, struct rfs_export, health_check.job);

    export->health_check.error.code = 0;
    rfs_export_try_again(export, &export->health_check.error);
}

static void check_done(struct rfs_disk_job *job, int refusal)
{
    struct rfs_export *export = container_of(job, struct rfs_export, health_check.job);

    (void)refusal;
    export->health_check.due_us = 0;
    rfs_export_put(export);
}

void rfs_health_checks_start(const struct rfs_exports *running)
{
    for (size_t i = 0; i < running->count; i++) {
        struct rfs_export *export = running->each[i];
        bool hangs;

        if (export->origin || export->health_check.due_us)
            continue;
        hangs = export->queue.lane->state == RFS_DISK_HUNG;
        rfs_export_get(export);
        export->health_check.due_us = rfs_now_us() + (hangs ? 0 : RFS_DISK_OVERDUE_US);
        export->health_check.job = (struct rfs_disk_job){ .run = run_check, .done = check_done };
        rfs_disk_queue_submit(&export->queue.lane->own, &export->health_check.job);
    }
}

bool rfs_health_checks_are_over(const struct rfs_exports *running)
{
    for (size_t i = 0; i < running->count; i++) {
        if (running->each[i]->health_check.due_us > rfs_now_us())
            return false;
    }
    return true;
}

/* NULL if the disk is healthy. A directory that has gone, or is forbidden, is a mistake in the
 * configuration and not a fault of the disk. */
static const char *why_unhealthy(const struct rfs_health_check *health_check)
{
    int code;

    if (health_check->due_us)
        return "it does not answer";
    code = health_check->error.code;
    if (code == EIO || code == ENOTCONN || code == ESTALE || code == ETIMEDOUT || code == EHOSTDOWN)
        return health_check->error.message;
    return NULL;
}

int rfs_health_checks_get_unhealthy(const struct rfs_exports *running,
                                    struct rfs_exports *unhealthy, struct rfs_error *error)
{
    *unhealthy =
        (struct rfs_exports){ .each = calloc(running->count, sizeof(struct rfs_export *)) };
    if (!unhealthy->each)
        return rfs_fail_memory(error);
    for (size_t i = 0; i < running->count; i++) {
        struct rfs_export *export = running->each[i];
        const char *why = why_unhealthy(&export->health_check);

        if (!why)
            continue;
        rfs_log("this reload leaves out the disk of the export %s: %s", export->name, why);
        unhealthy->each[unhealthy->count++] = rfs_export_get(export);
    }
    return 0;
}
