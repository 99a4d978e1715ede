/* The words for replicas that lag and for stranded models, which status and the doctor share.
 * docs/control.md describes the stats that they come from.
 */
#ifndef RFS_TOOLS_CTL_STATUS_LAG_H
#define RFS_TOOLS_CTL_STATUS_LAG_H

#include <jansson.h>
#include <stdint.h>

struct rfs_lag_text {
    char trouble[1024];
    char fix[1024];
};

/* `finding` is one of the server's `lag_findings`, and `export_path` is EXPORT[/SUBDIR]. */
struct rfs_lag_text rfs_lag_text(const json_t *server, const json_t *finding,
                                 const char *export_path);
/* `model` is one of `stranded.models`. */
struct rfs_lag_text rfs_stranded_text(const json_t *model);

/* How many findings a server has, listed or not. */
uint64_t rfs_lag_count(const json_t *server);

/* The part of `status` about both. It prints nothing if there are none. */
void rfs_lag_print(const json_t *stats);

#endif
