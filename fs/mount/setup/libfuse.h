/* libfuse's low-level API, at the version that this code is written for. */
#ifndef RFS_FS_MOUNT_SETUP_LIBFUSE_H
#define RFS_FS_MOUNT_SETUP_LIBFUSE_H

#define FUSE_USE_VERSION 312

#include <fuse_lowlevel.h>

#endif
