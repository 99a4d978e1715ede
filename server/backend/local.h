/* The backend of a local directory. Whatever may wait for a disk runs on that disk's threads. */
#ifndef RFS_SERVER_BACKEND_LOCAL_H
#define RFS_SERVER_BACKEND_LOCAL_H

#include "server/backend/backend.h"

extern const struct rfs_backend rfs_local_backend;

#endif
