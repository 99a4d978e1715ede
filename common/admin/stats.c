#include "common/admin/stats.h"

#include <string.h>

json_t *rfs_stats_at(const json_t *stats, const char *path)
{
    while (stats && *path) {
        size_t length = strcspn(path, ".");

        stats = json_object_getn(stats, path, length);
        path += length + (path[length] == '.');
    }
    return (json_t *)stats;
}

uint64_t rfs_stats_count(const json_t *stats, const char *path)
{
    json_int_t count = json_integer_value(rfs_stats_at(stats, path));

    return count > 0 ? (uint64_t)count : 0;
}

bool rfs_stats_flag(const json_t *stats, const char *path)
{
    return json_is_true(rfs_stats_at(stats, path));
}

const char *rfs_stats_text(const json_t *stats, const char *path)
{
    const char *text = json_string_value(rfs_stats_at(stats, path));

    return text ? text : "";
}

bool rfs_stats_is(const json_t *stats, const char *path, const char *text)
{
    return strcmp(rfs_stats_text(stats, path), text) == 0;
}

static bool is_troubled(const json_t *part)
{
    const char *kind;
    const json_t *count;

    json_object_foreach (json_object_get(part, "lag"), kind, count) {
        if (rfs_stats_count(count, ""))
            return true;
    }
    return !rfs_stats_is(part, "state", "ok") || rfs_stats_flag(part, "draining") ||
           rfs_stats_flag(part, "slow_disk") || rfs_stats_count(part, "differing_files");
}

/* Those that are down go first, since the others may be enough to fill the array. */
json_t *rfs_stats_troubled(const json_t *parts, size_t limit)
{
    json_t *troubled = json_array();
    json_t *part;
    size_t index;

    for (int pass = 0; pass < 2; pass++) {
        json_array_foreach (parts, index, part) {
            bool is_down = !rfs_stats_is(part, "state", "ok") && !rfs_stats_flag(part, "draining");

            if (json_array_size(troubled) < limit && is_troubled(part) && is_down == (pass == 0))
                json_array_append(troubled, part);
        }
    }
    return troubled;
}
