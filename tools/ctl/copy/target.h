/* What is at the place where get is to put a file. It is replaced by a rename or, if it is a
 * device, a pipe or an open descriptor, written to. No stored file is ever changed in place. */
#ifndef RFS_TOOLS_CTL_COPY_TARGET_H
#define RFS_TOOLS_CTL_COPY_TARGET_H

#include "tools/ctl/copy/download.h"

#include <sys/stat.h>

struct rfs_target {
    int parent;        /* the directory that holds it */
    const char *local; /* from the destination's directory */
    bool is_stream;    /* a device, a pipe or an open descriptor, such as /dev/stdout */
    bool is_standard_output;
    struct stat stream;
};

/* Looks at `local` below `root`, and fails if a file that is staged in `root` could not be put
 * there. `is_named` says that the user gave this very name. Close the target after success. */
int rfs_target_open(struct rfs_target *target, int root, const char *local, bool is_named,
                    struct rfs_error *error);
void rfs_target_close(struct rfs_target *target);

/* Fetches the job's file straight into a stream, in order. Uses no staging directory. */
int rfs_target_stream(const struct rfs_target *target, const struct rfs_download_job *job,
                      struct rfs_error *error);
/* For a target that has become a stream, or is no longer one. Returns -EEXIST. */
int rfs_target_fail_as_changed(const struct rfs_target *target, struct rfs_error *error);

/* Whether `path` leads through a link to an open descriptor, such as those in /proc/self/fd. */
bool rfs_names_descriptor(int directory, const char *path);

#endif
