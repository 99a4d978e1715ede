#include "server/config/settings.h"

#include "common/clock.h"
#include "common/process.h"
#include "common/system_memory.h"
#include "common/text.h"
#include "server/config/parse.h"
#include "transport/provider/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define AT(field) offsetof(struct rfs_server_settings, field)
#define LARGEST_DEFAULT_ARENA (64 * RFS_GIB)

const struct rfs_option rfs_server_options[] = {
    { "listen", RFS_OPTION_LIST, AT(listen), "ADDR[:PORT]",
      .help = "may repeat, once for each rail (default 127.0.0.1:7471)" },
    { "config", RFS_OPTION_TEXT, AT(config), "FILE",
      .help = "JSON with these names, and exports; flags beat it" },
    { "key-file", RFS_OPTION_LIST, AT(key_files), "FILE",
      .help = "the secret that mounts must share; give two during a rotation" },
    { "insecure", RFS_OPTION_FLAG, AT(insecure), .help = "serve other machines without a key" },
    { "memory", RFS_OPTION_SIZE, AT(memory), "SIZE", .min = RFS_MIN_MEMORY, .max = 16384 * RFS_GIB,
      .help = "arena limit (default a quarter of memory, up to 64G)" },
    { "state-dir", RFS_OPTION_TEXT, AT(state_dir), "DIR",
      .help = "where content digests are kept" },
    { "control", RFS_OPTION_TEXT, AT(control), "PATH", .help = "the control socket" },
    { "metrics", RFS_OPTION_TEXT, AT(metrics), "ADDR:PORT",
      .help = "serve Prometheus metrics there" },
    { "devices", RFS_OPTION_TEXT, AT(devices), "NAME[,NAME...]",
      .help = "the RDMA devices that it may use (default all)" },
    { "tos", RFS_OPTION_COUNT, AT(tos), "N", "0", .max = UINT8_MAX, .help = "the traffic class" },
    { "ucx", RFS_OPTION_FLAG, AT(ucx),
      .help = "also accept UCX links, whose clients can then write to its memory" },
    { "max-sessions", RFS_OPTION_COUNT, AT(max_sessions), "N", "1024", 1, 1000000,
      "mounts served at once" },
    { "lease-time", RFS_OPTION_TIME, AT(lease_time_us), "TIME", "5s", 100 * RFS_MILLISECOND,
      600 * RFS_SECOND, "how long a mount may READ an extent" },
    { "session-timeout", RFS_OPTION_TIME, AT(session_timeout_us), "TIME", "30s", RFS_SECOND,
      86400 * RFS_SECOND, "how long a silent mount keeps its links and open files" },
    { "digest-rate", RFS_OPTION_SIZE, AT(digest_rate), "SIZE", "256M", .min = RFS_KIB,
      .help = "bytes a second read for digests in the background" },
    { 0 },
};

int rfs_server_settings_add_export(struct rfs_server_settings *settings, const char *name,
                                   const char *directory, struct rfs_error *error)
{
    char **exports = reallocarray(settings->exports, settings->export_count + 1, sizeof(*exports));

    if (!exports)
        return rfs_fail_memory(error);
    settings->exports = exports;
    if (asprintf(&exports[settings->export_count], "%s%s%s", name ? name : "", name ? "=" : "",
                 directory) < 0)
        return rfs_fail_memory(error);
    settings->export_count++;
    return 0;
}

static int parse_flags(struct rfs_server_settings *settings, int count, char *const *arguments,
                       bool exports_too, struct rfs_error *error)
{
    char **words = calloc((size_t)count + 1, sizeof(*words));
    int left;

    if (!words)
        return rfs_fail_memory(error);
    memcpy(words, arguments, (size_t)count * sizeof(*words));
    left = rfs_options_parse_words(rfs_server_options, settings, words + 1, count - 1, error);
    for (int i = 1; exports_too && i <= left; i++) {
        if (rfs_server_settings_add_export(settings, NULL, words[i], error))
            left = -error->code;
    }
    free(words);
    return left < 0 ? left : 0;
}

static struct rfs_option_list *list_of(struct rfs_server_settings *settings,
                                       const struct rfs_option *option)
{
    return (void *)((char *)settings + option->at);
}

/* The flags are taken a second time, to beat the file. A repeated one replaces the file's list. */
static int lay_over_file(struct rfs_server_settings *settings, int count, char *const *arguments,
                         struct rfs_error *error)
{
    struct rfs_server_settings flags = *settings;

    if (rfs_config_read(settings->config, settings, error))
        return -error->code;
    for (const struct rfs_option *option = rfs_server_options; option->name; option++) {
        if (option->type == RFS_OPTION_LIST && list_of(&flags, option)->count)
            list_of(settings, option)->count = 0;
    }
    return parse_flags(settings, count, arguments, false, error);
}

int rfs_server_settings_parse(struct rfs_server_settings *settings, int count,
                              char *const *arguments, struct rfs_error *error)
{
    rfs_options_preset(rfs_server_options, settings);
    if (parse_flags(settings, count, arguments, true, error))
        return -error->code;
    settings->typed_export_count = settings->export_count;
    if (settings->config && lay_over_file(settings, count, arguments, error))
        return -error->code;
    if (settings->export_count == 0 && settings->config)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "config file %s: nothing to export; add \"exports\": {\"NAME\": \"DIR\"}",
                        settings->config);
    if (settings->export_count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "name a directory to export; --help shows how");
    if (settings->listen.count == 0)
        settings->listen.values[settings->listen.count++] = "127.0.0.1";
    if (settings->memory == RFS_OPTION_UNSET)
        settings->memory =
            rfs_clamp(rfs_system_memory_total() / 4, RFS_MIN_MEMORY, LARGEST_DEFAULT_ARENA);
    return 0;
}

void rfs_server_settings_free(struct rfs_server_settings *settings)
{
    for (size_t i = 0; i < settings->export_count; i++)
        free(settings->exports[i]);
    free(settings->exports);
    json_decref(settings->document);
}

json_t *rfs_server_settings_json(const struct rfs_server_settings *settings)
{
    const struct rfs_option_list *key_files = &settings->key_files;
    json_t *object = rfs_options_json(rfs_server_options, settings);

    if (key_files->count < 2)
        rfs_json_set_text(object, "key-file", key_files->count ? key_files->values[0] : NULL);
    return object;
}

void rfs_server_print_help(void)
{
    puts("Usage: rdmafs-server [OPTION]... [NAME=]DIR...\n"
         "Exports each DIR, read-only, to rdmafs mounts. NAME defaults to DIR's last component.\n"
         "SIGHUP reloads the config file, the keys and the exports.\n");
    rfs_options_print(rfs_server_options, true, stdout);
}
