/* Runs the jobs that may block on a filesystem, so that one that hangs holds up no other.
 *
 * Each filesystem is a disk with two lanes, since it may hang for names and not for data, or the
 * reverse. A lane runs a limited number of jobs, from its queues in turn, and the rest wait without
 * a thread. A job that walks into another filesystem gives its place back and takes one there. If
 * there is none it ends, waits there, and is run again.
 *
 * A disk is slow or hung while its jobs are overdue, and is probed until it answers in time.
 *
 * Threads:  the loop's thread only, except where a function says that it is for jobs.
 * Lifetime: a disk lasts while a queue uses it, and until it has recovered.
 */
#ifndef RFS_SERVER_BACKEND_DISK_H
#define RFS_SERVER_BACKEND_DISK_H

#include "common/error.h"
#include "common/event/workqueue.h"
#include "server/backend/backend.h"

#include <pthread.h>
#include <sys/types.h>

/* A lane for data has more behind fast ports; see rfs_disks_set_speed. */
enum { RFS_LANE_THREADS = 128 };
#define RFS_DISK_OVERDUE_US (2 * RFS_SECOND)

enum rfs_lane_kind { RFS_LANE_NAMES, RFS_LANE_DATA, RFS_LANE_KINDS };
enum rfs_disk_state { RFS_DISK_OK, RFS_DISK_SLOW, RFS_DISK_HUNG };

struct rfs_disk_job {
    void (*run)(struct rfs_disk_job *job); /* on a thread; see rfs_disk_enter */
    /* Then on the loop. `refusal` is 0, or says why the job has not run to its end: ECANCELED if it
     * was dropped, EAGAIN if the queue on a disk that it had to wait for was full. */
    void (*done)(struct rfs_disk_job *job, int refusal);
    bool patient; /* as a work item may be (common/event/workqueue.h) */

    struct rfs_disk_queue *home;
    struct rfs_disk_queue *at;       /* on the disk that it is using, or used last */
    struct rfs_disk_queue *reserved; /* the one that it has waited in, which keeps it a place */
    struct rfs_disk_queue *awaited;  /* the one that had no place for it */
    struct rfs_disk_queue *detour_from;
    struct rfs_list in_list; /* a queue's waiting jobs, or a lane's running ones */
    struct rfs_work work;
    uint64_t since_us;
    unsigned drops; /* its home's, when it was submitted */
};

/* One user's jobs. It gets a branch, with the same limits, on each other disk that they reach. */
struct rfs_disk_queue {
    /* The owner sets these, and zeroes the rest. */
    unsigned max_running;
    size_t max_jobs;
    bool (*is_paused)(struct rfs_disk_queue *queue); /* may be NULL */

    struct rfs_lane *lane;
    struct rfs_disk_queue *home; /* itself, unless it is a branch */
    struct rfs_disk_queue *next_branch;
    struct rfs_list waiting;
    struct rfs_list in_lane;
    size_t waiting_count;
    unsigned running;
    unsigned drops;
};

struct rfs_lane {
    struct rfs_disk *disk;
    uint64_t overdue_us;
    enum rfs_disk_state state;
    struct rfs_disk_queue own; /* for jobs that belong to no user, such as closes */
    struct rfs_list ready;     /* the queues that may be able to start a job */
    struct rfs_list running;   /* oldest first */
    unsigned places_taken;
    size_t waiting_count;
    uint64_t answered_us; /* when a job last ended */
    uint64_t prompt_us;   /* the same, for one that was not overdue */
    uint64_t late_us;     /* when one was last overdue; 0 once the lane has recovered */
    struct rfs_disk_job probe;
    uint64_t probe_at_us;
};

struct rfs_disk {
    struct rfs_disks *disks;
    struct rfs_list in_disks;
    dev_t device; /* 0 if it stands for one directory, and not for a filesystem */
    char *path;
    void (*probe)(const char *path); /* blocks for as long as the disk takes to answer */
    unsigned references;
    bool troubled;
    struct rfs_lane lanes[RFS_LANE_KINDS];
    struct rfs_fill_group fill_group;
};

struct rfs_disks {
    struct rfs_loop *loop;
    struct rfs_workqueue *workqueue;
    struct rfs_timer watch;
    uint64_t stalls;
    unsigned data_threads; /* for each lane for data */

    pthread_mutex_t lock; /* guards what follows, and all disks, lanes, queues and jobs */
    struct rfs_list all;
    struct rfs_task dispatch;
    bool dispatch_posted;
};

int rfs_disks_init(struct rfs_disks *disks, struct rfs_loop *loop, struct rfs_error *error);
/* Every queue must have been closed. */
void rfs_disks_destroy(struct rfs_disks *disks);
/* Gives the lanes for data enough threads to keep ports of this total speed busy. */
void rfs_disks_set_speed(struct rfs_disks *disks, uint64_t speed_mbps);
/* The counts of hung and slow filesystems and of waiting jobs, and a list of those filesystems. */
json_t *rfs_disks_stats(struct rfs_disks *disks);

/* Finds or makes the disk; device 0 always makes one. NULL without memory. */
struct rfs_disk *rfs_disk_get(struct rfs_disks *disks, dev_t device, const char *path);
void rfs_disk_put(struct rfs_disk *disk);
/* The worse of its lanes' states. */
enum rfs_disk_state rfs_disk_state(const struct rfs_disk *disk);
const char *rfs_disk_state_name(enum rfs_disk_state state);

/* The queue holds the disk until it is closed, which needs all its jobs to be done. */
void rfs_disk_queue_open(struct rfs_disk_queue *queue, struct rfs_disk *disk,
                         enum rfs_lane_kind kind);
void rfs_disk_queue_close(struct rfs_disk_queue *queue);
bool rfs_disk_queue_is_full(const struct rfs_disk_queue *queue);
/* Takes the job even if the queue is full. Its `done` never runs inside this call. */
void rfs_disk_queue_submit(struct rfs_disk_queue *queue, struct rfs_disk_job *job);
/* The submitted job is patient no longer. */
void rfs_disk_job_hurry(struct rfs_disk_job *job);
/* Call it when `is_paused` may have become false. */
void rfs_disk_queue_resume(struct rfs_disk_queue *queue);
/* Ends the jobs that wait, inside this call, and later those that would have to wait again. Their
 * `done` must not close the queue during this call. */
void rfs_disk_queue_drop(struct rfs_disk_queue *queue);

/* The rest is for a job's `run`. On any other thread it does nothing. */

/* Call it before touching the filesystem that is mounted at `path`. Returns 0 or -errno. After
 * -EWOULDBLOCK the job must return, holding nothing: it will be run again. */
int rfs_disk_enter(dev_t device, const char *path);
/* The disk has answered one of the job's many calls, so only the next one can become overdue. */
void rfs_disk_note_progress(void);
/* The disk that the job is on, which lasts until its `done` returns; NULL outside a job. */
struct rfs_disk *rfs_disk_current(void);
/* Between these two, a job looks at something that it can do without. Entering a disk that has an
 * overdue job then fails with -EHOSTDOWN, and afterwards the job is back on the disk that it left.
 */
void rfs_disk_begin_detour(void);
void rfs_disk_end_detour(void);

#endif
