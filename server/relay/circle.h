/* Finds out whether a relay reads, through any others, from its own server.
 *
 * A relay's chain is the id of its server, and all ids in the chains of its origin. It sends that
 * to its clients whenever it changes. In a circle a relay's own id comes back to it, whatever
 * addresses were used and whichever relay started last.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_CIRCLE_H
#define RFS_SERVER_RELAY_CIRCLE_H

#include "server/relay/origin.h"

/* The relay's `circle_found` runs, inside the client, each time that it gets into a circle. */
int rfs_circle_start(struct rfs_relay *relay, struct rfs_error *error);
void rfs_circle_stop(struct rfs_relay *relay);

/* Fails with ELOOP while the relay is in a circle. */
int rfs_circle_check(struct rfs_relay *relay, struct rfs_error *error);

#endif
