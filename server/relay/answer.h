/* Works out a relay's answer to one look-up, listing, statfs or open.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_ANSWER_H
#define RFS_SERVER_RELAY_ANSWER_H

#include "server/relay/origin.h"

struct rfs_answer;

/* `done` runs once, never inside a call, with a result as for the request's own `done`. NULL
 * without memory. */
struct rfs_answer *rfs_answer_start(struct rfs_request *request,
                                    void (*done)(void *context, int result), void *context);
/* Call it in `done`, or before that to give the request up. */
void rfs_answer_destroy(struct rfs_answer *answer);

#endif
