/* Shows what `cache_list` has answered. */
#ifndef RFS_TOOLS_CTL_CACHE_LIST_H
#define RFS_TOOLS_CTL_CACHE_LIST_H

#include "tools/ctl/core/ctl.h"

/* `listing` has the replies' "entries" and "models", perhaps with repeats, and gains the totals. */
int rfs_ctl_show_cache(const struct rfs_ctl *ctl, json_t *listing, bool by_entry,
                       struct rfs_error *error);

#endif
