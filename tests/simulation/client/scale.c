/* Fixed schedules that count the client's memory and work for a large directory and a large file.
 * The scripted servers cannot hold those, so their disks hang and the answers are made here. */
#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/file/comparison.h"
#include "fs/client/file/open.h"
#include "fs/client/names/survey.h"
#include "tests/simulation/client/world.h"

#include <sys/stat.h>

/* The listing is larger than the room that directories have for theirs. */
enum { ENTRIES = 52000, PAGE_ENTRIES = 1000, NAME_LENGTH = 250 };
enum { FETCHED_EXTENTS = 400 };

/* The directory that the servers list. */
static uint64_t entry_count;
static int name_length;

static uint64_t entries_walked;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
__typeof__(rfs_table_walk) __real_rfs_table_walk, __wrap_rfs_table_walk;

struct rfs_table_entry *__wrap_rfs_table_walk(const struct rfs_table *table,
                                              const struct rfs_table_entry *entry)
{
    entries_walked++;
    return __real_rfs_table_walk(table, entry);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void start_servers(size_t count)
{
    world.server_count = count;
    for (size_t i = 0; i < count; i++)
        server_init(&world.servers[i]);
    schedule_create_client(TIMEOUT_US);
    for (size_t i = 0; i < count; i++)
        schedule_heal(&world.servers[i]);
}

static void answer_call(struct rfs_call *call, const struct rfs_encoder *body)
{
    REQUIRE(!body->failed);
    rfs_call_cancel(call);
    call->done(call, &(struct rfs_decoder){ .data = body->data, .left = body->used }, NULL);
}

/* Each server has versions of its own, as real ones do. */
static void answer_with_page(struct rfs_survey_answer *answer)
{
    static uint8_t bytes[PAGE_ENTRIES * 2 * NAME_LENGTH];
    const struct rfs_attributes attributes = { .mode = S_IFREG, .version = answer->server };
    struct rfs_encoder page = RFS_ENCODER(bytes);
    uint64_t end = answer->cookie + PAGE_ENTRIES;
    char name[NAME_LENGTH + 1];

    for (uint64_t i = answer->cookie; i < end; i++) {
        rfs_text_format(name, sizeof(name), "%*u", name_length, (unsigned)i);
        rfs_put_text(&page, name);
        rfs_put_attributes(&page, &attributes, "");
    }
    rfs_put_text(&page, "");
    rfs_put_u8(&page, end < entry_count);
    rfs_put_u64(&page, end);
    answer_call(&answer->call, &page);
}

/* The last replica is the quickest. Returns the most memory that listings took meanwhile. */
static size_t survey_on_all(struct rfs_node *directory)
{
    struct rfs_survey *survey;
    size_t peak_bytes = 0;

    for (size_t i = 0; i < world.server_count; i++)
        server_set_disk(&world.servers[i], DISK_HANGS);
    rfs_survey_start(directory, true);
    while ((survey = directory->directory->survey)) {
        size_t i = survey->count;

        while (i && !survey->answers[i - 1].call.session)
            i--;
        if (i)
            answer_with_page(&survey->answers[i - 1]);
        else
            rfs_loop_turn(NULL);
        peak_bytes = rfs_max(peak_bytes, world.client->nodes->listing_pool.bytes);
    }
    return peak_bytes;
}

void scale_run_large_directory(void)
{
    const struct rfs_listing_pool *pool;
    struct rfs_listing *streamed;
    struct rfs_node *root;
    size_t peak_bytes;

    entry_count = ENTRIES;
    name_length = NAME_LENGTH;
    start_servers(MAX_SERVERS);
    root = rfs_client_root(world.client);
    pool = &world.client->nodes->listing_pool;
    peak_bytes = survey_on_all(root);
    REQUIRE(root->listing && root->listing->count == ENTRIES);
    REQUIRE(peak_bytes < root->listing->byte_count * 3 / 2);

    for (size_t i = 0; i < world.server_count; i++)
        schedule_heal(&world.servers[i]);
    streamed = rfs_listing_get(root->listing);
    world_run_for(100 * RFS_SECOND);
    REQUIRE(root->listing == streamed);
    schedule_kill(world.servers);
    rfs_listing_put(streamed);
    world_run_for(100 * RFS_SECOND);
    REQUIRE(root->listing);
    schedule_heal(world.servers);
    world_run_for(2 * RFS_SECOND);
    REQUIRE(pool->bytes == 0);
}

/* Each listing is small enough to be a model's, and together they are too large. */
void scale_run_many_listings(void)
{
    enum { STORES = 2 * RFS_FEW_STORES };
    struct rfs_node *root;
    size_t peak_bytes;

    entry_count = RFS_LARGEST_MODEL - RFS_LARGEST_MODEL % PAGE_ENTRIES;
    name_length = 1;
    start_servers(STORES);
    root = rfs_client_root(world.client);
    peak_bytes = survey_on_all(root);
    REQUIRE(root->listing && root->listing->count == entry_count);
    REQUIRE(peak_bytes < world.client->nodes->listing_pool.bytes * STORES * 3 / 4);
}

static void grant_waiting_leases(struct rfs_leases *leases, const struct rfs_hash *hash)
{
    const struct rfs_grant grant = { .lasts_us = 30 * RFS_SECOND, .sums.hash = *hash };
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_grant(&body, &grant);
    RFS_LIST_EACH (&leases->all, lease, struct rfs_lease, in_all) {
        if (lease->call.session)
            answer_call(&lease->call, &body);
    }
}

/* Every other extent came from a server that has left. */
void scale_run_sparse_comparison(void)
{
    const struct copy model = { .name = NAME_0,
                                .mode = S_IFREG | 0444,
                                .size = RFS_EXTENT_SIZE * 2 * FETCHED_EXTENTS };
    const struct rfs_hash hash = { { 1 } };
    const struct rfs_lookup_result seen = {
        .name = "0",
        .attributes = { .mode = model.mode, .size = model.size },
        .server = rfs_hash_of("left", 4),
        .asked_us = world.now_us,
    };
    struct rfs_node *node;
    struct rfs_file *file;

    start_servers(1);
    store_put(world.servers, world.servers->root, &model);
    server_set_disk(world.servers, DISK_HANGS_FOR_DATA);
    node = rfs_node_adopt(rfs_client_root(world.client), &seen);
    file = rfs_file_open_at_once(node);
    for (uint64_t i = 0; i < FETCHED_EXTENTS; i++)
        REQUIRE(rfs_extent_accept(rfs_file_extent(file, 2 * i), &hash));
    world_run_for(RFS_SECOND / 10);
    entries_walked = 0;
    RFS_LIST_EACH (&file->sources, source, struct rfs_source, in_file) {
        rfs_comparison_start(source);
        while (file->comparison) {
            grant_waiting_leases(source->remote.leases, &hash);
            rfs_loop_turn(NULL);
        }
        REQUIRE(source->matched_extents == FETCHED_EXTENTS);
    }
    REQUIRE(entries_walked >= FETCHED_EXTENTS && entries_walked / FETCHED_EXTENTS < 10);
    rfs_file_close(file);
    rfs_node_put(node, 1);
}
