/* The server's command line. */
#ifndef RFS_SERVER_SETTINGS_H
#define RFS_SERVER_SETTINGS_H

#include "common/options.h"

struct rfs_server_settings {
    struct rfs_option_list listen;
    const char *key_file;
    bool insecure;
    uint64_t memory;
    const char *state_dir;
    const char *control;
    const char *devices;
    uint64_t tos;
    uint64_t max_sessions;
    uint64_t lease_time_us;
    uint64_t session_timeout_us;
    uint64_t digest_rate;

    char **exports; /* [NAME=]DIR */
    size_t export_count;
};

extern const struct rfs_option rfs_server_options[];

/* Borrows and reorders the arguments. */
int rfs_server_settings_parse(struct rfs_server_settings *settings, int count, char **arguments,
                              struct rfs_error *error);
void rfs_server_print_help(void);

#endif
