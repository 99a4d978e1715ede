/* Reads fields of a stats object by paths such as "cache.io.engine". Any thread may call these. */
#ifndef RFS_COMMON_ADMIN_STATS_H
#define RFS_COMMON_ADMIN_STATS_H

#include "common/basics.h"

#include <jansson.h>

/* Borrowed from `stats`; NULL if there is no such field. The empty path gives `stats` itself. */
json_t *rfs_stats_at(const json_t *stats, const char *path);

/* For a field that is missing or of another type these give 0, false and "". */
uint64_t rfs_stats_count(const json_t *stats, const char *path);
bool rfs_stats_flag(const json_t *stats, const char *path);
const char *rfs_stats_text(const json_t *stats, const char *path);

/* Whether the field is this text. */
bool rfs_stats_is(const json_t *stats, const char *path, const char *text);

/* A new array with the first `limit` of a client's servers, or of its links, that are not plainly
 * healthy. NULL without memory. */
json_t *rfs_stats_troubled(const json_t *parts, size_t limit);

#endif
