#include "fs/client/prefetch/shard_search.h"

#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/names/path.h"
#include "fs/client/prefetch/document.h"
#include "fs/model/shards.h"

#include <errno.h>
#include <stdlib.h>

struct rfs_shard_search {
    struct rfs_node *directory;
    char name[NAME_MAX + 1];
    char next[NAME_MAX + 1];
    bool wraps;
    rfs_shard_found *found; /* NULL once it is cancelled */
    void *context;

    enum { FINDING_INDEX, OPENING_INDEX, READING_INDEX, FINDING_SHARD } stage;
    struct rfs_path_walk walk;
    struct rfs_opening opening;
    struct rfs_document index;
};

static void finish(struct rfs_shard_search *search, const char *name, struct rfs_node *file)
{
    if (search->found)
        search->found(search->context, name, file);
    rfs_node_put(search->directory, 1);
    free(search);
}

static int parse_index(struct rfs_document *index, const uint8_t *bytes, size_t length)
{
    struct rfs_shard_search *search = container_of(index, struct rfs_shard_search, index);

    return rfs_shard_after_in_index(bytes, length, search->name, search->wraps, search->next);
}

static void index_read(struct rfs_document *index, int result)
{
    struct rfs_shard_search *search = container_of(index, struct rfs_shard_search, index);

    if (result || !search->found) {
        finish(search, NULL, NULL);
        return;
    }
    search->stage = FINDING_SHARD;
    rfs_path_walk_start(&search->walk, search->directory, search->next);
}

static void index_opened(struct rfs_opening *opening, int result)
{
    struct rfs_shard_search *search = container_of(opening, struct rfs_shard_search, opening);
    struct rfs_file *file = opening->file;

    if (result || file->client->stopping) {
        finish(search, NULL, NULL);
    } else {
        search->stage = READING_INDEX;
        search->index =
            (struct rfs_document){ .file = file, .parse = parse_index, .done = index_read };
        rfs_document_read(&search->index);
    }
    if (result == 0)
        rfs_file_close(file);
}

static void walk_done(struct rfs_path_walk *walk, struct rfs_node *node)
{
    struct rfs_shard_search *search = container_of(walk, struct rfs_shard_search, walk);

    if (search->stage == FINDING_SHARD) {
        finish(search, search->next, node);
    } else if (!node) {
        finish(search, NULL, NULL);
    } else {
        search->stage = OPENING_INDEX;
        search->opening = (struct rfs_opening){ .done = index_opened };
        rfs_file_open(&search->opening, node);
        rfs_node_put(node, 1);
    }
}

const struct rfs_node *rfs_shard_known_as(const struct rfs_node *file)
{
    char next[NAME_MAX + 1];
    const struct rfs_node *link =
        rfs_shard_after_name(file->name, false, next) == -ENOTSUP ? rfs_path_link_to(file) : NULL;

    return link ? link : file;
}

struct rfs_shard_search *rfs_shard_search_start(struct rfs_node *directory, const char *name,
                                                bool wraps, rfs_shard_found *found, void *context)
{
    struct rfs_shard_search *search = calloc(1, sizeof(*search));
    int result = search ? rfs_shard_after_name(name, wraps, search->next) : -ENOMEM;

    if (result && result != -ENOTSUP) {
        free(search);
        return NULL;
    }
    search->directory = rfs_node_get(directory);
    rfs_text_format(search->name, sizeof(search->name), "%s", name);
    search->wraps = wraps;
    search->found = found;
    search->context = context;
    search->stage = result ? FINDING_INDEX : FINDING_SHARD;
    search->walk.done = walk_done;
    rfs_path_walk_start(&search->walk, directory, result ? RFS_SHARD_INDEX : search->next);
    return search;
}

void rfs_shard_search_cancel(struct rfs_shard_search *search)
{
    search->found = NULL;
    /* A document cannot be cancelled, so index_read frees the search. */
    if (search->stage == READING_INDEX)
        return;
    if (search->stage == OPENING_INDEX)
        rfs_opening_cancel(&search->opening);
    rfs_path_walk_cancel(&search->walk);
    finish(search, NULL, NULL);
}
