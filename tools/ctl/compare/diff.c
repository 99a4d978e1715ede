/* rdmafsctl diff: names what differs between replicas. Each replica has a client of its own, so
 * that none answers for another. */
#include "common/admin/stats.h"
#include "common/log.h"
#include "common/text.h"
#include "fs/client/core/settings.h"
#include "tools/ctl/compare/digest.h"
#include "tools/ctl/compare/parallel.h"
#include "tools/ctl/copy/reader.h"
#include "tools/ctl/core/ctl.h"
#include "tools/ctl/core/screen.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LISTING_TRIES = 3 };

struct replica {
    char server[RFS_HOST_SIZE + 16];
    struct rdmafs_location *location;
    struct rdmafs_client *client;
    struct rfs_entry *tree; /* NULL if it lacks the path */
    struct rfs_error error; /* its code is 0 unless the replica could not be listed */
};

/* A name that the replicas do not plainly agree on. */
struct row {
    const struct rfs_entry *any;
    bool needs_digests;
    struct cell {
        const struct rfs_entry *entry; /* NULL where the name is missing */
        bool counts;                   /* the replica has the directory that holds the name */
        struct rfs_hash digest;
    } cells[];
};

struct diff {
    struct rfs_option_list options;
    const char *path; /* :/EXPORT[/PATH] */
    struct replica replicas[RFS_MAX_REPLICAS];
    size_t count;
    struct row **rows;
    size_t row_count;
    size_t row_room;
    uint64_t names;
    _Atomic uint64_t read_bytes;
};

static const struct rfs_option options[] = {
    { "options", RFS_OPTION_LIST, offsetof(struct diff, options), .value_name = "OPTION,..." },
    { 0 },
};

static int split_servers(struct diff *diff, const char *source, struct rfs_error *error)
{
    struct rfs_client_settings settings;

    if (rfs_client_parse_source(&settings, source, error))
        return -error->code;
    if (settings.server_count < 2)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "diff needs at least two servers: SERVER,SERVER...:/EXPORT[/PATH]");
    diff->path = strstr(source, ":/");
    while (diff->count < settings.server_count) {
        size_t length = rfs_min(strcspn(source, ","), (size_t)(diff->path - source));
        struct replica *replica = &diff->replicas[diff->count++];

        rfs_text_format(replica->server, sizeof(replica->server), "%.*s", (int)length, source);
        source += length + 1;
    }
    return 0;
}

/* A client of several servers shows their union, which would hide what one of them lacks. One
 * address of each family is taken for one machine. */
static int check_is_one_server(const struct replica *replica, struct rfs_error *error)
{
    char *text = NULL;
    json_t *stats = rdmafs_stats(replica->client, &text) ? NULL : json_loads(text, 0, NULL);
    size_t by_family[2] = { 0 };
    const json_t *server;
    size_t index;

    json_array_foreach (json_object_get(stats, "servers"), index, server)
        by_family[rfs_stats_text(server, "address")[0] == '[']++;
    json_decref(stats);
    free(text);
    if (by_family[0] <= 1 && by_family[1] <= 1)
        return 0;
    return rfs_fail(error, RFS_IO, ENOTUNIQ,
                    "the name stands for %zu servers; give their addresses instead",
                    by_family[0] + by_family[1]);
}

static int list(const struct diff *diff, struct replica *replica, struct rfs_error *error)
{
    char name[2 * PATH_MAX];
    int result = -EAGAIN;

    rfs_text_format(name, sizeof(name), "%s%s", replica->server, diff->path);
    if (rfs_copy_connect_uncached(name, &diff->options, &replica->location, &replica->client,
                                  error))
        return -error->code;
    for (int i = 0; i < LISTING_TRIES && result == -EAGAIN; i++)
        result =
            rfs_tree_list_remote(replica->client, replica->location->path, &replica->tree, error);
    if (result && result != -ENOENT && result != -ENOTDIR)
        return result;
    return check_is_one_server(replica, error);
}

/* Fails only for wrong usage: the other replicas are still compared. */
static int list_replica(void *context, size_t index, struct rfs_error *error)
{
    struct diff *diff = context;
    struct replica *replica = &diff->replicas[index];

    if (list(diff, replica, error) == 0)
        return 0;
    if (error->category == RFS_REQUEST && error->code == EINVAL)
        return -EINVAL;
    replica->error = *error;
    rfs_entry_free(replica->tree);
    replica->tree = NULL;
    return 0;
}

/* The first kind of difference in a row, or NULL. */
static const char *kind_of(const struct diff *diff, const struct row *row)
{
    const struct cell *first = NULL;
    bool type = false;
    bool target = false;
    bool content = false;

    for (const struct cell *cell = row->cells; cell < row->cells + diff->count; cell++) {
        if (!cell->counts)
            continue;
        if (!cell->entry)
            return "missing";
        first = first ? first : cell;
        type |= (cell->entry->mode & S_IFMT) != (first->entry->mode & S_IFMT);
        target |= strcmp(cell->entry->target, first->entry->target) != 0;
        content |= S_ISREG(cell->entry->mode) && (cell->entry->size != first->entry->size ||
                                                  !rfs_hash_equal(&cell->digest, &first->digest));
    }
    if (type || target)
        return type ? "type" : "target";
    return content ? "content" : NULL;
}

/* Whether two replicas have a file there that only digests can tell apart. */
static bool needs_digests(const struct diff *diff, const struct rfs_entry *const *entries)
{
    for (size_t i = 0; i < diff->count; i++) {
        for (size_t j = 0; j < i && entries[i] && S_ISREG(entries[i]->mode); j++) {
            if (entries[j] && S_ISREG(entries[j]->mode) && entries[i]->size == entries[j]->size)
                return entries[i]->size > 0;
        }
    }
    return false;
}

/* `parents` is NULL for the top. */
static bool add_row(struct diff *diff, const struct rfs_entry *const *parents,
                    const struct rfs_entry *const *entries, const struct rfs_entry *any)
{
    struct row *row;

    if (diff->row_count == diff->row_room) {
        struct row **rows = reallocarray(diff->rows, 2 * diff->row_room + 1, sizeof(struct row *));

        if (!rows)
            return false;
        diff->rows = rows;
        diff->row_room = 2 * diff->row_room + 1;
    }
    row = calloc(1, sizeof(*row) + diff->count * sizeof(struct cell));
    if (!row)
        return false;
    row->any = any;
    row->needs_digests = needs_digests(diff, entries);
    for (size_t i = 0; i < diff->count; i++) {
        row->cells[i].entry = entries[i];
        row->cells[i].counts =
            parents ? parents[i] && S_ISDIR(parents[i]->mode) : diff->replicas[i].error.code == 0;
    }
    diff->names++;
    if (row->needs_digests || kind_of(diff, row))
        diff->rows[diff->row_count++] = row;
    else
        free(row);
    return true;
}

/* A directory that a replica lacks is named once, and compared between the others. Returns false
 * without memory. */
static bool add_rows_below(struct diff *diff, const struct rfs_entry *const *directories)
{
    const struct rfs_entry **entries = calloc(diff->count, sizeof(const struct rfs_entry *));
    size_t *positions = calloc(diff->count, sizeof(*positions));
    bool added = entries && positions;
    const struct rfs_entry *any;
    size_t count = 0;

    for (size_t i = 0; i < diff->count; i++)
        count += directories[i] && S_ISDIR(directories[i]->mode);
    while (added && count > 1 &&
           (any = rfs_tree_next_name(diff->count, directories, positions, entries)))
        added = add_row(diff, directories, entries, any) && add_rows_below(diff, entries);
    free(entries);
    free(positions);
    return added;
}

static int learn_digest(struct diff *diff, struct rdmafs_file *file, struct cell *cell,
                        struct rfs_error *error)
{
    int result;

    assert(cell->entry);
    result = rfs_digest_await(file, cell->entry->size, &cell->digest);
    if (result == 0 && !rfs_hash_known(&cell->digest)) {
        diff->read_bytes += cell->entry->size;
        result = rfs_digest_read_remote(file, cell->entry->size, &cell->digest);
    }
    return rfs_check_listed(result, cell->entry, error);
}

/* Every server is asked before any is waited for, so that they compute at the same time. */
static int learn_digests(struct diff *diff, struct row *row, struct rfs_error *error)
{
    struct rdmafs_file *files[RFS_MAX_REPLICAS] = { 0 };
    const struct replica *failed = NULL;

    for (size_t i = 0; i < diff->count && !failed; i++) {
        const struct replica *replica = &diff->replicas[i];
        const struct rfs_entry *entry = row->cells[i].entry;

        if (!entry || !S_ISREG(entry->mode))
            continue;
        if (rfs_open_listed(replica->client, replica->location->path, entry, &files[i], error))
            failed = replica;
        else
            rdmafs_request_digest(files[i]);
    }
    for (size_t i = 0; i < diff->count; i++) {
        if (files[i] && !failed && learn_digest(diff, files[i], &row->cells[i], error))
            failed = &diff->replicas[i];
        rdmafs_close(files[i]);
    }
    row->needs_digests = false;
    return failed ? rfs_error_prefix(error, "cannot compare %s", failed->server) : 0;
}

static int learn_small_digests(void *context, size_t index, struct rfs_error *error)
{
    struct diff *diff = context;
    struct row *row = diff->rows[index];

    return row->needs_digests && row->any->size <= RFS_DIGEST_SMALL_FILE
               ? learn_digests(diff, row, error)
               : 0;
}

static int compare(struct diff *diff, struct rfs_error *error)
{
    const struct rfs_entry *trees[RFS_MAX_REPLICAS] = { 0 };
    const struct rfs_entry *any = NULL;
    bool all_listed = true;

    if (rfs_parallel_run(diff->count, list_replica, diff, error))
        return -error->code;
    for (size_t i = 0; i < diff->count; i++) {
        trees[i] = diff->replicas[i].tree;
        any = any ? any : trees[i];
        all_listed &= diff->replicas[i].error.code == 0;
    }
    if (!any)
        return all_listed ? rfs_fail(error, RFS_IO, ENOENT, "no replica has %s", diff->path + 1)
                          : 0;
    if (!add_row(diff, NULL, trees, any) || !add_rows_below(diff, trees))
        return rfs_fail_memory(error);
    if (rfs_parallel_run(diff->row_count, learn_small_digests, diff, error))
        return -error->code;
    for (size_t i = 0; i < diff->row_count; i++) {
        if (diff->rows[i]->needs_digests && learn_digests(diff, diff->rows[i], error))
            return -error->code;
    }
    return 0;
}

static const char *type_of(const struct rfs_entry *entry)
{
    if (!entry)
        return "missing";
    if (S_ISREG(entry->mode))
        return "file";
    return S_ISDIR(entry->mode) ? "directory" : "symlink";
}

static const char *path_of(const struct row *row)
{
    return row->any->path[0] ? row->any->path : ".";
}

static json_t *row_json(const struct diff *diff, const struct row *row, const char *kind)
{
    json_t *replicas = json_array();

    for (size_t i = 0; i < diff->count; i++) {
        const struct cell *cell = &row->cells[i];
        json_t *object = cell->counts ? json_object() : NULL;

        if (!object)
            continue;
        rfs_json_set_text(object, "server", diff->replicas[i].server);
        rfs_json_set_text(object, "type", type_of(cell->entry));
        if (cell->entry && S_ISREG(cell->entry->mode))
            rfs_json_set_count(object, "size", cell->entry->size);
        if (cell->entry && S_ISLNK(cell->entry->mode))
            json_object_set_new(object, "target", rfs_path_json(cell->entry->target));
        if (rfs_hash_known(&cell->digest))
            rfs_json_set_text(object, "digest", rfs_hash_text(&cell->digest).text);
        json_array_append_new(replicas, object);
    }
    return json_pack("{s:o, s:s, s:o}", "path", rfs_path_json(path_of(row)), "kind", kind,
                     "replicas", replicas);
}

static void print_row(const struct diff *diff, const struct row *row)
{
    const char *separator = ":";

    rfs_say(RFS_STRONG, "%s", path_of(row));
    for (size_t i = 0; i < diff->count; i++) {
        const struct cell *cell = &row->cells[i];

        if (!cell->counts)
            continue;
        rfs_say(cell->entry ? RFS_PLAIN : RFS_BAD, "%s %s", separator, type_of(cell->entry));
        if (cell->entry && S_ISLNK(cell->entry->mode))
            rfs_say(RFS_PLAIN, " to %s", cell->entry->target);
        else if (rfs_hash_known(&cell->digest))
            rfs_say(RFS_PLAIN, " with digest %.12s", rfs_hash_text(&cell->digest).text);
        else if (cell->entry && S_ISREG(cell->entry->mode))
            rfs_say(RFS_PLAIN, " of %" PRIu64 " bytes", cell->entry->size);
        rfs_say(RFS_PLAIN, " on %s", diff->replicas[i].server);
        separator = ",";
    }
    putchar('\n');
}

/* Adds to the arrays in `summary`. */
static int report(const struct rfs_ctl *ctl, const struct diff *diff, json_t *summary,
                  struct rfs_error *error)
{
    size_t differing = 0;
    size_t unreachable = 0;

    for (size_t i = 0; i < diff->row_count; i++) {
        const char *kind = kind_of(diff, diff->rows[i]);

        differing += kind != NULL;
        if (kind && ctl->json)
            json_array_append_new(json_object_get(summary, "differences"),
                                  row_json(diff, diff->rows[i], kind));
        else if (kind)
            print_row(diff, diff->rows[i]);
    }
    (void)fflush(stdout);
    for (const struct replica *replica = diff->replicas; replica < diff->replicas + diff->count;
         replica++) {
        if (replica->error.code == 0)
            continue;
        unreachable++;
        rfs_log("cannot compare %s: %s", replica->server, replica->error.message);
        json_array_append_new(json_object_get(summary, "unreachable"),
                              json_pack("{s:o, s:o}", "server", rfs_text_json(replica->server),
                                        "error", rfs_error_json(&replica->error)));
    }
    if (unreachable)
        return rfs_fail(error, RFS_NETWORK, EIO, "%zu of %zu replicas could not be compared",
                        unreachable, diff->count);
    if (differing)
        return rfs_fail(error, RFS_IO, ESTALE, "the replicas differ in %zu name%s", differing,
                        rfs_plural(differing));
    if (!ctl->json)
        printf("the %zu replicas are equal\n", diff->count);
    return 0;
}

static int run(const struct rfs_ctl *ctl, struct diff *diff, struct rfs_error *error)
{
    json_t *summary = json_pack("{s:[], s:[]}", "differences", "unreachable");
    int result = compare(diff, error);

    if (result == 0)
        result = report(ctl, diff, summary, error);
    json_object_set_new(summary, "equal", json_boolean(result == 0));
    rfs_json_set_count(summary, "names", diff->names);
    rfs_json_set_count(summary, "read_bytes", diff->read_bytes);
    if (result)
        json_object_set_new(summary, "error", rfs_error_json(error));
    if (ctl->json)
        rfs_ctl_print(ctl, summary);
    json_decref(summary);
    return result;
}

int rfs_ctl_diff(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct diff diff = { .count = 0 };
    int result;

    count = rfs_copy_reader_parse_words(options, &diff, arguments, count, error);
    if (count < 0)
        return count;
    if (count != 1)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "diff needs the replicas: SERVER,SERVER...:/EXPORT[/PATH]");
    result = split_servers(&diff, arguments[0], error) ? -error->code : run(ctl, &diff, error);
    for (size_t i = 0; i < diff.row_count; i++)
        free(diff.rows[i]);
    free(diff.rows);
    for (size_t i = 0; i < diff.count; i++) {
        rfs_entry_free(diff.replicas[i].tree);
        rdmafs_disconnect(diff.replicas[i].client);
        rdmafs_location_free(diff.replicas[i].location);
    }
    return result;
}
