/* The exports: local directories, and relays (server/relay/relay.h). A directory is a path: its
 * export keeps no descriptor, so it serves whatever is there now, and keeps no disk from being
 * unmounted.
 *
 * Threads:  any thread may read an export's name, directories and origin, which never change, reach
 *           into it, and get or put a reference that is not the last. The rest is the loop's, from
 *           rfs_exports_start on.
 * Lifetime: an export is counted, and so outlasts its removal while files or sessions use it.
 */
#ifndef RFS_SERVER_BACKEND_EXPORTS_H
#define RFS_SERVER_BACKEND_EXPORTS_H

#include "server/backend/disk.h"
#include "transport/proto/wire.h"

#include <stdatomic.h>
#include <sys/stat.h>

/* The state that health_check.c keeps for each export. */
struct rfs_health_check {
    struct rfs_disk_job job;
    uint64_t due_us;        /* 0 unless one is under way */
    struct rfs_error error; /* the last one's; a disk thread's while one is under way */
};

enum rfs_vacancy { RFS_EXPORT_OCCUPIED, RFS_EXPORT_REMOVED, RFS_EXPORT_UNMOUNTED };

struct rfs_export {
    const struct rfs_backend *backend;
    char name[NAME_MAX + 1];
    char *typed; /* the directory as it was given, or all that was given for a relay */
    atomic_uint references;
    bool retired;          /* a reload has removed or replaced it */
    struct rfs_loop *loop; /* NULL until it is started */
    struct rfs_timer end;  /* frees it */
    uint64_t read_bytes;   /* as its clients report them */

    /* A relay's. */
    char *origin;             /* SERVER[,SERVER...]:/EXPORT[/SUBDIR]; NULL for a directory */
    struct rfs_hash upstream; /* equal on relays with the same origin */
    struct rfs_encoder chain; /* the body of a CHAIN notice */

    /* A directory's. */
    char *directory;                  /* absolute, without symlinks; NULL for a relay */
    dev_t device;                     /* the directory's, when the export was opened */
    _Atomic uint64_t mount;           /* stands for the mount that was served last */
    _Atomic enum rfs_vacancy vacancy; /* what the last look found */
    struct rfs_local_files *files;
    struct rfs_disk *disk;       /* that of `device`, where its jobs begin */
    struct rfs_disk_queue queue; /* for the jobs of control commands */
    struct rfs_health_check health_check;
};

/* Its directory or its origin, for messages. */
static inline const char *rfs_export_source(const struct rfs_export *export)
{
    return export->origin ? export->origin : export->directory;
}

struct rfs_exports {
    struct rfs_export **each;
    size_t count;
};

/* Each specification is [NAME=]DIR. Two exports of one name are an error, except that each of the
 * first `preferred` hides any later one. A specification that matches an export of `kept`, which
 * may be NULL, gets that export without touching its disk. Blocks, and suits any thread. Free the
 * exports after a failure too. */
int rfs_exports_open(struct rfs_exports *exports, char *const *specifications, size_t count,
                     size_t preferred, const struct rfs_exports *kept, struct rfs_error *error);
/* Adds a reference to the export, unless its name is taken. */
int rfs_exports_add(struct rfs_exports *exports, struct rfs_export *export,
                    struct rfs_error *error);
/* Gives each directory its disk. An export that `running` already has, unchanged, is replaced by
 * the running one instead. `running` may be NULL. */
int rfs_exports_start(struct rfs_exports *exports, const struct rfs_exports *running,
                      struct rfs_local_files *files, struct rfs_error *error);
/* Swaps the two, and logs what is new and what has gone. */
void rfs_exports_replace(struct rfs_exports *running, struct rfs_exports *next);
void rfs_exports_free(struct rfs_exports *exports);

struct rfs_export *rfs_export_get(struct rfs_export *export);
void rfs_export_put(struct rfs_export *export);

/* These two add no reference, and give NULL if there is none. */
struct rfs_export *rfs_exports_find(const struct rfs_exports *exports, const char *name,
                                    size_t length);
/* The export that holds an absolute path without symlinks. */
struct rfs_export *rfs_exports_holding(const struct rfs_exports *exports, const char *path);
/* `text` is NAME or NAME/SUBDIR. Does not touch the disk. The caller frees root->below. */
int rfs_root_parse(const struct rfs_exports *exports, const char *text, struct rfs_root *root,
                   struct rfs_error *error);
/* Fails if an export holds the state directory, which `resolved` is or will be under. */
int rfs_exports_check_apart(const struct rfs_exports *exports, const char *state_dir,
                            const char *resolved, struct rfs_error *error);

/* Opens its directory anew by name, and closes it. Blocks, and suits any thread. */
int rfs_export_try_again(const struct rfs_export *export, struct rfs_error *error);
/* An O_PATH descriptor, or -errno; -EXDEV if the path leaves the export. -ENOMEDIUM means that the
 * export is vacant: its directory has gone, or is empty and on another mount than before, as when
 * its disk was unmounted. Blocks. */
int rfs_export_reach(struct rfs_export *export, const char *path, int flags);
/* The same, after rfs_disk_enter for the disk that is at the export's directory now. It also gives
 * -EXDEV if the path enters another mount, which it then leaves untouched. */
int rfs_export_reach_on_own_mount(struct rfs_export *export, const char *path, int flags);

#endif
