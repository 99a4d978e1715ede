/* Pairs this machine's RDMA ports with one server's, and remembers which pairs connect. No I/O.
 *
 * Ports of one address family and link layer are candidates for each other if a rule names them.
 * Without rules, they are if they share a subnet, or if neither shares one with any port of the
 * other side: a routed fabric may then join them. A named or same-subnet pair is a rail at once if
 * one of its ports has no other candidate. Every other pair is a guess, and becomes a rail only
 * when a trial has connected it. The aim is the fewest rails that use every port. A rail stays one
 * for as long as its ports are candidates, whatever happens to its links.
 *
 * Nothing depends on the order of the ports or of the offer. A pairing starts zeroed.
 */
#ifndef RFS_TRANSPORT_CLIENT_PAIRING_H
#define RFS_TRANSPORT_CLIENT_PAIRING_H

#include "transport/client/rail_rules.h"
#include "transport/provider/verbs/verbs.h"

/* Private to the pairing. */
struct rfs_pairing {
    struct rfs_pairing_side {
        struct rfs_offered_address each[RFS_MAX_ADDRESSES];
        size_t count;
    } local, remote;
    struct rfs_pair {
        uint8_t paired; /* as in struct rfs_rail; RFS_NOT_PAIRED unless it is a candidate */
        uint8_t state;
        uint8_t cost; /* lower is a likelier partner */
        bool certain;
    } pairs[RFS_MAX_ADDRESSES][RFS_MAX_ADDRESSES];
    bool has_rules;
};

/* Keeps what is known of the addresses that stay. Returns whether a port is new or has changed, in
 * which case its failed guesses are open again. */
bool rfs_pairing_update(struct rfs_pairing *pairing, const struct rfs_ports *ports,
                        const struct rfs_offer *offer, const struct rfs_rail_rules *rules);

/* Gives the rails, and the guesses to try now: the likeliest one for each port without a rail, and
 * if `broad`, the others after those. */
void rfs_pairing_plan(struct rfs_pairing *pairing, bool broad, struct rfs_rails *rails,
                      struct rfs_rails *guesses);
/* Whether the outcome of this guess still matters. */
bool rfs_pairing_awaits(const struct rfs_pairing *pairing, const struct rfs_rail *guess);
void rfs_pairing_learn(struct rfs_pairing *pairing, const struct rfs_rail *guess, bool connected);
void rfs_pairing_forget_failures(struct rfs_pairing *pairing);

/* The ports of both sides that have a candidate but no rail, this machine's first. `out` has room
 * for 2 * RFS_MAX_ADDRESSES. Returns how many. */
size_t rfs_pairing_unpaired(const struct rfs_pairing *pairing, union rfs_address *out);

/* Why no two ports are candidates. */
enum rfs_mismatch {
    RFS_NO_MISMATCH,
    RFS_NO_VERBS_OFFERED,
    RFS_FAMILIES_DIFFER,
    RFS_LAYERS_DIFFER,
    RFS_NO_RULE_MATCHES
};
enum rfs_mismatch rfs_pairing_mismatch(const struct rfs_pairing *pairing);

#endif
