/* The fixture of the contract suite: a provider, a server, and one link between them.
 *
 * Every event is checked against transport/provider/link.h as it arrives, so each test also asserts
 * that nothing completes twice, that nothing follows `closed`, and that no event runs inside a
 * call.
 */
#ifndef RFS_TESTS_CONTRACT_CLIENT_H
#define RFS_TESTS_CONTRACT_CLIENT_H

#include "tests/contract/server.h"
#include "tests/unit/suites.h"
#include "transport/provider/fault.h"
#include "transport/provider/tcp/tcp.h"
#include "transport/provider/ucx/ucx.h"
#include "transport/provider/verbs/verbs.h"

#include <stdatomic.h>

struct test_read {
    struct rfs_wr wr;
    uint64_t offset; /* in the memory of both sides */
    bool posted;
    atomic_uint landings;
    bool right_on_landing;
};

struct client {
    struct server server;
    struct rfs_loop *loop;
    struct rfs_memory memory;
    struct rfs_tcp_client tcp;
    struct rfs_verbs *verbs;
    struct rfs_ucx *ucx;
    struct rfs_provider *provider;
    struct rfs_ticket ticket;

    bool filtered; /* whether calls go through `faulty` */
    struct rfs_faulty_link faulty;
    struct rfs_link *link;
    struct server_report grant;
    struct test_read reads[RFS_LINK_DEPTH];

    /* What has happened since the last connect. */
    struct link_history {
        bool connected;
        bool broken;
        struct rfs_error cause;
        bool disconnected;
        bool closed;
        uint32_t domain;
        unsigned in_flight;
        unsigned failed;
        unsigned synthesized;
        enum rfs_status first_failure;
    } seen;
    bool open;
    bool in_call;
};

extern struct client client;

#define AWAIT(condition)                                                                           \
    while (!(condition))                                                                           \
    rfs_loop_turn(client.loop)

void client_set_up(void);
void client_set_up_filtered(void);
void client_tear_down(void);

void client_start_connect(void);
/* Connects, waits until the link is up, and gets its keys. */
void client_connect(void);
void client_disrupt(void);
/* Returns once the link is closed. */
void client_disconnect(void);
/* Runs all that is ready to run. */
void client_settle(void);

/* Sets a READ up with the right address and key, and blanks its buffer. */
struct test_read *client_prepare(size_t index, uint64_t offset, uint32_t length);
int client_post(struct test_read *wr);
/* Posts a READ of the block with this index. */
struct test_read *client_post_block(size_t index);
void client_fill_queue(void);

void assert_delivered(const struct test_read *wr);
void assert_untouched(const struct test_read *wr);
/* Waits for the READ. */
void assert_arrives(const struct test_read *wr);
/* Disconnects, and checks that the provider can make another link. */
void assert_new_link_works(void);

#endif
