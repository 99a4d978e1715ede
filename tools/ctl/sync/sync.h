/* rdmafsctl sync: what its files share. docs/replicas.md says what it promises.
 *
 * An attempt lists both sides, and then goes through these files:
 *
 *     pair.c    pairs the two sides' names, and groups hard links
 *     match.c   finds the source's files whose bytes are here already
 *     plan.c    decides which names change, and at which stage
 *     fetch.c   brings the other files into a staging directory, with small_files.c
 *     build.c   makes each new file, link and directory there, complete
 *     commit.c  renames them into place, stage by stage
 *
 * Nothing outside the staging directories changes before both sides have been listed again and
 * found the same. If they are not, the attempt fails with -EAGAIN, and the next resumes its files.
 */
#ifndef RFS_TOOLS_CTL_SYNC_SYNC_H
#define RFS_TOOLS_CTL_SYNC_SYNC_H

#include "common/list.h"
#include "common/table.h"
#include "tools/ctl/compare/tree.h"
#include "tools/ctl/copy/download.h"
#include "tools/ctl/sync/known.h"

/* The order in which names change. What is referred to comes before what refers to it, and goes
 * after it. Each stage is on the disk before the next begins. */
enum rfs_sync_stage {
    RFS_STAGE_NEVER,
    RFS_STAGE_ADD_DATA,
    RFS_STAGE_ADD_LINKING_DIRECTORIES, /* such as a hub cache's snapshot */
    RFS_STAGE_ADD_LINKS,
    RFS_STAGE_WITHDRAW, /* the old files of a model's directory that cannot be exchanged */
    RFS_STAGE_REPLACE,
    RFS_STAGE_TURN_LINKS,
    RFS_STAGE_WRITE_REFS, /* a hub cache's */
    RFS_STAGE_DELETE_REFS,
    RFS_STAGE_DELETE_LINKS,
    RFS_STAGE_DELETE_LINKING_DIRECTORIES,
    RFS_STAGE_DELETE_DATA,
    RFS_STAGE_COUNT
};

/* The part of the destination that is on one mount. No rename or hard link leads out of it, so it
 * has a staging directory of its own. */
struct rfs_sync_volume {
    struct rfs_list in_attempt;
    const char *path;
    int staging; /* -1 until it is needed */
    int work;    /* in staging: what is built to go in, and what was taken out */
    bool can_exchange;
};

/* A regular file of the source or of the destination, with all its names on one volume. */
struct rfs_sync_file {
    struct rfs_table_entry by_version;
    struct rfs_table_entry by_content; /* belongs to match.c */
    struct rfs_list in_attempt;
    struct rfs_sync_volume *volume;
    const struct rfs_entry *entry; /* its first name */
    struct rfs_hash digest;        /* zero while it is not known */

    /* For a file of the source: */
    struct rfs_list names;
    struct rfs_sync_file *match; /* a local file with the same bytes, or NULL */
    bool keeps_match;            /* it is that very inode, and is not staged */

    /* For a local file: */
    bool is_displaced; /* under one of its names the source has no such file */
    bool needs_digest;
    bool is_matched;
    bool is_kept;
};

/* One path, with what each side has there. */
struct rfs_sync_name {
    const struct rfs_entry *source;
    const struct rfs_entry *local;
    const struct rfs_entry *entry; /* the source's if there is one, else the local one */
    struct rfs_sync_file *source_file;
    struct rfs_sync_file *local_file;
    struct rfs_list in_file;
    struct rfs_sync_volume *volume;
    struct rfs_list children;
    struct rfs_list in_parent;

    bool is_mount_point;
    /* These count the name itself and all that is below it here. */
    bool holds_reserved; /* a reserved name or a mount point, which are never deleted */
    bool is_immovable;   /* a reserved directory or a mount point, which no link can carry over */

    /* When the local entry is taken out, and when the new one goes in. If a local entry is still
     * there then, it is replaced in one step. */
    enum rfs_sync_stage out_stage;
    enum rfs_sync_stage in_stage;
    struct rfs_list in_changes;
};

struct rfs_sync_counts {
    uint64_t files; /* the source's */
    uint64_t fetched_files;
    uint64_t added;
    uint64_t replaced;
    uint64_t deleted;
    uint64_t adjusted; /* names of which only the mode, the owner or the time differs */
};

struct rfs_sync_attempt {
    /* The caller sets these, and owns them. */
    struct rfs_copy_reader *reader;
    struct rfs_copy_progress *progress;
    const char *destination;
    int root;
    int root_staging;
    bool deletes;
    const json_t *busy; /* its keys are names at the top, which are left as they are */
    const struct rfs_entry *source;
    const struct rfs_entry *local;
    struct rfs_known *known;

    struct rfs_sync_name *top;
    struct rfs_list volumes;
    struct rfs_list source_files;
    struct rfs_list local_files;
    struct rfs_list changes; /* names that have a stage */
    struct rfs_sync_counts counts;
    bool found_new_files; /* here, where no earlier sync has seen them */
};

/* Each of these returns 0 or -errno. */
int rfs_sync_pair(struct rfs_sync_attempt *attempt, struct rfs_error *error);
/* Frees what the attempt has made, after a failure too. */
void rfs_sync_unpair(struct rfs_sync_attempt *attempt);
int rfs_sync_match(struct rfs_sync_attempt *attempt, struct rfs_error *error);
int rfs_sync_plan(struct rfs_sync_attempt *attempt, struct rfs_error *error);
int rfs_sync_fetch(struct rfs_sync_attempt *attempt, struct rfs_error *error);
int rfs_sync_build(struct rfs_sync_attempt *attempt, struct rfs_error *error);
int rfs_sync_commit(struct rfs_sync_attempt *attempt, struct rfs_error *error);

/* overlap.c. Fails if the source is seen to hold the destination, or to lie in it. */
int rfs_sync_check_overlap(const struct rfs_sync_attempt *attempt, struct rfs_error *error);

/* small_files.c. Stages the files of up to this size that have no match. */
#define RFS_SYNC_SMALL_FILE RFS_MIB
int rfs_sync_fetch_small_files(struct rfs_sync_attempt *attempt, struct rfs_error *error);

/* match.c. Keeps what a server has given as a source file's digest, which may be zero. A server
 * gives none for a file that is open for writing, whose bytes may change under one version; the
 * next sync then asks again. Any thread may call this. */
void rfs_sync_note_digest(const struct rfs_sync_attempt *attempt, struct rfs_sync_file *file,
                          struct rfs_hash digest);

/* plan.c. Whether the directory's files, and those below it, are only of use together. */
bool rfs_sync_is_model(const struct rfs_entry *directory);

/* busy.c. Adds to `busy` the names at the top that differ between two listings of the source, and
 * those with symlinks into them. Adds none if the whole source is one model or repository. */
void rfs_sync_note_busy(const struct rfs_entry *before, const struct rfs_entry *after,
                        json_t *busy);

/* volume.c. Opens the volume's staging directory, unless that is done. */
int rfs_sync_volume_open(const struct rfs_sync_attempt *attempt, struct rfs_sync_volume *volume,
                         struct rfs_error *error);
void rfs_sync_volume_close(struct rfs_sync_volume *volume);
/* Removes from a staging directory what a commit leaves: the work directory, and staged files that
 * are linked into the store. With `all` it removes the other staged files too. */
int rfs_sync_clear_staging(int staging, bool all, struct rfs_error *error);

/* local.c. Opens a local file for reading. Returns the descriptor or -errno, which is -EAGAIN if
 * the file is not the one that was listed. */
int rfs_sync_open_local(int root, const struct rfs_entry *entry, struct rfs_error *error);
/* Whether a local entry has the attributes that rfs_sync_set_attributes would give it. */
bool rfs_sync_has_attributes(const struct rfs_entry *local, const struct rfs_entry *wanted);
/* Sets the mode, the time and, as root, the owner. Follows no symlink. Sets errno on failure. */
bool rfs_sync_set_attributes(int directory, const char *name, const struct rfs_entry *wanted);
/* Lets a user other than root change or move a read-only directory of their own. */
void rfs_sync_allow_writing(int directory, const char *name);

#endif
