#include "transport/client/rails.h"

#include <string.h>

/* One thread verifies about this much, and a fabric that balances by flow gives a queue pair only
 * one of its paths. */
#define LINK_MBPS 100000

size_t rfs_rails_find(const struct rfs_rails *rails, const struct rfs_rail *rail)
{
    size_t i = 0;

    while (i < rails->count && !(rfs_address_equal(&rails->each[i].local, &rail->local) &&
                                 rfs_address_equal(&rails->each[i].remote, &rail->remote)))
        i++;
    return i;
}

void rfs_rails_add(struct rfs_rails *rails, const struct rfs_rail *rail)
{
    if (rfs_rails_find(rails, rail) == rails->count && rails->count < RFS_COUNT_OF(rails->each))
        rails->each[rails->count++] = *rail;
}

void rfs_rails_for_tcp(const struct rfs_offer *offer, struct rfs_rails *rails)
{
    rails->count = 0;
    for (size_t i = 0; i < offer->count; i++)
        rfs_rails_add(rails, &(struct rfs_rail){ .remote = offer->addresses[i].address });
}

static uint64_t share_mbps(const struct rfs_rails *rails, const struct rfs_rail *rail)
{
    unsigned on_device = 0;
    unsigned to_remote = 0;

    for (size_t i = 0; i < rails->count; i++) {
        on_device += strcmp(rails->each[i].device, rail->device) == 0;
        to_remote += rfs_address_equal(&rails->each[i].remote, &rail->remote);
    }
    return rail->speed_mbps / rfs_max(rfs_max(on_device, to_remote), 1);
}

uint64_t rfs_rails_speed_mbps(const struct rfs_rails *rails)
{
    uint64_t total = 0;

    for (size_t i = 0; i < rails->count; i++)
        total += share_mbps(rails, &rails->each[i]);
    return total;
}

unsigned rfs_rails_links_to_fill(const struct rfs_rails *rails, size_t index)
{
    uint64_t links = rfs_divide_up(share_mbps(rails, &rails->each[index]), LINK_MBPS);

    return (unsigned)rfs_clamp(links, 1, RFS_MAX_RAILS / rails->count);
}
