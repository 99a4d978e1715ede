/* The option rails=LOCAL=REMOTE[+LOCAL=REMOTE...], whose sides are addresses or prefixes. */
#ifndef RFS_TRANSPORT_CLIENT_RAIL_RULES_H
#define RFS_TRANSPORT_CLIENT_RAIL_RULES_H

#include "transport/client/rails.h"

struct rfs_rail_rules {
    struct rfs_rail_rule {
        struct rfs_prefix {
            union rfs_address address;
            unsigned bits;
        } local, remote;
    } each[RFS_MAX_RAILS];
    size_t count;
};

/* NULL gives no rules. */
int rfs_rail_rules_parse(const char *text, struct rfs_rail_rules *rules, struct rfs_error *error);

bool rfs_prefix_holds(const struct rfs_prefix *prefix, const union rfs_address *address);
bool rfs_rail_rules_match(const struct rfs_rail_rules *rules, const union rfs_address *local,
                          const union rfs_address *remote);

#endif
