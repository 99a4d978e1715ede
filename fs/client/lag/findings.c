#include "fs/client/lag/findings.h"

#include "common/text.h"
#include "fs/client/core/context.h"
#include "fs/client/names/survey.h"
#include "fs/client/replica/group.h"

#include <stdlib.h>
#include <string.h>

/* A record waits for a quarter of the time since it last changed, within these limits. */
#define SHORTEST_RECHECK_US (250 * RFS_MILLISECOND)
#define LONGEST_RECHECK_US (30 * RFS_SECOND)
#define STRANDED_RECHECK_US RFS_SECOND
#define MOST_LISTED 20

static const char *const kind_names[RFS_LAG_KINDS] = { "empty", "different", "incomplete",
                                                       "missing" };

struct rfs_lag_record *rfs_lag_record_of(const struct rfs_node *directory)
{
    return RFS_TABLE_FIND(&directory->client->lag_records->by_path, directory->path_hash,
                          struct rfs_lag_record, by_path);
}

static void schedule(struct rfs_lag_record *record)
{
    struct rfs_client *client = record->directory->client;
    uint64_t now = rfs_now_us();
    uint64_t wait_us = rfs_clamp((now - record->changed_us) / 4, SHORTEST_RECHECK_US,
                                 record->stranded ? STRANDED_RECHECK_US : LONGEST_RECHECK_US);

    if (!record->stranded && rfs_replicas_have_many_stores(client->replicas))
        wait_us = rfs_max(wait_us, rfs_survey_interval_us(client));
    rfs_timer_advance(client->loop, &record->recheck, now + wait_us);
}

/* A survey goes by the path, so a directory that has been swapped serves as well as the new one. */
static void recheck(struct rfs_timer *timer)
{
    struct rfs_lag_record *record = container_of(timer, struct rfs_lag_record, recheck);
    bool may_clear = record->stranded;
    bool has_links = false;

    RFS_LIST_EACH (&record->findings, finding, struct rfs_lag_finding, in_record) {
        may_clear |= finding->replica->peer.session.up;
        has_links |= finding->link[0] != '\0';
    }
    if (may_clear)
        rfs_survey_start(record->directory, has_links);
    schedule(record);
}

/* NULL without memory. */
static struct rfs_lag_record *get_record(struct rfs_node *directory)
{
    struct rfs_lag_records *records = directory->client->lag_records;
    struct rfs_lag_record *record = rfs_lag_record_of(directory);

    if (record && record->directory != directory && !directory->directory->swapped) {
        rfs_node_put(record->directory, 1);
        record->directory = rfs_node_get(directory);
    }
    if (record)
        return record;
    record = malloc(sizeof(*record));
    if (!record)
        return NULL;
    *record = (struct rfs_lag_record){ .directory = rfs_node_get(directory),
                                       .changed_us = rfs_now_us(),
                                       .recheck.fire = recheck };
    rfs_list_init(&record->findings);
    rfs_table_insert(&records->by_path, &record->by_path, directory->path_hash);
    rfs_list_append(&records->all, &record->in_all);
    schedule(record);
    return record;
}

void rfs_lag_record_settle(struct rfs_lag_record *record)
{
    if (record->stranded || !rfs_list_empty(&record->findings)) {
        schedule(record);
        return;
    }
    rfs_timer_stop(&record->recheck);
    rfs_table_remove(&record->directory->client->lag_records->by_path, &record->by_path);
    rfs_list_remove(&record->in_all);
    rfs_node_put(record->directory, 1);
    free(record);
}

struct rfs_lag_finding *rfs_lag_find(const struct rfs_node *directory, const char *link,
                                     const struct rfs_replica *replica)
{
    struct rfs_lag_record *record = rfs_lag_record_of(directory);

    if (!record)
        return NULL;
    RFS_LIST_EACH (&record->findings, finding, struct rfs_lag_finding, in_record) {
        if (finding->replica == replica && strcmp(finding->link, link) == 0)
            return finding;
    }
    return NULL;
}

static unsigned *count_of(const struct rfs_replica *replica, enum rfs_lag_kind kind)
{
    return &replica->client->lag_records->counts[replica->number][kind];
}

void rfs_lag_drop(struct rfs_lag_finding *finding)
{
    --*count_of(finding->replica, finding->kind);
    rfs_list_remove(&finding->in_record);
    free(finding);
}

struct rfs_lag_finding *rfs_lag_note(struct rfs_node *directory, const char *link,
                                     const struct rfs_replica *replica, enum rfs_lag_kind kind,
                                     const struct rfs_hash *reference)
{
    struct rfs_lag_finding *finding = rfs_lag_find(directory, link, replica);
    bool is_news = !finding || finding->kind != kind;
    const struct rfs_replica *other =
        rfs_replica_with_identity(replica->client->replicas, reference);
    struct rfs_lag_record *record;

    /* What two relays of one group disagree on is only a matter of when they asked. */
    if (other != replica && rfs_replicas_share_names(replica, other))
        return NULL;
    if (is_news && *count_of(replica, kind) == RFS_MOST_LAG_FINDINGS)
        return NULL;
    record = get_record(directory);
    if (!record)
        return NULL;
    if (finding) {
        --*count_of(replica, finding->kind);
    } else {
        finding = calloc(1, sizeof(*finding) + strlen(link) + 1);
        if (!finding) {
            rfs_lag_record_settle(record);
            return NULL;
        }
        memcpy(finding->link, link, strlen(link) + 1);
        finding->replica = replica;
        finding->since_us = rfs_now_us();
        rfs_list_append(&record->findings, &finding->in_record);
    }
    ++*count_of(replica, kind);
    finding->kind = kind;
    finding->reference = *reference;
    finding->outdated = false;
    finding->by_content = false;
    finding->file[0] = '\0';
    if (is_news)
        record->changed_us = rfs_now_us();
    return finding;
}

void rfs_lag_set_stranded(struct rfs_node *directory, bool stranded)
{
    struct rfs_lag_records *records = directory->client->lag_records;
    struct rfs_lag_record *record = stranded && records->stranded_count < RFS_MOST_LAG_FINDINGS
                                        ? get_record(directory)
                                        : rfs_lag_record_of(directory);

    if (!record)
        return;
    records->stranded_count -= record->stranded;
    record->stranded = stranded && records->stranded_count < RFS_MOST_LAG_FINDINGS;
    records->stranded_count += record->stranded;
}

void rfs_lag_forget(struct rfs_client *client, const struct rfs_replica *replica)
{
    RFS_LIST_EACH (&client->lag_records->all, record, struct rfs_lag_record, in_all) {
        RFS_LIST_EACH (&record->findings, finding, struct rfs_lag_finding, in_record) {
            if (!replica || finding->replica == replica)
                rfs_lag_drop(finding);
        }
        if (!replica)
            rfs_lag_set_stranded(record->directory, false);
        rfs_lag_record_settle(record);
    }
}

static json_t *path_json(const struct rfs_node *directory, const char *link)
{
    char path[PATH_MAX];

    return rfs_path_json(rfs_node_path(directory, link[0] ? link : NULL, path) ? link : path);
}

static json_t *address_json(const struct rfs_client *client, const struct rfs_hash *server)
{
    const struct rfs_replica *replica = rfs_replica_with_identity(client->replicas, server);

    return replica ? rfs_text_json(rfs_address_text(&replica->peer.session.first_address).text)
                   : json_null();
}

static json_t *finding_json(const struct rfs_node *directory, const struct rfs_lag_finding *finding)
{
    return json_pack("{s:o, s:s, s:o, s:b, s:o, s:o}", "path", path_json(directory, finding->link),
                     "kind", kind_names[finding->kind], "reference",
                     address_json(directory->client, &finding->reference), "by_content",
                     finding->by_content, "file",
                     finding->file[0] ? rfs_path_json(finding->file) : json_null(), "age_us",
                     rfs_count_json(rfs_now_us() - finding->since_us));
}

static void list_findings(const struct rfs_replica *replica, enum rfs_lag_kind kind, json_t *listed)
{
    RFS_LIST_EACH (&replica->client->lag_records->all, record, struct rfs_lag_record, in_all) {
        RFS_LIST_EACH (&record->findings, finding, struct rfs_lag_finding, in_record) {
            if (json_array_size(listed) == MOST_LISTED)
                return;
            if (finding->replica == replica && finding->kind == kind)
                json_array_append_new(listed, finding_json(record->directory, finding));
        }
    }
}

void rfs_lag_add_replica_stats(const struct rfs_replica *replica, json_t *stats)
{
    json_t *counts = json_object();
    json_t *listed = json_array();

    for (enum rfs_lag_kind kind = 0; kind < RFS_LAG_KINDS; kind++) {
        unsigned count = replica->peer.session.up ? *count_of(replica, kind) : 0;

        rfs_json_set_count(counts, kind_names[kind], count);
        if (count)
            list_findings(replica, kind, listed);
    }
    json_object_set_new(stats, "lag", counts);
    json_object_set_new(stats, "lag_findings", listed);
}

void rfs_lag_add_stats(const struct rfs_client *client, json_t *stats)
{
    json_t *listed = json_array();

    RFS_LIST_EACH (&client->lag_records->all, record, struct rfs_lag_record, in_all) {
        if (record->stranded && json_array_size(listed) < MOST_LISTED)
            json_array_append_new(
                listed,
                json_pack("{s:o, s:o}", "path", path_json(record->directory, ""), "authority",
                          address_json(client, &record->directory->directory->authority)));
    }
    json_object_set_new(stats, "stranded",
                        json_pack("{s:o, s:o}", "count",
                                  rfs_count_json(client->lag_records->stranded_count), "models",
                                  listed));
}
