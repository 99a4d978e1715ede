#include "fs/mount/fuse/blob_link.h"

#include <string.h>
#include <sys/stat.h>

#define UP "../"
#define BLOBS "blobs/"
#define SEARCH_BITS ((uint32_t)(S_IXUSR | S_IXGRP | S_IXOTH))

bool rfs_is_blob_link(const struct rfs_node *directory, const char *target)
{
    const struct rfs_node *below = NULL;
    unsigned levels = 0;

    for (; directory && strncmp(target, UP, strlen(UP)) == 0; target += strlen(UP), levels++) {
        below = directory;
        directory = directory->parent;
    }
    return directory && levels >= 2 && strcmp(below->name, "snapshots") == 0 &&
           strncmp(target, BLOBS, strlen(BLOBS)) == 0 && !strchr(target + strlen(BLOBS), '/');
}

/* The kernel no longer checks the blobs' directory, so that must shut out nobody who may search
 * the link's. */
bool rfs_blob_may_replace(const struct rfs_node *link, const struct rfs_path_walk *walk,
                          const struct rfs_node *blob)
{
    const struct rfs_attributes *snapshot = &link->parent->attributes;
    const struct rfs_attributes *blobs = &blob->parent->attributes;
    bool same_owners = snapshot->uid == blobs->uid && snapshot->gid == blobs->gid;
    uint32_t needed = same_owners ? snapshot->mode & SEARCH_BITS : SEARCH_BITS;

    return walk->links_followed == 0 && (blobs->mode & needed) == needed;
}
