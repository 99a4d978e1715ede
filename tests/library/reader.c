/* usage: reader NAME OPTIONS LOCAL_COPY
 *
 * Reads all of a file, round after round, until SIGTERM; then prints the stats. A round is one
 * batch of ranges of any alignment, into registered memory. Meanwhile another thread reads into
 * memory that is not registered. SIGUSR1 cancels a round.
 *
 * Each range is compared with the local copy and then painted over. Rounds use two areas in turn,
 * so a write outside a range, or after its completion, shows as a flaw in the paint.
 */
#include "check.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum { PAINT = 0x5a, GAP = 13, MAX_RANGES = 4096, POLL_MS = 50 };

static struct rdmafs_file *file;
static const char *wanted;
static size_t size;
static atomic_int stopping;
static atomic_int cancelling;

static void caught(int number)
{
    if (number == SIGTERM)
        stopping = 1;
    else
        cancelling = 1;
}

static size_t next_random(uint64_t *state, size_t bound)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*state >> 33) % bound;
}

static void *read_unregistered(void *unused)
{
    char *buffer = allocate(MIB);
    uint64_t state = 2;

    while (!stopping) {
        size_t offset = next_random(&state, size);
        size_t length = next_random(&state, MIB / 4);
        size_t there = length < size - offset ? length : size - offset;

        CHECK(rdmafs_pread(file, buffer, length, offset) == (int64_t)there);
        CHECK(memcmp(buffer, wanted + offset, there) == 0);
    }
    return unused;
}

static size_t cut_ranges(struct rdmafs_range *ranges, char *area, uint64_t *state)
{
    static const size_t longest[] = { 100, (size_t)3 * RDMAFS_BLOCK_SIZE, 5 * MIB, 5 * MIB };
    size_t count = 0;

    for (size_t offset = 0, length; offset < size; offset += length, count++) {
        length = next_random(state, longest[count % 4]);
        length = length < size - offset ? length : size - offset;
        CHECK(count < MAX_RANGES);
        ranges[count] = (struct rdmafs_range){ file, NULL, offset, length, count };
        ranges[count].buffer = area + offset + (count + 1) * GAP;
    }
    return count;
}

/* Returns whether it was cancelled. */
static int take(struct rdmafs_range *range, int64_t result)
{
    CHECK(range->file != NULL);
    range->file = NULL;
    if (result != -ECANCELED) {
        CHECK(result == (int64_t)range->length);
        CHECK(memcmp(range->buffer, wanted + range->offset, range->length) == 0);
    }
    memset(range->buffer, PAINT, range->length);
    return result == -ECANCELED;
}

static void read_round(struct rdmafs_queue *queue, char *area, uint64_t *state)
{
    static struct rdmafs_range ranges[MAX_RANGES];
    struct pollfd readable = { .fd = rdmafs_queue_fd(queue), .events = POLLIN };
    size_t left = cut_ranges(ranges, area, state);
    struct rdmafs_completion completion;
    int cancelled = 0;

    CHECK(rdmafs_submit(queue, ranges, left, sizeof(ranges[0])) == 0);
    while (left) {
        if (atomic_exchange(&cancelling, 0))
            CHECK(rdmafs_cancel(queue) == 0);
        if (poll(&readable, 1, POLL_MS) <= 0)
            continue;
        CHECK(rdmafs_reap(queue, &completion, 1, sizeof(completion), 0) == 1);
        cancelled |= take(&ranges[completion.tag], completion.result);
        left--;
    }
    CHECK(poll(&readable, 1, 0) <= 0);
    puts(cancelled ? "cancelled" : "round");
    CHECK(fflush(stdout) == 0);
}

static void check_paint(const char *area, size_t length)
{
    CHECK(area[0] == PAINT && memcmp(area, area + 1, length - 1) == 0);
}

static void read_rounds(struct rdmafs_client *client)
{
    size_t area_size = size + (size_t)(MAX_RANGES + 1) * GAP;
    char *areas = memset(allocate(2 * area_size), PAINT, 2 * area_size);
    struct rdmafs_queue *queue;
    uint64_t state = 1;

    CHECK(rdmafs_register(client, areas, 2 * area_size, 0) == 0);
    CHECK(rdmafs_queue_create(client, 0, &queue) == 0);
    for (size_t round = 0; !stopping; round++) {
        check_paint(areas + round % 2 * area_size, area_size);
        read_round(queue, areas + round % 2 * area_size, &state);
    }
    rdmafs_queue_destroy(queue);
    CHECK(rdmafs_deregister(client, areas) == 0);
    check_paint(areas, 2 * area_size);
}

int main(int count, char **arguments)
{
    struct rdmafs_attributes attributes;
    struct rdmafs_location *location;
    struct rdmafs_client *client;
    pthread_t thread;
    char *stats;

    CHECK(count == 4 && signal(SIGTERM, caught) != SIG_ERR && signal(SIGUSR1, caught) != SIG_ERR);
    CHECK(rdmafs_locate(arguments[1], arguments[2], &location) == 0);
    CHECK(rdmafs_connect(location->source, location->options, &client) == 0);
    CHECK(rdmafs_open(client, location->path, 0, &file) == 0);
    CHECK(rdmafs_fstat(file, &attributes, sizeof(attributes)) == 0);
    size = attributes.size;
    wanted = read_local(arguments[3], size);
    CHECK(pthread_create(&thread, NULL, read_unregistered, NULL) == 0);
    read_rounds(client);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(rdmafs_stats(client, &stats) == 0);
    puts(stats);
    free(stats);
    rdmafs_close(file);
    rdmafs_disconnect(client);
    rdmafs_location_free(location);
    return 0;
}
