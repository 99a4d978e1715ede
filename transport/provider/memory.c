#include "transport/provider/memory.h"

#include "common/log.h"
#include "common/process.h"
#include "common/units.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The size of regions doubles after this many, so a large one is at most a quarter of what lies
 * before it. */
#define REGIONS_A_SIZE 4
#define MIN_AHEAD (4 * RFS_MIB)
#define MAX_AHEAD (4 * RFS_LARGEST_REGION)
/* Queues and the scratch block are locked too. */
#define LOCKED_BESIDES (1 * RFS_MIB)

#ifdef __SANITIZE_THREAD__
void AnnotateBenignRaceSized(const char *file, int line, const void *at, size_t size,
                             const char *reason);
#endif

static void annotate_benign_races(const char *scratch)
{
#ifdef __SANITIZE_THREAD__
    AnnotateBenignRaceSized(__FILE__, __LINE__, scratch, RFS_BLOCK_SIZE,
                            "every link's probes land here, and nobody reads them");
#endif
    (void)scratch;
}

/* Every card uses every slot, so no NUMA node is the right one, and all should share the traffic.
 * The kernel drops the nodes that the process may not use. A policy from numactl stands. */
static void interleave(void *mapping, size_t size)
{
    const unsigned long all_nodes = ~0UL;
    int policy;

    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) == 0 && policy == MPOL_DEFAULT)
        syscall(SYS_mbind, mapping, size, MPOL_INTERLEAVE, &all_nodes, 8 * sizeof(all_nodes), 0U);
}

int rfs_memory_create(struct rfs_memory *memory, uint64_t bytes, struct rfs_error *error)
{
    size_t slot_count = bytes / RFS_EXTENT_SIZE;
    size_t size = (slot_count + 1) * RFS_EXTENT_SIZE + RFS_BLOCK_SIZE;
    char *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (mapping == MAP_FAILED)
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot reserve %s of memory",
                              rfs_size_text(bytes).text);
    memory->mapping = mapping;
    memory->mapping_size = size;
    memory->base = mapping + (-(uintptr_t)mapping & (RFS_EXTENT_SIZE - 1));
    memory->slot_count = slot_count;
    memory->scratch = rfs_memory_slot(memory, slot_count);
    madvise(memory->base, slot_count * RFS_EXTENT_SIZE, MADV_HUGEPAGE);
    madvise(mapping, size, MADV_DONTDUMP);
    /* A fork would copy the pages that a device has pinned, and the child has no use for any. */
    madvise(mapping, size, MADV_DONTFORK);
    interleave(mapping, size);
    annotate_benign_races(memory->scratch);
    return 0;
}

void rfs_memory_destroy(struct rfs_memory *memory)
{
    if (memory->mapping)
        munmap(memory->mapping, memory->mapping_size);
    memory->mapping = NULL;
}

char *rfs_memory_slot(const struct rfs_memory *memory, size_t index)
{
    return memory->base + index * RFS_EXTENT_SIZE;
}

static size_t slots_size(const struct rfs_memory *memory)
{
    return memory->slot_count * RFS_EXTENT_SIZE;
}

bool rfs_memory_holds(const struct rfs_memory *memory, uint64_t address, uint64_t length)
{
    uint64_t offset = address - (uintptr_t)memory->base;

    return offset <= slots_size(memory) && length <= slots_size(memory) - offset;
}

static struct rfs_region region_at(const struct rfs_memory *memory, size_t offset)
{
    size_t size = RFS_EXTENT_SIZE;
    size_t smaller_sizes = 0;
    size_t start;

    for (; size < RFS_LARGEST_REGION && offset / size / 2 >= REGIONS_A_SIZE; size *= 2)
        smaller_sizes++;
    start = offset - offset % size;
    return (struct rfs_region){ memory->base + start, rfs_min(size, slots_size(memory) - start),
                                smaller_sizes * REGIONS_A_SIZE + offset / size };
}

size_t rfs_memory_region_count(const struct rfs_memory *memory)
{
    return region_at(memory, slots_size(memory) - 1).index + 2;
}

struct rfs_region rfs_memory_region(const struct rfs_memory *memory, const void *address)
{
    size_t offset = (size_t)((const char *)address - memory->base);

    if (offset >= slots_size(memory))
        return (struct rfs_region){ memory->scratch, RFS_BLOCK_SIZE,
                                    rfs_memory_region_count(memory) - 1 };
    return region_at(memory, offset);
}

size_t rfs_memory_wanted_bytes(const struct rfs_memory *memory, const void *address)
{
    size_t offset = (size_t)((const char *)address - memory->base);

    if (offset >= slots_size(memory))
        return 0;
    return rfs_min(offset + rfs_clamp(offset / 2, MIN_AHEAD, MAX_AHEAD), slots_size(memory));
}

static uint64_t lockable_by_each(size_t device_count)
{
    uint64_t limit = rfs_process_lockable();

    return (limit - rfs_min(limit, LOCKED_BESIDES)) / rfs_max(device_count, 1) / RFS_EXTENT_SIZE *
           RFS_EXTENT_SIZE;
}

uint64_t rfs_memory_fit_lock_limit(uint64_t bytes, size_t device_count)
{
    uint64_t each = lockable_by_each(device_count);

    if (device_count == 0 || each < RFS_MIN_MEMORY ||
        each / RFS_EXTENT_SIZE >= bytes / RFS_EXTENT_SIZE)
        return bytes;
    rfs_log("the limit on locked memory (RLIMIT_MEMLOCK) is %s, so buffers shrink from %s to "
            "%s; " RFS_LOCK_FIX,
            rfs_size_text(rfs_process_lockable()).text, rfs_size_text(bytes).text,
            rfs_size_text(each).text);
    return each;
}

uint64_t rfs_memory_lockable_for_user_mrs(const struct rfs_memory *memory, size_t device_count)
{
    uint64_t each = lockable_by_each(device_count);

    return each - rfs_min(each, slots_size(memory));
}

int rfs_memory_check_lock_limit(const struct rfs_memory *memory, size_t device_count,
                                struct rfs_error *error)
{
    uint64_t each = lockable_by_each(device_count);
    uint64_t slots = each < RFS_MIN_MEMORY ? RFS_MIN_MEMORY : slots_size(memory);
    uint64_t need = (slots + memory->user_bytes) * device_count + LOCKED_BESIDES;

    if (each >= slots_size(memory) + memory->user_bytes)
        return 0;
    rfs_fail(error, RFS_RESOURCE, ENOMEM,
             "the limit on locked memory (RLIMIT_MEMLOCK) is %s and verbs need at least "
             "%s; " RFS_LOCK_FIX "%s",
             rfs_size_text(rfs_process_lockable()).text, rfs_size_text(need).text,
             device_count > 1 ? ", or name fewer devices" : "");
    error->recoverable = false;
    return -ENOMEM;
}
