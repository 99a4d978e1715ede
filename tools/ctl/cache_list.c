#include "tools/ctl/cache_list.h"

#include "common/text.h"
#include "common/units.h"
#include "tools/ctl/core/screen.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MODEL_COLUMNS "%10s %10s %7s  %-6s  %-16s  %s"
#define ENTRY_COLUMNS "%10s %10s  %-5s  %-16s  %s\n"

static const char *text_of(const json_t *row, const char *name)
{
    const char *text = json_string_value(json_object_get(row, name));

    return text ? text : "";
}

static bool has(const json_t *row, const char *name)
{
    return json_is_true(json_object_get(row, name));
}

static int by_path(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a;
    const json_t *second = *(json_t *const *)b;
    int order = strcmp(text_of(first, "path"), text_of(second, "path"));

    if (order == 0)
        order = strcmp(text_of(first, "id"), text_of(second, "id"));
    return order ? order : has(second, "pinned") - has(first, "pinned");
}

static bool is_repeat(const json_t *row, const json_t *previous)
{
    const json_t *id = json_object_get(row, "id");

    return id ? json_equal(id, json_object_get(previous, "id")) : json_equal(row, previous);
}

/* Sorts an array by path, and drops the repeats that overlapping arguments leave. */
static bool sort_rows(json_t *rows)
{
    size_t kept = 0;

    if (!rfs_json_sort(rows, by_path))
        return false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (kept == 0 || !is_repeat(json_array_get(rows, i), json_array_get(rows, kept - 1)))
            json_array_set(rows, kept++, json_array_get(rows, i));
    }
    while (json_array_size(rows) > kept)
        json_array_remove(rows, json_array_size(rows) - 1);
    return true;
}

static void add_count(json_t *sum, const char *name, uint64_t count)
{
    rfs_json_set_count(sum, name, rfs_json_get_count(sum, name) + count);
}

static json_t *empty_sum(void)
{
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:i}", "files", 0, "size", 0, "stored", 0,
                     "pinned_files", 0, "pinned_bytes", 0, "last_used", 0);
}

static void add_entry(json_t *sum, const json_t *entry)
{
    uint64_t stored = rfs_json_get_count(entry, "stored");

    add_count(sum, "files", 1);
    add_count(sum, "size", rfs_json_get_count(entry, "size"));
    add_count(sum, "stored", stored);
    add_count(sum, "pinned_files", has(entry, "pinned"));
    add_count(sum, "pinned_bytes", has(entry, "pinned") ? stored : 0);
    rfs_json_set_count(
        sum, "last_used",
        rfs_max(rfs_json_get_count(sum, "last_used"), rfs_json_get_count(entry, "last_used")));
}

/* `by_directory` has a sum for each directory. One with a single entry shows that entry's path. */
static void add_to_directory(json_t *others, json_t *by_directory, const json_t *entry)
{
    const char *path = text_of(entry, "path");
    const char *slash = strrchr(path, '/');
    size_t length = slash ? (size_t)(slash + 1 - path) : 0;
    json_t *sum = json_object_getn(by_directory, path, length);

    if (sum) {
        json_object_set_new(sum, "path", json_stringn(path, length));
    } else {
        sum = empty_sum();
        json_object_set_new(sum, "path", json_string(path));
        json_object_setn(by_directory, path, length, sum);
        if (json_array_append_new(others, sum))
            return;
    }
    add_entry(sum, entry);
}

static bool add_totals(json_t *listing)
{
    json_t *total = empty_sum();
    json_t *others = json_array();
    json_t *by_directory = json_object();
    const json_t *entry;
    size_t index;

    json_array_foreach (json_object_get(listing, "entries"), index, entry) {
        add_entry(total, entry);
        if (!has(entry, "in_model"))
            add_to_directory(others, by_directory, entry);
    }
    json_decref(by_directory);
    return (json_object_set_new(listing, "total", total) |
            json_object_set_new(listing, "others", others)) == 0;
}

static struct rfs_short_text last_use(const json_t *row)
{
    time_t seconds = (time_t)rfs_json_get_count(row, "last_used");
    struct rfs_short_text used = { "-" };
    struct tm local;

    if (seconds && localtime_r(&seconds, &local))
        (void)strftime(used.text, sizeof(used.text), "%Y-%m-%d %H:%M", &local);
    return used;
}

static void print_entries(const json_t *entries)
{
    const json_t *entry;
    size_t index;

    printf(ENTRY_COLUMNS, "CACHED", "SIZE", "FLAGS", "LAST USED", "PATH");
    json_array_foreach (entries, index, entry) {
        char flags[] = { has(entry, "pinned") ? 'p' : '-', has(entry, "verified") ? 'v' : '-',
                         has(entry, "in_use") ? 'u' : '-', '\0' };

        printf(ENTRY_COLUMNS, rfs_size_text(rfs_json_get_count(entry, "stored")).text,
               rfs_size_text(rfs_json_get_count(entry, "size")).text, flags, last_use(entry).text,
               text_of(entry, "path"));
    }
}

static void print_sum(const json_t *row)
{
    uint64_t files = rfs_json_get_count(row, "files");
    uint64_t pinned = rfs_json_get_count(row, "pinned_files");
    const char *some_or_all = pinned == files ? "yes" : "partly";
    const char *target = text_of(row, "target");
    char count[24];

    rfs_text_format(count, sizeof(count), "%" PRIu64, files);
    printf(MODEL_COLUMNS, rfs_size_text(rfs_json_get_count(row, "stored")).text,
           rfs_size_text(rfs_json_get_count(row, "size")).text, count, pinned ? some_or_all : "no",
           last_use(row).text, text_of(row, "path"));
    if (*target && strcmp(target, text_of(row, "path")) != 0)
        printf(" -> %s", target);
    puts(has(row, "replaced") ? " (replaced)" : "");
}

static void print_sums(const json_t *rows, const char *title)
{
    const json_t *row;
    size_t index;

    if (json_array_size(rows) == 0)
        return;
    printf(MODEL_COLUMNS "\n", "CACHED", "SIZE", "FILES", "PINNED", "LAST USED", title);
    json_array_foreach (rows, index, row)
        print_sum(row);
    putchar('\n');
}

static void print_models(const json_t *listing)
{
    const json_t *total = json_object_get(listing, "total");
    uint64_t files = rfs_json_get_count(total, "files");

    print_sums(json_object_get(listing, "models"), "MODEL");
    print_sums(json_object_get(listing, "others"), "IN NO MODEL");
    printf("total: %s cached in %" PRIu64 " distinct file%s, %s pinned\n",
           rfs_size_text(rfs_json_get_count(total, "stored")).text, files, rfs_plural(files),
           rfs_size_text(rfs_json_get_count(total, "pinned_bytes")).text);
}

int rfs_ctl_show_cache(const struct rfs_ctl *ctl, json_t *listing, bool by_entry,
                       struct rfs_error *error)
{
    if (!sort_rows(json_object_get(listing, "entries")) ||
        !sort_rows(json_object_get(listing, "models")) || !add_totals(listing))
        return rfs_fail_memory(error);
    if (ctl->json)
        rfs_ctl_print(ctl, listing);
    else if (by_entry)
        print_entries(json_object_get(listing, "entries"));
    else
        print_models(listing);
    return 0;
}
