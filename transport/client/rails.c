#include "transport/client/rails.h"

#include "common/text.h"

struct pairing {
    const struct rfs_offer *offer;
    const struct rfs_ports *ports;
    struct rfs_rails *rails;
    bool routed;
    bool local_placed[RFS_MAX_ADDRESSES]; /* it has a partner in its own subnet */
    bool remote_placed[RFS_MAX_ADDRESSES];
    unsigned local_uses[RFS_MAX_ADDRESSES];
    unsigned remote_uses[RFS_MAX_ADDRESSES];
};

size_t rfs_rails_find(const struct rfs_rails *rails, const struct rfs_rail *rail)
{
    size_t i = 0;

    while (i < rails->count && !(rfs_address_equal(&rails->each[i].local, &rail->local) &&
                                 rfs_address_equal(&rails->each[i].remote, &rail->remote)))
        i++;
    return i;
}

static void add_rail(struct rfs_rails *rails, const struct rfs_rail *rail)
{
    if (rfs_rails_find(rails, rail) == rails->count && rails->count < RFS_COUNT_OF(rails->each))
        rails->each[rails->count++] = *rail;
}

void rfs_rails_for_tcp(const struct rfs_offer *offer, struct rfs_rails *rails)
{
    rails->count = 0;
    for (size_t i = 0; i < offer->count; i++)
        add_rail(rails, &(struct rfs_rail){ .remote = offer->addresses[i].address });
}

static bool can_pair(const struct pairing *pairing, size_t local, size_t remote)
{
    const struct rfs_interface *interface = &pairing->ports->each[local].interface;
    const struct rfs_offered_address *offered = &pairing->offer->addresses[remote];

    if (!offered->verbs || interface->address.any.sa_family != offered->address.any.sa_family)
        return false;
    if (pairing->routed)
        return !pairing->local_placed[local] && !pairing->remote_placed[remote];
    return rfs_interface_reaches(interface, &offered->address);
}

/* Adds the least used pair that has an unused port in it. Returns whether there was one. */
static bool pair_once(struct pairing *pairing)
{
    unsigned min = UINT_MAX;
    size_t local = 0;
    size_t remote = 0;
    struct rfs_rail rail;

    for (size_t i = 0; i < pairing->offer->count; i++) {
        for (size_t j = 0; j < pairing->ports->count; j++) {
            unsigned uses = pairing->remote_uses[i] + pairing->local_uses[j];

            if (uses >= min || (pairing->remote_uses[i] && pairing->local_uses[j]) ||
                !can_pair(pairing, j, i))
                continue;
            min = uses;
            remote = i;
            local = j;
        }
    }
    if (min == UINT_MAX)
        return false;
    pairing->remote_uses[remote]++;
    pairing->local_uses[local]++;
    pairing->local_placed[local] = !pairing->routed;
    pairing->remote_placed[remote] = !pairing->routed;
    rail.local = pairing->ports->each[local].interface.address;
    rail.remote = pairing->offer->addresses[remote].address;
    rfs_text_format(rail.device, sizeof(rail.device), "%s", pairing->ports->each[local].device);
    add_rail(pairing->rails, &rail);
    return true;
}

void rfs_rails_for_verbs(const struct rfs_offer *offer, const struct rfs_ports *ports,
                         struct rfs_rails *rails)
{
    struct pairing pairing = { .offer = offer, .ports = ports, .rails = rails };

    rails->count = 0;
    while (pair_once(&pairing))
        continue;
    pairing.routed = true;
    while (pair_once(&pairing))
        continue;
}
