/* Fixed schedules that ask hundreds of servers about names, and count the questions. */
#include "fs/client/core/context.h"
#include "fs/client/file/open.h"
#include "fs/client/names/model.h"
#include "tests/simulation/client/fleet.h"

#include <errno.h>
#include <sys/stat.h>

enum { SERVERS = 256, PENDING = 1 };

#define ATTR_TIMEOUT_US (2 * RFS_SECOND)

static struct server *store;
static struct rfs_node *root;
static struct rfs_query query;
static int result;

static struct copy *put_model(struct copy *directory, uint64_t extents)
{
    struct copy *model = store_make_directory(store, directory, NAME_MODEL);

    fleet_put_file(model, NAME_CONFIG, 1);
    fleet_put_file(model, NAME_SHARD_1, extents);
    return model;
}

static void create_relays(void)
{
    store = fleet_create_servers(SERVERS);
    put_model(store->root, 2);
    for (size_t i = 0; i < SERVERS; i++)
        world.servers[i].page_entries = NAMES;
}

static void make_empty_store(struct server *server)
{
    server->origin = NULL;
    server->root = store_make_directory(server, NULL, NAMES);
}

static void start_client(void)
{
    fleet_start_client(0);
    world.settings.attr_timeout_us = ATTR_TIMEOUT_US;
    world.settings.timeout_us = LONG_TIMEOUT_US;
    root = rfs_client_root(world.client);
}

struct cost {
    unsigned questions;
    unsigned servers;
    struct server *last;
};

/* Of the look-ups and listings since the last call. */
static struct cost take_cost(void)
{
    struct cost cost = { 0 };

    for (struct server *server = world.servers; server < world.servers + SERVERS; server++) {
        cost.questions += server->name_questions;
        cost.servers += server->name_questions > 0;
        cost.last = server->name_questions ? server : cost.last;
        server->name_questions = 0;
    }
    TRACE("%u questions to %u servers", cost.questions, cost.servers);
    return cost;
}

static void note_result(struct rfs_query *done, int code)
{
    (void)done;
    result = code;
}

static struct rfs_query *new_query(void)
{
    result = PENDING;
    query = (struct rfs_query){ .done = note_result };
    return &query;
}

static int await_result(void)
{
    while (result == PENDING)
        rfs_loop_turn(NULL);
    return result;
}

static int look_up_in_vain(struct rfs_node *directory, enum name name)
{
    rfs_query_look_up(new_query(), directory, store_text_of(name));
    REQUIRE(await_result() < 0);
    return result;
}

static bool root_lists(enum name name)
{
    bool is_listed;

    rfs_query_list(new_query(), root);
    REQUIRE(await_result() == 0);
    is_listed = rfs_listing_find(query.listing, store_text_of(name), NULL);
    rfs_listing_put(query.listing);
    return is_listed;
}

/* Opens a file of the model as a loader does, by its path. Returns its size. */
static uint64_t open_model_file(enum name name)
{
    struct rfs_node *model = fleet_look_up(root, NAME_MODEL);
    struct rfs_file *file = fleet_open_in(model, name);
    uint64_t size = file->size;

    rfs_file_close(file);
    rfs_node_put(model, 1);
    return size;
}

/* Each seed is another host, and so three in a row do not all choose one relay. */
void names_run_one_relay_answers(void)
{
    static const struct server *chosen[3];
    struct cost cost;

    create_relays();
    start_client();
    open_model_file(NAME_CONFIG);
    REQUIRE(look_up_in_vain(rfs_node_child(root, store_text_of(NAME_MODEL)), NAME_ADAPTER) ==
            -ENOENT);
    REQUIRE(look_up_in_vain(root, NAME_ADAPTER) == -ENOENT);
    REQUIRE(root_lists(NAME_MODEL));
    cost = take_cost();
    REQUIRE(cost.servers == 1 && cost.questions <= 10);
    chosen[world.seed % 3] = cost.last;
    REQUIRE(chosen[0] != chosen[1] || chosen[1] != chosen[2]);
}

/* What the first relay said gives way to what the next one says, as if they were one server. */
void names_run_next_relay_answers(void)
{
    struct copy link = { .name = NAME_LINK,
                         .mode = S_IFLNK | 0777,
                         .revision = NAME_FIRST_REVISION };
    struct rfs_node *first_link;
    struct rfs_node *next_link;
    struct server *first;

    create_relays();
    store_put(store, store->root, &link);
    start_client();
    first_link = fleet_look_up(root, NAME_LINK);
    rfs_node_put(fleet_look_up(root, NAME_1), 1);
    REQUIRE(root_lists(NAME_1));
    first = take_cost().last;
    if (world.seed % 2)
        schedule_kill(first);
    else
        server_set_disk(first, DISK_HANGS);
    store->root->entries[NAME_1] = NULL;
    link.revision++;
    store_put(store, store->root, &link);
    world_run_for(ATTR_TIMEOUT_US);

    REQUIRE(look_up_in_vain(root, NAME_1) == -ENOENT);
    REQUIRE(!root_lists(NAME_1));
    next_link = fleet_look_up(root, NAME_LINK);
    REQUIRE(next_link != first_link);
    REQUIRE(take_cost().servers <= 5);
    rfs_node_put(first_link, 1);
    rfs_node_put(next_link, 1);
}

/* The directory is replaced while the first relay is away, and a bind mount may sit on it since. */
void names_run_relay_returns(void)
{
    struct rfs_node *before;
    struct rfs_node *after;
    struct server *first;

    create_relays();
    store_make_directory(store, store->root, NAME_PLAIN);
    start_client();
    after = fleet_look_up(root, NAME_PLAIN);
    first = take_cost().last;
    schedule_kill(first);
    store_make_directory(store, store->root, NAME_PLAIN);
    world_run_for(ATTR_TIMEOUT_US);
    before = fleet_look_up(root, NAME_PLAIN);
    rfs_node_put(after, 1);

    schedule_heal(first);
    world_run_for(ATTR_TIMEOUT_US);
    after = fleet_look_up(root, NAME_PLAIN);
    REQUIRE(take_cost().servers == 2 && after == before);
    rfs_node_put(before, 2);
}

static void show_to_all(struct copy *tree)
{
    for (size_t i = 0; i < SERVERS; i++)
        world.servers[i].root = tree;
}

static void catch_up(struct rfs_timer *timer)
{
    (void)timer;
    show_to_all(store->root);
}

/* The authority dies while the others show another revision: for good, or until they catch up. */
void names_run_authority_dies(void)
{
    bool others_are_behind = world.seed % 2;
    struct rfs_timer timer = { 0 };
    struct rfs_node *model;
    struct copy *other;
    uint64_t start_us;

    create_relays();
    other = store_make_directory(store, NULL, NAMES);
    put_model(other, 3)->inode = store->root->entries[NAME_MODEL]->inode;
    start_client();
    REQUIRE(rfs_extent_count(open_model_file(NAME_SHARD_1)) == 2);
    model = fleet_look_up(root, NAME_MODEL);
    show_to_all(other);
    schedule_kill(fleet_server_with(&model->directory->authority));
    if (others_are_behind)
        world_start_timer(&timer, catch_up, ATTR_TIMEOUT_US * 3 / 4);

    for (start_us = world.now_us; world.now_us - start_us < 3 * ATTR_TIMEOUT_US;) {
        struct rfs_node *shard = fleet_look_up(model, NAME_SHARD_1);

        REQUIRE(!others_are_behind || rfs_extent_count(shard->attributes.size) == 2);
        rfs_node_put(shard, 1);
        world_run_for(RFS_SECOND / 10);
    }
    REQUIRE(fleet_server_with(&model->directory->authority)->peer->session.up);
    REQUIRE(rfs_extent_count(open_model_file(NAME_SHARD_1)) == (others_are_behind ? 2 : 3));
    REQUIRE(model->current && take_cost().servers <= 3);
    rfs_node_put(model, 1);
}

/* The store's directory is swapped, and the authority dies before it has shown that. */
void names_run_swap_behind_dead_relay(void)
{
    struct rfs_node *model;

    create_relays();
    store->released = false;
    start_client();
    open_model_file(NAME_CONFIG);
    model = fleet_look_up(root, NAME_MODEL);
    schedule_kill(fleet_server_with(&model->directory->authority));
    put_model(store->root, 3);

    REQUIRE(look_up_in_vain(model, NAME_ADAPTER) == -ESTALE);
    REQUIRE(rfs_extent_count(open_model_file(NAME_SHARD_1)) == 3);
    rfs_node_put(model, 1);
}

/* The first relay leaves its host name while another has never been reached. */
void names_run_relay_leaves(void)
{
    struct rfs_node *file;

    create_relays();
    fleet_start_client(1);
    root = rfs_client_root(world.client);
    file = fleet_look_up(root, NAME_1);
    REQUIRE(root_lists(NAME_1));
    rfs_replicas_remove(world.client->replicas, (size_t)(take_cost().last - world.servers));
    store->root->entries[NAME_1] = NULL;
    world_run_for(world.settings.attr_timeout_us);

    REQUIRE(look_up_in_vain(root, NAME_1) == -ENOENT);
    REQUIRE(!root_lists(NAME_1));
    rfs_node_put(file, 1);
}

/* The relays' origin is out of reach or hangs, and a store beside them has the model too. */
void names_run_store_beside_waiting_relays(void)
{
    struct server *spare = &world.servers[world.seed % 2 ? 0 : SERVERS - 1];
    struct rfs_node *model;
    uint64_t start_us;

    create_relays();
    spare->origin = NULL;
    start_client();
    for (size_t i = 0; i < SERVERS; i++) {
        world.servers[i].is_cut_off = world.seed / 2 % 2;
        if (&world.servers[i] != spare)
            server_set_disk(&world.servers[i], DISK_WAITS);
    }
    model = fleet_look_up(root, NAME_MODEL);
    if (world.seed % 4) {
        rfs_query_list(new_query(), model);
        REQUIRE(await_result() == 0);
        rfs_listing_put(query.listing);
    }
    open_model_file(NAME_CONFIG);

    start_us = world.now_us;
    world_run_for(ATTR_TIMEOUT_US);
    open_model_file(NAME_SHARD_1);
    REQUIRE(world.now_us - start_us < 2 * ATTR_TIMEOUT_US);
    rfs_node_put(model, 1);
    for (size_t i = 0; i < SERVERS; i++)
        server_set_disk(&world.servers[i], DISK_WORKS);
}

static void set_relays(enum disk disk)
{
    for (size_t i = 1; i < world.server_count; i++)
        server_set_disk(&world.servers[i], disk);
}

/* A store that lacks a name answers at once, and the relays that have it wait for their origin. */
void names_run_waiting_is_not_absence(void)
{
    store = fleet_create_servers(3);
    make_empty_store(world.servers);
    start_client();
    world.servers[1].is_cut_off = world.servers[2].is_cut_off = true;
    set_relays(DISK_WAITS);
    if (world.seed % 2)
        rfs_query_look_up(new_query(), root, store_text_of(NAME_0));
    else
        rfs_query_list(new_query(), root);
    world_run_for(LONG_TIMEOUT_US * 3 / 4);
    REQUIRE(result == PENDING);
    set_relays(DISK_WORKS);
    REQUIRE(await_result() == 0);
    if (query.node) {
        rfs_node_put(query.node, 1);
        return;
    }
    REQUIRE(rfs_listing_find(query.listing, store_text_of(NAME_0), NULL));
    rfs_listing_put(query.listing);
}

/* Readers needed a successor a moment ago, but that was before the authority came back. */
void names_run_authority_returns(void)
{
    struct rfs_node *model;

    store = fleet_create_servers(2);
    make_empty_store(&world.servers[0]);
    make_empty_store(&world.servers[1]);
    put_model(world.servers[0].root, 2);
    put_model(world.servers[1].root, 3);
    start_client();
    open_model_file(NAME_CONFIG);
    model = fleet_look_up(root, NAME_MODEL);
    schedule_kill(world.servers);
    rfs_query_look_up(new_query(), model, store_text_of(NAME_ADAPTER));
    world_run_for(RFS_SECOND / 2 + 1);
    REQUIRE(model->directory->model->stranded);

    schedule_heal(world.servers);
    REQUIRE(await_result() == -ENOENT);
    rfs_survey_start(model, false);
    world_run_for(RFS_SECOND / 2);
    REQUIRE(!model->directory->model->stranded);
    rfs_node_put(model, 1);
}

/* Only the last store has the model. */
void names_run_many_stores(void)
{
    struct server *last = &world.servers[SERVERS - 1];
    struct rfs_node *model;

    create_relays();
    for (size_t i = 0; i < SERVERS; i++)
        make_empty_store(&world.servers[i]);
    last->root = store->root;
    start_client();
    open_model_file(NAME_CONFIG);
    REQUIRE(root_lists(NAME_MODEL));
    world_run_for(ATTR_TIMEOUT_US);
    take_cost();

    open_model_file(NAME_SHARD_1);
    REQUIRE(take_cost().servers == 1);
    REQUIRE(look_up_in_vain(root, NAME_ADAPTER) == -ENOENT);
    REQUIRE(take_cost().servers == SERVERS);

    schedule_kill(last);
    world_run_for(ATTR_TIMEOUT_US);
    model = fleet_look_up(root, NAME_MODEL);
    REQUIRE(root_lists(NAME_MODEL) && look_up_in_vain(model, NAME_ADAPTER) == -EIO);
    rfs_node_put(model, 1);
}
