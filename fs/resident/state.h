/* What the files of fs/resident share. Nothing outside that folder includes this. */
#ifndef RFS_FS_RESIDENT_STATE_H
#define RFS_FS_RESIDENT_STATE_H

#include "fs/resident/landing.h"
#include "fs/resident/resident.h"
#include "fs/resident/writeback.h"

enum { RFS_NOT_EVICTABLE = -1 };

struct rfs_resident_file {
    struct rfs_resident *resident;
    struct rfs_node *node; /* a reference; NULL for a file that was not adopted */
    uint64_t cost;
    enum {
        RFS_RESIDENT_WAITING, /* for room */
        RFS_RESIDENT_LANDING,
        RFS_RESIDENT_COMPLETE,
        RFS_RESIDENT_REMOVED, /* its pages are on their way back */
    } state;
    int fd; /* while it lands, is written back or is removed; else -1 */
    struct rfs_table_entry by_node;
    struct rfs_list in_lru; /* or among the removed */
    struct rfs_list in_pending;
    struct rfs_list requests;

    struct rfs_landing landing;
    struct rfs_wait wait; /* under way while `is_awaited` */
    bool is_awaited;      /* by an open */
    uint64_t progress_us; /* when an open began to wait, or bytes were last seen to arrive */
    uint64_t seen_bytes;  /* how many had arrived then */

    uint64_t used_us;
    uint64_t removed_us;
    bool was_opened;
    bool may_be_in_use; /* only then is the tmpfs asked */
    bool is_uncached;   /* it is still to be written to the disk cache */
    int eviction_rank;  /* budget.c's, or RFS_NOT_EVICTABLE */
    struct rfs_work release;
};

struct rfs_resident {
    struct rfs_client *client;
    const struct rfs_resident_settings *settings;
    rfs_resident_recorder *record;
    void *context;
    char why_off[sizeof(((struct rfs_error *)0)->message)]; /* empty while it is on */
    uint64_t limit;                                         /* 0 while it is off */
    int tmpfs;
    bool tmpfs_has_limit;            /* its size is `limit`, and not an earlier process's */
    struct rfs_workqueue *workqueue; /* NULL without a tmpfs */
    struct rfs_landings landings;

    struct rfs_table files; /* by node id */
    struct rfs_list lru;    /* all of them, least recently opened first */
    struct rfs_list removed;
    struct rfs_list pending;           /* those that are incomplete, or have a request to answer */
    uint64_t reserved_bytes;           /* the cost of every file that has room, removed ones too */
    struct rfs_resident_file *written; /* the one that `writeback` is at, or NULL */
    struct rfs_writeback writeback;
    struct rfs_timer review;
    struct rfs_timer poll;

    struct rfs_resident_counters {
        uint64_t opens;
        uint64_t waits;
        uint64_t landings;
        uint64_t landings_ahead;
        uint64_t evictions;
        uint64_t fallbacks;
    } counters;
    struct rfs_error last_fallback;
    uint64_t fallback_logged_us;
};

/* file.c */

void rfs_resident_review_soon(struct rfs_resident *resident);
struct rfs_resident_file *rfs_resident_file_create(struct rfs_resident *resident,
                                                   struct rfs_node *node);
/* Takes up a complete file that an earlier process left, or else removes it. */
void rfs_resident_file_adopt(struct rfs_resident *resident, uint64_t id);
enum rfs_claim rfs_resident_file_claim(const struct rfs_resident_file *file);
/* Gives a waiting file its room. If it cannot start, it is removed. */
void rfs_resident_file_land(struct rfs_resident_file *file);
/* Whether an open waits for the file, which then lands ahead of others. */
void rfs_resident_file_set_awaited(struct rfs_resident_file *file, bool awaited);
/* Ends the requests of at least that claim, and tells the unanswered ones why. */
void rfs_resident_file_refuse(struct rfs_resident_file *file, enum rfs_claim weakest,
                              const struct rfs_error *error);
/* In any state but REMOVED. Refuses all its requests. Readers keep what they have open or mapped.
 */
void rfs_resident_file_remove(struct rfs_resident_file *file, const struct rfs_error *error);
/* For a complete file without requests: frees the structure, and leaves it in the tmpfs. */
void rfs_resident_file_forget(struct rfs_resident_file *file);
bool rfs_resident_file_is_in_use(struct rfs_resident_file *file);
/* Starts on the next file that the disk cache lacks, unless one is being written. */
void rfs_resident_write_next(struct rfs_resident *resident);

/* budget.c */

/* The bytes that count against the budget: complete files, all of each landing, and unlinked files
 * that are still mapped. */
uint64_t rfs_resident_used(const struct rfs_resident *resident);
/* Returns 0 if a waiting file has room now. Otherwise it evicts what it may, and returns -EAGAIN if
 * room is coming, or fails. */
int rfs_resident_make_room(struct rfs_resident_file *file, struct rfs_error *error);
/* Evicts files that are idle or replaced, and more if the budget or the machine's memory is short.
 */
void rfs_resident_trim(struct rfs_resident *resident);

#endif
