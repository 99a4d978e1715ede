/* rdmafsctl revisions DEST. It writes nothing, so DEST may be on a mount. */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/admin/stats.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/publish/history.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>

static json_t *describe(const struct rfs_destination *destination,
                        const struct rfs_history *history, const struct rfs_revision_info *info)
{
    const char *id = info->id.text;
    struct rfs_path path = rfs_destination_path(destination, id);
    struct rfs_error error;
    struct rfs_tree tree;
    json_t *row;

    if (rfs_tree_scan(&tree, path.text, &error))
        rfs_log("%s", error.message);
    row = json_pack("{s:s, s:o, s:b, s:b, s:o, s:o, s:o}", "id", id, "path",
                    rfs_path_json(path.text), "current", strcmp(id, destination->current.text) == 0,
                    "previous", strcmp(id, history->previous.text) == 0, "published",
                    info->published_at ? json_integer(info->published_at) : json_null(), "files",
                    rfs_count_json(tree.files), "bytes", rfs_count_json(tree.bytes));
    rfs_tree_free(&tree);
    return row;
}

static void print_table(const json_t *rows)
{
    struct rfs_grid grid;
    const json_t *row;
    size_t index;

    rfs_grid_start(&grid, "REVISION,PUBLISHED,>FILES,>SIZE,STATE");
    json_array_foreach (rows, index, row) {
        time_t published = (time_t)rfs_stats_count(row, "published");
        char date[32] = "-";
        struct tm parts;

        if (published && localtime_r(&published, &parts))
            (void)strftime(date, sizeof(date), "%F %T", &parts);
        rfs_grid_add(&grid, RFS_PLAIN, "%s", rfs_stats_text(row, "id"));
        rfs_grid_add(&grid, RFS_PLAIN, "%s", date);
        rfs_grid_add(&grid, RFS_PLAIN, "%" PRIu64, rfs_stats_count(row, "files"));
        rfs_grid_add(&grid, RFS_PLAIN, "%s", rfs_size_at(row, "bytes").text);
        if (rfs_stats_flag(row, "current"))
            rfs_grid_add(&grid, RFS_GOOD, "current");
        else
            rfs_grid_add(&grid, RFS_PLAIN, "%s",
                         rfs_stats_flag(row, "previous") ? "previous" : "-");
    }
    rfs_grid_finish(&grid);
}

static int print(const struct rfs_ctl *ctl, const struct rfs_destination *destination,
                 const struct rfs_history *history, struct rfs_error *error)
{
    const char *current = destination->current.text;
    json_t *answer = json_pack("{s:b, s:s?, s:[]}", "ok", true, "current",
                               *current ? current : NULL, "revisions");
    json_t *rows = json_object_get(answer, "revisions");

    for (size_t i = 0; i < history->count; i++) {
        if (json_array_append_new(rows, describe(destination, history, &history->revisions[i]))) {
            json_decref(answer);
            return rfs_fail_memory(error);
        }
    }
    if (*current && !rfs_destination_has(destination, current))
        rfs_log("%s leads to revision %s, which is not there", destination->given, current);
    if (ctl->json)
        rfs_ctl_print(ctl, answer);
    else
        print_table(rows);
    json_decref(answer);
    return 0;
}

int rfs_ctl_revisions(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct rfs_destination destination;
    struct rfs_history history;
    int result;

    count = rfs_options_parse_words(&(struct rfs_option){ 0 }, NULL, arguments, count, error);
    if (count < 0)
        return count;
    if (count != 1)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "revisions needs one published path");
    if (rfs_destination_open(&destination, arguments[0], error))
        return -error->code;
    result = rfs_history_load(&history, &destination, error);
    if (result == 0 && history.count == 0)
        result = rfs_fail(error, RFS_IO, ENOENT, "%s has no revisions: publish makes them",
                          arguments[0]);
    if (result == 0)
        result = print(ctl, &destination, &history, error);
    rfs_history_free(&history);
    return result;
}
