/* rdmafsctl top [--interval TIME] [--count N] */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/text.h"
#include "fs/client/core/settings.h"
#include "tools/ctl/core/causes.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/core/terminal.h"
#include "tools/ctl/status/rates.h"

#include <errno.h>
#include <inttypes.h>
#include <pwd.h>

enum { BAR_WIDTH = 10, CAUSES_SHOWN = 4, HEADING_ROWS = 3, ROWS_AROUND_A_TABLE = 2, TABLES = 3 };

/* How long a daemon may be away, as while its worker restarts. */
#define RECONNECT_FOR_US (3 * RFS_SECOND)
#define RECONNECT_EVERY_US (100 * RFS_MILLISECOND)

struct top {
    uint64_t interval_us;
    uint64_t count;
    bool whole_screen;
};

static const struct rfs_option options[] = {
    { "interval", RFS_OPTION_TIME, offsetof(struct top, interval_us), "TIME", "1s",
      .min = 100 * RFS_MILLISECOND, .max = 30 * RFS_SECOND },
    { "count", RFS_OPTION_COUNT, offsetof(struct top, count), "N", .min = 1 },
    { 0 },
};

struct table {
    const char *list; /* in the frame */
    const char *headings;
    void (*add_cells)(struct rfs_grid *grid, const json_t *row); /* those after rate and total */
};

static struct rfs_unit_text rate_at(const json_t *object, const char *path)
{
    return rfs_rate_text(rfs_stats_count(object, path), RFS_SECOND);
}

static void add_link_cells(struct rfs_grid *grid, const json_t *link)
{
    const char *state = rfs_stats_text(link, "state");

    rfs_grid_add(grid, RFS_PLAIN, "%s",
                 rfs_stats_count(link, "rtt_us") ? rfs_duration_at(link, "rtt_us").text : "-");
    rfs_grid_add(grid, rfs_state_tone(state), "%s", state);
    rfs_grid_add(grid, RFS_PLAIN, "%" PRIu64 " %s", rfs_stats_count(link, "id"),
                 rfs_ctl_rail_text(link).text);
}

static void add_file_cells(struct rfs_grid *grid, const json_t *file)
{
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_stats_text(file, "path"));
}

static void add_process_cells(struct rfs_grid *grid, const json_t *process)
{
    uint64_t uid = rfs_stats_count(process, "uid");
    const struct passwd *user = getpwuid((uid_t)uid);

    rfs_grid_add(grid, RFS_PLAIN, "%" PRIu64, rfs_stats_count(process, "threads"));
    if (!json_is_integer(json_object_get(process, "uid")))
        rfs_grid_add(grid, RFS_PLAIN, "?");
    else if (user)
        rfs_grid_add(grid, RFS_PLAIN, "%s", user->pw_name);
    else
        rfs_grid_add(grid, RFS_PLAIN, "%" PRIu64, uid);
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_ctl_reader_text(process).text);
}

static void add_model_cells(struct rfs_grid *grid, const json_t *model)
{
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_stats_text(model, "export"));
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_stats_text(model, "model"));
}

static void add_host_cells(struct rfs_grid *grid, const json_t *host)
{
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_stats_text(host, "host"));
}

static void add_client_cells(struct rfs_grid *grid, const json_t *client)
{
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_size_at(client, "arena").text);
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_ctl_key_text(client));
    rfs_grid_add(grid, RFS_PLAIN, "%s", rfs_stats_text(client, "export"));
    rfs_grid_add(grid, rfs_stats_is(client, "state", "ok") ? RFS_PLAIN : RFS_FAINT, "%s",
                 rfs_stats_text(client, "address"));
}

static const struct table mount_tables[TABLES] = {
    { "links", ">RATE,,>TOTAL,>LATENCY,STATE,LINK", add_link_cells },
    { "files", ">RATE,,>TOTAL,FILE", add_file_cells },
    { "processes", ">RATE,,>TOTAL,>THREADS,USER,PROCESS", add_process_cells },
};
static const struct table server_tables[TABLES] = {
    { "models", ">RATE,,>TOTAL,EXPORT,MODEL", add_model_cells },
    { "hosts", ">RATE,,>TOTAL,HOST", add_host_cells },
    { "clients", ">RATE,,>TOTAL,>ARENA,>KEY,EXPORT,CLIENT", add_client_cells },
};

static void print_table(const struct table *table, const json_t *frame, size_t max_rows)
{
    const json_t *rows = json_object_get(frame, table->list);
    size_t count = json_array_size(rows);
    size_t shown = count <= max_rows ? count : max_rows - 1;
    uint64_t whole = 0;
    struct rfs_grid grid;

    for (size_t i = 0; i < count; i++)
        whole += rfs_stats_count(json_array_get(rows, i), "rate");
    rfs_grid_start(&grid, table->headings);
    /* So that the columns stay still, and are the same in all tables. */
    rfs_grid_widen(&grid, 0, sizeof("999.9 MiB/s") - 1);
    rfs_grid_widen(&grid, 1, BAR_WIDTH);
    rfs_grid_widen(&grid, 2, sizeof("999.9 MiB") - 1);
    for (size_t i = 0; i < shown; i++) {
        const json_t *row = json_array_get(rows, i);

        rfs_grid_add(&grid, RFS_PLAIN, "%s", rate_at(row, "rate").text);
        rfs_grid_add(&grid, RFS_GOOD, "%s",
                     rfs_bar_text(rfs_stats_count(row, "rate"), whole, BAR_WIDTH).text);
        rfs_grid_add(&grid, RFS_PLAIN, "%s", rfs_size_at(row, "bytes").text);
        table->add_cells(&grid, row);
    }
    putchar('\n');
    rfs_grid_finish(&grid);
    if (shown < count)
        printf("%11s  %zu more\n", "and", count - shown);
}

/* Gives each table a row in turn, until the screen is full or all are complete. */
static void print_tables(const struct top *top, const struct table *tables, size_t count,
                         size_t heading_rows, size_t max_first_rows, const json_t *frame)
{
    size_t screen = top->whole_screen ? rfs_screen_rows() : SIZE_MAX;
    size_t taken = heading_rows + 1 + count * (ROWS_AROUND_A_TABLE + 1);
    size_t rows[TABLES] = { 1, 1, 1 };

    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < count && taken < screen; i++) {
            if (rows[i] >= json_array_size(json_object_get(frame, tables[i].list)) ||
                (i == 0 && rows[i] >= max_first_rows))
                continue;
            rows[i]++;
            taken++;
            grew = true;
        }
    }
    for (size_t i = 0; i < count; i++)
        print_table(&tables[i], frame, rows[i]);
}

static void print_causes(const json_t *times)
{
    struct rfs_ranking ranking = rfs_rank_causes(times);

    rfs_say_label("Time");
    for (size_t i = 0; i < rfs_min(ranking.count, CAUSES_SHOWN); i++)
        printf("%s%s %s", i ? ", " : "", rfs_cause_words[ranking.each[i].cause].label,
               rfs_percent_text(ranking.each[i].us, ranking.total_us).text);
    puts(ranking.count ? "" : "idle");
}

static void print_title(const struct top *top, const char *label, const char *first,
                        const char *second)
{
    rfs_say_label(label);
    rfs_say(RFS_PLAIN, "%s%s%s", first, *second ? " on " : "", second);
    if (top->whole_screen)
        rfs_say(RFS_FAINT, "  (q quits)");
    putchar('\n');
}

static void print_mount(const struct top *top, const json_t *snapshot, const json_t *frame)
{
    bool has_resident = rfs_stats_flag(snapshot, "resident.enabled");
    bool has_many_servers =
        json_array_size(json_object_get(snapshot, "servers")) > RFS_SERVERS_SHOWN;

    print_title(top, "Mount", rfs_source_text(rfs_stats_text(snapshot, "source")).text,
                rfs_stats_text(snapshot, "mountpoint"));
    rfs_say_field("Data", "%s to readers (network %s, cache %s)", rate_at(frame, "rate").text,
                  rate_at(frame, "remote_rate").text, rate_at(frame, "cache_rate").text);
    print_causes(json_object_get(frame, "time_us"));
    if (has_resident)
        rfs_ctl_print_resident(snapshot);
    print_tables(top, mount_tables, RFS_COUNT_OF(mount_tables), HEADING_ROWS + has_resident,
                 has_many_servers ? RFS_SERVERS_SHOWN : SIZE_MAX, frame);
}

static void print_server(const struct top *top, const json_t *snapshot, const json_t *frame)
{
    const json_t *relays = json_object_get(frame, "relays");
    const json_t *relay;
    size_t index;

    print_title(
        top, "Server",
        rfs_stats_text(json_array_get(json_object_get(snapshot, "addresses"), 0), "address"), "");
    rfs_say_field("Data", "%s to clients (disk %s, %s busy)", rate_at(frame, "rate").text,
                  rate_at(frame, "disk_rate").text,
                  rfs_percent_text(rfs_stats_count(frame, "disk_busy_us"),
                                   rfs_stats_count(frame, "interval_us"))
                      .text);
    rfs_say_field("Arena", "%s of %s, %s leased", rfs_size_at(snapshot, "arena.used").text,
                  rfs_size_at(snapshot, "arena.limit").text,
                  rfs_size_at(snapshot, "arena.leased").text);
    json_array_foreach (relays, index, relay)
        rfs_say_field("Relay", "%s: %s from its origin, %s served; saved %s so far",
                      rfs_stats_text(relay, "name"), rate_at(relay, "remote_rate").text,
                      rate_at(relay, "rate").text, rfs_size_at(relay, "saved").text);
    print_tables(top, server_tables, RFS_COUNT_OF(server_tables),
                 HEADING_ROWS + json_array_size(relays), SIZE_MAX, frame);
}

static void show(const struct top *top, const struct rfs_ctl *ctl, const json_t *before,
                 const json_t *after)
{
    json_t *frame = rfs_rates_between(before, after);

    rfs_terminal_clear();
    if (ctl->json)
        rfs_ctl_print(ctl, frame);
    else if (rfs_stats_is(after, "role", "server"))
        print_server(top, after, frame);
    else
        print_mount(top, after, frame);
    json_decref(frame);
}

static json_t *look_again(struct rfs_ctl *ctl, struct rfs_error *error)
{
    uint64_t deadline_us = rfs_now_us() + RECONNECT_FOR_US;
    json_t *snapshot;

    while (!(snapshot = rfs_ctl_snapshot(ctl, error)) && rfs_now_us() < deadline_us &&
           rfs_terminal_wait_until(rfs_now_us() + RECONNECT_EVERY_US))
        rfs_ctl_disconnect(ctl);
    return snapshot;
}

/* Takes over the reference to the first snapshot. */
static int watch(const struct top *top, struct rfs_ctl *ctl, json_t *snapshot,
                 struct rfs_error *error)
{
    if (top->whole_screen)
        show(top, ctl, snapshot, snapshot);
    for (uint64_t shown = 0;
         shown < top->count && rfs_terminal_wait_until(rfs_now_us() + top->interval_us); shown++) {
        json_t *before = snapshot;

        snapshot = look_again(ctl, error);
        if (snapshot && shown && !top->whole_screen && !ctl->json)
            putchar('\n');
        if (snapshot)
            show(top, ctl, before, snapshot);
        json_decref(before);
        if (!snapshot)
            return rfs_terminal_has_quit() ? 0 : -error->code;
    }
    json_decref(snapshot);
    return 0;
}

int rfs_ctl_top(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct top top;
    json_t *snapshot;
    int result;

    rfs_options_preset(options, &top);
    count = rfs_options_parse_words(options, &top, arguments, count, error);
    if (count < 0)
        return count;
    if (count)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "top takes no argument, but got '%s'; name a mount with -m", arguments[0]);
    snapshot = rfs_ctl_snapshot(ctl, error);
    if (!snapshot)
        return -error->code;
    top.whole_screen = rfs_screen_is_terminal() && !ctl->json && top.count == RFS_OPTION_UNSET;
    rfs_terminal_acquire(top.whole_screen);
    result = watch(&top, ctl, snapshot, error);
    rfs_terminal_give_back();
    return result;
}
