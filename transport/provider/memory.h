/* The memory that READs come from or land in: a row of extent-sized slots.
 *
 * Address space is reserved at once, and pages are taken as they are touched. Providers register
 * it a region at a time. The first regions are single slots, so that an idle process pins little
 * and a first read waits for little. Later ones grow to RFS_LARGEST_REGION, so that there are few.
 */
#ifndef RFS_TRANSPORT_PROVIDER_MEMORY_H
#define RFS_TRANSPORT_PROVIDER_MEMORY_H

#include "common/error.h"
#include "common/extent.h"

#define RFS_MIN_MEMORY (2 * RFS_EXTENT_SIZE)
#define RFS_LARGEST_REGION (256 * RFS_MIB)
#define RFS_LOCK_FIX                                                                               \
    "raise it with 'ulimit -l unlimited', LimitMEMLOCK=infinity or the IPC_LOCK capability"

struct rfs_memory {
    char *base;
    size_t slot_count;
    char *scratch; /* one block that nobody reads, for probes to land in */
    void *mapping;
    size_t mapping_size;
    void *user_mrs; /* transport/provider/user_mr.h */
    uint64_t user_bytes;
};

struct rfs_region {
    char *base;
    size_t size;
    size_t index;
};

int rfs_memory_create(struct rfs_memory *memory, uint64_t bytes, struct rfs_error *error);
/* Does nothing to zeroed memory. */
void rfs_memory_destroy(struct rfs_memory *memory);

char *rfs_memory_slot(const struct rfs_memory *memory, size_t index);
/* Whether the range lies within the slots. */
bool rfs_memory_holds(const struct rfs_memory *memory, uint64_t address, uint64_t length);

size_t rfs_memory_region_count(const struct rfs_memory *memory);
/* The region that holds an address in a slot or in the scratch block. */
struct rfs_region rfs_memory_region(const struct rfs_memory *memory, const void *address);
/* How many bytes of the slots should be registered once `address` is in use, so that registering
 * stays ahead of the slots' first use. 0 for the scratch block. */
size_t rfs_memory_wanted_bytes(const struct rfs_memory *memory, const void *address);

/* How much of `bytes` RLIMIT_MEMLOCK lets `device_count` devices register; logs a cut. Where not
 * even RFS_MIN_MEMORY fits, verbs cannot run at all, so it leaves `bytes` whole for TCP. */
uint64_t rfs_memory_fit_lock_limit(uint64_t bytes, size_t device_count);
/* How many bytes of user MRs that limit lets the devices register beside the slots. */
uint64_t rfs_memory_lockable_for_user_mrs(const struct rfs_memory *memory, size_t device_count);
/* Fails, with the limit, the need and the fix, unless the devices can register all of it, user MRs
 * included. */
int rfs_memory_check_lock_limit(const struct rfs_memory *memory, size_t device_count,
                                struct rfs_error *error);

#endif
