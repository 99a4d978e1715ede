#include "common/system_memory.h"

#include "common/process.h"
#include "common/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RESERVED_PART = 20 };

/* The names that the memory controller has in one version of cgroups. */
static const struct hierarchy {
    const char *marker; /* of its line in /proc/self/cgroup */
    const char *root;
    const char *limits[2];
    const char *usage;
    const char *reclaimable[3]; /* lines of memory.stat */
} hierarchies[] = {
    { "0::",
      "/sys/fs/cgroup",
      { "memory.max", "memory.high" },
      "memory.current",
      { "\nactive_file ", "\ninactive_file ", "\nslab_reclaimable " } },
    { ":memory:",
      "/sys/fs/cgroup/memory",
      { "memory.limit_in_bytes" },
      "memory.usage_in_bytes",
      { "\ntotal_active_file ", "\ntotal_inactive_file " } },
};

struct survey {
    uint64_t machine_total;
    uint64_t total;
    int64_t spare;
};

/* The number after the label, which may be empty; `otherwise` if there is none, as for "max". */
static uint64_t number_after(const char *text, const char *label, uint64_t otherwise)
{
    const char *start = strstr(text, label);
    uint64_t number;
    char *end;

    if (!start)
        return otherwise;
    start += strlen(label);
    number = strtoull(start, &end, 10);
    return end == start ? otherwise : number;
}

/* Gives an empty text for a file that cannot be read. */
static const char *read_text(const char *directory, const char *name, char *text, size_t size)
{
    char path[PATH_MAX];

    rfs_text_format(path, sizeof(path), "%s/%s", directory, name);
    return rfs_read_small_file(path, text, size) > 0 ? text : "";
}

static void add_limit(struct survey *survey, uint64_t total, int64_t available)
{
    int64_t spare = available - (int64_t)(total / RESERVED_PART);

    survey->total = rfs_min(survey->total, total);
    survey->spare = spare < survey->spare ? spare : survey->spare;
}

static void add_cgroup(struct survey *survey, const struct hierarchy *names, const char *directory)
{
    uint64_t limit = UINT64_MAX;
    const char *statistics;
    int64_t available;
    char text[4096];

    for (size_t i = 0; i < RFS_COUNT_OF(names->limits) && names->limits[i]; i++)
        limit =
            rfs_min(limit, number_after(read_text(directory, names->limits[i], text, sizeof(text)),
                                        "", UINT64_MAX));
    if (limit >= survey->machine_total)
        return;
    available = (int64_t)limit - (int64_t)number_after(
                                     read_text(directory, names->usage, text, sizeof(text)), "", 0);
    statistics = read_text(directory, "memory.stat", text, sizeof(text));
    for (size_t i = 0; i < RFS_COUNT_OF(names->reclaimable) && names->reclaimable[i]; i++)
        available += (int64_t)number_after(statistics, names->reclaimable[i], 0);
    add_limit(survey, limit, available);
}

/* Our own cgroup, and each one above it. */
static void add_hierarchy(struct survey *survey, const struct hierarchy *names, const char *groups)
{
    const char *line = strstr(groups, names->marker);
    char directory[PATH_MAX];
    char *slash;

    if (!line)
        return;
    line += strlen(names->marker);
    rfs_text_format(directory, sizeof(directory), "%s%.*s/", names->root, (int)strcspn(line, "\n"),
                    line);
    while ((slash = strrchr(directory + strlen(names->root), '/'))) {
        *slash = '\0';
        add_cgroup(survey, names, directory);
    }
}

static struct survey survey_memory(void)
{
    uint64_t total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct survey survey = { .machine_total = total, .total = total, .spare = INT64_MAX };
    char text[4096];
    uint64_t available_kib = number_after(read_text("/proc", "meminfo", text, sizeof(text)),
                                          "MemAvailable:", total / RFS_KIB);
    const char *groups = read_text("/proc/self", "cgroup", text, sizeof(text));

    add_limit(&survey, total, (int64_t)(available_kib * RFS_KIB));
    for (size_t i = 0; i < RFS_COUNT_OF(hierarchies); i++)
        add_hierarchy(&survey, &hierarchies[i], groups);
    return survey;
}

uint64_t rfs_system_memory_total(void)
{
    return survey_memory().total;
}

int64_t rfs_system_memory_spare(void)
{
    return survey_memory().spare;
}
