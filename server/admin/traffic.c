/* The stats that say which models and hosts are busy, and which keys are in use. */
#include "server/admin/admin.h"

#include "common/text.h"

#include <string.h>

#define OTHER "(other)"

static void name_model(json_t *entry, const char *label)
{
    const char *slash = strchr(label, '/');

    json_object_set_new(entry, "export", json_stringn(label, slash ? (size_t)(slash - label) : 0));
    rfs_json_set_text(entry, "model", slash ? slash + 1 : label);
}

static void name_host(json_t *entry, const char *label)
{
    rfs_json_set_text(entry, "host", label);
}

static json_t *tally_json(const struct rfs_tally *tally,
                          void (*name)(json_t *entry, const char *label))
{
    json_t *entries = json_array();

    for (size_t i = 0; i < tally->count + (tally->other.bytes > 0); i++) {
        const struct rfs_tally_row *row = i < tally->count ? &tally->rows[i] : &tally->other;
        json_t *entry = json_object();

        /* Every JSON reader keeps 53 bits exactly. */
        rfs_json_set_count(entry, "id", row->label.key >> 11);
        name(entry, row == &tally->other ? OTHER : row->label.text);
        rfs_json_set_count(entry, "bytes", row->bytes);
        rfs_json_set_count(entry, "idle_us", rfs_now_us() - row->used_us);
        json_array_append_new(entries, entry);
    }
    return entries;
}

size_t rfs_admin_key_place(const struct rfs_client_session *session)
{
    const struct rfs_keyring *keyring = &session->context->config->keyring;

    for (size_t i = 0; i < keyring->count && !session->dismissed; i++) {
        if (rfs_secret_equal(&keyring->keys[i], &session->last_proved))
            return i + 1;
    }
    return 0;
}

static json_t *keys_json(const struct rfs_admin *admin)
{
    const struct rfs_server_config *config = admin->config;
    uint64_t counts[1 + RFS_COUNT_OF(config->keyring.keys)] = { 0 };
    json_t *keys = json_array();

    RFS_LIST_EACH (&admin->sessions->all, session, struct rfs_client_session, in_sessions)
        counts[rfs_admin_key_place(session)]++;
    for (size_t i = 0; i < config->keyring.count; i++) {
        json_t *key = json_object();

        rfs_json_set_count(key, "key", i + 1);
        rfs_json_set_text(key, "file", config->settings.key_files.values[i]);
        rfs_json_set_count(key, "sessions", counts[i + 1]);
        json_array_append_new(keys, key);
    }
    return keys;
}

void rfs_admin_add_traffic(const struct rfs_admin *admin, json_t *stats)
{
    const struct rfs_usage *usage = &admin->context->lease_manager->arena.usage;

    json_object_set_new(stats, "models", tally_json(&usage->models, name_model));
    json_object_set_new(stats, "hosts", tally_json(&usage->hosts, name_host));
    json_object_set_new(stats, "keys", keys_json(admin));
}
