/* The verbs provider: RC queue pairs through librdmacm, and one-sided READs.
 *
 * One struct rfs_verbs serves either side. Threads: the loop's thread only, unless a function
 * says otherwise. Connecting and closing wait for the card, so they happen on threads of its own.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_VERBS_H
#define RFS_TRANSPORT_PROVIDER_VERBS_VERBS_H

#include "transport/proto/wire.h"
#include "transport/provider/gate.h"
#include "transport/provider/link.h"

struct rfs_scan;
struct rfs_verbs;
struct rfs_verbs_listener;
struct rfs_work;

/* For a client without options: 67 ms. */
#define RFS_DEFAULT_ACK_TIMEOUT 14

/* The addresses of this machine that have an RDMA device behind them. */
struct rfs_ports {
    struct rfs_port {
        struct rfs_interface interface;
        char device[RFS_DEVICE_NAME_SIZE];
        struct rfs_port_traits traits;
    } each[RFS_MAX_ADDRESSES];
    size_t count;
    size_t device_count;
};

/* There must be room. */
void rfs_ports_add(struct rfs_ports *ports, const struct rfs_port *port);

/* The index of the port with this address, whatever its port number, or ports->count. */
size_t rfs_ports_find(const struct rfs_ports *ports, union rfs_address address);

/* Looks at the machine once, which blocks. `devices` lists the names that may be used; NULL allows
 * all. Fails, saying why, if it finds no port. */
int rfs_verbs_scan(const char *devices, struct rfs_ports *ports, struct rfs_error *error);

struct rfs_verbs_settings {
    bool serving; /* the memory is only READ from, and no READ lands in it */
    const char *devices;
    uint8_t tos;
    uint8_t ack_timeout; /* as a queue pair takes it; a server sends nothing that is acknowledged */
};

int rfs_verbs_create(struct rfs_loop *loop, const struct rfs_memory *memory,
                     const struct rfs_verbs_settings *settings, struct rfs_verbs **out,
                     struct rfs_error *error);
/* Every link must have been disconnected or ended, and every listener be gone. Turns the loop
 * until the kernel has nothing left of them. */
void rfs_verbs_stop(struct rfs_verbs *verbs);
/* Stops it first, if need be. */
void rfs_verbs_destroy(struct rfs_verbs *verbs);

struct rfs_provider *rfs_verbs_provider(struct rfs_verbs *verbs);

/* Ends the connections whose address has gone or moved, so that the kernel can free its GID, and
 * lets go of the devices that have gone. */
void rfs_verbs_follow(struct rfs_verbs *verbs, const struct rfs_scan *scan);

/* Where a listener takes its requests. */
struct rfs_verbs_gate {
    struct rfs_gate *gate;
    /* Whether links may end at this local address, which has a port. */
    bool (*serves)(struct rfs_verbs_gate *gate, const union rfs_address *local);
};

/* These two block: call them in a work item, or before the loop first turns. A wildcard address
 * holds no GID, but no other listener on the machine can then have its port. Any other address
 * holds its GID, and hears only the device that has it now. */
int rfs_verbs_listen(struct rfs_verbs *verbs, struct rfs_verbs_gate *gate,
                     const union rfs_address *address, struct rfs_verbs_listener **out,
                     struct rfs_error *error);
/* Its links carry on. */
void rfs_verbs_listener_destroy(struct rfs_verbs_listener *listener);
void rfs_verbs_submit(struct rfs_verbs *verbs, struct rfs_work *work);

#endif
