/* The routes through a model's file, made from its header. */
#ifndef RFS_FS_CLIENT_PREFETCH_PLAN_H
#define RFS_FS_CLIENT_PREFETCH_PLAN_H

#include "fs/client/prefetch/document.h"

/* It starts zeroed but for `made`. */
struct rfs_plan {
    /* Runs once if the file proves to be a model. The file stays open until then. */
    void (*made)(struct rfs_plan *plan);
    /* Valid from `made` on. There is none by name if that is the order of the offsets too. */
    struct rfs_route *routes[RFS_ORDER_COUNT];

    bool started;
    uint64_t rest_until_us; /* after the header could not be read */
    size_t memory;
    struct rfs_document document;
};

/* Reads the header, unless that was begun before, has only just failed, or is known to be of no
 * use. */
void rfs_plan_make(struct rfs_plan *plan, struct rfs_file *file);
/* At the file's last close. */
void rfs_plan_finish(struct rfs_plan *plan);

#endif
