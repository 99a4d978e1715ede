#include "fs/client/core/account.h"

#include "fs/client/io/fetch.h"
#include "fs/client/io/read.h"
#include "fs/client/replica/lease.h"

const char *const rfs_cause_names[RFS_CAUSE_COUNT] = {
    [RFS_CAUSE_SERVER_DISK] = "server_disk", [RFS_CAUSE_SERVER_MEMORY] = "server_memory",
    [RFS_CAUSE_NETWORK] = "network",         [RFS_CAUSE_OUTAGE] = "outage",
    [RFS_CAUSE_CACHE_DISK] = "cache_disk",   [RFS_CAUSE_MAX_RATE] = "max_rate",
    [RFS_CAUSE_BUFFERS] = "buffers",         [RFS_CAUSE_NAMES] = "names",
    [RFS_CAUSE_DELIVERY] = "delivery",       [RFS_CAUSE_READER] = "reader",
};

static void share_out(struct rfs_account *account, uint64_t now_us)
{
    double passed_us;

    if (now_us <= account->shared_until_us)
        return;
    passed_us = account->shared_until_us ? (double)(now_us - account->shared_until_us) : 0;
    account->shared_until_us = now_us;
    if (account->waits)
        account->share_us += passed_us / account->waits;
    else
        account->spent.us[RFS_CAUSE_READER] += passed_us;
}

static double collect_share(const struct rfs_account *account, struct rfs_wait *wait)
{
    double share_us = account->share_us - wait->charged_until;

    wait->charged_until = account->share_us;
    return share_us;
}

void rfs_wait_begin(struct rfs_account *account, struct rfs_wait *wait, uint64_t now_us)
{
    share_out(account, now_us);
    account->waits++;
    *wait = (struct rfs_wait){ .charged_until = account->share_us };
}

void rfs_wait_charge(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                     uint64_t now_us)
{
    share_out(account, now_us);
    account->spent.us[cause] += collect_share(account, wait);
}

void rfs_wait_end(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                  uint64_t now_us)
{
    rfs_wait_charge(account, wait, cause, now_us);
    account->waits--;
}

static uint32_t blocks_of(const struct rfs_read_part *part)
{
    return rfs_blocks_between(part->start, part->end);
}

/* Sets *replica if the read waits for one. */
static enum rfs_cause obstacle_of(const struct rfs_read *read, const struct rfs_replica **replica)
{
    if (read->parked)
        return RFS_CAUSE_OUTAGE;
    if (read->part_count && !read->parts[0].buffer)
        return RFS_CAUSE_BUFFERS;
    for (int i = 0; i < read->part_count; i++) {
        const struct rfs_read_part *part = &read->parts[i];
        uint32_t missing = part->buffer ? blocks_of(part) & ~part->buffer->valid : 0;

        if (missing)
            return rfs_fetches_obstacle(part->buffer, missing, replica);
    }
    return RFS_CAUSE_DELIVERY;
}

static void charge(struct rfs_account *account, enum rfs_cause cause,
                   const struct rfs_replica *replica, double share_us)
{
    account->spent.us[cause] += share_us;
    if (replica)
        account->by_replica_us[replica->number] += share_us;
}

void rfs_account_read(struct rfs_read *read)
{
    const struct rfs_replica *replica = NULL;
    struct rfs_account *account;
    enum rfs_cause cause;
    double share_us;

    if (!read->wait)
        return;
    account = &read->file->client->account;
    cause = obstacle_of(read, &replica);
    share_out(account, rfs_now_us());
    share_us = collect_share(account, read->wait);
    charge(account, cause, replica, share_us);
    if (cause == RFS_CAUSE_SERVER_DISK)
        read->wait->presumed_us += share_us;
}

void rfs_account_stalled_reads(struct rfs_client *client)
{
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&client->reads, read, struct rfs_read, in_client) {
        if (now - read->started_us >= RFS_LONG_WAIT_US)
            rfs_account_read(read);
    }
}

static struct rfs_account *account_of(const struct rfs_buffer *buffer)
{
    return &buffer->buffers->client->account;
}

void rfs_account_delivery(const struct rfs_read_part *part)
{
    struct rfs_buffer *buffer = part->buffer;
    uint32_t used = buffer->unused_ahead & blocks_of(part);

    if (!used || part->read->reader == RFS_READER_INTERNAL)
        return;
    buffer->unused_ahead &= ~used;
    account_of(buffer)->prefetch_used_bytes +=
        rfs_blocks_bytes(used, rfs_extent_size(part->extent));
}

static double collect_waiters_shares(struct rfs_buffer *buffer, uint32_t blocks, uint64_t now_us)
{
    struct rfs_account *account = account_of(buffer);
    double share_us = 0;

    share_out(account, now_us);
    RFS_LIST_EACH (&buffer->waiters, part, struct rfs_read_part, in_waiters) {
        if (part->read->wait && (blocks_of(part) & blocks))
            share_us += collect_share(account, part->read->wait);
    }
    return share_us;
}

void rfs_account_throttling(struct rfs_buffer *buffer, uint32_t blocks)
{
    charge(account_of(buffer), RFS_CAUSE_MAX_RATE, NULL,
           collect_waiters_shares(buffer, blocks, rfs_now_us()));
}

void rfs_account_cache_read(struct rfs_buffer *buffer, uint32_t blocks, uint64_t started_us)
{
    struct rfs_account *account = account_of(buffer);
    uint64_t now = rfs_now_us();

    rfs_histogram_add(&account->cache_reads, now - started_us);
    charge(account, RFS_CAUSE_CACHE_DISK, NULL, collect_waiters_shares(buffer, blocks, now));
}

/* A server that refuses, or does not say where its time went, has spent it on its disk. */
static struct rfs_grant_times server_times(const struct rfs_lease *lease, uint64_t whole_us)
{
    uint64_t held_us = whole_us - rfs_min(lease->replica->peer.session.round_trip_us, whole_us);

    if (lease->granted && lease->times.known)
        return lease->times;
    return (struct rfs_grant_times){ .held_us = held_us, .disk_us = held_us };
}

/* Or a load's verdict would depend on whether someone looked while it waited. */
static double refund_presumed(struct rfs_buffer *buffer, uint32_t blocks,
                              const struct rfs_replica *replica)
{
    double presumed_us = 0;

    RFS_LIST_EACH (&buffer->waiters, part, struct rfs_read_part, in_waiters) {
        if (!part->read->wait || !(blocks_of(part) & blocks))
            continue;
        presumed_us += part->read->wait->presumed_us;
        part->read->wait->presumed_us = 0;
    }
    charge(account_of(buffer), RFS_CAUSE_SERVER_DISK, replica, -presumed_us);
    return presumed_us;
}

void rfs_account_lease(struct rfs_buffer *buffer, uint32_t blocks, const struct rfs_lease *lease)
{
    struct rfs_account *account = account_of(buffer);
    const struct rfs_replica *replica = lease->replica;
    uint64_t now = rfs_now_us();
    uint64_t whole_us = rfs_max(now - lease->asked_us, 1);
    struct rfs_grant_times times = server_times(lease, whole_us);
    uint64_t held_us = rfs_min(times.held_us, whole_us);
    uint64_t disk_us = rfs_min(times.disk_us, held_us);
    double share_us =
        collect_waiters_shares(buffer, blocks, now) + refund_presumed(buffer, blocks, replica);
    double scale = share_us / (double)whole_us;

    if (!replica->peer.session.up) {
        charge(account, RFS_CAUSE_OUTAGE, replica, share_us);
        return;
    }
    charge(account, RFS_CAUSE_SERVER_DISK, replica, scale * (double)disk_us);
    charge(account, RFS_CAUSE_SERVER_MEMORY, replica, scale * (double)(held_us - disk_us));
    charge(account, RFS_CAUSE_NETWORK, replica, scale * (double)(whole_us - held_us));
}

void rfs_account_transfer(struct rfs_buffer *buffer, uint32_t blocks, const struct rfs_lease *lease,
                          uint64_t started_us)
{
    struct rfs_account *account = account_of(buffer);
    uint64_t now = rfs_now_us();

    rfs_histogram_add(&account->transfers, now - started_us);
    charge(account, RFS_CAUSE_NETWORK, lease->replica, collect_waiters_shares(buffer, blocks, now));
}
