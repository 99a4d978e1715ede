/* rdmafsctl get: what its files share.
 *
 * Every file is first fetched into a hidden staging directory, under a name of our own, and only
 * when all are whole are they renamed into place. What a run that was cut short leaves there is
 * what the next one resumes from.
 */
#ifndef RFS_TOOLS_CTL_COPY_GET_H
#define RFS_TOOLS_CTL_COPY_GET_H

#include "common/checksum.h"
#include "common/list.h"
#include "tools/ctl/copy/reader.h"

#define RFS_STAGING_PREFIX ".rdmafs-get-"

struct rfs_get_item {
    struct rfs_list in_get;
    struct rdmafs_attributes attributes; /* for a file that was fetched, of that version */
    const struct rfs_get_item *parent;   /* NULL for the one that the user named */
    const char *local;                   /* from the destination's directory */
    char remote[];                       /* from the source's root */
};

struct rfs_get {
    struct rfs_option_list options;
    bool logs_progress;
    bool draws_progress;

    struct rfs_copy_reader reader;
    struct rfs_list items; /* a directory comes before what it holds */
    int directory;
    int staging;

    uint64_t item_count;
    uint64_t files;
    uint64_t skipped;
    uint64_t bytes;
    uint64_t done_bytes;
    uint64_t resumed_bytes;
    uint64_t fetched_bytes;
    uint64_t started_us;
    uint64_t shown_us;
};

/* get_plan.c. Lists what is at or under the location, following symlinks. A link that leads nowhere
 * usable is reported and counted as skipped. The first item's `local` is left for the caller. */
int rfs_get_plan(struct rfs_get *get, struct rfs_error *error);
void rfs_get_forget_plan(struct rfs_get *get);

/* get_file.c. Makes a file's staged copy whole, of one version, and safe on the disk. */
int rfs_get_fetch(struct rfs_get *get, struct rfs_get_item *item, struct rfs_error *error);
struct rfs_hash_text rfs_get_staged_name(const struct rfs_get_item *item);

/* get_progress.c. Call it as often as convenient: it limits how often it prints. */
void rfs_get_show_progress(struct rfs_get *get);

#endif
