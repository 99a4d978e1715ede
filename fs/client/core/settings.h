/* A client's settings: the source string, and the options that are not about FUSE. */
#ifndef RFS_FS_CLIENT_CORE_SETTINGS_H
#define RFS_FS_CLIENT_CORE_SETTINGS_H

#include "common/address.h"
#include "common/admin/options.h"

#include <limits.h>

#define RFS_MAX_REPLICAS 1024
/* Of a source string, with its terminator. It holds as many addresses of any kind, and leaves room
 * in an extended attribute. */
#define RFS_SOURCE_SIZE (52 * RFS_KIB)

/* In the order of the option's choices. */
enum rfs_prefetch_mode { RFS_PREFETCH_AUTO, RFS_PREFETCH_SEQUENTIAL, RFS_PREFETCH_OFF };

struct rfs_client_settings {
    struct rfs_server_name {
        char host[RFS_HOST_SIZE];
        uint16_t port;
    } servers[RFS_MAX_REPLICAS];
    size_t server_count;
    char export_path[PATH_MAX]; /* EXPORT[/SUBDIR] */

    uint64_t transport;
    uint64_t qps;
    uint64_t timeout_us;
    uint64_t attr_timeout_us;
    const char *devices;
    const char *rails;
    uint64_t tos;
    uint64_t ack_timeout;
    uint64_t max_rate;
    uint64_t memory;
    uint64_t prefetch;
    const char *cache_dir;
    uint64_t cache_size;
    const char *cache_reserve; /* a size or a share, of a disk that is not known yet */
    bool start_offline;
    const char *key_file;
    const struct rfs_secret *key; /* if set, it is used and `key_file` is never read */
    bool resumes;                 /* it has no replicas until rfs_client_find_servers */
    bool follow_symlinks;
    uint64_t link_attempts;
    uint64_t resolve_interval_us;
};

extern const struct rfs_option rfs_client_options[];

/* Checks the values whose syntax the table does not know. */
int rfs_client_check_options(const struct rfs_client_settings *settings, struct rfs_error *error);
/* As rfs_options_json, for the stats, where `qps` is always a number: the least, if not given. */
json_t *rfs_client_options_json(const struct rfs_client_settings *settings);

/* Reads SERVER[,SERVER...]:/EXPORT[/SUBDIR]. */
int rfs_client_parse_source(struct rfs_client_settings *settings, const char *source,
                            struct rfs_error *error);

struct rfs_source_text {
    char text[PATH_MAX / 2];
};

/* A source string for people to read. With more than eight servers it is as in "a,b,+254:/models".
 */
struct rfs_source_text rfs_source_text(const char *source);

#endif
