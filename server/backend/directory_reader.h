/* Reads a directory's names in the order of their hashes, from any position in that order.
 *
 * A listing takes many requests, and on some filesystems (overlayfs, many FUSE ones) an offset
 * means nothing to the next open. A hash does, so every name that stays is read exactly once.
 *
 * One pass over the directory collects a window of names, which is kept for the next request. That
 * only saves time: a window that was dropped is collected again. No descriptor is kept.
 *
 * Threads: any. A reader belongs to one thread, and its calls block.
 */
#ifndef RFS_SERVER_BACKEND_DIRECTORY_READER_H
#define RFS_SERVER_BACKEND_DIRECTORY_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

struct rfs_directory_entry {
    uint64_t position; /* names with equal hashes share one */
    uint8_t type;      /* DT_* */
    char name[];
};

struct rfs_directory_reader {
    int path_fd;
    struct rfs_name_window *window;
};

/* Borrows an O_PATH descriptor of the directory. `cookie` is 0, or from rfs_directory_reader_pause.
 * Returns 0 or -errno; finish the reader either way. */
int rfs_directory_reader_start(struct rfs_directory_reader *reader, int path_fd,
                               const struct stat *status, uint64_t cookie);
/* Returns 1 and an entry that lasts until the next call, 0 at the end, or -errno. */
int rfs_directory_reader_next(struct rfs_directory_reader *reader,
                              const struct rfs_directory_entry **entry);
/* Before the first call of the last: if the directory has at most `limit` names, calls `visit` for
 * each in the directory's own order until it returns false. Returns whether all were visited. */
bool rfs_directory_reader_visit_all(const struct rfs_directory_reader *reader, size_t limit,
                                    bool (*visit)(void *context,
                                                  const struct rfs_directory_entry *entry),
                                    void *context);
/* Keeps the window, and returns the cookie that resumes at `position`: that of the last entry. */
uint64_t rfs_directory_reader_pause(struct rfs_directory_reader *reader, uint64_t position);
void rfs_directory_reader_finish(struct rfs_directory_reader *reader);

#endif
