#include "fs/mount/admin/warm_models.h"

#include "common/text.h"
#include "fs/client/fill/offline.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAMES = 1000000 };

struct model {
    struct rfs_cache_model model;
    struct rfs_warm_models *models;
    struct rfs_list in_models;
    struct rfs_name_walk walk; /* zero until it begins */
    uint8_t *saved_names;
    bool walks_target;
    char paths[];
};

struct name {
    struct rfs_cache_name name;
    const struct rfs_warm_file *file;
    char path[];
};

void rfs_warm_models_init(struct rfs_warm_models *models)
{
    *models = (struct rfs_warm_models){ 0 };
    rfs_list_init(&models->all);
}

void rfs_warm_models_clear(struct rfs_warm_models *models)
{
    RFS_LIST_EACH (&models->all, model, struct model, in_models) {
        RFS_LIST_EACH (&model->model.names, name, struct name, name.in_model)
            free(name);
        rfs_name_walk_finish(&model->walk);
        free(model->saved_names);
        free(model);
    }
    rfs_warm_models_init(models);
}

/* NULL without memory. */
static struct model *obtain_model(struct rfs_warm_models *models,
                                  const struct rfs_warm_route *route)
{
    size_t path_size = strlen(route->model) + 1;
    size_t target_size = strlen(route->target) + 1;
    struct model *model;

    if (!rfs_list_empty(&models->all)) {
        model = container_of(models->all.previous, struct model, in_models);
        if (strcmp(model->model.path, route->model) == 0)
            return model;
    }
    model = calloc(1, sizeof(*model) + path_size + target_size);
    if (!model)
        return NULL;
    model->model.path = memcpy(model->paths, route->model, path_size);
    model->model.target = memcpy(model->paths + path_size, route->target, target_size);
    model->models = models;
    rfs_list_init(&model->model.names);
    rfs_list_append(&models->all, &model->in_models);
    models->record_bytes += rfs_cache_record_size(path_size + target_size);
    return model;
}

int rfs_warm_models_add(struct rfs_warm_models *models, const struct rfs_warm_route *route,
                        const struct rfs_warm_file *file, struct rfs_error *error)
{
    const char *below = rfs_path_below(route->model, route->name);
    size_t path_size = strlen(route->name) + 1;
    struct model *model;
    struct name *name;

    if (!below)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "\"name\" must be at or below \"model\"");
    if (models->name_count == MAX_NAMES)
        return rfs_fail(error, RFS_CAPACITY, ENOSPC, "at most %d names can be warmed at once",
                        MAX_NAMES);
    name = calloc(1, sizeof(*name) + path_size);
    model = name ? obtain_model(models, route) : NULL;
    if (!model) {
        free(name);
        return rfs_fail_memory(error);
    }
    name->file = file;
    name->name.path = memcpy(name->path, route->name, path_size);
    rfs_list_append(&model->model.names, &name->name.in_model);
    models->name_count++;
    models->record_bytes +=
        rfs_cache_record_size(2 * (strlen(below) + 1) + RFS_OFFLINE_FIELDS_SIZE);
    return 0;
}

static void walked(struct rfs_name_walk *walk, const struct rfs_error *error);

/* Returns false if `place` is the end of the models. */
static bool start_walk(struct rfs_warm_models *models, struct rfs_list *place,
                       struct rfs_client *client)
{
    struct model *model;

    if (place == &models->all)
        return false;
    model = container_of(place, struct model, in_models);
    model->walk.done = walked;
    rfs_name_walk_init(&model->walk, client);
    rfs_name_walk_start(&model->walk, model->model.path);
    return true;
}

static void walked(struct rfs_name_walk *walk, const struct rfs_error *error)
{
    struct model *model = container_of(walk, struct model, walk);
    struct rfs_warm_models *models = model->models;
    struct rfs_error named;

    if (error) {
        named = *error;
        rfs_error_prefix(&named, "cannot warm %s", model->model.path);
        models->walked(models, &named);
    } else if (!model->walks_target) {
        /* The path may lead through an absolute symlink, or elsewhere by now. */
        model->walks_target = true;
        rfs_name_walk_start(walk, model->model.target);
    } else if (!start_walk(models, model->in_models.next, walk->client)) {
        models->walked(models, NULL);
    }
}

bool rfs_warm_models_walk(struct rfs_warm_models *models, struct rfs_client *client)
{
    return start_walk(models, models->all.next, client);
}

static int describe(struct model *model, struct rfs_error *error)
{
    /* A file gets another entry when it fails over, so only the last one counts. */
    RFS_LIST_EACH (&model->model.names, name, struct name, name.in_model) {
        name->name.entry = name->file ? name->file->entry : NULL;
        if (name->file && name->file->node->current &&
            rfs_name_walk_include(&model->walk, name->file->node, error))
            return -error->code;
    }
    model->saved_names = rfs_offline_encode(&model->walk, &model->model.saved_size);
    model->model.saved_names = model->saved_names;
    return model->saved_names ? 0 : rfs_fail_memory(error);
}

int rfs_warm_models_record(const struct rfs_warm_models *models, struct rfs_cache *cache, bool pin,
                           struct rfs_error *error)
{
    const struct rfs_cache_model *first = NULL;
    const struct rfs_cache_model **last = &first;

    RFS_LIST_EACH (&models->all, model, struct model, in_models) {
        if (describe(model, error))
            return -error->code;
        *last = &model->model;
        last = &model->model.next;
    }
    return first ? rfs_cache_record(cache, first, pin, error) : 0;
}
