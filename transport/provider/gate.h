/* The server's side of the provider interface: how links are admitted, and how they end.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_PROVIDER_GATE_H
#define RFS_TRANSPORT_PROVIDER_GATE_H

#include "common/event/loop.h"
#include "transport/proto/auth.h"
#include "transport/provider/memory.h"

struct rfs_served_link {
    /* Ends the link, which must not be touched again. `link_ended` does not follow. A card may
     * answer its READs for a moment longer. */
    void (*end)(struct rfs_served_link *link);
    void *owner; /* for `admit` to set */
};

struct rfs_gate {
    struct rfs_loop *loop;
    const struct rfs_memory *memory; /* all that a link may READ */
    uint8_t tos;
    /* Returns whether the ticket lets the link in. */
    bool (*admit)(struct rfs_gate *gate, const struct rfs_ticket *ticket,
                  struct rfs_served_link *link);
    /* An admitted link has ended by itself, and is about to be freed. */
    void (*link_ended)(struct rfs_gate *gate, struct rfs_served_link *link);
};

#endif
