#include "tools/ctl/status/lag.h"

#include "common/admin/stats.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"

#include <inttypes.h>
#include <string.h>

enum { FINDINGS_SHOWN = 3 };

static const char *server_at(const json_t *object, const char *field)
{
    const char *address = rfs_stats_text(object, field);

    return *address ? address : "a former server";
}

/* A model that is mounted by itself has no path of its own. */
static const char *model_of(const json_t *finding, const char *export_path)
{
    const char *path = rfs_stats_text(finding, "path");

    return *path ? path : export_path;
}

/* The mount cannot tell which of two revisions is wanted, so that fix names no direction. */
static void describe_revision(struct rfs_lag_text *text, const char *address, const json_t *finding,
                              const char *export_path)
{
    const char *reference = server_at(finding, "reference");
    const char *path = rfs_stats_text(finding, "path");
    const char *file = rfs_stats_text(finding, "file");

    rfs_text_format(text->trouble, sizeof(text->trouble),
                    "%s has another revision of the model /%s than %s%s%s", address,
                    model_of(finding, export_path), reference,
                    *file ? ", with other bytes in " : "", file);
    rfs_text_format(text->fix, sizeof(text->fix),
                    "see what differs with 'rdmafsctl diff %s,%s:/%s%s%s'; then run 'rdmafsctl "
                    "sync SERVER:/%s DIR' on the store that is behind, with the other as SERVER",
                    reference, address, export_path, *path ? "/" : "", path, export_path);
}

struct rfs_lag_text rfs_lag_text(const json_t *server, const json_t *finding,
                                 const char *export_path)
{
    const char *address = rfs_stats_text(server, "address");
    const char *reference = server_at(finding, "reference");
    bool is_missing = rfs_stats_is(finding, "kind", "missing");
    struct rfs_lag_text text;

    if (rfs_stats_is(finding, "kind", "different")) {
        describe_revision(&text, address, finding, export_path);
        return text;
    }
    if (rfs_stats_is(finding, "kind", "empty"))
        rfs_text_format(text.trouble, sizeof(text.trouble),
                        "%s is empty, so it cannot stand in for %s", address, reference);
    else
        rfs_text_format(text.trouble, sizeof(text.trouble), "%s %s the model /%s, which %s has",
                        address, is_missing ? "lacks" : "has only part of",
                        model_of(finding, export_path), reference);
    rfs_text_format(text.fix, sizeof(text.fix), "%srun 'rdmafsctl sync %s:/%s DIR' on %s",
                    is_missing ? "unless the models are spread over the servers on purpose, " : "",
                    reference, export_path, address);
    return text;
}

struct rfs_lag_text rfs_stranded_text(const json_t *model)
{
    const char *authority = server_at(model, "authority");
    struct rfs_lag_text text;

    rfs_text_format(text.trouble, sizeof(text.trouble),
                    "readers of the model /%s wait: %s does not serve it, and no other replica "
                    "has its revision",
                    rfs_stats_text(model, "path"), authority);
    rfs_text_format(text.fix, sizeof(text.fix),
                    "bring %s back, or copy its revision to another replica; to load another "
                    "revision, mount again without that server",
                    authority);
    return text;
}

uint64_t rfs_lag_count(const json_t *server)
{
    const char *kind;
    const json_t *count;
    uint64_t total = 0;

    json_object_foreach (json_object_get(server, "lag"), kind, count)
        total += rfs_stats_count(count, "");
    return total;
}

/* Findings that follow each other often share their fix, which is then printed once. */
static void print_server(const json_t *server, const char *export_path)
{
    const json_t *findings = json_object_get(server, "lag_findings");
    size_t shown = rfs_min(json_array_size(findings), FINDINGS_SHOWN);
    struct rfs_lag_text last = { .fix = "" };

    if (shown == 0)
        return;
    putchar('\n');
    for (size_t i = 0; i < shown; i++) {
        struct rfs_lag_text text = rfs_lag_text(server, json_array_get(findings, i), export_path);

        if (i && strcmp(text.fix, last.fix) != 0)
            rfs_say_field("", "fix: %s", last.fix);
        rfs_say_field(i ? "" : "Replica", "%s", text.trouble);
        last = text;
    }
    rfs_say_field("", "fix: %s", last.fix);
    if (rfs_lag_count(server) > shown)
        rfs_say_field("", "and %" PRIu64 " more; 'rdmafsctl diff' names them all",
                      rfs_lag_count(server) - shown);
}

void rfs_lag_print(const json_t *stats)
{
    const char *export_path = strstr(rfs_stats_text(stats, "source"), ":/");
    size_t lagging = 0;
    const json_t *part;
    size_t index;

    json_array_foreach (rfs_stats_at(stats, "stranded.models"), index, part) {
        struct rfs_lag_text text = rfs_stranded_text(part);

        putchar('\n');
        rfs_say_field("Stranded", "%s", text.trouble);
        rfs_say_field("", "fix: %s", text.fix);
    }
    json_array_foreach (json_object_get(stats, "servers"), index, part) {
        if (rfs_lag_count(part) && ++lagging <= RFS_SERVERS_SHOWN)
            print_server(part, export_path ? export_path + 2 : "EXPORT");
    }
    if (lagging > RFS_SERVERS_SHOWN)
        printf("\nand %zu more replicas lag\n", lagging - RFS_SERVERS_SHOWN);
}
