#include "fs/client/core/account.h"

#include <assert.h>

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

double rfs_wait_collect(struct rfs_account *account, struct rfs_wait *wait, uint64_t now_us)
{
    double share_us;

    share_out(account, now_us);
    share_us = account->share_us - wait->charged_until;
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
    double share_us = rfs_wait_collect(account, wait, now_us);

    account->spent.us[cause] += share_us;
}

void rfs_wait_end(struct rfs_account *account, struct rfs_wait *wait, enum rfs_cause cause,
                  uint64_t now_us)
{
    rfs_wait_charge(account, wait, cause, now_us);
    assert(account->waits > 0);
    account->waits--;
}
