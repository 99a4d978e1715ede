/* Has the servers that export the destination compute its digests, as publish does. Mounts stripe
 * over, and fail over at once to, only files whose digests are known. */
#include "tools/ctl/sync/pass.h"

#include "common/log.h"
#include "common/text.h"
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

static int prepare_file(struct rfs_ctl *server, const char *root, const char *path,
                        struct rfs_error *error)
{
    json_t *request = json_pack("{s:s, s:o}", "cmd", "prepare", "path",
                                rfs_path_json(rfs_join_path(root, path).text));
    json_t *reply = rfs_ctl_ask(server, request, error);

    json_decref(reply);
    return reply ? 0 : -error->code;
}

static int prepare_below(struct rfs_ctl *server, const char *root, const struct rfs_entry *entry,
                         const json_t *busy, struct rfs_error *error)
{
    if (entry->count == 0)
        return needs_preparing(entry) ? prepare_file(server, root, entry->path, error) : 0;
    for (size_t i = 0; i < entry->count; i++) {
        if (!json_object_get(busy, entry->children[i]->name) &&
            prepare_below(server, root, entry->children[i], NULL, error))
            return -error->code;
    }
    return 0;
}

static int prepare_on_all(const struct rfs_sync_pass *pass, const json_t *sockets, const char *root,
                          struct rfs_error *error)
{
    int result = 0;

    for (size_t i = 0; result == 0 && i < json_array_size(sockets); i++) {
        struct rfs_ctl server = { .socket_path = json_string_value(json_array_get(sockets, i)) };

        result = rfs_ctl_connect(&server, RFS_FOR_SERVER, error);
        if (result == 0)
            result = prepare_below(&server, root, pass->source, pass->busy, error);
        rfs_ctl_disconnect(&server);
    }
    return result;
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
        prepare_on_all(pass, servers.sockets, place.folder.text, error)) {
        error->category = RFS_IPC;
        result = rfs_error_prefix(error, "%s is synced, but not prepared", pass->destination);
    } else if (pass->counts.fetched_files) {
        rfs_local_servers_explain(&servers, &place);
    }
    *prepared = result == 0 && json_array_size(servers.sockets) > 0;
    rfs_local_servers_free(&servers);
    return result;
}
