/* Memory that an application registers with a client, so that READs write straight into it
 * instead of into a slot.
 *
 * A provider that must register memory does so a region at a time, and attaches its
 * registrations to the user MR. Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_PROVIDER_USER_MR_H
#define RFS_TRANSPORT_PROVIDER_USER_MR_H

#include "common/list.h"
#include "transport/provider/memory.h"

/* Regions start this far apart. */
#define RFS_USER_MR_STRIDE RFS_LARGEST_REGION

struct rfs_user_mr {
    char *base;
    size_t size;
    size_t users; /* the owner's count; it must be 0 before the user MR ends */
    struct rfs_list attachments;

    /* Private. */
    struct rfs_memory *memory;
    bool ending;
    void (*ended)(void *owner);
    void *owner;
};

struct rfs_user_mr_attachment {
    /* Runs when the user MR ends. It must call rfs_user_mr_detach, at once or later. */
    void (*release)(struct rfs_user_mr_attachment *attachment);
    struct rfs_list in_user_mr;
};

/* `size` is not 0. Fails with EEXIST if the range overlaps another user MR. */
int rfs_user_mr_start(struct rfs_memory *memory, void *base, size_t size, struct rfs_user_mr **out,
                      struct rfs_error *error);
/* It is not found any more. `ended` may be NULL; it runs once no device that answers has the memory
 * registered, perhaps inside the call. */
void rfs_user_mr_end(struct rfs_user_mr *user_mr, void (*ended)(void *owner), void *owner);
/* The devices have let go of them all once their provider has stopped. */
void rfs_user_mrs_end(struct rfs_memory *memory);
void rfs_user_mr_detach(struct rfs_user_mr *user_mr, struct rfs_user_mr_attachment *attachment);

/* The user MR that holds all of a range, or NULL. */
struct rfs_user_mr *rfs_user_mr_find(const struct rfs_memory *memory, const void *address,
                                     size_t length);

size_t rfs_user_mr_region_count(const struct rfs_user_mr *user_mr);
/* The region for a READ that starts at `address`. Regions overlap, so that it holds all of it. */
struct rfs_region rfs_user_mr_region(const struct rfs_user_mr *user_mr, const void *address);

#endif
