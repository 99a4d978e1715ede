/* What happened between two snapshots of a mount or a server, as `top` shows it. */
#ifndef RFS_TOOLS_CTL_STATUS_RATES_H
#define RFS_TOOLS_CTL_STATUS_RATES_H

#include <jansson.h>

/* A snapshot is the answer to `stats`, with the answer to `activity` under "activity". Returns a
 * new object, in which each "rate" is bytes a second. Lists are busiest first, except the links. */
json_t *rfs_rates_between(const json_t *before, const json_t *after);

#endif
