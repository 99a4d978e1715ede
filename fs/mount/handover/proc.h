/* What /proc says about other processes and their threads.
 *
 * Each path is relative to `at`, a directory or AT_FDCWD, and names the folder of a process or a
 * thread. Nothing here waits for that process, or for a filesystem that it has open. Threads: any.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_PROC_H
#define RFS_FS_MOUNT_HANDOVER_PROC_H

#include "common/basics.h"

#include <dirent.h>
#include <sys/types.h>

/* From the file `stat`. */
struct rfs_proc_stat {
    char name[16];
    char state; /* the letter that ps shows */
    bool exiting;
    uint64_t faults;
    uint64_t processor_us;
};

/* From the file `status`. */
struct rfs_proc_status {
    char name[16];
    pid_t process;
    uid_t uid;        /* the one that filesystems see */
    bool has_memory;  /* a kernel thread has none, and an exiting thread gives it up */
    uint64_t pending; /* signals, for the thread or its process */
};

/* Whether /proc is that of this process's pid namespace. If not, its numbers name others. */
bool rfs_proc_is_ours(void);

/* These return false if the thread has gone, or cannot be seen. */
bool rfs_proc_read_stat(int at, const char *path, struct rfs_proc_stat *stat);
bool rfs_proc_read_status(int at, const char *path, struct rfs_proc_status *status);
bool rfs_proc_read(int at, const char *path, const char *file, char *text, size_t size);

static inline bool rfs_proc_is_pending(const struct rfs_proc_status *status, int number)
{
    return status->pending >> (number - 1) & 1;
}

/* A walk over the numbered entries of a folder: processes, threads or descriptors. */
struct rfs_proc_walk {
    DIR *listing;     /* NULL if the folder cannot be read */
    int at;           /* the folder */
    const char *name; /* the current entry */
};

struct rfs_proc_walk rfs_proc_walk_begin(int at, const char *path, const char *folder);
bool rfs_proc_walk_next(struct rfs_proc_walk *walk);
void rfs_proc_walk_end(struct rfs_proc_walk *walk);

#endif
