#include "server/relay/relay.h"

#include "common/text.h"
#include "fs/client/fill/caching.h"
#include "server/relay/circle.h"
#include "server/relay/files.h"
#include "server/relay/pages.h"
#include "server/relay/queue.h"
#include "server/relay/resolve.h"
#include "transport/provider/user_mr.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_PATIENCE_US (5 * RFS_SECOND)

static bool origin_answers(const struct rfs_export *export)
{
    return rfs_origin_answers(rfs_relay_of(export));
}

/* The origin computes digests, and so decides when to give one up. */
static void note_unused(struct rfs_version *version)
{
    (void)version;
}

static const struct rfs_backend backend = {
    .create_queue = rfs_relay_queue_create,
    .destroy_queue = rfs_relay_queue_destroy,
    .submit = rfs_relay_queue_submit,
    .resume = rfs_relay_queue_resume,
    .drop = rfs_relay_queue_drop,
    .origin_answers = origin_answers,
    .read = rfs_relay_file_read,
    .hurry = rfs_relay_file_hurry,
    .withdraw = rfs_relay_file_withdraw,
    .reuse = rfs_relay_file_reuse,
    .is_being_written = rfs_relay_file_is_being_written,
    .hangs = rfs_relay_file_hangs,
    .want_digest = rfs_relay_file_want_digest,
    .note_unused = note_unused,
    .close = rfs_relay_file_close,
};

static void free_relay(struct rfs_relay *relay)
{
    free(relay->options);
    free(relay->export.typed);
    free(relay->export.origin);
    free(relay);
}

static void export_ended(struct rfs_timer *end)
{
    struct rfs_relay *relay = rfs_relay_of(container_of(end, struct rfs_export, end));

    if (!relay->client) {
        free_relay(relay);
        return;
    }
    rfs_list_remove(&relay->in_relays);
    rfs_list_append(&relay->relays->ended, &relay->in_relays);
}

static int parse_options(struct rfs_relay *relay, struct rfs_error *error)
{
    struct rfs_client_settings *settings = &relay->settings;
    char *list = relay->options;
    const char *option;
    char *value;

    rfs_options_preset(rfs_client_options, settings);
    while ((option = rfs_options_next(&list, &value))) {
        if (!rfs_options_find(rfs_client_options, option))
            return rfs_fail(error, RFS_REQUEST, EINVAL,
                            "unknown option '%s'; rdmafs-server(8) says which a relay takes",
                            option);
        if (rfs_options_set(rfs_client_options, settings, option, value, error))
            return -error->code;
    }
    settings->prefetch = RFS_PREFETCH_OFF;
    settings->resumes = true;
    if (settings->cache_dir) {
        /* A cache belongs to one client. */
        if (!rfs_text_format(relay->cache_dir, sizeof(relay->cache_dir), "%s/%s",
                             settings->cache_dir, relay->export.name))
            return rfs_fail(error, RFS_REQUEST, EINVAL, "cache_dir is too long");
        settings->cache_dir = relay->cache_dir;
    }
    return rfs_client_check_options(settings, error);
}

/* The servers count by their names, since they may be down or be replaced. Their order counts too,
 * since it decides who answers for a model. */
static struct rfs_hash identify_origin(const struct rfs_client_settings *settings)
{
    struct rfs_hash hashes[2] = { rfs_hash_of(settings->export_path,
                                              strlen(settings->export_path)) };

    for (size_t i = 0; i < settings->server_count; i++) {
        char text[RFS_HOST_SIZE + 16];

        rfs_text_format(text, sizeof(text), "%s %u %d", settings->servers[i].host,
                        settings->servers[i].port, settings->follow_symlinks);
        hashes[1] = rfs_hash_of(text, strlen(text));
        hashes[0] = rfs_hash_of(hashes, sizeof(hashes));
    }
    return hashes[0];
}

static int parse(struct rfs_relay *relay, const char *specification, const char *options,
                 struct rfs_error *error)
{
    struct rfs_export *export = &relay->export;
    size_t length = strcspn(specification, "=");

    if (!specification[length] ||
        !rfs_text_format(export->name, sizeof(export->name), "%.*s", (int)length, specification) ||
        !rfs_name_valid(export->name))
        return rfs_fail(
            error, RFS_REQUEST, EINVAL,
            "bad value '%s' for relay: expected NAME=SERVER[,SERVER...]:/EXPORT[/SUBDIR]",
            specification);
    export->origin = strdup(specification + length + 1);
    relay->options = strdup(options);
    if (asprintf(&export->typed, "%s %s", specification, options) < 0)
        export->typed = NULL;
    if (!export->origin || !relay->options || !export->typed)
        return rfs_fail_memory(error);
    if (rfs_client_parse_source(&relay->settings, export->origin, error))
        return rfs_error_prefix(error, "relay %s", export->name);
    if (parse_options(relay, error))
        return rfs_error_prefix(error, "relay-options");
    export->upstream = identify_origin(&relay->settings);
    return 0;
}

int rfs_relay_add(struct rfs_exports *exports, const char *specification, const char *options,
                  struct rfs_error *error)
{
    struct rfs_relay *relay = calloc(1, sizeof(*relay));
    int result;

    if (!relay)
        return rfs_fail_memory(error);
    relay->export =
        (struct rfs_export){ .backend = &backend, .references = 1, .end.fire = export_ended };
    result = parse(relay, specification, options ? options : "", error);
    if (result == 0)
        result = rfs_exports_add(exports, &relay->export, error);
    rfs_export_put(&relay->export);
    return result;
}

static void stop_awaiting_cache(struct rfs_timer *timer)
{
    rfs_caching_announce(container_of(timer, struct rfs_relay, cache_patience)->client);
}

/* NULL without a key. Of two, the second is the new one, which the origin will go on accepting. */
static const struct rfs_secret *newest_key(const struct rfs_keyring *keyring)
{
    return keyring->count ? &keyring->keys[keyring->count - 1] : NULL;
}

static int start(struct rfs_relay *relay, struct rfs_relays *relays, struct rfs_error *error)
{
    struct rfs_client_settings *settings = &relay->settings;
    size_t arena_size = relays->arena->slot_count * RFS_EXTENT_SIZE;
    struct rfs_user_mr *user_mr;

    /* Writes to the disk cache may pin a quarter of `memory`, and what they pin is the arena's. */
    settings->memory = rfs_min(settings->memory, arena_size);
    settings->key = settings->key_file ? NULL : newest_key(relays->keyring);
    if (rfs_client_create(relays->loop, settings, &relay->client, error))
        return -error->code;
    rfs_client_network(relay->client)->session.of_relay = true;
    relay->relays = relays;
    relay->export.loop = relays->loop;
    relay->circle_found = rfs_relay_queues_restart;
    relay->cache_patience.fire = stop_awaiting_cache;
    rfs_list_init(&relay->queues);
    rfs_list_append(&relays->started, &relay->in_relays);
    rfs_pages_start(relay);
    rfs_relay_files_start(relay);
    rfs_resolutions_start(relay);
    if (rfs_circle_start(relay, error) ||
        rfs_user_mr_start(&rfs_client_network(relay->client)->memory, relays->arena->base,
                          arena_size, &user_mr, error))
        return -error->code;
    if (settings->cache_dir)
        rfs_timer_start(relays->loop, &relay->cache_patience, rfs_now_us() + CACHE_PATIENCE_US);
    rfs_client_connect_later(relay->client);
    return 0;
}

int rfs_relays_start(struct rfs_relays *relays, const struct rfs_exports *exports,
                     struct rfs_error *error)
{
    for (size_t i = 0; i < exports->count; i++) {
        struct rfs_export *export = exports->each[i];

        if (export->origin && !export->loop && start(rfs_relay_of(export), relays, error))
            return rfs_error_prefix(error, "relay %s", export->name);
    }
    return 0;
}

void rfs_relays_update_key(struct rfs_relays *relays)
{
    RFS_LIST_EACH (&relays->started, relay, struct rfs_relay, in_relays) {
        if (!relay->settings.key_file)
            rfs_client_change_key(relay->client, newest_key(relays->keyring));
    }
}

/* Ending a client waits for its cache's disk, so one whose disk hangs is left for later. */
static struct rfs_relay *next_to_reap(struct rfs_relays *relays)
{
    RFS_LIST_EACH (&relays->ended, relay, struct rfs_relay, in_relays) {
        if (!rfs_caching_is_stalled(relay->client))
            return relay;
    }
    return NULL;
}

void rfs_relays_reap(struct rfs_relays *relays)
{
    struct rfs_relay *relay = next_to_reap(relays);

    if (!relay)
        return;
    rfs_list_remove(&relay->in_relays);
    rfs_timer_stop(&relay->cache_patience);
    rfs_circle_stop(relay);
    rfs_resolutions_stop(relay);
    rfs_relay_files_stop(relay);
    rfs_pages_stop(relay);
    rfs_user_mrs_end(&rfs_client_network(relay->client)->memory);
    rfs_client_destroy(relay->client);
    free_relay(relay);
}

void rfs_relays_init(struct rfs_relays *relays)
{
    randombytes_buf(&relays->id, sizeof(relays->id));
    rfs_list_init(&relays->started);
    rfs_list_init(&relays->ended);
}

static const char *state_of(const struct rfs_relay *relay)
{
    if (relay->in_circle)
        return "circle";
    return rfs_client_has_session(relay->client) ? "ok" : "waiting";
}

static json_t *relay_stats(const struct rfs_relay *relay)
{
    json_t *stats = json_object();
    uint64_t served = relay->export.read_bytes;
    json_t *bytes;

    rfs_json_set_text(stats, "name", relay->export.name);
    rfs_json_set_text(stats, "source", relay->export.origin);
    rfs_json_set_text(stats, "state", state_of(relay));
    json_object_set_new(stats, "settings", rfs_client_options_json(&relay->settings));
    rfs_client_add_stats(relay->client, stats);
    /* These are the whole process's, and the server's stats have them. */
    json_object_del(stats, "errors");
    json_object_del(stats, "recent_errors");
    bytes = json_object_get(stats, "bytes");
    rfs_json_set_count(bytes, "served", served);
    rfs_json_set_count(bytes, "saved",
                       served - rfs_min(rfs_json_get_count(bytes, "remote"), served));
    return stats;
}

json_t *rfs_relays_stats(const struct rfs_exports *exports)
{
    json_t *stats = json_array();

    for (size_t i = 0; i < exports->count; i++) {
        if (exports->each[i]->origin)
            json_array_append_new(stats, relay_stats(rfs_relay_of(exports->each[i])));
    }
    return stats;
}
