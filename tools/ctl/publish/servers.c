#include "tools/ctl/publish/servers.h"

#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/ctl/compare/tree.h"

#include <errno.h>
#include <string.h>

#define HUNG_DISK_PATIENCE_US (30 * RFS_SECOND)

/* A request to prepare a file, which may rightly take hours. */
struct preparation {
    struct rfs_ctl ctl;
    const char *path;
    uint64_t bytes_read; /* by the server, from all its disks */
    uint64_t working_us; /* when the file's disk was last seen not to hang */
};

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

/* Fails if the server does not answer another question either, or the file's disk stays hung. */
static int check_progress(struct rfs_ctl *ctl, struct rfs_error *error)
{
    struct preparation *preparation = container_of(ctl, struct preparation, ctl);
    struct rfs_ctl aside = { .socket_path = ctl->socket_path };
    json_t *stats = rfs_ctl_query(&aside, "stats", error);
    uint64_t bytes_read = rfs_stats_count(stats, "bytes.disk");
    /* A disk has one path in the stats, although several exports may be on it. */
    bool hangs = rfs_stats_count(stats, "disks.hung") && bytes_read == preparation->bytes_read;
    const json_t *disk;
    size_t index;

    rfs_ctl_disconnect(&aside);
    if (!stats)
        return rfs_error_prefix(error, "it is stopped or stuck");
    json_array_foreach (rfs_stats_at(stats, "disks.troubled"), index, disk)
        hangs |= rfs_stats_is(disk, "state", "hung") &&
                 rfs_path_below(rfs_stats_text(disk, "path"), preparation->path);
    json_decref(stats);
    preparation->bytes_read = bytes_read;
    if (!hangs)
        preparation->working_us = rfs_now_us();
    if (rfs_now_us() - preparation->working_us > HUNG_DISK_PATIENCE_US)
        return rfs_fail(error, RFS_IO, ETIMEDOUT, "its disk hangs");
    return 0;
}

int rfs_local_servers_prepare_file(const struct rfs_local_servers *servers, const char *path,
                                   const char *digest, struct rfs_error *error)
{
    for (size_t i = 0; i < json_array_size(servers->sockets); i++) {
        struct preparation preparation = {
            .ctl = { .socket_path = json_string_value(json_array_get(servers->sockets, i)),
                     .check_progress = check_progress },
            .path = path,
            .working_us = rfs_now_us(),
        };
        struct rfs_ctl *ctl = &preparation.ctl;
        json_t *reply = NULL;
        bool same;

        if (rfs_ctl_connect(ctl, RFS_FOR_SERVER, error) == 0)
            reply = rfs_ctl_ask(
                ctl, json_pack("{s:s, s:o}", "cmd", "prepare", "path", rfs_path_json(path)), error);
        rfs_ctl_disconnect(ctl);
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
