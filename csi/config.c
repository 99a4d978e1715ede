#include "csi/config.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "csi/path.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define CHECK_EVERY_US (5 * RFS_SECOND)
#define LONGEST_FILE RFS_MIB /* as for a ConfigMap */
#define EVERY_NAMESPACE "*"

enum { FORMAT_VERSION = 1 };

static int check_keys(json_t *object, const char *first, const char *second,
                      struct rfs_error *error)
{
    const char *key;
    json_t *value;

    if (!json_is_object(object))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "expected an object with \"%s\" and \"%s\"",
                        first, second);
    json_object_foreach (object, key, value) {
        if (strcmp(key, first) != 0 && strcmp(key, second) != 0)
            return rfs_fail(error, RFS_REQUEST, EINVAL,
                            "unknown key \"%s\"; the keys are \"%s\" and \"%s\"", key, first,
                            second);
    }
    return 0;
}

/* An empty path is refused, so that a value that a template left out does not allow everything. */
static int clean_path(json_t *path, struct rfs_error *error)
{
    char clean[PATH_MAX];

    if (json_string_length(path) == 0 || !rfs_csi_path_clean(json_string_value(path), clean))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "a path must be a string that is not empty and has no \"..\"");
    return json_string_set(path, clean) ? rfs_fail_memory(error) : 0;
}

static int check_namespace(const char *name, json_t *paths, struct rfs_error *error)
{
    json_t *path;
    size_t index;

    if (strcmp(name, EVERY_NAMESPACE) != 0 &&
        (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")]))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "a name has only a-z, 0-9 and '-', or is \"*\" for every namespace");
    if (!json_is_array(paths))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "expected a list of paths, such as [\"/\"]");
    json_array_foreach (paths, index, path) {
        if (clean_path(path, error))
            return -error->code;
    }
    return 0;
}

static int check_store(json_t *store, struct rfs_error *error)
{
    json_t *mount = json_object_get(store, "mount");
    json_t *namespaces = json_object_get(store, "namespaces");
    const char *name;
    json_t *paths;

    if (check_keys(store, "mount", "namespaces", error))
        return -error->code;
    if (!json_is_string(mount) || *json_string_value(mount) != '/')
        return rfs_fail(error, RFS_REQUEST, EINVAL, "\"mount\" must be an absolute path");
    if (clean_path(mount, error))
        return rfs_error_prefix(error, "\"mount\"");
    if (!json_is_object(namespaces))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "\"namespaces\" must be an object, such as {\"*\": [\"/\"]}");
    json_object_foreach (namespaces, name, paths) {
        if (check_namespace(name, paths, error))
            return rfs_error_prefix(error, "namespace \"%s\"", name);
    }
    return 0;
}

static int check_document(json_t *document, struct rfs_error *error)
{
    json_t *version = json_object_get(document, "version");
    json_t *stores = json_object_get(document, "stores");
    const char *name;
    json_t *store;

    if (version && json_number_value(version) != FORMAT_VERSION)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "\"version\" must be the number %d",
                        FORMAT_VERSION);
    if (check_keys(document, "version", "stores", error))
        return -error->code;
    if (json_object_size(stores) == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "\"stores\" must be an object with at least one store");
    json_object_foreach (stores, name, store) {
        if (check_store(store, error))
            return rfs_error_prefix(error, "store \"%s\"", name);
    }
    return 0;
}

json_t *rfs_csi_config_parse(const char *text, struct rfs_error *error)
{
    json_error_t syntax;
    json_t *document =
        json_loads(text + rfs_text_mark_length(text), JSON_REJECT_DUPLICATES, &syntax);
    json_t *stores = NULL;

    if (!document)
        rfs_fail(error, RFS_REQUEST, EINVAL, "line %d, column %d: not valid JSON: %s", syntax.line,
                 syntax.column, syntax.text);
    else if (check_document(document, error) == 0)
        stores = json_incref(json_object_get(document, "stores"));
    json_decref(document);
    return stores;
}

static int load(struct rfs_csi_config *config, struct rfs_error *error)
{
    char *text = malloc(LONGEST_FILE + 2);
    int length = text ? rfs_read_small_file(config->path, text, LONGEST_FILE + 2) : -ENOMEM;
    json_t *stores = NULL;

    if (length < 0)
        rfs_fail_errno(error, RFS_IO, -length, "cannot read it");
    else if ((size_t)length > LONGEST_FILE)
        rfs_fail(error, RFS_REQUEST, EINVAL, "it is over 1 MiB long");
    else if (strlen(text) < (size_t)length)
        rfs_fail(error, RFS_REQUEST, EINVAL, "it has NUL bytes in it; save it as UTF-8");
    else
        stores = rfs_csi_config_parse(text, error);
    free(text);
    if (!stores)
        return rfs_error_prefix(error, "config file %s", config->path);
    json_decref(config->stores);
    config->stores = stores;
    return 0;
}

static bool has_changed(struct rfs_csi_config *config)
{
    struct stat before = config->seen;

    if (stat(config->path, &config->seen))
        config->seen = (struct stat){ 0 };
    return before.st_ino != config->seen.st_ino || before.st_size != config->seen.st_size ||
           !rfs_same_time(&before.st_ctim, &config->seen.st_ctim);
}

void rfs_csi_config_refresh(struct rfs_csi_config *config)
{
    struct rfs_error error;

    if (!has_changed(config))
        return;
    if (load(config, &error) == 0) {
        rfs_log("read %s again", config->path);
        return;
    }
    /* A shortage passes while the file stays as it is. */
    if (error.code == ENOMEM || error.code == EMFILE || error.code == ENFILE)
        config->seen = (struct stat){ 0 };
    rfs_error_prefix(&error, "keeping the last good config");
    rfs_error_report(&error);
}

static void check(struct rfs_timer *timer)
{
    struct rfs_csi_config *config = container_of(timer, struct rfs_csi_config, check);

    rfs_csi_config_refresh(config);
    rfs_timer_start(config->loop, timer, rfs_now_us() + CHECK_EVERY_US);
}

int rfs_csi_config_start(struct rfs_csi_config *config, struct rfs_loop *loop, const char *path,
                         struct rfs_error *error)
{
    *config = (struct rfs_csi_config){ .loop = loop, .path = path, .check.fire = check };
    has_changed(config);
    if (load(config, error))
        return -error->code;
    rfs_timer_start(loop, &config->check, rfs_now_us() + CHECK_EVERY_US);
    return 0;
}

json_t *rfs_csi_config_allowed(const json_t *store, const char *namespace)
{
    const json_t *namespaces = json_object_get(store, "namespaces");
    json_t *shared = json_array();
    json_t *allowed;

    json_array_extend(shared, json_object_get(namespaces, namespace));
    json_array_extend(shared, json_object_get(namespaces, EVERY_NAMESPACE));
    allowed = json_deep_copy(shared);
    json_decref(shared);
    return allowed;
}
