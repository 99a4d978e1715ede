#include "server/backend/health_check.h"

#include "common/log.h"

#include <errno.h>
#include <stdlib.h>

static void examine(struct rfs_work *work)
{
    struct rfs_export *export = RFS_OWNER(work, struct rfs_export, checkup.work);

    export->checkup.error.code = 0;
    rfs_export_try_again(export, &export->checkup.error);
}

static void examined(struct rfs_work *work)
{
    struct rfs_export *export = RFS_OWNER(work, struct rfs_export, checkup.work);

    export->checkup.due_us = 0;
    rfs_export_put(export);
}

void rfs_checkups_start(const struct rfs_exports *running)
{
    for (size_t i = 0; i < running->count; i++) {
        struct rfs_export *export = running->each[i];

        if (export->checkup.due_us)
            continue;
        rfs_export_get(export);
        export->checkup.due_us = rfs_now_us() + RFS_DISK_PATIENCE_US;
        export->checkup.work = (struct rfs_work){ .run = examine, .done = examined };
        rfs_workqueue_submit(export->workqueue, &export->checkup.work);
    }
}

bool rfs_checkups_are_over(const struct rfs_exports *running)
{
    for (size_t i = 0; i < running->count; i++) {
        if (running->each[i]->checkup.due_us > rfs_now_us())
            return false;
    }
    return true;
}

/* NULL if it has none. A directory that has gone, or is forbidden, is a mistake and no ailment. */
static const char *ailment(const struct rfs_checkup *checkup)
{
    int code;

    if (checkup->due_us)
        return "it does not answer";
    code = checkup->error.code;
    if (code == EIO || code == ENOTCONN || code == ESTALE || code == ETIMEDOUT || code == EHOSTDOWN)
        return checkup->error.message;
    return NULL;
}

int rfs_checkups_get_unwell(const struct rfs_exports *running, struct rfs_exports *unwell,
                            struct rfs_error *error)
{
    *unwell = (struct rfs_exports){ .each = calloc(running->count, sizeof(struct rfs_export *)) };
    if (!unwell->each)
        return rfs_fail_memory(error);
    for (size_t i = 0; i < running->count; i++) {
        struct rfs_export *export = running->each[i];
        const char *why = ailment(&export->checkup);

        if (!why)
            continue;
        rfs_log("this reload leaves out the disk of the export %s: %s", export->name, why);
        unwell->each[unwell->count++] = rfs_export_get(export);
    }
    return 0;
}
