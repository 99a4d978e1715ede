/* The names that our tools use in a store. */
#ifndef RFS_COMMON_RESERVED_H
#define RFS_COMMON_RESERVED_H

#include <stdbool.h>
#include <string.h>

#define RFS_REVISIONS ".revisions"
#define RFS_RESERVED_PREFIX ".rdmafs"
#define RFS_GET_STAGING_PREFIX RFS_RESERVED_PREFIX "-get-"
#define RFS_SYNC_STAGING RFS_RESERVED_PREFIX "-sync"
#define RFS_PUBLISH_WORK_PREFIX RFS_RESERVED_PREFIX "-publish-"
#define RFS_PUBLISH_LOCK RFS_RESERVED_PREFIX "-lock"

/* To publish, sync and diff, such a name is no content. */
static inline bool rfs_name_is_reserved(const char *name)
{
    return strncmp(name, RFS_RESERVED_PREFIX, strlen(RFS_RESERVED_PREFIX)) == 0;
}

/* Whether the name is one that sync or publish works under. What is there may be half made, and
 * only its owner may read it. */
static inline bool rfs_name_is_work_in_progress(const char *name)
{
    return strcmp(name, RFS_SYNC_STAGING) == 0 || strcmp(name, RFS_PUBLISH_LOCK) == 0 ||
           strncmp(name, RFS_PUBLISH_WORK_PREFIX, strlen(RFS_PUBLISH_WORK_PREFIX)) == 0;
}

#endif
