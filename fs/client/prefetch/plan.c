#include "fs/client/prefetch/plan.h"

#include "common/log.h"

#include <errno.h>
#include <stdlib.h>

#define REST_AFTER_FAILURE_US RFS_SECOND

static void drop_route(struct rfs_plan *plan, enum rfs_order order)
{
    free(plan->routes[order]);
    plan->routes[order] = NULL;
}

static int make_routes(struct rfs_plan *plan, struct rfs_header *header)
{
    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++) {
        plan->routes[order] = rfs_route_create(header, order);
        if (!plan->routes[order])
            return -ENOMEM;
    }
    if (rfs_route_straight(plan->routes[RFS_BY_NAME]))
        drop_route(plan, RFS_BY_NAME);
    return 0;
}

static int parse(struct rfs_document *document, const uint8_t *bytes, size_t length)
{
    struct rfs_header header = { .file_size = document->file->size };
    int result = rfs_header_parse(&header, bytes, length);

    document->wanted = header.wanted;
    if (result == 0)
        result = make_routes(container_of(document, struct rfs_plan, document), &header);
    free(header.tensors);
    return result;
}

static int reserve_memory(struct rfs_plan *plan)
{
    size_t memory = 0;

    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
        memory += plan->routes[order] ? rfs_route_memory(plan->routes[order]) : 0;
    if (!rfs_models_reserve(&plan->document.file->client->models, memory))
        return -ENOMEM;
    plan->memory = memory;
    return 0;
}

static void give_up(struct rfs_plan *plan, int result)
{
    struct rfs_file *file = plan->document.file;
    char path[PATH_MAX];

    rfs_plan_finish(plan);
    if (result != -ENOTSUP && result != -EBADMSG && result != -ENOMEM) {
        plan->started = false;
        plan->rest_until_us = rfs_now_us() + REST_AFTER_FAILURE_US;
        return;
    }
    if (result != -ENOMEM)
        file->format = RFS_FORMAT_OTHER;
    if (result == -ENOTSUP)
        return;
    file->client->models.broken_headers++;
    rfs_node_path(file->node, NULL, path);
    rfs_log("%s is prefetched as a plain file: its model header is %s", path,
            result == -EBADMSG ? "malformed" : "too large to keep");
}

static void header_read(struct rfs_document *document, int result)
{
    struct rfs_plan *plan = container_of(document, struct rfs_plan, document);

    if (result == 0)
        result = reserve_memory(plan);
    if (result) {
        give_up(plan, result);
        return;
    }
    document->file->client->models.recognised++;
    plan->made(plan);
}

void rfs_plan_make(struct rfs_plan *plan, struct rfs_file *file)
{
    if (plan->started || file->format == RFS_FORMAT_OTHER || rfs_now_us() < plan->rest_until_us)
        return;
    plan->started = true;
    plan->document = (struct rfs_document){
        .file = file, .wanted = RFS_BLOCK_SIZE, .parse = parse, .done = header_read
    };
    rfs_document_read(&plan->document);
}

void rfs_plan_finish(struct rfs_plan *plan)
{
    for (enum rfs_order order = 0; order < RFS_ORDER_COUNT; order++)
        drop_route(plan, order);
    if (plan->memory)
        plan->document.file->client->models.memory -= plan->memory;
    plan->memory = 0;
}
