#include "fs/mount/trial.h"

#include "common/log.h"
#include "fs/cache/cache.h"
#include "fs/cache/disk/directory.h"
#include "fs/mount/predecessor.h"

#include <errno.h>

/* How long the servers get if the serving worker has already given up on them. */
#define OUTAGE_TIMEOUT_US RFS_SECOND

static int check_cache(const char *cache_dir, const json_t *predecessor, struct rfs_error *error)
{
    if (!cache_dir || rfs_cache_directory_check(cache_dir, error) == 0)
        return 0;
    if (error->code == EBUSY ? rfs_predecessor_may_hold_cache(predecessor, cache_dir)
                             : rfs_cache_blames_disk(error))
        return 0;
    return -error->code;
}

/* The serving worker holds the cache's lock and the sessions, so this uses a temporary client
 * without a cache. Returns 1, with `error` set, if it blames the network for having no session. */
static int reach_server(struct rfs_mount *mount, uint64_t timeout_us, struct rfs_error *error)
{
    static struct rfs_client_settings settings;
    struct rfs_client *client;
    int result;

    settings = mount->settings->client;
    settings.cache_dir = NULL;
    settings.start_offline = false;
    settings.timeout_us = rfs_min(settings.timeout_us, timeout_us);
    if (rfs_client_create(mount->loop, &settings, &client, error))
        return -error->code;
    result = rfs_client_connect(client, &mount->stopping, error);
    if (result && error->category == RFS_NETWORK && !rfs_client_has_session(client))
        result = 1;
    rfs_client_destroy(client);
    return result;
}

static int check_servers(struct rfs_mount *mount, const char *control, bool in_outage,
                         struct rfs_error *error)
{
    int result = reach_server(mount, in_outage ? OUTAGE_TIMEOUT_US : RFS_NEVER, error);
    json_t *predecessor;

    if (result <= 0)
        return result;
    /* The outage may have begun or ended meanwhile. */
    predecessor = rfs_predecessor_stats(mount->mountpoint, control);
    result = rfs_predecessor_shares_outage(predecessor, mount->settings) ? 0 : -error->code;
    json_decref(predecessor);
    if (result == 0)
        rfs_log("going on without a server, since the old worker has none either: %s",
                error->message);
    else if (in_outage && reach_server(mount, RFS_NEVER, error) == 0)
        result = 0;
    return result ? -error->code : 0;
}

int rfs_trial_run(struct rfs_mount *mount, const char *control, bool *cache_is_ours,
                  struct rfs_error *error)
{
    json_t *predecessor = rfs_predecessor_stats(mount->mountpoint, control);
    bool in_outage = rfs_predecessor_shares_outage(predecessor, mount->settings);
    int result = check_cache(mount->settings->client.cache_dir, predecessor, error);

    /* Without the stats, check_cache cannot tell who has the lock. */
    *cache_is_ours = predecessor != NULL;
    if (result == 0)
        result = check_servers(mount, control, in_outage, error);
    if (result == 0)
        rfs_predecessor_warn_of_dropped_options(predecessor, mount->settings);
    json_decref(predecessor);
    return result;
}
