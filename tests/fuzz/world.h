/* The surroundings of the code under test, put in place by the linker's --wrap.
 *
 * There is no network: every TCP socket becomes a Unix one, and no name is resolved. The clock
 * is virtual, and jumps whenever the loop would sleep. Workqueues run their jobs on the loop's
 * thread, so that an input behaves the same each time. The log is silent unless FUZZ_LOG is set.
 */
#ifndef RFS_TESTS_FUZZ_WORLD_H
#define RFS_TESTS_FUZZ_WORLD_H

#include "common/event/loop.h"

extern struct rfs_loop *world_loop;

/* Takes the far end of each TCP connection that the product makes. */
extern void (*world_accept)(int fd, uint16_t port);

/* Enters the scratch directory and makes the loop, the first time. */
void world_start(void);

/* A non-blocking connection to the product's listening socket. */
int world_connect(void);

/* Turns the loop until it would sleep. */
void world_settle(void);
void world_pass_time(uint64_t duration_us);
/* One turn that really waits, briefly, for a link's thread. The clock stands still. */
void world_wait_for_threads(void);

#endif
