/* Resident files: whole files in huge pages of a private tmpfs, for the kernel to read by FUSE
 * passthrough. docs/resident.md describes what users see.
 *
 * Whoever wants a file to be resident makes a request for it. A file first waits for room in the
 * budget, then lands, and is then complete. Only a complete file is ever handed out, because a hole
 * would read as zeros. It belongs to one node, and landing has fixed the hash of each of that
 * node's extents, so no other version's bytes are ever mixed with it.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_RESIDENT_RESIDENT_H
#define RFS_FS_RESIDENT_RESIDENT_H

#include "fs/client/client.h"

struct rfs_resident;
struct rfs_resident_file;

struct rfs_resident_settings {
    uint64_t limit; /* bytes; 0 turns resident files off */
    uint64_t min_size;
    uint64_t idle_us;
};

/* Why a file is wanted, weakest first. A file has the strongest claim among its requests. */
enum rfs_claim {
    RFS_CLAIM_NONE,
    RFS_CLAIM_RECENT, /* it may be opened again soon: this lands nothing, and only keeps the file */
    RFS_CLAIM_AHEAD,  /* a guess, which waits for room, and evicts only files without a claim */
    RFS_CLAIM_WARM,   /* these two evict files with the weaker claims too, and fail without room */
    RFS_CLAIM_OPEN,   /* a reader waits: it goes first, and fails if the landing stalls */
};

/* It starts zeroed but for the first two fields, and may be started again once it has ended. */
struct rfs_resident_request {
    enum rfs_claim claim;
    /* May be NULL. Runs at most once, never inside a call. If `error` is NULL the file is complete,
     * and the claim lasts until the request is ended or the file is evicted. Otherwise the request
     * has ended. */
    void (*done)(struct rfs_resident_request *request, const struct rfs_error *error);

    struct rfs_resident_file *file; /* NULL unless it is under way */
    struct rfs_list in_file;
    bool answered;
};

/* What is known of one node's resident file. All is zero if it has none. */
struct rfs_residency {
    bool has_room; /* it is landing or complete */
    bool complete;
    bool was_opened;
    bool in_use; /* it was open or mapped when that was last checked */
    uint64_t landed_bytes;
};

/* Must make the node and its extents' hashes outlast this process. */
typedef void rfs_resident_recorder(void *context, struct rfs_node *node);

/* It is off until it is started. `record` runs before each file is named in the tmpfs. The client
 * and the settings must outlive it. NULL without memory. */
struct rfs_resident *rfs_resident_create(struct rfs_client *client,
                                         const struct rfs_resident_settings *settings,
                                         rfs_resident_recorder *record, void *context);
/* Borrows the tmpfs (fs/resident/tmpfs.h), which may be -1 if there is a reason to stay off. With
 * such a reason it lands nothing, and only gives back the files that it adopts. */
void rfs_resident_start(struct rfs_resident *resident, int tmpfs, const char *why_off);
/* Takes up the complete files that an earlier process left, if the client has their nodes. */
void rfs_resident_adopt(struct rfs_resident *resident);
/* Every request must have ended. Complete files stay in the tmpfs for the next process, unless it
 * is the `last`: that gives the disk cache a few seconds to take them, and removes them. Turns the
 * loop. */
void rfs_resident_destroy(struct rfs_resident *resident, bool last);

/* NULL while it is on. */
const char *rfs_resident_why_off(const struct rfs_resident *resident);
/* Whether it is on, and the node is a file of at least the minimum size. */
bool rfs_resident_accepts(const struct rfs_resident *resident, const struct rfs_node *node);
/* How much of the budget a file of that size takes. */
uint64_t rfs_resident_cost(uint64_t size);
struct rfs_residency rfs_resident_look_up(const struct rfs_resident *resident,
                                          const struct rfs_node *node);
/* Runs `record` for every complete file. */
void rfs_resident_record_all(const struct rfs_resident *resident);

/* For a node that it accepts. Returns 0 or -ENOMEM. */
int rfs_resident_request_start(struct rfs_resident_request *request, struct rfs_resident *resident,
                               struct rfs_node *node);
/* No `done` follows. A landing that loses its last claim is given up. Safe on one that has ended.
 */
void rfs_resident_request_end(struct rfs_resident_request *request);

/* A read-only descriptor of the complete file of an answered request, or -errno. */
int rfs_resident_open(const struct rfs_resident_request *request);
/* An open of the node was passed through to its resident file. */
void rfs_resident_count_open(struct rfs_resident *resident, const struct rfs_node *node);
/* An open of a node that it accepts is an ordinary one, for that reason. Logs it. */
void rfs_resident_count_fallback(struct rfs_resident *resident, const struct rfs_node *node,
                                 const struct rfs_error *error);
/* The kernel has released the last descriptor of a resident file, so there may be room. */
void rfs_resident_note_release(struct rfs_resident *resident);

json_t *rfs_resident_stats(const struct rfs_resident *resident);

#endif
