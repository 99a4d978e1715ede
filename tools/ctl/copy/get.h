/* rdmafsctl get: what its files share.
 *
 * Every file is first fetched into a hidden staging directory, under a name of our own, and only
 * when all are whole are they renamed into place. What a run that was cut short leaves there is
 * what the next one resumes from. target.h has the destinations that cannot be renamed over.
 */
#ifndef RFS_TOOLS_CTL_COPY_GET_H
#define RFS_TOOLS_CTL_COPY_GET_H

#include "common/list.h"
#include "tools/ctl/copy/download.h"

struct rfs_get_item {
    struct rfs_list in_get;
    struct rdmafs_attributes attributes; /* for a file that was fetched, of that version */
    const struct rfs_get_item *parent;   /* NULL for the one that the user named */
    const char *local;                   /* from the destination's directory */
    bool streamed;                       /* it went straight to a device or a pipe */
    char remote[];                       /* from the source's root */
};

struct rfs_get {
    struct rfs_option_list options;
    struct rfs_copy_progress progress;

    struct rfs_copy_reader reader;
    struct rfs_list items; /* a directory comes before what it holds */
    int directory;
    int staging;
    bool is_file_named; /* the user gave a single file's own name, and not its directory */
    bool uses_standard_output;

    uint64_t item_count;
    uint64_t files;
    uint64_t skipped;
};

/* get_plan.c. Lists what is at or under the location, following symlinks. A link that leads nowhere
 * usable is reported and counted as skipped. The first item's `local` is left for the caller. */
int rfs_get_plan(struct rfs_get *get, struct rfs_error *error);
void rfs_get_forget_plan(struct rfs_get *get);

#endif
