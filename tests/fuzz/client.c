/* A whole client, without FUSE, against servers that lie. The input has the readers' steps, and
 * then the servers' script.
 *
 * Every request must end, and no read may give a byte that the checksums did not vouch for.
 */
#include "fs/client/client.h"
#include "fs/client/io/read.h"
#include "fs/client/names/path.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/liar.h"
#include "tests/fuzz/world.h"

#include <string.h>
#include <sys/stat.h>

#define LONGEST_REQUEST_US (600 * RFS_SECOND)

enum { MAX_STEPS = 24, READS_AT_ONCE = 3, READ_SIZE = 4096 };
enum step { LOOK_UP, LIST, OPEN, READ, CLOSE, MEASURE, WALK, WAIT, STATS, STEP_COUNT };

static struct rfs_client *client;
static struct rfs_node *current; /* what was looked up last */
static struct rfs_file *file;
static unsigned unfinished;
static int last_result;

static int await(void)
{
    uint64_t deadline_us = rfs_now_us() + LONGEST_REQUEST_US;

    while (unfinished) {
        rfs_loop_turn(world_loop);
        REQUIRE(rfs_now_us() < deadline_us);
    }
    return last_result;
}

static void finish(int result)
{
    REQUIRE(unfinished > 0 && result <= 0);
    unfinished--;
    last_result = result;
}

static void answered(struct rfs_query *query, int result)
{
    (void)query;
    finish(result);
}

static struct rfs_node *directory(void)
{
    return S_ISDIR(current->attributes.mode) ? current : rfs_client_root(client);
}

static void move_to(struct rfs_node *node)
{
    if (!node)
        return;
    rfs_node_put(current, 1);
    current = node;
}

static void look_up(const char *name)
{
    struct rfs_query query = { .done = answered };

    unfinished++;
    rfs_query_look_up(&query, directory(), name);
    if (await() == 0)
        move_to(query.node);
}

static void list(void)
{
    struct rfs_query query = { .done = answered };
    struct rfs_lookup_result entry;

    unfinished++;
    rfs_query_list(&query, directory());
    if (await())
        return;
    for (size_t i = 0; i < query.listing->count; i++) {
        rfs_listing_entry(query.listing, i, &entry);
        REQUIRE(rfs_name_valid(entry.name));
        rfs_node_put(rfs_node_adopt(directory(), &entry), 1);
    }
    rfs_listing_put(query.listing);
}

static void measure(void)
{
    struct rfs_query space = { .done = answered };
    struct rfs_query refresh = { .done = answered };

    unfinished += 2;
    rfs_query_space(&space, current);
    rfs_query_refresh(&refresh, directory());
    await();
}

static void walked(struct rfs_path_walk *walk, struct rfs_node *found)
{
    (void)walk;
    move_to(found);
    finish(0);
}

static void walk_to(const char *name)
{
    struct rfs_path_walk walk = { .done = walked };

    unfinished++;
    rfs_path_walk_start(&walk, directory(), name);
    await();
}

static void close_file(void)
{
    if (file)
        rfs_file_close(file);
    file = NULL;
}

static void opened(struct rfs_opening *opening, int result)
{
    (void)opening;
    finish(result);
}

static void open_file(void)
{
    struct rfs_opening opening = { .done = opened };

    if (!S_ISREG(current->attributes.mode))
        return;
    unfinished++;
    rfs_file_open(&opening, current);
    if (await())
        return;
    close_file();
    file = opening.file;
}

static bool is_true_data(const struct iovec *part)
{
    const uint8_t *bytes = part->iov_base;

    return bytes[0] == LIAR_BYTE && memcmp(bytes, bytes + 1, part->iov_len - 1) == 0;
}

static void read_done(struct rfs_read *read, int result)
{
    for (int i = 0; i < read->part_count && result == 0; i++)
        REQUIRE(is_true_data(&read->data[i]) || liar_has_forged_sums());
    if (result == 0)
        rfs_read_release(read);
    finish(result);
}

/* Each bit of `places` starts one read. */
static void read_file(unsigned places)
{
    const uint64_t offsets[READS_AT_ONCE] = { 0, file->size / 2, file->size - READ_SIZE * 2 };
    struct rfs_read reads[READS_AT_ONCE];

    for (unsigned i = 0; i < READS_AT_ONCE; i++) {
        reads[i] = (struct rfs_read){
            .file = file, .offset = offsets[i], .length = READ_SIZE, .done = read_done
        };
        if (!(places >> i & 1))
            continue;
        unfinished++;
        rfs_read_start(&reads[i]);
    }
    await();
}

static void give_stats(void)
{
    json_t *stats = json_object();

    rfs_client_add_stats(client, stats);
    REQUIRE(json_dumpb(stats, NULL, 0, 0) > 0);
    json_decref(stats);
}

static void take_step(enum step step, unsigned argument)
{
    static const char *const names[] = { "f", "g", "d", "l" };

    if (step == LOOK_UP)
        look_up(names[argument % RFS_COUNT_OF(names)]);
    if (step == LIST)
        list();
    if (step == OPEN)
        open_file();
    if (step == READ && file)
        read_file(argument);
    if (step == CLOSE)
        close_file();
    if (step == MEASURE)
        measure();
    if (step == WALK)
        walk_to(names[argument % RFS_COUNT_OF(names)]);
    if (step == WAIT)
        world_pass_time(argument * 200 * RFS_MILLISECOND);
    if (step == STATS)
        give_stats();
}

static void run_steps(struct rfs_decoder steps)
{
    current = rfs_client_root(client);
    for (int i = 0; i < MAX_STEPS && steps.left; i++) {
        unsigned step = rfs_get_u8(&steps);

        take_step(step % 16 % STEP_COUNT, step / 16);
    }
    close_file();
    rfs_node_put(current, 1);
}

static void choose_settings(struct rfs_client_settings *settings, bool two_servers)
{
    static const char *const options[][2] = {
        { "transport", "tcp" }, { "memory", "4M" },       { "qps", "2" },
        { "timeout", "2s" },    { "attr_timeout", "1s" },
    };
    const char *source = two_servers ? "127.0.0.1:1,127.0.0.1:2:/m" : "127.0.0.1:1:/m";
    struct rfs_error error;

    rfs_options_preset(rfs_client_options, settings);
    for (size_t i = 0; i < RFS_COUNT_OF(options); i++)
        REQUIRE(
            !rfs_options_set(rfs_client_options, settings, options[i][0], options[i][1], &error));
    REQUIRE(rfs_client_parse_source(settings, source, &error) == 0);
}

int fuzz_client(const uint8_t *data, size_t size)
{
    static const bool never = false;
    struct rfs_decoder input = { .data = data, .left = size };
    struct rfs_client_settings settings = { 0 };
    struct rfs_decoder steps;
    struct rfs_error error;

    world_start();
    choose_settings(&settings, rfs_get_u8(&input) & 1);
    steps = fuzz_take_piece(&input);
    liar_start(input);
    REQUIRE(rfs_client_create(world_loop, &settings, &client, &error) == 0);
    rfs_client_network(client)->tcp.provider.operations = &liar_link_operations;
    if (rfs_client_connect(client, &never, &error) == 0)
        run_steps(steps);
    rfs_client_destroy(client);
    liar_stop();
    return 0;
}
