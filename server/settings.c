#include "server/settings.h"

#include "common/clock.h"
#include "common/process.h"
#include "transport/memory.h"

#include <errno.h>

#define AT(field) offsetof(struct rfs_server_settings, field)
#define LARGEST_DEFAULT_ARENA (64 * RFS_GIB)

const struct rfs_option rfs_server_options[] = {
    { "listen", RFS_OPTION_LIST, AT(listen), "ADDR[:PORT]",
      .help = "may repeat, once for each rail (default 127.0.0.1:7471)" },
    { "key-file", RFS_OPTION_TEXT, AT(key_file), "FILE",
      .help = "the secret that mounts must share" },
    { "insecure", RFS_OPTION_FLAG, AT(insecure), .help = "serve other machines without a key" },
    { "memory", RFS_OPTION_SIZE, AT(memory), "SIZE", .least = RFS_LEAST_MEMORY,
      .most = 16384 * RFS_GIB, .help = "arena limit (default a quarter of memory, up to 64G)" },
    { "state-dir", RFS_OPTION_TEXT, AT(state_dir), "DIR",
      .help = "where content digests are kept" },
    { "control", RFS_OPTION_TEXT, AT(control), "PATH", .help = "the control socket" },
    { "devices", RFS_OPTION_TEXT, AT(devices), "NAME[,NAME...]",
      .help = "the RDMA devices that it may use (default all)" },
    { "tos", RFS_OPTION_COUNT, AT(tos), "N", "0", .most = UINT8_MAX, .help = "the traffic class" },
    { "max-sessions", RFS_OPTION_COUNT, AT(max_sessions), "N", "1024", 1, 1000000,
      "mounts served at once" },
    { "lease-time", RFS_OPTION_TIME, AT(lease_time_us), "TIME", "5s", 100 * RFS_MILLISECOND,
      600 * RFS_SECOND, "how long a mount may READ an extent" },
    { "session-timeout", RFS_OPTION_TIME, AT(session_timeout_us), "TIME", "30s", RFS_SECOND,
      86400 * RFS_SECOND, "how long a silent mount keeps its links and open files" },
    { "digest-rate", RFS_OPTION_SIZE, AT(digest_rate), "SIZE", "256M", .least = RFS_KIB,
      .help = "bytes a second read for digests in the background" },
    { 0 },
};

int rfs_server_settings_parse(struct rfs_server_settings *settings, int count, char **arguments,
                              struct rfs_error *error)
{
    rfs_options_preset(rfs_server_options, settings);
    count = rfs_options_parse_words(rfs_server_options, settings, arguments + 1, count - 1, error);
    if (count < 0)
        return count;
    if (count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "name a directory to export; --help shows how");
    settings->exports = arguments + 1;
    settings->export_count = (size_t)count;
    if (settings->listen.count == 0)
        settings->listen.values[settings->listen.count++] = "127.0.0.1";
    if (settings->memory == RFS_OPTION_UNSET)
        settings->memory =
            rfs_clamp(rfs_process_memory() / 4, RFS_LEAST_MEMORY, LARGEST_DEFAULT_ARENA);
    return 0;
}

void rfs_server_print_help(void)
{
    puts("Usage: rdmafs-server [OPTION]... [NAME=]DIR...\n"
         "Exports each DIR, read-only, to rdmafs mounts. NAME defaults to DIR's last component.\n");
    rfs_options_print(rfs_server_options, true, stdout);
}
