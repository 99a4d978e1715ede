/* Makes a tree a revision, and checks one that is there. The destination must be locked. */
#ifndef RFS_TOOLS_CTL_PUBLISH_REVISION_H
#define RFS_TOOLS_CTL_PUBLISH_REVISION_H

#include "tools/ctl/publish/destination.h"

/* Sees to it that the revision of an identified tree is there, whole and on the disk. One that is
 * there already is read, and replaced if it is damaged. Adds to *copied_bytes what took space. */
int rfs_revision_store(const struct rfs_destination *destination, const struct rfs_tree *source,
                       uint64_t *copied_bytes, struct rfs_error *error);

/* Makes the ordinary directory at the destination a revision, and the current one. An empty one is
 * removed instead. */
int rfs_revision_adopt(struct rfs_destination *destination, struct rfs_error *error);

/* Scans a revision into `tree`, which the caller frees whatever the result. Fails unless it has the
 * names and sizes that were published; its files are read only if it has no manifest. */
int rfs_revision_open(const struct rfs_destination *destination, const char *id,
                      struct rfs_tree *tree, struct rfs_error *error);
/* Flushes a revision to its disk, which the program that brought it may not have done. */
int rfs_revision_flush(const struct rfs_destination *destination, const struct rfs_tree *tree,
                       struct rfs_error *error);

#endif
