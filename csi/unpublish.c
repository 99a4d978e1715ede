/* NodeUnpublishVolume. It asks no store, so it works while they hang or are gone. */
#include "csi/driver.h"

#include "common/text.h"
#include "csi/mount_table.h"
#include "csi/volume.h"

#include <stdlib.h>

struct removal {
    struct rfs_grpc_pending pending;
    struct rfs_work work;
    char id[PATH_MAX];
    char target[PATH_MAX];
    struct rfs_error error; /* if its code is set */
};

static void unbind(struct rfs_work *work)
{
    struct removal *removal = container_of(work, struct removal, work);

    rfs_csi_unbind(removal->id, removal->target, &removal->error);
}

static void finish(struct rfs_work *work)
{
    struct removal *removal = container_of(work, struct removal, work);

    if (removal->error.code)
        rfs_grpc_refuse(removal->pending.call, &removal->error);
    else
        rfs_grpc_reply(removal->pending.call, NULL);
    free(removal);
}

void rfs_csi_unpublish(void *context, struct rfs_grpc_call *call, const void *request)
{
    struct rfs_csi_driver *driver = context;
    const Csi__Published *volume = request;
    struct removal *removal = calloc(1, sizeof(*removal));
    struct rfs_error error;

    if (!removal)
        rfs_fail_memory(&error);
    if (!removal ||
        rfs_csi_target_parse(volume->volume_id, volume->target, removal->target, &error)) {
        rfs_grpc_refuse(call, &error);
        free(removal);
        return;
    }
    rfs_text_format(removal->id, sizeof(removal->id), "%s", volume->volume_id);
    rfs_csi_publish_cancel(driver, removal->target);
    rfs_grpc_defer(call, &removal->pending);
    removal->work = (struct rfs_work){ .run = unbind, .done = finish };
    rfs_workqueue_submit(driver->table_thread, &removal->work);
}
