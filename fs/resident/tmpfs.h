/* The private tmpfs that holds resident files. It is mounted nowhere, and is reached only through
 * its descriptor. A complete file is named after its node's id; any other has no name, so a crash
 * leaves nothing of it.
 *
 * Pages that were passed through are never written again: a mapping may outlast any descriptor.
 * Threads: any.
 */
#ifndef RFS_FS_RESIDENT_TMPFS_H
#define RFS_FS_RESIDENT_TMPFS_H

#include "common/error.h"

/* Fails, with the cause and the fix, if this process cannot get huge pages in a tmpfs. */
int rfs_tmpfs_check_huge_pages(struct rfs_error *error);

/* Returns its descriptor. The kernel keeps it within `size` bytes. */
int rfs_tmpfs_create(uint64_t size, struct rfs_error *error);
/* Returns false while more than `size` is in use. */
bool rfs_tmpfs_resize(int tmpfs, uint64_t size);
/* The bytes in use, also by files that were unlinked and are still mapped. */
uint64_t rfs_tmpfs_used(int tmpfs);

/* These two return a descriptor, or -errno. A new file is writable, and has no pages yet. */
int rfs_tmpfs_create_file(int tmpfs, uint64_t size);
int rfs_tmpfs_open(int tmpfs, uint64_t id);
/* Names a file that is complete. Returns 0 or -errno. */
int rfs_tmpfs_link(int tmpfs, int fd, uint64_t id);
/* The pages are freed by whoever closes the file last, which takes milliseconds for each GiB. */
void rfs_tmpfs_unlink(int tmpfs, uint64_t id);
/* Visits the complete files. `visit` may unlink the one that it is given. */
void rfs_tmpfs_list(int tmpfs, void (*visit)(void *context, uint64_t id), void *context);

/* Whether the file is open or mapped through anything but this read-only descriptor. */
bool rfs_tmpfs_is_in_use(int fd);

#endif
