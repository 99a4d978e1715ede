/* The server's settings, and the table of options that fills them. */
#ifndef RFS_SERVER_CONFIG_SETTINGS_H
#define RFS_SERVER_CONFIG_SETTINGS_H

#include "common/admin/options.h"

struct rfs_server_settings {
    struct rfs_option_list listen;
    const char *config;
    struct rfs_option_list relays;
    const char *relay_options;
    struct rfs_option_list key_files;
    bool insecure;
    uint64_t memory;
    const char *state_dir;
    const char *control;
    const char *metrics;
    const char *devices;
    uint64_t tos;
    bool ucx;
    uint64_t max_sessions;
    uint64_t lease_time_us;
    uint64_t session_timeout_us;
    uint64_t digest_rate;

    char **exports; /* [NAME=]DIR, the command line's first */
    size_t export_count;
    size_t typed_export_count;
    json_t *document; /* the config file, which holds its texts */
};

extern const struct rfs_option rfs_server_options[];

void rfs_server_settings_free(struct rfs_server_settings *settings);
/* Without a `name`, `directory` is [NAME=]DIR. Copies both. */
int rfs_server_settings_add_export(struct rfs_server_settings *settings, const char *name,
                                   const char *directory, struct rfs_error *error);
/* As rfs_options_json, where "key-file" is a list only if there are two. */
json_t *rfs_server_settings_json(const struct rfs_server_settings *settings);
void rfs_server_print_help(void);

#endif
