/* The command line of rdmafs. */
#ifndef RFS_FS_MOUNT_SETUP_SETTINGS_H
#define RFS_FS_MOUNT_SETUP_SETTINGS_H

#include "fs/client/core/settings.h"
#include "fs/resident/resident.h"

/* In the order of the option's choices. */
enum rfs_role { RFS_ROLE_BOTH, RFS_ROLE_SUPERVISOR, RFS_ROLE_WORKER };

/* The options that give SELinux labels, which the kernel takes under the same names. */
enum { RFS_LABEL_COUNT = 4 };
extern const char *const rfs_label_options[RFS_LABEL_COUNT];

struct rfs_mount_settings {
    struct rfs_client_settings client;
    const char *source;
    const char *mountpoint;
    bool foreground;
    const char *control;
    const char *metrics;
    uint64_t faults_off;
    uint64_t passthrough_off;
    uint64_t read_ahead;
    struct rfs_resident_settings resident;
    bool allow_other;
    uint64_t uid;
    uint64_t gid;
    uint64_t file_mode;
    uint64_t dir_mode;
    bool noexec;
    bool follow_blobs;
    const char *labels[RFS_LABEL_COUNT]; /* without quotes; NULL where none is given */
    bool takeover;
    uint64_t role;
    const char *handover;
    char given[2048]; /* the names of the options on the command line, with commas between */
};

extern const struct rfs_option rfs_mount_options[];

bool rfs_mount_knows_option(const char *name);

/* Borrows the arguments, and cuts option lists up in place. */
int rfs_mount_settings_parse(struct rfs_mount_settings *settings, int count, char **arguments,
                             struct rfs_error *error);
void rfs_mount_print_help(void);

#endif
