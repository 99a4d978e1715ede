/* What is kept on disks: the cache's catalog, manifests and sums, under a running cache, the names
 * in a manifest, under a client that no server answers, and digest records.
 *
 * Damage fails the seals at once, so the input may also have its records sealed for it.
 */
#include "common/process.h"
#include "fs/cache/cache.h"
#include "fs/cache/index/catalog.h"
#include "fs/client/client.h"
#include "fs/client/fill/caching.h"
#include "fs/client/fill/offline.h"
#include "server/backend/digest_store.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/world.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TOP "cache/rdmafs-cache"

enum { MAX_RECORDS = 4, MAX_STEPS = 12, SEALED = 1, TRUE_SUMS = 2, FILLER = 0xa5 };

enum { NAMES_MODE = 0xff, MAX_MODELS = 3, MAX_VISITS = 32 };

struct content {
    uint64_t id;
    struct rfs_cache_key key;
};

static _Alignas(RFS_DISK_BLOCK) uint8_t buffer[RFS_EXTENT_SIZE];
static bool finished;
static int query_result;

static void load_digest(struct rfs_decoder *input)
{
    struct rfs_hash hashes[8];
    struct rfs_digest_record record = { .version = { { 1 } }, .extent_hashes = hashes };
    struct rfs_hash digest;

    record.size = rfs_get_u32(input) % (RFS_COUNT_OF(hashes) * RFS_EXTENT_SIZE);
    REQUIRE(rfs_make_directories("state/digests/01") == 0);
    fuzz_write_file("state/digests/01/01000000000000000000000000000000", input->data, input->left);
    if (!rfs_digest_load("state", &record)) {
        REQUIRE(!rfs_hash_known(&record.digest));
        return;
    }
    digest = rfs_content_digest(hashes, record.size);
    REQUIRE(rfs_hash_equal(&digest, &record.digest));
}

/* The record's numbers, digest and first identity; then its flags and path. */
static struct content make_record(struct rfs_decoder *input, uint8_t *record)
{
    enum { NAMES_AT = 48, FLAGS_AT = 192, SEAL_AT = RFS_CATALOG_RECORD_SIZE - 16 };
    unsigned how = rfs_get_u8(input);
    struct rfs_decoder head = fuzz_take_piece(input);
    struct rfs_decoder tail = fuzz_take_piece(input);
    struct rfs_decoder fields = { .data = record, .left = SEAL_AT };
    struct content content = { .key.path = "d/f" };

    memset(record, 0, RFS_CATALOG_RECORD_SIZE);
    memcpy(record, head.data, head.left);
    memcpy(record + FLAGS_AT, tail.data, tail.left);
    if (how & SEALED)
        memcpy(record + SEAL_AT, rfs_hash_of(record, SEAL_AT).bytes, sizeof(struct rfs_hash));
    content.id = rfs_get_u64(&fields);
    content.key.size = rfs_get_u64(&fields);
    fields.data = record + NAMES_AT;
    content.key.digest = rfs_get_hash(&fields);
    content.key.identity = rfs_get_hash(&fields);
    return content;
}

static void fill_block(uint64_t size, uint64_t extent, struct rfs_extent_sums *sums)
{
    uint32_t length = (uint32_t)rfs_min(rfs_extent_length(size, extent), RFS_BLOCK_SIZE);

    memset(buffer, FILLER, RFS_BLOCK_SIZE);
    rfs_extent_sum(buffer, length, sums);
}

static void make_files(struct rfs_decoder *input, const struct content *content, int directory)
{
    struct rfs_cache_files files = { directory, content->id, content->key.size, -1, -1, false };
    unsigned how = rfs_get_u8(input);
    struct rfs_decoder given = fuzz_take_piece(input);
    struct rfs_extent_record record = { 0 };

    if (!how || files.size == 0 || files.size > RFS_LARGEST_CONTENT)
        return;
    REQUIRE(rfs_cache_files_open(&files, RFS_CACHE_FILES_CREATE) == 0);
    fill_block(files.size, 0, &record.sums);
    REQUIRE(pwrite(files.data, buffer, RFS_BLOCK_SIZE, 0) > 0);
    rfs_cache_files_fit(&files);
    if (how & SEALED) {
        record.present = rfs_get_u32(&given);
        if (!(how & TRUE_SUMS))
            rfs_get_bytes(&given, &record.sums, rfs_min(given.left, sizeof(record.sums)));
        REQUIRE(rfs_cache_files_put(&files, 0, &record) == 0);
    } else {
        REQUIRE(pwrite(files.sums, given.data, given.left, 0) >= 0);
    }
    rfs_cache_files_close(&files);
}

static void make_cache(struct rfs_decoder *input, struct content *contents, size_t count)
{
    uint8_t catalog[MAX_RECORDS][RFS_CATALOG_RECORD_SIZE];
    int directory;

    fuzz_remove_tree(TOP "/contents");
    REQUIRE(rfs_make_directories(TOP "/contents") == 0);
    directory = open(TOP "/contents", O_RDONLY | O_DIRECTORY);
    for (size_t i = 0; i < count; i++) {
        contents[i] = make_record(input, catalog[i]);
        make_files(input, &contents[i], directory);
    }
    close(directory);
    fuzz_write_file(TOP "/catalog-1", catalog, count * sizeof(catalog[0]));
}

/* The steps' own bytes serve as the records, so that the input keeps its layout. */
static void make_manifests(const struct rfs_decoder *input)
{
    uint8_t file[1024 + sizeof(struct rfs_hash)];
    size_t size = rfs_min(input->left, 1024);

    if (size)
        memcpy(file, input->data, size);
    memcpy(file + size, rfs_hash_of(file, size).bytes, sizeof(struct rfs_hash));
    fuzz_write_file(TOP "/manifests-1", file, size + sizeof(struct rfs_hash));
}

static void request_done(struct rfs_cache_request *request)
{
    (void)request;
    finished = true;
}

static void check_done(struct rfs_cache_check *check)
{
    (void)check;
    finished = true;
}

static void await(bool started)
{
    uint64_t deadline_us = rfs_now_us() + 60 * RFS_SECOND;

    while (started && !finished) {
        rfs_loop_turn(world_loop);
        REQUIRE(rfs_now_us() < deadline_us);
    }
    finished = false;
}

static void use_entry(struct rfs_cache *cache, const struct rfs_cache_key *key, unsigned how)
{
    enum { WRITE = 1, PIN = 2, LAST_EXTENT = 4 };
    struct rfs_cache_entry *entry = rfs_cache_open(cache, key);
    struct rfs_cache_request request = { .blocks = 1, .buffer = buffer, .done = request_done };

    if (!entry)
        return;
    rfs_cache_note_open(entry);
    if ((how & PIN) && rfs_cache_hold(entry))
        rfs_cache_pin(entry);
    request.extent = how & LAST_EXTENT ? rfs_extent_count(key->size) - 1 : 0;
    fill_block(key->size, request.extent, &request.sums);
    await(how & WRITE ? rfs_cache_write(entry, &request) : rfs_cache_read(entry, &request));
    rfs_cache_missing(entry, request.extent);
    rfs_cache_close(entry);
}

static void take_step(struct rfs_cache *cache, const struct content *content, unsigned step)
{
    enum { LIST = 8, VERIFY, EVICT, UNPIN, WAIT, STEPS };
    struct rfs_cache_check check = { .done = check_done };
    const struct rfs_cache_choice all = { .name = "" };
    uint64_t position = 0;

    switch (step % STEPS) {
    case LIST:
        json_decref(rfs_cache_list(cache, &all, &position, MAX_RECORDS));
        json_decref(rfs_cache_stats(cache));
        break;
    case VERIFY:
        await(rfs_cache_verify(cache, &all, &check));
        break;
    case EVICT:
        rfs_cache_evict(cache, &(struct rfs_cache_choice){ .name = "d" });
        break;
    case UNPIN:
        rfs_cache_unpin(cache, &all);
        break;
    case WAIT:
        world_pass_time(2 * RFS_SECOND);
        break;
    default:
        use_entry(cache, &content->key, step % STEPS);
    }
}

static void run_cache(struct rfs_decoder *input, size_t count)
{
    struct content contents[MAX_RECORDS];
    uint64_t limit = rfs_get_u8(input) * 16 * RFS_KIB;
    struct rfs_cache *cache;
    struct rfs_error error;

    make_cache(input, contents, count);
    make_manifests(input);
    REQUIRE(rfs_cache_create(world_loop, "cache", &cache, &error) == 0);
    rfs_cache_load(cache, limit, NULL);
    while (rfs_cache_obstacle(cache) && rfs_cache_obstacle(cache)->code == EINPROGRESS)
        rfs_loop_turn(world_loop);
    REQUIRE(!rfs_cache_obstacle(cache));
    for (unsigned i = 0; i < MAX_STEPS && input->left; i++) {
        unsigned step = rfs_get_u8(input);

        take_step(cache, &contents[step / 16 % count], step % 16);
    }
    world_settle();
    rfs_cache_destroy(cache);
}

/* The input has all that follows the format and the source, which must be the client's. */
static void record_names(struct rfs_client *client, const char *path, struct rfs_decoder input)
{
    enum { HEADER_SIZE = 1 + sizeof(struct rfs_hash) };
    struct rfs_cache_model model = { .path = path, .target = path };
    struct rfs_cache_name empty_file = { .path = path };
    struct rfs_name_walk walk = { 0 };
    struct rfs_error error;
    uint8_t *names;

    rfs_name_walk_init(&walk, client);
    names = rfs_offline_encode(&walk, &model.saved_size);
    rfs_name_walk_finish(&walk);
    model.saved_size = HEADER_SIZE + input.left;
    names = realloc(names, model.saved_size);
    REQUIRE(names);
    rfs_get_bytes(&input, names + HEADER_SIZE, input.left);
    model.saved_names = names;
    rfs_list_init(&model.names);
    rfs_list_append(&model.names, &empty_file.in_model);
    REQUIRE(rfs_cache_record(rfs_caching_cache(client), &model, true, &error) == 0);
    free(names);
}

static void answered(struct rfs_query *query, int result)
{
    (void)query;
    query_result = result;
    finished = true;
}

/* Lists directories and looks their entries up, breadth first. Takes the reference to `root`. */
static void visit_names(struct rfs_node *root)
{
    struct rfs_node *nodes[MAX_VISITS] = { root };
    struct rfs_lookup_result entry;
    size_t count = 1;

    for (size_t i = 0; i < count; i++) {
        struct rfs_query list = { .done = answered };

        if (!nodes[i]->directory)
            continue;
        rfs_query_list(&list, nodes[i]);
        await(true);
        if (query_result)
            continue;
        for (size_t j = 0; j < list.listing->count && count < MAX_VISITS; j++) {
            struct rfs_query look_up = { .done = answered };

            rfs_listing_entry(list.listing, j, &entry);
            REQUIRE(rfs_name_valid(entry.name));
            rfs_query_look_up(&look_up, nodes[i], entry.name);
            await(true);
            REQUIRE(query_result != -ENOENT);
            if (query_result == 0)
                nodes[count++] = look_up.node;
        }
        rfs_listing_put(list.listing);
    }
    while (count)
        rfs_node_put(nodes[--count], 1);
}

static void serve_names(struct rfs_decoder *input)
{
    static const char *const paths[MAX_MODELS] = { "/a", "/b", "/c" };
    static const char *const options[][2] = {
        { "transport", "tcp" },   { "memory", "4M" },     { "timeout", "1s" },
        { "cache_dir", "cache" }, { "cache_size", "1M" },
    };
    static const bool never = false;
    struct rfs_client_settings settings = { 0 };
    struct rfs_client *client;
    struct rfs_error error;

    fuzz_remove_tree("cache");
    REQUIRE(rfs_make_directories("cache") == 0);
    rfs_options_preset(rfs_client_options, &settings);
    for (size_t i = 0; i < RFS_COUNT_OF(options); i++)
        REQUIRE(
            !rfs_options_set(rfs_client_options, &settings, options[i][0], options[i][1], &error));
    REQUIRE(rfs_client_parse_source(&settings, "127.0.0.1:1:/m", &error) == 0);
    REQUIRE(rfs_client_create(world_loop, &settings, &client, &error) == 0);
    rfs_client_await_cache(client, &never, false);
    for (size_t i = 0; i < MAX_MODELS && input->left; i++)
        record_names(client, paths[i], fuzz_take(input, rfs_get_u16(input)));
    if (rfs_client_connect(client, &never, &error) == 0)
        visit_names(rfs_client_root(client));
    rfs_client_destroy(client);
}

int fuzz_stored(const uint8_t *data, size_t size)
{
    struct rfs_decoder input = { .data = data, .left = size };
    unsigned mode = rfs_get_u8(&input);
    size_t record_count = mode % (MAX_RECORDS + 1);

    world_start();
    if (mode == NAMES_MODE)
        serve_names(&input);
    else if (record_count)
        run_cache(&input, record_count);
    else
        load_digest(&input);
    return 0;
}
