#include "transport/provider/memory.h"

#include "common/log.h"
#include "common/process.h"
#include "common/units.h"

#include <errno.h>
#include <sys/mman.h>

/* Regions are small, so that registering one blocks the loop only briefly. */
#define MAX_SLOTS_A_REGION 8
#define REGIONS_WANTED 256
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
    memory->region_size =
        rfs_clamp(slot_count / REGIONS_WANTED, 1, MAX_SLOTS_A_REGION) * RFS_EXTENT_SIZE;
    memory->scratch = rfs_memory_slot(memory, slot_count);
    madvise(memory->base, slot_count * RFS_EXTENT_SIZE, MADV_HUGEPAGE);
    madvise(mapping, size, MADV_DONTDUMP);
    /* A fork would copy the pages that a device has pinned, and the child has no use for any. */
    madvise(mapping, size, MADV_DONTFORK);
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

size_t rfs_memory_region_count(const struct rfs_memory *memory)
{
    return rfs_divide_up(slots_size(memory), memory->region_size) + 1;
}

struct rfs_region rfs_memory_region(const struct rfs_memory *memory, const void *address)
{
    size_t offset = (size_t)((const char *)address - memory->base);
    size_t index = offset / memory->region_size;
    size_t start = index * memory->region_size;

    if (offset >= slots_size(memory))
        return (struct rfs_region){ memory->scratch, RFS_BLOCK_SIZE,
                                    rfs_memory_region_count(memory) - 1 };
    return (struct rfs_region){ memory->base + start,
                                rfs_min(memory->region_size, slots_size(memory) - start), index };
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
