#include "transport/client/pairing.h"

#include <stdlib.h>
#include <string.h>

/* In the order in which a plan prefers them. */
enum { ADOPTED = 1, CONNECTED, UNTRIED, FAILED };
enum { COST_NEAREST, COST_SAME_DEVICE, COST_BY_RANK };

/* How many rails each port has. */
struct uses {
    unsigned local[RFS_MAX_ADDRESSES];
    unsigned remote[RFS_MAX_ADDRESSES];
};

static size_t find_port(const struct rfs_pairing_side *side, const union rfs_address *address)
{
    size_t i = 0;

    while (i < side->count && !rfs_address_equal(&side->each[i].address, address))
        i++;
    return i;
}

static int compare_ports(const void *first, const void *second)
{
    const struct rfs_offered_address *a = first;
    const struct rfs_offered_address *b = second;

    return rfs_address_compare(&a->address, &b->address);
}

static enum rfs_mismatch mismatch_of(const struct rfs_pairing *pairing, size_t i, size_t j)
{
    const struct rfs_offered_address *local = &pairing->local.each[i];
    const struct rfs_offered_address *remote = &pairing->remote.each[j];

    if (!remote->verbs)
        return RFS_NO_VERBS_OFFERED;
    if (local->address.any.sa_family != remote->address.any.sa_family)
        return RFS_FAMILIES_DIFFER;
    if (local->traits.link_layer && remote->traits.link_layer &&
        local->traits.link_layer != remote->traits.link_layer)
        return RFS_LAYERS_DIFFER;
    return RFS_NO_MISMATCH;
}

/* Counts each port's candidates or, if `only_rails`, its rails. */
static struct uses count_pairs(const struct rfs_pairing *pairing, bool only_rails)
{
    struct uses uses = { .local = { 0 } };

    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            const struct rfs_pair *pair = &pairing->pairs[i][j];
            bool counts = pair->paired && (!only_rails || pair->state == ADOPTED);

            uses.local[i] += counts;
            uses.remote[j] += counts;
        }
    }
    return uses;
}

static void find_direct_candidates(struct rfs_pairing *pairing, const struct rfs_ports *ports,
                                   const struct rfs_rail_rules *rules)
{
    for (size_t k = 0; k < ports->count; k++) {
        const struct rfs_interface *interface = &ports->each[k].interface;
        size_t i = find_port(&pairing->local, &interface->address);

        for (size_t j = 0; j < pairing->remote.count; j++) {
            const union rfs_address *remote = &pairing->remote.each[j].address;

            if (mismatch_of(pairing, i, j))
                continue;
            if (rfs_rail_rules_match(rules, &interface->address, remote))
                pairing->pairs[i][j].paired = RFS_PAIRED_BY_OPTION;
            else if (!rules->count && rfs_interface_reaches(interface, remote))
                pairing->pairs[i][j].paired = RFS_PAIRED_BY_SUBNET;
        }
    }
}

static void find_routed_candidates(struct rfs_pairing *pairing)
{
    struct uses direct = count_pairs(pairing, false);

    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            struct rfs_pair *pair = &pairing->pairs[i][j];

            pair->certain = pair->paired && (direct.local[i] == 1 || direct.remote[j] == 1);
            if (!pairing->has_rules && !direct.local[i] && !direct.remote[j] &&
                !mismatch_of(pairing, i, j))
                pair->paired = RFS_PAIRED_BY_TRIAL;
        }
    }
}

static int common_bits(const struct rfs_pairing *pairing, size_t i, size_t j)
{
    return rfs_address_common_bits(&pairing->local.each[i].address,
                                   &pairing->remote.each[j].address);
}

/* A rail often has a block of addresses, so ports that are each other's nearest come first. Hosts
 * of one build have a rail on the same device. Failing both, ports pair in the order of their
 * addresses. */
static uint8_t cost_of(const struct rfs_pairing *pairing, size_t i, size_t j)
{
    int bits = common_bits(pairing, i, j);
    bool nearest = true;
    int ranks_apart = 0;

    for (size_t other = 0; other < pairing->local.count; other++) {
        if (other != i && pairing->pairs[other][j].paired) {
            nearest &= common_bits(pairing, other, j) < bits;
            ranks_apart += other < i;
        }
    }
    for (size_t other = 0; other < pairing->remote.count; other++) {
        if (other != j && pairing->pairs[i][other].paired) {
            nearest &= common_bits(pairing, i, other) < bits;
            ranks_apart -= other < j;
        }
    }
    if (nearest)
        return COST_NEAREST;
    if (strcmp(pairing->local.each[i].device, pairing->remote.each[j].device) == 0)
        return COST_SAME_DEVICE;
    return (uint8_t)(COST_BY_RANK + abs(ranks_apart));
}

static void list_ports(struct rfs_pairing *pairing, const struct rfs_ports *ports,
                       const struct rfs_offer *offer)
{
    for (size_t i = 0; i < ports->count; i++) {
        struct rfs_offered_address *port = &pairing->local.each[pairing->local.count];

        *port = (struct rfs_offered_address){ .address = ports->each[i].interface.address,
                                              .traits = ports->each[i].traits };
        memcpy(port->device, ports->each[i].device, sizeof(port->device));
        pairing->local.count += find_port(&pairing->local, &port->address) == pairing->local.count;
    }
    for (size_t j = 0; j < offer->count; j++) {
        if (find_port(&pairing->remote, &offer->addresses[j].address) == pairing->remote.count)
            pairing->remote.each[pairing->remote.count++] = offer->addresses[j];
    }
    qsort(pairing->local.each, pairing->local.count, sizeof(offer->addresses[0]), compare_ports);
    qsort(pairing->remote.each, pairing->remote.count, sizeof(offer->addresses[0]), compare_ports);
}

static bool is_same_port(const struct rfs_offered_address *a, const struct rfs_offered_address *b)
{
    return a->verbs == b->verbs && a->traits.link_layer == b->traits.link_layer &&
           a->traits.speed_mbps == b->traits.speed_mbps && strcmp(a->device, b->device) == 0;
}

/* Returns whether the pair is one to try afresh. */
static bool carry_over(struct rfs_pairing *pairing, size_t i, size_t j,
                       const struct rfs_pairing *before)
{
    const struct rfs_offered_address *local = &pairing->local.each[i];
    const struct rfs_offered_address *remote = &pairing->remote.each[j];
    size_t old_i = find_port(&before->local, &local->address);
    size_t old_j = find_port(&before->remote, &remote->address);
    struct rfs_pair *pair = &pairing->pairs[i][j];
    bool known = old_i < before->local.count && old_j < before->remote.count;
    bool same = known && is_same_port(local, &before->local.each[old_i]) &&
                is_same_port(remote, &before->remote.each[old_j]);

    pair->state = known ? before->pairs[old_i][old_j].state : UNTRIED;
    if (pair->state == FAILED && !same)
        pair->state = UNTRIED;
    if (pair->certain && pair->state != ADOPTED)
        pair->state = CONNECTED;
    return pair->paired && !same;
}

bool rfs_pairing_update(struct rfs_pairing *pairing, const struct rfs_ports *ports,
                        const struct rfs_offer *offer, const struct rfs_rail_rules *rules)
{
    const struct rfs_pairing before = *pairing;
    bool changed = false;

    *pairing = (struct rfs_pairing){ .has_rules = rules->count > 0 };
    list_ports(pairing, ports, offer);
    find_direct_candidates(pairing, ports, rules);
    find_routed_candidates(pairing);
    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            if (pairing->pairs[i][j].paired)
                pairing->pairs[i][j].cost = cost_of(pairing, i, j);
            changed |= carry_over(pairing, i, j, &before);
        }
    }
    return changed;
}

static void add_pair(const struct rfs_pairing *pairing, size_t i, size_t j, struct rfs_rails *rails)
{
    const struct rfs_offered_address *local = &pairing->local.each[i];
    const struct rfs_offered_address *remote = &pairing->remote.each[j];
    uint32_t here = local->traits.speed_mbps;
    uint32_t there = remote->traits.speed_mbps;
    struct rfs_rail rail = { .local = local->address,
                             .remote = remote->address,
                             .speed_mbps = here && (!there || here < there) ? here : there,
                             .paired = pairing->pairs[i][j].paired };

    memcpy(rail.device, local->device, sizeof(rail.device));
    rfs_rails_add(rails, &rail);
}

static bool is_wanted(const struct rfs_pairing *pairing, const struct uses *uses, size_t i,
                      size_t j)
{
    const struct rfs_pair *pair = &pairing->pairs[i][j];

    return pair->paired && pair->state != FAILED && (!uses->local[i] || !uses->remote[j]);
}

/* Takes the least used pair that has an unused port in it. Returns whether there was one. */
static bool plan_one(struct rfs_pairing *pairing, struct uses *uses, struct rfs_rails *guesses)
{
    unsigned min = UINT_MAX;
    size_t local = 0;
    size_t remote = 0;

    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            const struct rfs_pair *pair = &pairing->pairs[i][j];
            unsigned order =
                (uses->local[i] + uses->remote[j]) << 16 | (unsigned)pair->state << 8 | pair->cost;

            if (order < min && is_wanted(pairing, uses, i, j)) {
                min = order;
                local = i;
                remote = j;
            }
        }
    }
    if (min == UINT_MAX)
        return false;
    uses->local[local]++;
    uses->remote[remote]++;
    if (pairing->pairs[local][remote].state == CONNECTED)
        pairing->pairs[local][remote].state = ADOPTED;
    else
        add_pair(pairing, local, remote, guesses);
    return true;
}

/* The likelier first, since there may be no room for all. Each that connects makes room. */
static void add_other_guesses(const struct rfs_pairing *pairing, struct rfs_rails *guesses)
{
    struct uses uses = count_pairs(pairing, true);

    for (unsigned cost = 0; cost < COST_BY_RANK + RFS_MAX_ADDRESSES; cost++) {
        for (size_t i = 0; i < pairing->local.count; i++) {
            for (size_t j = 0; j < pairing->remote.count; j++) {
                const struct rfs_pair *pair = &pairing->pairs[i][j];

                if (pair->cost == cost && pair->state == UNTRIED && is_wanted(pairing, &uses, i, j))
                    add_pair(pairing, i, j, guesses);
            }
        }
    }
}

void rfs_pairing_plan(struct rfs_pairing *pairing, bool broad, struct rfs_rails *rails,
                      struct rfs_rails *guesses)
{
    struct uses uses = count_pairs(pairing, true);

    rails->count = 0;
    guesses->count = 0;
    while (plan_one(pairing, &uses, guesses))
        continue;
    if (broad)
        add_other_guesses(pairing, guesses);
    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            if (pairing->pairs[i][j].paired && pairing->pairs[i][j].state == ADOPTED)
                add_pair(pairing, i, j, rails);
        }
    }
}

bool rfs_pairing_awaits(const struct rfs_pairing *pairing, const struct rfs_rail *guess)
{
    struct uses uses = count_pairs(pairing, true);
    size_t i = find_port(&pairing->local, &guess->local);
    size_t j = find_port(&pairing->remote, &guess->remote);

    return i < pairing->local.count && j < pairing->remote.count &&
           pairing->pairs[i][j].state == UNTRIED && is_wanted(pairing, &uses, i, j);
}

void rfs_pairing_learn(struct rfs_pairing *pairing, const struct rfs_rail *guess, bool connected)
{
    size_t i = find_port(&pairing->local, &guess->local);
    size_t j = find_port(&pairing->remote, &guess->remote);

    if (i < pairing->local.count && j < pairing->remote.count &&
        pairing->pairs[i][j].state == UNTRIED)
        pairing->pairs[i][j].state = connected ? CONNECTED : FAILED;
}

void rfs_pairing_forget_failures(struct rfs_pairing *pairing)
{
    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            if (pairing->pairs[i][j].state == FAILED)
                pairing->pairs[i][j].state = UNTRIED;
        }
    }
}

size_t rfs_pairing_unpaired(const struct rfs_pairing *pairing, union rfs_address *out)
{
    struct uses candidates = count_pairs(pairing, false);
    struct uses rails = count_pairs(pairing, true);
    size_t count = 0;

    for (size_t i = 0; i < pairing->local.count; i++) {
        if (candidates.local[i] && !rails.local[i])
            out[count++] = pairing->local.each[i].address;
    }
    for (size_t j = 0; j < pairing->remote.count; j++) {
        if (candidates.remote[j] && !rails.remote[j])
            out[count++] = pairing->remote.each[j].address;
    }
    return count;
}

/* Goes by the pair that comes closest to being a candidate. */
enum rfs_mismatch rfs_pairing_mismatch(const struct rfs_pairing *pairing)
{
    enum rfs_mismatch closest = RFS_NO_VERBS_OFFERED;

    for (size_t i = 0; i < pairing->local.count; i++) {
        for (size_t j = 0; j < pairing->remote.count; j++) {
            enum rfs_mismatch mismatch = mismatch_of(pairing, i, j);

            if (pairing->pairs[i][j].paired)
                return RFS_NO_MISMATCH;
            closest = rfs_max(closest, mismatch ? mismatch : RFS_NO_RULE_MATCHES);
        }
    }
    return closest;
}
