#include "server/backend/runs.h"

#include "common/process.h"
#include "server/backend/change_detector.h"
#include "server/backend/names.h"

#include <assert.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* For the whole server, beside each file's own. */
enum { MAX_DESCRIPTORS = 128 };

struct rfs_run {
    struct rfs_runs *runs;
    int fd;        /* -1 until its first read; a disk thread's while it is busy */
    uint64_t next; /* the extent at which the filesystem's stream stands */
    bool busy;
    struct rfs_list waiting;
    size_t waiting_count;
    uint64_t used; /* the number of its last read among all; 0 before the first */
};

struct rfs_runs {
    struct rfs_disk *disk;
    int fd;
    struct rfs_hash version;
    uint64_t reads;
    struct rfs_disk_job closing;
    struct rfs_run each[RFS_MAX_RUNS];
};

static atomic_uint descriptors;

struct rfs_runs *rfs_runs_create(struct rfs_disk *disk, int fd, const struct rfs_hash *version)
{
    struct rfs_runs *runs = malloc(sizeof(*runs));

    if (!runs)
        return NULL;
    *runs = (struct rfs_runs){ .disk = rfs_disk_get(disk->disks, disk->device, disk->path),
                               .fd = fd,
                               .version = *version };
    assert(runs->disk == disk);
    for (size_t i = 0; i < RFS_MAX_RUNS; i++) {
        runs->each[i] = (struct rfs_run){ .runs = runs, .fd = i == 0 ? fd : -1 };
        rfs_list_init(&runs->each[i].waiting);
    }
    return runs;
}

/* A filesystem that works by paths opens whatever has the file's name now. */
static int open_again(const struct rfs_runs *runs)
{
    struct rfs_stat_snapshot snapshot;
    struct rfs_hash version = { 0 };
    int fd = rfs_reopen(runs->fd);

    if (fd < 0)
        return -1;
    if (rfs_stat_snapshot_take(fd, &snapshot) == 0)
        version = rfs_version_of(&snapshot.status);
    if (!rfs_hash_equal(&version, &runs->version)) {
        close(fd);
        return -1;
    }
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return fd;
}

int rfs_run_descriptor(const struct rfs_run_read *read)
{
    struct rfs_run *run = read->run;

    if (run->fd >= 0)
        return run->fd;
    if (atomic_fetch_add(&descriptors, 1) < MAX_DESCRIPTORS)
        run->fd = open_again(run->runs);
    if (run->fd < 0) {
        atomic_fetch_sub(&descriptors, 1);
        run->fd = run->runs->fd;
    }
    return run->fd;
}

static void close_descriptors(struct rfs_disk_job *job)
{
    struct rfs_runs *runs = container_of(job, struct rfs_runs, closing);

    for (struct rfs_run *run = runs->each; run < runs->each + RFS_MAX_RUNS; run++) {
        assert(!run->busy);
        if (run->fd >= 0 && run->fd != runs->fd) {
            close(run->fd);
            atomic_fetch_sub(&descriptors, 1);
        }
    }
}

static void closed(struct rfs_disk_job *job, int refusal)
{
    struct rfs_runs *runs = container_of(job, struct rfs_runs, closing);

    (void)refusal;
    rfs_disk_put(runs->disk);
    free(runs);
}

void rfs_runs_close(struct rfs_runs *runs)
{
    runs->closing = (struct rfs_disk_job){ .run = close_descriptors, .done = closed };
    rfs_disk_queue_submit(&runs->disk->lanes[RFS_LANE_NAMES].own, &runs->closing);
}

static struct rfs_run_read *read_of(struct rfs_list *member)
{
    return container_of(member, struct rfs_run_read, in_run);
}

static bool is_within_reach(uint64_t next, uint64_t extent)
{
    return extent + RFS_RUN_LAG >= next && extent <= next + RFS_RUN_GAP;
}

/* What lies between two readers that share the run is no part of it. */
static bool continues(struct rfs_run *run, uint64_t extent)
{
    for (struct rfs_list *place = run->waiting.previous; place != &run->waiting;
         place = place->previous) {
        if (is_within_reach(read_of(place)->extent + 1, extent))
            return true;
    }
    return run->used && is_within_reach(run->next, extent);
}

/* An extent that continues no run goes to the one with the least to do, and among those to the one
 * that has rested longest. */
static struct rfs_run *choose_run(struct rfs_runs *runs, uint64_t extent)
{
    struct rfs_run *freest = runs->each;

    for (struct rfs_run *run = runs->each; run < runs->each + RFS_MAX_RUNS; run++) {
        size_t load = run->busy + run->waiting_count;
        size_t least = freest->busy + freest->waiting_count;

        if (continues(run, extent))
            return run;
        if (load < least || (load == least && run->used < freest->used))
            freest = run;
    }
    return freest;
}

static void start_next(struct rfs_run *run)
{
    struct rfs_run_read *read = RFS_LIST_POP(&run->waiting, struct rfs_run_read, in_run);
    bool is_late, is_near;

    run->busy = read;
    if (!read)
        return;
    is_late = read->extent < run->next && read->extent + RFS_RUN_LAG >= run->next;
    is_near = run->used && read->extent >= run->next && read->extent <= run->next + RFS_RUN_GAP;
    read->first = is_near ? run->next : read->extent;
    if (!is_late)
        run->next = read->extent + 1;
    run->waiting_count--;
    run->used = ++run->runs->reads;
    read->start(read);
}

void rfs_runs_add(struct rfs_runs *runs, struct rfs_run_read *read)
{
    struct rfs_run *run = choose_run(runs, read->extent);
    struct rfs_list *place = run->waiting.previous;

    /* Only an extent of the run saves a seek by passing others. */
    if (continues(run, read->extent)) {
        while (place != &run->waiting && read_of(place)->extent > read->extent &&
               read_of(place)->times_passed < RFS_RUN_PASSES) {
            read_of(place)->times_passed++;
            place = place->previous;
        }
    }
    read->times_passed = 0;
    read->run = run;
    rfs_list_prepend(place, &read->in_run);
    run->waiting_count++;
    if (!run->busy)
        start_next(run);
}

void rfs_runs_end(struct rfs_run_read *read)
{
    assert(read->run->busy);
    start_next(read->run);
}
