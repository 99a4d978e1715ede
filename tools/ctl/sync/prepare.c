/* Has the servers that export the destination compute its digests, as publish does. Mounts stripe
 * over, and fail over at once to, only files whose digests are known. */
#include "tools/ctl/sync/pass.h"

#include "tools/ctl/publish/servers.h"

#include <errno.h>
#include <stdlib.h>

/* A server learns the digest of a file of one extent from any read of it. */
static bool needs_preparing(const struct rfs_entry *entry)
{
    for (size_t i = 0; i < entry->count; i++) {
        if (needs_preparing(entry->children[i]))
            return true;
    }
    return S_ISREG(entry->mode) && entry->size > RFS_EXTENT_SIZE;
}

static int prepare_below(const struct rfs_local_servers *servers, const char *root,
                         const struct rfs_entry *entry, const json_t *busy, struct rfs_error *error)
{
    if (entry->count == 0 && needs_preparing(entry))
        return rfs_local_servers_prepare_file(servers, rfs_join_path(root, entry->path).text, NULL,
                                              error);
    for (size_t i = 0; i < entry->count; i++) {
        if (!json_object_get(busy, entry->children[i]->name) &&
            prepare_below(servers, root, entry->children[i], NULL, error))
            return -error->code;
    }
    return 0;
}

int rfs_sync_prepare(const struct rfs_ctl *ctl, const struct rfs_sync_pass *pass, bool *prepared,
                     struct rfs_error *error)
{
    struct rfs_destination place = { .given = pass->destination };
    struct rfs_local_servers servers = { 0 };
    int result = 0;

    *prepared = !needs_preparing(pass->source);
    if (*prepared)
        return 0;
    if (!realpath(pass->destination, place.folder.text))
        return rfs_fail_errno(error, RFS_IO, errno, "%s", pass->destination);
    place.link = place.folder;
    if (rfs_local_servers_find(&servers, ctl, &place, error) ||
        prepare_below(&servers, place.folder.text, pass->source, pass->busy, error)) {
        error->category = RFS_IPC;
        result = rfs_error_prefix(error, "%s is synced, but not prepared", pass->destination);
    } else if (pass->counts.fetched_files) {
        rfs_local_servers_explain(&servers, &place);
    }
    *prepared = result == 0 && json_array_size(servers.sockets) > 0;
    rfs_local_servers_free(&servers);
    return result;
}
