#include "fs/resident/lookahead.h"

#include "fs/client/file/open.h"
#include "fs/client/prefetch/shard_search.h"

#include <stdlib.h>
#include <string.h>

#define LOAD_ENDS_AFTER_US (10 * RFS_SECOND)
#define CHECK_EVERY_US RFS_SECOND

enum { MAX_LOADS = 16, MAX_NAMES = 1024 };

struct shard {
    struct load *load;
    struct rfs_node *node; /* a reference */
    enum { UNASKED, REQUESTED, OPENED } state;
    struct rfs_resident_request request;
    struct rfs_list in_load;
};

/* One model that is being loaded. */
struct load {
    struct rfs_lookahead *lookahead;
    struct rfs_list in_lookahead;
    struct rfs_node *directory; /* a reference; it has the shards' names */
    char first_name[NAME_MAX + 1];
    struct rfs_shard_search *search; /* NULL once all are found */
    unsigned names_tried;

    struct rfs_list shards; /* in the model's order, from the first that was opened */
    struct shard *latest;   /* the one that was opened last */
    struct shard *landing;  /* the one whose request is unanswered, or NULL */
    uint64_t opened_us;
    uint64_t in_use_us;
    struct rfs_timer check;
};

static void destroy_load(struct load *load)
{
    struct shard *shard;

    if (load->search)
        rfs_shard_search_cancel(load->search);
    while ((shard = RFS_LIST_POP(&load->shards, struct shard, in_load))) {
        rfs_resident_request_end(&shard->request);
        rfs_node_put(shard->node, 1);
        free(shard);
    }
    rfs_timer_stop(&load->check);
    rfs_list_remove(&load->in_lookahead);
    load->lookahead->load_count--;
    rfs_node_put(load->directory, 1);
    free(load);
}

static struct shard *find_shard(const struct load *load, const struct rfs_node *node)
{
    RFS_LIST_EACH (&load->shards, shard, struct shard, in_load) {
        if (shard->node == node)
            return shard;
    }
    return NULL;
}

static struct shard *add_shard(struct load *load, struct rfs_node *node)
{
    struct shard *shard = calloc(1, sizeof(*shard));

    if (!shard)
        return NULL;
    shard->load = load;
    shard->node = rfs_node_get(node);
    rfs_list_append(&load->shards, &shard->in_load);
    return shard;
}

static struct shard *shard_after(const struct shard *shard)
{
    const struct rfs_list *shards = &shard->load->shards;
    struct shard *next = RFS_LIST_NEXT(shards, shard, struct shard, in_load);

    return next ? next : RFS_LIST_FIRST(shards, struct shard, in_load);
}

static bool is_open(const struct shard *shard)
{
    const struct rfs_file *file = shard->node->file;

    return file && rfs_file_reader_count(file) > 0;
}

static void land_next(struct load *load);

static void request_done(struct rfs_resident_request *request, const struct rfs_error *error)
{
    struct load *load = container_of(request, struct shard, request)->load;

    (void)error;
    load->landing = NULL;
    land_next(load);
}

static void land_next(struct load *load)
{
    struct rfs_resident *resident = load->lookahead->resident;

    for (struct shard *shard = shard_after(load->latest); shard != load->latest && !load->landing;
         shard = shard_after(shard)) {
        /* One that is open is resident already, or cannot be passed through until it is closed. */
        if (shard->state != UNASKED || is_open(shard) ||
            !rfs_resident_accepts(resident, shard->node))
            continue;
        shard->state = REQUESTED;
        shard->request =
            (struct rfs_resident_request){ .claim = RFS_CLAIM_AHEAD, .done = request_done };
        if (rfs_resident_request_start(&shard->request, resident, shard->node) == 0)
            load->landing = shard;
    }
}

/* A shard that was opened before the search had reached it has started a load of its own. */
static void merge_later_load(struct load *load, struct shard *shard)
{
    RFS_LIST_EACH (&load->lookahead->loads, other, struct load, in_lookahead) {
        if (other == load || other->directory != load->directory ||
            RFS_LIST_FIRST(&other->shards, struct shard, in_load)->node != shard->node)
            continue;
        shard->state = OPENED;
        destroy_load(other);
    }
}

static void shard_found(void *context, const char *name, struct rfs_node *node)
{
    struct load *load = context;
    bool is_known = node && find_shard(load, node);
    struct shard *shard = node && !is_known ? add_shard(load, node) : NULL;

    load->search = NULL;
    if (node)
        rfs_node_put(node, 1);
    if (shard) {
        merge_later_load(load, shard);
        land_next(load);
    }
    if (name && !is_known && strcmp(name, load->first_name) != 0 && ++load->names_tried < MAX_NAMES)
        load->search = rfs_shard_search_start(load->directory, name, true, shard_found, load);
    if (!load->search && shard_after(load->latest) == load->latest)
        destroy_load(load);
}

static void check_load(struct rfs_timer *timer)
{
    struct load *load = container_of(timer, struct load, check);
    const struct rfs_lookahead *lookahead = load->lookahead;
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&load->shards, shard, struct shard, in_load) {
        if (is_open(shard) || rfs_resident_look_up(lookahead->resident, shard->node).in_use)
            load->in_use_us = now;
    }
    if (now - load->in_use_us >= LOAD_ENDS_AFTER_US || now - load->opened_us >= lookahead->idle_us)
        destroy_load(load);
    else
        rfs_timer_start(rfs_client_loop(load->directory->client), timer, now + CHECK_EVERY_US);
}

/* Returns the load's first shard, or NULL without memory. */
static struct shard *start_load(struct rfs_lookahead *lookahead, struct rfs_node *node)
{
    const struct rfs_node *named = rfs_shard_known_as(node);
    struct load *load = calloc(1, sizeof(*load));

    if (!load)
        return NULL;
    load->lookahead = lookahead;
    load->directory = rfs_node_get(named->parent);
    memcpy(load->first_name, named->name, strlen(named->name) + 1);
    load->check.fire = check_load;
    rfs_list_init(&load->shards);
    rfs_list_append(&lookahead->loads, &load->in_lookahead);
    lookahead->load_count++;
    load->latest = add_shard(load, node);
    if (load->latest)
        load->search =
            rfs_shard_search_start(load->directory, load->first_name, true, shard_found, load);
    if (!load->search) {
        destroy_load(load);
        return NULL;
    }
    rfs_timer_start(rfs_client_loop(node->client), &load->check, rfs_now_us() + CHECK_EVERY_US);
    if (lookahead->load_count > MAX_LOADS)
        destroy_load(RFS_LIST_FIRST(&lookahead->loads, struct load, in_lookahead));
    return load->latest;
}

static void withdraw_request(struct shard *shard)
{
    rfs_resident_request_end(&shard->request);
    if (shard->load->landing == shard)
        shard->load->landing = NULL;
}

static void note_open(struct shard *shard)
{
    struct load *load = shard->load;
    struct rfs_resident *resident = load->lookahead->resident;
    struct rfs_residency residency = rfs_resident_look_up(resident, shard->node);
    struct shard *waiting = load->landing;

    /* A shard that was opened, evicted and is opened again means another pass over the model. */
    if (shard->state == OPENED && shard != load->latest && !residency.was_opened) {
        RFS_LIST_EACH (&load->shards, each, struct shard, in_load) {
            if (each == load->latest || !each->request.file) {
                withdraw_request(each);
                each->state = UNASKED;
            }
        }
    }
    /* If a shard still waits for room, the one after this open has the better claim to it. */
    if (waiting && !rfs_resident_look_up(resident, waiting->node).has_room) {
        withdraw_request(waiting);
        waiting->state = UNASKED;
    }
    withdraw_request(load->latest);
    withdraw_request(shard);
    shard->state = OPENED;
    load->latest = shard;
    /* Loaders open a shard for its header, close it and open it again. */
    shard->request = (struct rfs_resident_request){ .claim = RFS_CLAIM_RECENT };
    if (residency.complete && rfs_resident_accepts(resident, shard->node))
        rfs_resident_request_start(&shard->request, resident, shard->node);
    load->opened_us = load->in_use_us = rfs_now_us();
    rfs_list_remove(&load->in_lookahead);
    rfs_list_append(&load->lookahead->loads, &load->in_lookahead);
    land_next(load);
}

void rfs_lookahead_note_open(struct rfs_lookahead *lookahead, struct rfs_node *node)
{
    const struct rfs_node *directory;
    struct shard *shard = NULL;

    if (!rfs_resident_accepts(lookahead->resident, node) ||
        rfs_client_settings(node->client)->prefetch != RFS_PREFETCH_AUTO)
        return;
    /* Two snapshots in a hub cache may share a file. */
    directory = rfs_shard_known_as(node)->parent;
    RFS_LIST_EACH (&lookahead->loads, load, struct load, in_lookahead) {
        if (!shard && load->directory == directory)
            shard = find_shard(load, node);
    }
    if (!shard)
        shard = start_load(lookahead, node);
    if (shard)
        note_open(shard);
}

void rfs_lookahead_init(struct rfs_lookahead *lookahead, struct rfs_resident *resident,
                        uint64_t idle_us)
{
    *lookahead = (struct rfs_lookahead){ .resident = resident, .idle_us = idle_us };
    rfs_list_init(&lookahead->loads);
}

void rfs_lookahead_finish(struct rfs_lookahead *lookahead)
{
    RFS_LIST_EACH (&lookahead->loads, load, struct load, in_lookahead)
        destroy_load(load);
}
