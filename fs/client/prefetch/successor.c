#include "fs/client/prefetch/successor.h"

#include "common/text.h"
#include "fs/client/path.h"
#include "fs/client/prefetch/document.h"
#include "fs/model/shards.h"

#include <errno.h>
#include <stdlib.h>

#define LASTS_US (3 * RFS_SECOND)

struct successor {
    struct rfs_loader loader;
    struct rfs_node *directory;
    char name[NAME_MAX + 1];
    char next[NAME_MAX + 1];
    enum { FINDING_INDEX, READING_INDEX, FINDING_SHARD } stage;
    bool is_opening;
    struct rfs_file *shard; /* once it is open */

    struct rfs_path_walk walk;
    struct rfs_opening opening;
    struct rfs_document index;
    struct rfs_timer end;
    struct rfs_list in_client;
};

static void destroy(struct successor *successor)
{
    rfs_path_walk_cancel(&successor->walk);
    if (successor->is_opening)
        rfs_opening_cancel(&successor->opening);
    if (successor->shard) {
        successor->shard->own_opens--;
        rfs_file_close(successor->shard);
    }
    rfs_timer_stop(&successor->end);
    rfs_list_remove(&successor->in_client);
    rfs_node_put(successor->directory, 1);
    free(successor);
}

static void end_at(struct successor *successor, uint64_t when_us)
{
    rfs_timer_start(successor->directory->client->loop, &successor->end, when_us);
}

/* A document cannot be cancelled, so index_read sets the timer again. */
static void expire(struct rfs_timer *timer)
{
    struct successor *successor = RFS_OWNER(timer, struct successor, end);

    if (successor->stage != READING_INDEX)
        destroy(successor);
}

static void find_shard(struct successor *successor)
{
    successor->stage = FINDING_SHARD;
    end_at(successor, rfs_now_us() + LASTS_US);
    rfs_path_walk_start(&successor->walk, successor->directory, successor->next);
}

static int parse_index(struct rfs_document *index, const uint8_t *bytes, size_t length)
{
    struct successor *successor = RFS_OWNER(index, struct successor, index);

    return rfs_shard_after_in_index(bytes, length, successor->name, successor->next);
}

static void index_read(struct rfs_document *index, int result)
{
    struct successor *successor = RFS_OWNER(index, struct successor, index);

    if (result)
        destroy(successor);
    else
        find_shard(successor);
}

static void read_index(struct successor *successor, struct rfs_file *file)
{
    successor->stage = READING_INDEX;
    successor->index = (struct rfs_document){
        .file = file, .wanted = file->size, .parse = parse_index, .done = index_read
    };
    rfs_document_read(&successor->index);
    rfs_file_close(file);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct successor *successor = RFS_OWNER(opening, struct successor, opening);

    successor->is_opening = false;
    if (result) {
        destroy(successor);
    } else if (opening->file->client->stopping) {
        rfs_file_close(opening->file);
        destroy(successor);
    } else if (successor->stage == FINDING_INDEX) {
        read_index(successor, opening->file);
    } else {
        successor->shard = opening->file;
        successor->shard->own_opens++;
        rfs_prefetcher_expect(successor->shard, &successor->loader);
    }
}

static void found(struct rfs_path_walk *walk, struct rfs_node *node)
{
    struct successor *successor = RFS_OWNER(walk, struct successor, walk);

    if (!node) {
        destroy(successor);
        return;
    }
    successor->is_opening = true;
    successor->opening = (struct rfs_opening){ .done = opened };
    rfs_file_open(&successor->opening, node);
    rfs_node_put(node, 1);
}

/* A numbered file is a shard of its own directory, whatever links lead to it. */
static const struct rfs_node *known_as(const struct rfs_node *file)
{
    char next[NAME_MAX + 1];
    const struct rfs_node *link =
        rfs_shard_after_name(file->name, next) == -ENOTSUP ? rfs_path_link_to(file) : NULL;

    return link ? link : file;
}

void rfs_successor_start(struct rfs_file *file, const struct rfs_loader *loader)
{
    const struct rfs_node *named = known_as(file->node);
    struct successor *successor = calloc(1, sizeof(*successor));
    int result;

    if (!successor)
        return;
    successor->loader = *loader;
    successor->directory = rfs_node_get(named->parent);
    successor->walk.done = found;
    successor->end.fire = expire;
    rfs_text_format(successor->name, sizeof(successor->name), "%s", named->name);
    rfs_list_append(&file->client->models.successors, &successor->in_client);
    result = rfs_shard_after_name(successor->name, successor->next);
    if (result == 0) {
        find_shard(successor);
    } else if (result == -ENOTSUP) {
        end_at(successor, rfs_now_us() + LASTS_US);
        rfs_path_walk_start(&successor->walk, successor->directory, RFS_SHARD_INDEX);
    } else {
        destroy(successor);
    }
}

void rfs_successors_stop(struct rfs_models *models)
{
    RFS_LIST_EACH (&models->successors, successor, struct successor, in_client)
        destroy(successor);
}
