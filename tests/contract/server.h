/* A listener in a process of its own, serving memory of a known pattern.
 *
 * It is on loopback, or on the address in RDMAFS_CONTRACT_VERBS, which also selects verbs.
 * RDMAFS_CONTRACT_UCX does the same for UCX.
 */
#ifndef RFS_TESTS_CONTRACT_SERVER_H
#define RFS_TESTS_CONTRACT_SERVER_H

#include "transport/proto/auth.h"
#include "transport/proto/wire.h"

#include <sys/types.h>

enum { SERVED_SLOTS = 2 };

struct server {
    pid_t pid; /* 0 once it is gone */
    int orders;
    int reservation; /* keeps the port ours, whether or not the server lives */
    union rfs_address address;
    struct rfs_secret session_key;
};

struct server_report {
    uint64_t base;
    struct rfs_keys keys[SERVED_SLOTS];
    unsigned admitted;
    unsigned refused;
    unsigned open;
};

/* NULL unless the suite runs on that provider. */
const char *verbs_address(void);
const char *ucx_address(void);
/* Whether `data` equals the server's memory from `offset` on. */
bool matches_served(const void *data, uint64_t offset, size_t length);

void server_start(struct server *server);
/* Asserts that it shuts down cleanly, unless it was killed. */
void server_stop(struct server *server);
void server_kill(struct server *server);
/* Returns once it has stopped. */
void server_freeze(const struct server *server);
void server_thaw(const struct server *server);

struct server_report server_ask(const struct server *server);
void server_end_links(const struct server *server);

#endif
