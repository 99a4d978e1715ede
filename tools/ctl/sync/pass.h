/* One pass of rdmafsctl sync: it connects, and makes attempts until the source holds still. */
#ifndef RFS_TOOLS_CTL_SYNC_PASS_H
#define RFS_TOOLS_CTL_SYNC_PASS_H

#include "tools/ctl/core/ctl.h"
#include "tools/ctl/sync/sync.h"

struct rfs_sync_pass {
    /* The caller sets these, and zeroes the rest. */
    const char *source_name;
    const char *destination;
    const struct rfs_option_list *options;
    bool deletes;
    struct rfs_copy_progress progress;

    /* The results. */
    struct rfs_sync_counts counts;
    bool found_new_files;
    json_t *busy; /* its keys are names at the top that kept changing, and were left as they are */
    struct rfs_entry *source; /* the listing that was copied */

    struct rfs_copy_reader reader;
    int root;
    int staging;
};

int rfs_sync_pass_run(struct rfs_sync_pass *pass, struct rfs_error *error);
/* Frees the results and unlocks the destination. Call it after a failure too. */
void rfs_sync_pass_finish(struct rfs_sync_pass *pass);

/* prepare.c. After a pass: has the server that `ctl` names, or else those that can be found,
 * compute the digests of the destination. Finding none that exports it is no failure. */
int rfs_sync_prepare(const struct rfs_ctl *ctl, const struct rfs_sync_pass *pass, bool *prepared,
                     struct rfs_error *error);

static inline bool rfs_sync_changed_anything(const struct rfs_sync_counts *counts)
{
    return counts->added + counts->replaced + counts->deleted + counts->adjusted > 0;
}

#endif
