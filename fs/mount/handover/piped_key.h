/* A key that comes through a pipe can be read only once, and every worker needs it.
 *
 * The process that the user started reads it, and its workers inherit it in a memory file.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_PIPED_KEY_H
#define RFS_FS_MOUNT_HANDOVER_PIPED_KEY_H

#include "fs/mount/setup/settings.h"

/* Sets the client's `key`, unless there is no key file or it can be read again. */
int rfs_piped_key_read(struct rfs_mount_settings *settings, struct rfs_error *error);
/* In a supervisor's child, before it runs the worker. Returns false with errno set. */
bool rfs_piped_key_pass_on(void);

#endif
