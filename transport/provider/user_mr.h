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

/* Regions start this far apart. Pinning one whose pages exist blocks the loop only briefly. */
#define RFS_USER_MR_STRIDE (256 * RFS_MIB)

struct rfs_user_mr {
    char *base;
    size_t size;
    size_t users; /* the owner's count; it must be 0 before the user MR ends */
    struct rfs_list attachments;
};

struct rfs_user_mr_attachment {
    /* Runs when the user MR ends. It must remove the attachment from the list. */
    void (*release)(struct rfs_user_mr_attachment *attachment);
    struct rfs_list in_user_mr;
};

/* `size` is not 0. Fails with EEXIST if the range overlaps another user MR. */
int rfs_user_mr_start(struct rfs_memory *memory, void *base, size_t size, struct rfs_user_mr **out,
                      struct rfs_error *error);
void rfs_user_mr_end(struct rfs_memory *memory, struct rfs_user_mr *user_mr);
void rfs_user_mrs_end(struct rfs_memory *memory);

/* The user MR that holds all of a range, or NULL. */
struct rfs_user_mr *rfs_user_mr_find(const struct rfs_memory *memory, const void *address,
                                     size_t length);

size_t rfs_user_mr_region_count(const struct rfs_user_mr *user_mr);
/* The region for a READ that starts at `address`. Regions overlap, so that it holds all of it. */
struct rfs_region rfs_user_mr_region(const struct rfs_user_mr *user_mr, const void *address);

#endif
