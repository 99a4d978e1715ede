/* Words for a member of "relays" in a server's stats. */
#ifndef RFS_TOOLS_CTL_CORE_RELAYS_H
#define RFS_TOOLS_CTL_CORE_RELAYS_H

#include <jansson.h>

struct rfs_relay_summary {
    char text[400];
};

/* Its name, and what it has fetched, served and saved. */
struct rfs_relay_summary rfs_relay_summary(const json_t *relay);
/* What follows "the relay NAME"; NULL if it works. */
const char *rfs_relay_trouble(const json_t *relay);

#endif
