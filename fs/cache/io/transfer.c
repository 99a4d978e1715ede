#include "fs/cache/io/transfer.h"

void rfs_lane_init(struct rfs_lane *lane, unsigned max,
                   void (*start)(struct rfs_cache_io *transfer))
{
    *lane = (struct rfs_lane){ .start = start, .max = max };
    rfs_list_init(&lane->running);
    rfs_list_init(&lane->waiting);
}

static void start_next(struct rfs_lane *lane)
{
    struct rfs_cache_io *transfer;

    if (lane->count == lane->max || rfs_list_empty(&lane->waiting))
        return;
    transfer = RFS_LIST_POP(&lane->waiting, struct rfs_cache_io, in_lane);
    transfer->started_us = rfs_now_us();
    rfs_list_append(&lane->running, &transfer->in_lane);
    lane->count++;
    lane->start(transfer);
}

void rfs_lane_enter(struct rfs_lane *lane, struct rfs_cache_io *transfer)
{
    rfs_list_append(&lane->waiting, &transfer->in_lane);
    start_next(lane);
}

void rfs_lane_leave(struct rfs_lane *lane, struct rfs_cache_io *transfer)
{
    rfs_list_remove(&transfer->in_lane);
    lane->count--;
    start_next(lane);
}

uint32_t rfs_cache_io_length(const struct rfs_cache_io *transfer)
{
    return rfs_extent_length(transfer->files.size, transfer->request->extent);
}

static void move_next_run(struct rfs_cache_io *transfer)
{
    uint32_t run = rfs_blocks_first_run(transfer->unmoved);
    struct rfs_io *io = &transfer->io;

    if (run == 0 || transfer->result) {
        transfer->blocks &= ~transfer->unmoved;
        transfer->moved(transfer);
        return;
    }
    io->buffer = (char *)transfer->request->buffer + rfs_blocks_start(run);
    io->offset = transfer->request->extent * RFS_EXTENT_SIZE + rfs_blocks_start(run);
    io->length = rfs_blocks_bytes(run, rfs_cache_io_length(transfer));
    if (io->direct)
        io->length = rfs_disk_round(io->length);
    rfs_ring_submit(transfer->cache->ring, io);
}

static void run_moved(struct rfs_io *io, ssize_t result)
{
    struct rfs_cache_io *transfer = container_of(io, struct rfs_cache_io, io);
    uint32_t run = rfs_blocks_first_run(transfer->unmoved);

    if (result < 0) {
        transfer->result = (int)result;
    } else {
        transfer->unmoved &= ~run;
        if (result < rfs_blocks_bytes(run, rfs_cache_io_length(transfer)))
            transfer->blocks &= ~run;
    }
    move_next_run(transfer);
}

void rfs_cache_io_move(struct rfs_cache_io *transfer, bool write,
                       void (*moved)(struct rfs_cache_io *transfer))
{
    transfer->moved = moved;
    transfer->unmoved = transfer->blocks;
    transfer->io = (struct rfs_io){ .fd = transfer->files.data,
                                    .write = write,
                                    .direct = transfer->files.direct,
                                    .done = run_moved };
    move_next_run(transfer);
}
