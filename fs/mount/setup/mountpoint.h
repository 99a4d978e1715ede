/* The directory that is mounted on, and the kernel's settings for the mount. */
#ifndef RFS_FS_MOUNT_SETUP_MOUNTPOINT_H
#define RFS_FS_MOUNT_SETUP_MOUNTPOINT_H

#include "fs/mount/setup/settings.h"

/* The default of read_ahead. More is no faster, and would make every small read fetch that much. */
#define RFS_READ_AHEAD (1 * RFS_MIB)

/* Stores the absolute path of `given` in PATH_MAX bytes. */
int rfs_mountpoint_resolve(const char *given, char *path, struct rfs_error *error);
/* Whether an rdmafs mount is there. Stores the source that it was first mounted with, in PATH_MAX
 * bytes, unless `source` is NULL. */
bool rfs_mountpoint_source(const char *path, char *source);
/* Whether an rdmafs mount is there that some process still holds. It waits for that to answer. */
bool rfs_mountpoint_is_alive(const char *path);
/* Checks that FUSE can mount there. An rdmafs mount whose processes are gone is no obstacle. */
int rfs_mountpoint_prepare(const char *path, struct rfs_error *error);

/* Returns the mount's non-blocking descriptor of /dev/fuse. Once in a process. A dead mount is
 * cleared only now, because until then its readers should get an error other than ENOENT. */
int rfs_mountpoint_mount(const char *path, const struct rfs_mount_settings *settings,
                         struct rfs_error *error);
/* Lazily, so files that are open do not stop it. */
void rfs_mountpoint_unmount(const char *path);
/* The device number of what is mounted there, without asking it; 0 if that is not known. */
uint64_t rfs_mountpoint_device(const char *path);

/* Sends libfuse's messages to our log. */
void rfs_mountpoint_capture_libfuse_log(void);

/* Sets the read-ahead of the mount with that device number, or logs why it cannot. Returns what it
 * is now, or 0 if that is not known. Call it after INIT, which can only lower it. */
uint64_t rfs_mountpoint_set_read_ahead(uint64_t device, uint64_t bytes);

#endif
