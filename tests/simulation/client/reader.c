/* A user of the client: it looks a file up, opens it, reads it and closes it, over and over. */
#include "fs/client/io/fetch.h"
#include "tests/simulation/client/world.h"

#include <errno.h>

/* A starved read goes on past its deadline while others get their bytes, but no wait begins anew.
 */
#define LONGEST_WAIT_US (4 * TIMEOUT_US)

static void act(struct rfs_timer *timer);

static void pause_in(struct reader *reader, enum reader_state state)
{
    reader->state = state;
    world_start_timer(&reader->timer, act,
                      world_duration_us(world_one_in(3) ? 2 * RFS_SECOND : 20 * RFS_MILLISECOND));
}

static void give_up(struct rfs_timer *timer);

static void wait_in(struct reader *reader, enum reader_state state)
{
    reader->state = state;
    reader->impatient = state != RETURNING && world_one_in(8);
    world_start_timer(&reader->timer, give_up,
                      reader->impatient ? world_duration_us(RFS_SECOND) : LONGEST_WAIT_US);
}

static void looked_up(struct rfs_query *query, int result)
{
    struct reader *reader = container_of(query, struct reader, query);

    REQUIRE(reader->state == LOOKING_UP);
    reader->node = query->node;
    if (result)
        oracle_check_look_up_error(result);
    else
        oracle_note_node(reader->node);
    world.counts[LOOK_UP_FAILED] += result != 0;
    pause_in(reader, result ? IDLE : CLOSED);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct reader *reader = container_of(opening, struct reader, opening);

    REQUIRE(reader->state == OPENING);
    if (result)
        oracle_check_error(reader, result);
    world.counts[OPEN_STALE] += result == -ESTALE;
    pause_in(reader, result ? CLOSED : OPEN);
}

static void buffer_returned(struct rfs_buffer *buffer)
{
    struct reader *reader = container_of(buffer, struct reader, borrowed);

    REQUIRE(reader->state == RETURNING);
    pause_in(reader, OPEN);
}

static void release(struct reader *reader)
{
    rfs_read_release(&reader->read);
    if (!reader->read.into) {
        pause_in(reader, OPEN);
        return;
    }
    wait_in(reader, RETURNING);
    rfs_fetches_cancel(&reader->borrowed);
    rfs_buffer_unpin(&reader->borrowed);
}

static void read_done(struct rfs_read *read, int result)
{
    struct reader *reader = container_of(read, struct reader, read);
    bool waited = world.now_us - read->started_us >= TIMEOUT_US;

    REQUIRE(reader->state == READING);
    reader->read_result = result;
    if (result)
        oracle_check_error(reader, result);
    else
        oracle_check_bytes(read);
    world.counts[READ_DELIVERED] += !result;
    world.counts[READ_ACROSS_EXTENTS] += !result && read->part_count == 2;
    world.counts[READ_INTO_BORROWED] += !result && read->into;
    world.counts[READ_STALE] += result == -ESTALE;
    world.counts[waited ? READ_TIMED_OUT : READ_FAILED_EARLY] += result == -EIO;
    pause_in(reader, HOLDING);
}

static void start_read(struct reader *reader)
{
    struct rfs_read *read = &reader->read;
    struct rfs_file *file = reader->opening.file;
    uint64_t offset = read->offset + rfs_block_count(read->length) * RFS_BLOCK_SIZE;
    uint64_t blocks =
        reader->sequential ? RFS_EXTENT_BLOCKS / 2 : 1 + world_below(RFS_EXTENT_BLOCKS);

    if (!reader->sequential)
        offset = world_below(rfs_block_count(file->size)) * RFS_BLOCK_SIZE;
    *read = (struct rfs_read){ .file = file,
                               .offset = offset < file->size ? offset : 0,
                               .length = (uint32_t)(blocks * RFS_BLOCK_SIZE),
                               .reader = reader->kind,
                               .done = read_done };
    if (!reader->sequential && world_one_in(4)) {
        read->length = (uint32_t)rfs_min(read->length, RFS_EXTENT_SIZE - offset % RFS_EXTENT_SIZE);
        read->into = &reader->borrowed;
        read->background = world_one_in(2);
        rfs_buffer_borrow(read->into, rfs_file_extent(file, offset / RFS_EXTENT_SIZE),
                          reader->memory, buffer_returned);
    }
    oracle_note_read(reader);
    wait_in(reader, READING);
    rfs_read_start(read);
    world.counts[READ_STARVED] += reader->state == READING && !read->parts[0].buffer;
}

static void give_up(struct rfs_timer *timer)
{
    struct reader *reader = container_of(timer, struct reader, timer);
    bool ended_in_time = reader->impatient;

    REQUIRE(ended_in_time);
    if (reader->state == LOOKING_UP) {
        world.counts[LOOK_UP_CANCELLED]++;
        rfs_query_cancel(&reader->query);
        pause_in(reader, IDLE);
    } else if (reader->state == OPENING) {
        world.counts[OPEN_CANCELLED]++;
        rfs_opening_cancel(&reader->opening);
        pause_in(reader, CLOSED);
    } else {
        world.counts[reader->read.parked ? READ_ABANDONED_PARKED : READ_ABANDONED]++;
        release(reader);
    }
}

static void act(struct rfs_timer *timer)
{
    struct reader *reader = container_of(timer, struct reader, timer);

    if (reader->state == IDLE && !world.draining) {
        const char name[] = { (char)('0' + world_below(FILES)), '\0' };

        reader->query = (struct rfs_query){ .done = looked_up };
        wait_in(reader, LOOKING_UP);
        rfs_query_look_up(&reader->query, rfs_client_root(world.client), name);
    } else if (reader->state == CLOSED && (world.draining || world_one_in(3))) {
        rfs_node_put(reader->node, 1);
        pause_in(reader, IDLE);
    } else if (reader->state == CLOSED) {
        reader->sequential = world_one_in(2);
        reader->kind = world_one_in(2) ? RFS_READER_PAGE_CACHE : RFS_READER_DIRECT;
        reader->read = (struct rfs_read){ 0 };
        reader->spared_copy = NULL;
        reader->opening = (struct rfs_opening){ .done = opened };
        wait_in(reader, OPENING);
        rfs_file_open(&reader->opening, reader->node);
    } else if (reader->state == OPEN && (world.draining || world_one_in(12))) {
        rfs_file_close(reader->opening.file);
        pause_in(reader, CLOSED);
    } else if (reader->state == OPEN) {
        start_read(reader);
    } else if (reader->state == HOLDING) {
        if (reader->read_result == 0)
            oracle_check_bytes(&reader->read);
        release(reader);
    }
}

void reader_start(struct reader *reader)
{
    reader->memory = rfs_memory_slot(world.memory, MAX_SLOTS + (size_t)(reader - world.readers));
    pause_in(reader, IDLE);
}

bool readers_are_idle(void)
{
    for (size_t i = 0; i < world.reader_count; i++) {
        if (world.readers[i].state != IDLE || rfs_list_linked(&world.readers[i].timer.in_loop))
            return false;
    }
    return true;
}
