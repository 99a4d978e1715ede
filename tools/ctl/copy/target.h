/* What is at the place where get is to put a file. Only a regular file is ever replaced. */
#ifndef RFS_TOOLS_CTL_COPY_TARGET_H
#define RFS_TOOLS_CTL_COPY_TARGET_H

#include "tools/ctl/copy/download.h"

enum rfs_target_kind {
    RFS_TARGET_RENAME,    /* nothing, or a regular file */
    RFS_TARGET_OVERWRITE, /* a regular file behind a symlink, or one that is a mount point */
    RFS_TARGET_STREAM,    /* a device, a pipe or an open descriptor, such as /dev/stdout */
};

struct rfs_target {
    int parent;        /* the directory that holds it */
    const char *local; /* from the destination's directory */
    enum rfs_target_kind kind;
    bool is_standard_output;
};

/* Looks at `local` below `root`, and fails if a file that is staged in `root` could not be put
 * there. `is_named` says that the user gave this very name. Close the target after success. */
int rfs_target_open(struct rfs_target *target, int root, const char *local, bool is_named,
                    struct rfs_error *error);
void rfs_target_close(struct rfs_target *target);

/* Fetches the job's file straight into the target, in order. Uses no staging directory. */
int rfs_target_stream(const struct rfs_target *target, const struct rfs_download_job *job,
                      struct rfs_error *error);
/* Writes the staged copy into the target. */
int rfs_target_overwrite(const struct rfs_target *target, int staging, struct rfs_error *error);

/* Whether `path` leads through a link to an open descriptor, such as those in /proc/self/fd. */
bool rfs_names_descriptor(int directory, const char *path);

#endif
