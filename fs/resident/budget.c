/* Keeps resident files within the budget, and within the memory that the machine can spare. */
#include "fs/resident/state.h"

#include "common/log.h"
#include "common/system_memory.h"
#include "common/units.h"
#include "fs/resident/tmpfs.h"

#include <errno.h>

/* Room is not waited for if a server has held it for this long without progress. */
#define STALL_US (2 * RFS_SECOND)

/* Files are evicted by rank, lowest first. There are two ranks for each claim: the first for files
 * that can go at once, and the second for those that are still to be written to the disk cache. */
enum { RANKS_PER_CLAIM = 2 };

uint64_t rfs_resident_used(const struct rfs_resident *resident)
{
    if (!resident->workqueue)
        return 0;
    return rfs_max(resident->reserved_bytes,
                   rfs_tmpfs_used(resident->tmpfs) + resident->landings.unbegun_bytes);
}

static uint64_t excess(uint64_t wanted, int64_t available)
{
    return (int64_t)wanted > available ? (uint64_t)((int64_t)wanted - available) : 0;
}

static bool cache_is_stalled(const struct rfs_resident *resident)
{
    return resident->written && rfs_writeback_is_stalled(&resident->writeback);
}

/* The room of removed files that will be free soon. */
static uint64_t coming_free(const struct rfs_resident *resident)
{
    uint64_t bytes = 0;

    RFS_LIST_EACH (&resident->removed, file, struct rfs_resident_file, in_lru) {
        if (file == resident->written && cache_is_stalled(resident))
            continue;
        if (file->release.run || rfs_now_us() - file->removed_us < STALL_US)
            bytes += file->cost;
    }
    return bytes;
}

/* Ranks the files of at most that claim that nobody uses, and returns what they cost together. */
static uint64_t rank_victims(struct rfs_resident *resident, enum rfs_claim strongest)
{
    bool cache_stalls = cache_is_stalled(resident);
    uint64_t bytes = 0;

    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        enum rfs_claim claim = rfs_resident_file_claim(file);

        file->eviction_rank = RFS_NOT_EVICTABLE;
        if (file->state == RFS_RESIDENT_WAITING || claim > strongest ||
            (cache_stalls && file == resident->written) ||
            (file->state == RFS_RESIDENT_COMPLETE && rfs_resident_file_is_in_use(file)))
            continue;
        file->eviction_rank = RANKS_PER_CLAIM * (int)claim + (file->is_uncached && !cache_stalls);
        bytes += file->cost;
    }
    return bytes;
}

/* The least recently opened file of the lowest rank. Among shards that were landed ahead it is the
 * newest instead, which the loader would reach last. */
static struct rfs_resident_file *next_victim(const struct rfs_resident *resident)
{
    struct rfs_resident_file *victim = NULL;

    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        int rank = file->eviction_rank;

        if (rank != RFS_NOT_EVICTABLE &&
            (!victim || rank < victim->eviction_rank ||
             (rank == victim->eviction_rank && rank / RANKS_PER_CLAIM == RFS_CLAIM_AHEAD)))
            victim = file;
    }
    return victim;
}

static void evict(struct rfs_resident_file *file)
{
    struct rfs_error error;

    file->resident->counters.evictions += file->state == RFS_RESIDENT_COMPLETE;
    rfs_fail(&error, RFS_CAPACITY, ENOSPC, "its room was needed");
    rfs_resident_file_remove(file, &error);
}

/* Evicts ranked files until `bytes` will be free, and returns how many are still lacking. With
 * `spare_uncached`, a file that the disk cache is yet to take counts but stays: a later call evicts
 * it, and nothing is fetched twice. */
static uint64_t evict_ranked(struct rfs_resident *resident, uint64_t bytes, bool spare_uncached)
{
    struct rfs_resident_file *victim;

    bytes -= rfs_min(bytes, coming_free(resident));
    while (bytes && (victim = next_victim(resident))) {
        bool stays = spare_uncached && victim->eviction_rank % RANKS_PER_CLAIM;

        bytes -= rfs_min(bytes, victim->cost);
        victim->eviction_rank = RFS_NOT_EVICTABLE;
        if (!stays)
            evict(victim);
    }
    return bytes;
}

/* Ordinary reads must still find memory, so the client's untouched buffers are set aside. */
static uint64_t memory_promised(const struct rfs_resident *resident)
{
    return resident->landings.unbegun_bytes + rfs_client_untouched_memory(resident->client);
}

int rfs_resident_make_room(struct rfs_resident_file *file, struct rfs_error *error)
{
    struct rfs_resident *resident = file->resident;
    bool is_guess = rfs_resident_file_claim(file) == RFS_CLAIM_AHEAD;
    uint64_t used = rfs_resident_used(resident);
    uint64_t over_budget = excess(used + file->cost, (int64_t)resident->limit);
    uint64_t over_memory =
        excess(file->cost + memory_promised(resident), rfs_system_memory_spare());
    uint64_t lacking = rfs_max(over_budget, over_memory);
    uint64_t obtainable;

    if (file->cost > resident->limit)
        return rfs_fail(error, RFS_CAPACITY, EFBIG,
                        "it has %s, and the whole budget is %s: raise resident",
                        rfs_size_text(file->cost).text, rfs_size_text(resident->limit).text);
    if (lacking == 0)
        return 0;
    obtainable =
        coming_free(resident) + rank_victims(resident, is_guess ? RFS_CLAIM_NONE : RFS_CLAIM_AHEAD);
    if (obtainable >= lacking)
        evict_ranked(resident, lacking, true);
    if (obtainable >= lacking || is_guess)
        return -EAGAIN;
    if (obtainable < over_budget)
        return rfs_fail(error, RFS_CAPACITY, ENOSPC,
                        "it needs %s, and files that are open, mapped or awaited hold %s of the "
                        "budget of %s: raise resident",
                        rfs_size_text(file->cost).text, rfs_size_text(used - obtainable).text,
                        rfs_size_text(resident->limit).text);
    return rfs_fail(error, RFS_CAPACITY, ENOMEM,
                    "it needs %s more memory than the machine or the mount's cgroup can spare: "
                    "free some, or raise the cgroup's limit",
                    rfs_size_text(lacking - obtainable).text);
}

static bool is_expired(struct rfs_resident_file *file, uint64_t now_us)
{
    if (file->state != RFS_RESIDENT_COMPLETE || rfs_resident_file_is_in_use(file) ||
        rfs_resident_file_claim(file) > RFS_CLAIM_AHEAD)
        return false;
    if (!file->node->current)
        return true;
    return now_us >= file->used_us + file->resident->settings->idle_us &&
           (!file->is_uncached || cache_is_stalled(file->resident));
}

static void relieve_pressure(struct rfs_resident *resident, uint64_t bytes)
{
    uint64_t coming_before = coming_free(resident);
    uint64_t coming;
    struct rfs_error error;

    rank_victims(resident, RFS_CLAIM_AHEAD);
    bytes = evict_ranked(resident, bytes, false);
    rfs_fail(&error, RFS_CAPACITY, ENOMEM,
             "the machine or the mount's cgroup ran short of memory: free some, or raise the "
             "cgroup's limit");
    RFS_LIST_EACH (&resident->pending, file, struct rfs_resident_file, in_pending) {
        if (bytes && file->state == RFS_RESIDENT_LANDING)
            rfs_resident_file_remove(file, &error);
    }
    coming = coming_free(resident);
    if (coming > coming_before)
        rfs_log("memory is short, so %s of resident files are given back",
                rfs_size_text(coming - coming_before).text);
}

void rfs_resident_trim(struct rfs_resident *resident)
{
    uint64_t now = rfs_now_us();
    uint64_t over_memory = excess(0, rfs_system_memory_spare());

    RFS_LIST_EACH (&resident->lru, file, struct rfs_resident_file, in_lru) {
        if (is_expired(file, now))
            evict(file);
    }
    if (over_memory)
        relieve_pressure(resident, over_memory);
    if (resident->tmpfs_has_limit)
        return;
    /* An earlier process had a larger budget, and the tmpfs shrinks only once its files fit. */
    rank_victims(resident, RFS_CLAIM_AHEAD);
    evict_ranked(resident, excess(rfs_resident_used(resident), (int64_t)resident->limit), true);
    resident->tmpfs_has_limit = rfs_tmpfs_resize(resident->tmpfs, resident->limit);
}
