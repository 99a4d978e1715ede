/* rdmafsctl publish [--keep N] DIR DEST */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/publish/history.h"
#include "tools/ctl/publish/revision.h"
#include "tools/ctl/publish/servers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct publish {
    uint64_t keep;
    struct rfs_destination destination;
    struct rfs_local_servers servers;
    struct rfs_tree source;
    struct rfs_hash_text adopted;  /* what an ordinary directory became, or empty */
    struct rfs_hash_text replaced; /* the revision that was current, or empty */
    uint64_t copied_bytes;
    json_t *removed;
};

static const struct rfs_option options[] = {
    { .name = "keep", .type = RFS_OPTION_COUNT, .at = offsetof(struct publish, keep), .min = 1 },
    { 0 },
};

static int scan_source(struct publish *publish, const char *path, struct rfs_error *error)
{
    const struct rfs_destination *destination = &publish->destination;
    char root[PATH_MAX];

    if (!realpath(path, root))
        return rfs_fail_errno(error, RFS_IO, errno, "%s", path);
    if (rfs_path_below(root, destination->folder.text))
        return rfs_fail(error, RFS_IO, ELOOP, "%s is inside %s, so it would have to hold itself",
                        destination->given, path);
    rfs_tree_free(&publish->source);
    if (rfs_tree_scan(&publish->source, root, error))
        return -error->code;
    if (publish->source.files == 0)
        return rfs_fail(error, RFS_IO, ENOENT, "there is no file to publish in %s", path);
    return 0;
}

/* Finds what is wrong with the arguments before anything changes, and takes the lock. */
static int begin(struct publish *publish, const struct rfs_ctl *ctl, const char *path,
                 struct rfs_error *error)
{
    struct rfs_destination *destination = &publish->destination;
    struct rfs_history history;
    struct rfs_path root;
    int result;

    if (scan_source(publish, path, error) ||
        rfs_local_servers_find(&publish->servers, ctl, destination, error))
        return -error->code;
    if (destination->is_directory && publish->servers.holds_export)
        return rfs_fail(error, RFS_IO, EBUSY,
                        "%s is a whole export, and DEST must name one model, such as %s/NAME",
                        destination->given, destination->link.text);
    result = rfs_history_load(&history, destination, error);
    rfs_history_free(&history);
    if (result || rfs_destination_lock(destination, error))
        return -error->code;
    if (destination->is_directory) {
        if (rfs_revision_adopt(destination, error))
            return -error->code;
        publish->adopted = destination->current;
    }
    /* The lock may have taken long, and a source inside an ordinary directory has moved with it. */
    memcpy(root.text, publish->source.root, sizeof(root.text));
    return scan_source(publish, root.text, error);
}

/* Each step reads the whole model, which can take minutes. */
static void announce(const struct publish *publish, const char *step)
{
    if (isatty(STDERR_FILENO))
        (void)fprintf(stderr, "%s %s\n", step, rfs_size_text(publish->source.bytes).text);
}

static int make_current(struct publish *publish, struct rfs_error *error)
{
    struct rfs_destination *destination = &publish->destination;
    struct rfs_tree *source = &publish->source;
    const char *id = source->id.text;

    publish->replaced = destination->current;
    announce(publish, "reading");
    if (rfs_tree_identify(source, NULL, error))
        goto fail;
    announce(publish, "storing");
    if (rfs_revision_store(destination, source, &publish->copied_bytes, error))
        goto fail;
    if (json_array_size(publish->servers.sockets))
        announce(publish, "preparing");
    if (rfs_local_servers_prepare(&publish->servers, destination, source, error) ||
        rfs_history_add(destination, RFS_HISTORY_PUBLISH, id, error))
        goto fail;
    if (strcmp(id, destination->current.text) == 0)
        return 0;
    return rfs_destination_turn(destination, id, error);

fail:
    return rfs_error_prefix(error, "nothing was published");
}

static int remove_old(struct publish *publish, struct rfs_error *error)
{
    struct rfs_history history;
    int result = rfs_history_load(&history, &publish->destination, error);

    if (result == 0)
        rfs_history_sort_by_use(&history);
    for (size_t i = history.count; result == 0 && i > publish->keep; i--) {
        const char *id = history.revisions[i - 1].id.text;

        /* A DEST that names the wrong directory must not cost the user its only copy. */
        if (strcmp(id, publish->adopted.text) == 0) {
            rfs_log("--keep spares revision %s this time, since it was the directory %s", id,
                    publish->destination.given);
            continue;
        }
        result = rfs_destination_remove(&publish->destination, id, error);
        if (result == 0)
            json_array_append_new(publish->removed, json_string(id));
    }
    rfs_history_free(&history);
    /* A file that loses a name gets a new ctime, which voids its digest. */
    if (result == 0 && json_array_size(publish->removed))
        result = rfs_local_servers_prepare(&publish->servers, &publish->destination,
                                           &publish->source, error);
    return result ? rfs_error_prefix(error, "the revision is published, but --keep failed") : 0;
}

static void print_json(const struct publish *publish, const struct rfs_ctl *ctl, bool prepared)
{
    const struct rfs_tree *source = &publish->source;
    struct rfs_path path = rfs_destination_path(&publish->destination, source->id.text);
    json_t *outcome =
        json_pack("{s:b, s:s, s:o, s:b, s:O}", "ok", true, "id", source->id.text, "path",
                  rfs_path_json(path.text), "prepared", prepared, "removed", publish->removed);

    rfs_json_set_text(outcome, "replaced", *publish->replaced.text ? publish->replaced.text : NULL);
    rfs_json_set_count(outcome, "files", source->files);
    rfs_json_set_count(outcome, "bytes", source->bytes);
    rfs_json_set_count(outcome, "copied_bytes", publish->copied_bytes);
    rfs_ctl_print(ctl, outcome);
    json_decref(outcome);
}

static void print_text(const struct publish *publish)
{
    const struct rfs_tree *source = &publish->source;
    const char *name = publish->destination.given;
    bool is_same = strcmp(publish->replaced.text, source->id.text) == 0;
    const json_t *id;
    size_t index;

    if (*publish->adopted.text && !is_same) {
        rfs_say(RFS_PLAIN, "kept the directory %s as revision %s", name, publish->adopted.text);
        putchar('\n');
    }
    rfs_say(RFS_PLAIN, "%s is %s revision %s: %" PRIu64 " file%s, %s, of which %s is new", name,
            is_same && !*publish->adopted.text ? "already" : "now", source->id.text, source->files,
            rfs_plural(source->files), rfs_size_text(source->bytes).text,
            rfs_size_text(publish->copied_bytes).text);
    putchar('\n');
    json_array_foreach (publish->removed, index, id)
        printf("removed revision %s\n", json_string_value(id));
}

static int run(struct publish *publish, const struct rfs_ctl *ctl, char **paths,
               struct rfs_error *error)
{
    bool prepared;

    if (rfs_destination_open(&publish->destination, paths[1], error) ||
        begin(publish, ctl, paths[0], error) || make_current(publish, error) ||
        remove_old(publish, error))
        return -error->code;
    prepared = rfs_local_servers_explain(&publish->servers, &publish->destination);
    if (ctl->json)
        print_json(publish, ctl, prepared);
    else
        print_text(publish);
    return 0;
}

int rfs_ctl_publish(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct publish publish = { .keep = UINT64_MAX, .source.fd = -1 };
    int result;

    count = rfs_options_parse_words(options, &publish, arguments, count, error);
    if (count < 0)
        return count;
    if (count != 2)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "publish needs a directory, and the path under which to publish it");
    publish.removed = json_array();
    if (!publish.removed)
        return rfs_fail_memory(error);
    result = run(&publish, ctl, arguments, error);
    json_decref(publish.removed);
    rfs_tree_free(&publish.source);
    rfs_local_servers_free(&publish.servers);
    rfs_destination_close(&publish.destination);
    return result;
}
