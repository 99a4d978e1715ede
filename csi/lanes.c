#include "csi/lanes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS_EACH = 64, MAX_UNFINISHED = 1024 };

struct lane {
    struct rfs_list in_all;
    struct rfs_workqueue *workqueue;
    unsigned unfinished;
    char name[];
};

static struct lane *obtain(struct rfs_csi_lanes *lanes, const char *name)
{
    size_t size = strlen(name) + 1;
    struct lane *lane;

    RFS_LIST_EACH (&lanes->all, known, struct lane, in_all) {
        if (strcmp(known->name, name) == 0)
            return known;
    }
    lane = calloc(1, sizeof(*lane) + size);
    if (!lane || rfs_workqueue_create(lanes->loop, "store", THREADS_EACH, &lane->workqueue)) {
        free(lane);
        return NULL;
    }
    memcpy(lane->name, name, size);
    rfs_list_append(&lanes->all, &lane->in_all);
    return lane;
}

int rfs_csi_lane_submit(struct rfs_csi_lanes *lanes, const char *name, struct rfs_work *work,
                        struct rfs_error *error)
{
    struct lane *lane = obtain(lanes, name);

    if (!lane)
        return rfs_fail_memory(error);
    if (lane->unfinished == MAX_UNFINISHED)
        return rfs_fail(error, RFS_CAPACITY, EAGAIN,
                        "%d requests already wait for the store, which does not answer",
                        MAX_UNFINISHED);
    lane->unfinished++;
    rfs_workqueue_submit(lane->workqueue, work);
    return 0;
}

void rfs_csi_lane_leave(struct rfs_csi_lanes *lanes, const struct rfs_work *work)
{
    RFS_LIST_EACH (&lanes->all, lane, struct lane, in_all)
        lane->unfinished -= lane->workqueue == work->workqueue;
}
