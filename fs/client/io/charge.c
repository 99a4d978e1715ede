#include "fs/client/io/charge.h"

#include "fs/client/core/context.h"
#include "fs/client/replica/replica.h"

void rfs_charge(struct rfs_account *account, enum rfs_cause cause,
                const struct rfs_replica *replica, double share_us)
{
    account->spent.us[cause] += share_us;
    if (replica)
        account->by_replica_us[replica->number] += share_us;
}

void rfs_charge_waiters(struct rfs_buffer *buffer, uint32_t blocks, enum rfs_cause cause,
                        const struct rfs_replica *replica)
{
    struct rfs_account *account = &buffer->buffers->client->account;
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&buffer->waiters, waiter, struct rfs_buffer_waiter, in_buffer) {
        if (waiter->wait && (waiter->blocks & blocks))
            rfs_charge(account, cause, replica, rfs_wait_collect(account, waiter->wait, now));
    }
}

/* If a server refuses, or does not say where its time went, that is put down to its disk. */
static struct rfs_grant_times server_times(const struct rfs_lease *lease, uint64_t whole_us)
{
    uint64_t held_us = whole_us - rfs_min(lease->leases->peer->session.round_trip_us, whole_us);

    if (lease->granted && lease->times.known)
        return lease->times;
    return (struct rfs_grant_times){ .held_us = held_us, .disk_us = held_us };
}

void rfs_charge_lease(struct rfs_buffer *buffer, uint32_t blocks, const struct rfs_lease *lease)
{
    struct rfs_account *account = &buffer->buffers->client->account;
    const struct rfs_replica *replica = rfs_lease_replica(lease);
    uint64_t now = rfs_now_us();
    uint64_t whole_us = rfs_max(now - lease->asked_us, 1);
    struct rfs_grant_times times = server_times(lease, whole_us);
    uint64_t held_us = rfs_min(times.held_us, whole_us);
    uint64_t disk_us = rfs_min(times.disk_us, held_us);
    double share_us = 0;
    double scale;

    RFS_LIST_EACH (&buffer->waiters, waiter, struct rfs_buffer_waiter, in_buffer) {
        struct rfs_wait *wait = waiter->wait;

        if (!wait || !(waiter->blocks & blocks))
            continue;
        /* Reading the stats during the wait charged the disk on a guess. The guess is refunded, so
         * that the result does not depend on whether anyone looked. */
        rfs_charge(account, RFS_CAUSE_SERVER_DISK, replica, -wait->presumed_us);
        share_us += wait->presumed_us + rfs_wait_collect(account, wait, now);
        wait->presumed_us = 0;
    }
    if (!replica->peer.session.up) {
        rfs_charge(account, RFS_CAUSE_OUTAGE, replica, share_us);
        return;
    }
    scale = share_us / (double)whole_us;
    rfs_charge(account, RFS_CAUSE_SERVER_DISK, replica, scale * (double)disk_us);
    rfs_charge(account, RFS_CAUSE_SERVER_MEMORY, replica, scale * (double)(held_us - disk_us));
    rfs_charge(account, RFS_CAUSE_NETWORK, replica, scale * (double)(whole_us - held_us));
}
