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
