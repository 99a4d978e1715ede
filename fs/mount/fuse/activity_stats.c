#include "fs/mount/fuse/activity.h"

#include "common/text.h"
#include "fs/mount/fuse/mount.h"

static json_t *spending_json(const struct rfs_spending *spending)
{
    json_t *times = json_object();

    for (size_t cause = 0; cause < RFS_CAUSE_COUNT; cause++)
        rfs_json_set_count(times, rfs_cause_names[cause], (uint64_t)spending->us[cause]);
    return times;
}

static json_t *total_json(struct rfs_activity *activity)
{
    struct rfs_spending total = activity->earlier_total;

    rfs_load_add_time(&activity->load, &total);
    for (size_t cause = 0; cause < RFS_CAUSE_COUNT; cause++) {
        if (total.us[cause] > activity->reported_total.us[cause])
            activity->reported_total.us[cause] = total.us[cause];
    }
    return spending_json(&activity->reported_total);
}

void rfs_activity_add_stats(struct rfs_mount *mount, json_t *stats)
{
    struct rfs_activity *activity = &mount->activity;
    const struct rfs_account *account = rfs_client_account(mount->client);
    json_t *latency = json_object();

    rfs_activity_catch_up(mount);
    rfs_json_set_count(stats, "uptime_us", rfs_now_us() - activity->started_us);
    rfs_json_set_count(stats, "failed_reads", activity->failed_reads);
    json_object_set_new(stats, "load_time_us", total_json(activity));
    json_object_set_new(latency, "read", rfs_histogram_json(&activity->reads));
    json_object_set_new(latency, "lease", rfs_histogram_json(&account->leases));
    json_object_set_new(latency, "transfer", rfs_histogram_json(&account->transfers));
    json_object_set_new(latency, "cache", rfs_histogram_json(&account->cache_reads));
    json_object_set_new(stats, "latency", latency);
}

static void add_file(json_t *object, const struct rfs_party *file)
{
    rfs_json_set_text(object, "path", file->serial ? file->name : NULL);
}

static void add_thread(json_t *object, const struct rfs_party *thread)
{
    rfs_json_set_count(object, "pid", (uint32_t)thread->process);
    json_object_set_new(object, "uid",
                        thread->user == RFS_UNKNOWN_USER ? json_null()
                                                         : rfs_count_json(thread->user));
    rfs_json_set_text(object, "process", thread->name[0] ? thread->name : NULL);
}

static json_t *tally_json(const struct rfs_tally *tally,
                          void (*describe)(json_t *object, const struct rfs_party *party))
{
    json_t *entries = json_array();

    for (size_t i = 0; i < RFS_TALLY_SIZE; i++) {
        const struct rfs_tally_entry *entry = &tally->entries[i];
        json_t *object;

        if (!entry->party.serial)
            continue;
        object = json_object();
        rfs_json_set_count(object, "id", entry->party.serial);
        describe(object, &entry->party);
        rfs_json_set_count(object, "bytes", entry->bytes);
        rfs_json_set_count(object, "reads", entry->reads);
        json_array_append_new(entries, object);
    }
    return entries;
}

static json_t *load_json(const struct rfs_load *load, unsigned reads_waiting,
                         unsigned lookups_waiting)
{
    struct rfs_spending time = { { 0 } };
    json_t *object = json_object();

    rfs_load_add_time(load, &time);
    rfs_json_set_count(object, "id", load->serial);
    rfs_json_set_count(object, "age_us", rfs_now_us() - load->ended_us);
    rfs_json_set_count(object, "duration_us", load->ended_us - load->started_us);
    rfs_json_set_count(object, "bytes", load->bytes);
    rfs_json_set_count(object, "resident_bytes", load->resident_bytes);
    rfs_json_set_count(object, "reads", load->reads);
    rfs_json_set_count(object, "reads_waiting", reads_waiting);
    rfs_json_set_count(object, "lookups_waiting", lookups_waiting);
    rfs_json_set_count(object, "failed_reads", load->failed_reads);
    rfs_json_set_count(object, "files", load->files);
    add_file(object, &load->file.party);
    add_thread(object, &load->thread.party);
    rfs_json_set_text(object, "server", load->server[0] ? load->server : NULL);
    json_object_set_new(object, "time_us", spending_json(&time));
    return object;
}

static json_t *loads_json(const struct rfs_activity *activity)
{
    size_t room = RFS_COUNT_OF(activity->earlier);
    json_t *loads = json_array();

    if (activity->load.serial)
        json_array_append_new(
            loads, load_json(&activity->load, activity->reads_waiting, activity->lookups_waiting));
    for (size_t back = 1; back <= rfs_min(activity->earlier_count, room); back++)
        json_array_append_new(
            loads, load_json(&activity->earlier[(activity->earlier_count - back) % room], 0, 0));
    return loads;
}

json_t *rfs_activity_json(struct rfs_mount *mount)
{
    json_t *answer = json_object();

    rfs_activity_catch_up(mount);
    json_object_set_new(answer, "loads", loads_json(&mount->activity));
    json_object_set_new(answer, "files", tally_json(&mount->activity.files, add_file));
    json_object_set_new(answer, "threads", tally_json(&mount->activity.threads, add_thread));
    return answer;
}
