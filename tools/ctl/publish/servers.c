#include "tools/ctl/publish/servers.h"

#include "common/admin/stats.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/ctl/compare/tree.h"

#include <errno.h>
#include <string.h>

struct search {
    struct rfs_local_servers *servers;
    const struct rfs_destination *destination;
};

static int ask(const struct search *search, const char *socket_path, struct rfs_error *error)
{
    struct rfs_ctl ctl = { .socket_path = socket_path };
    json_t *stats = rfs_ctl_query(&ctl, "stats", error);
    const char *link = search->destination->link.text;
    bool is_server = rfs_stats_is(stats, "role", "server");
    bool exports_it = false;
    const json_t *export;
    size_t index;

    rfs_ctl_disconnect(&ctl);
    if (!stats)
        return -error->code;
    json_array_foreach (json_object_get(stats, "exports"), index, export) {
        char directory[PATH_MAX];

        if (!rfs_json_get_path(export, "directory", directory) || directory[0] != '/')
            continue;
        exports_it |= rfs_path_below(directory, search->destination->folder.text) != NULL;
        search->servers->holds_export |= rfs_path_below(link, directory) != NULL;
    }
    json_decref(stats);
    if (!is_server)
        return rfs_fail(error, RFS_IPC, ENOTSUP, "%s is not a server's socket", socket_path);
    search->servers->any_runs = true;
    if (exports_it &&
        json_array_append_new(search->servers->sockets, json_string_nocheck(socket_path)))
        return rfs_fail_memory(error);
    return 0;
}

static void ask_found(void *search, const char *path, const char *trouble)
{
    struct rfs_error error;

    if (!trouble && ask(search, path, &error))
        rfs_log("passing over %s: %s", path, error.message);
}

int rfs_local_servers_find(struct rfs_local_servers *servers, const struct rfs_ctl *ctl,
                           const struct rfs_destination *destination, struct rfs_error *error)
{
    struct search search = { servers, destination };

    *servers = (struct rfs_local_servers){ .sockets = json_array() };
    if (ctl->mountpoint)
        return rfs_fail(
            error, RFS_REQUEST, EINVAL,
            "revisions are made on a store, so -m does not apply: name a server with -s");
    if (ctl->socket_path)
        return ask(&search, ctl->socket_path, error);
    rfs_ctl_find_all(RFS_FOR_SERVER, ask_found, &search);
    return 0;
}

void rfs_local_servers_free(struct rfs_local_servers *servers)
{
    json_decref(servers->sockets);
    servers->sockets = NULL;
}

int rfs_local_servers_prepare_file(const struct rfs_local_servers *servers, const char *path,
                                   const char *digest, struct rfs_error *error)
{
    for (size_t i = 0; i < json_array_size(servers->sockets); i++) {
        struct rfs_ctl ctl = { .socket_path =
                                   json_string_value(json_array_get(servers->sockets, i)) };
        json_t *reply = NULL;
        bool same;

        if (rfs_ctl_connect(&ctl, RFS_FOR_SERVER, error) == 0)
            reply = rfs_ctl_ask(
                &ctl, json_pack("{s:s, s:o}", "cmd", "prepare", "path", rfs_path_json(path)),
                error);
        rfs_ctl_disconnect(&ctl);
        if (!reply)
            return rfs_error_prefix(error, "the server cannot prepare %s", strrchr(path, '/') + 1);
        same = !digest || rfs_stats_is(reply, "digest", digest);
        json_decref(reply);
        if (!same)
            return rfs_fail(error, RFS_IO, EBADMSG,
                            "the server reads other bytes from %s than were published", path);
    }
    return 0;
}

int rfs_local_servers_prepare(const struct rfs_local_servers *servers,
                              const struct rfs_destination *destination,
                              const struct rfs_tree *tree, struct rfs_error *error)
{
    struct rfs_path root = rfs_destination_path(destination, tree->id.text);

    for (const struct rfs_tree_entry *entry = tree->entries; entry < tree->entries + tree->count;
         entry++) {
        if (S_ISREG(entry->status.st_mode) &&
            rfs_local_servers_prepare_file(servers, rfs_join_path(root.text, entry->name).text,
                                           entry->digest.text, error))
            return -error->code;
    }
    return 0;
}

bool rfs_local_servers_explain(const struct rfs_local_servers *servers,
                               const struct rfs_destination *destination)
{
    if (json_array_size(servers->sockets))
        return true;
    rfs_log("%s is not prepared, since %s. Once a server exports it, run 'rdmafsctl prepare %s', "
            "or its first load reads from one replica only",
            destination->given,
            servers->any_runs ? "it is in no export, where no mount can see it"
                              : "no running server was found",
            destination->link.text);
    return false;
}
