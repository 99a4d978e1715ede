/* The two files of one cached content: its data, and a record of sums for each extent.
 *
 * Threads: every call but the naming ones blocks, so none belongs on the loop's thread. Calls that
 *          change a content's files must not run at the same time.
 * Errors:  0 or -errno.
 */
#ifndef RFS_FS_CACHE_DISK_FILES_H
#define RFS_FS_CACHE_DISK_FILES_H

#include "common/checksum.h"

#include <errno.h>

enum { RFS_EXTENT_RECORD_SIZE = 160, RFS_DISK_BLOCK = 4096 };

struct rfs_cache_files {
    int directory; /* borrowed */
    uint64_t id;
    uint64_t size;
    int data; /* these two are -1 while closed */
    int sums;
    bool direct; /* `data` has O_DIRECT */
};

struct rfs_extent_record {
    uint32_t present;
    struct rfs_extent_sums sums;
};

enum rfs_cache_files_access {
    RFS_CACHE_FILES_READ,
    RFS_CACHE_FILES_CHANGE,
    RFS_CACHE_FILES_CREATE
};

/* Gives the descriptor O_DIRECT, and returns whether its filesystem really takes that. */
bool rfs_cache_files_bypass_page_cache(int fd);

static inline uint64_t rfs_disk_round(uint64_t bytes)
{
    return rfs_divide_up(bytes, RFS_DISK_BLOCK) * RFS_DISK_BLOCK;
}

/* Whether an error means that the process is short of something, and not that the files are bad. */
static inline bool rfs_cache_files_error_passes(int result)
{
    return result == -EMFILE || result == -ENFILE || result == -ENOMEM;
}

/* The id in the name of a data or sums file; 0 for any other name. */
uint64_t rfs_cache_files_parse_name(const char *name, bool *is_data);

/* Opens both files, or neither. Closing is allowed either way. */
int rfs_cache_files_open(struct rfs_cache_files *files, enum rfs_cache_files_access access);
void rfs_cache_files_close(struct rfs_cache_files *files);

/* These three need no open files. The first returns a descriptor of the data, without O_DIRECT. */
int rfs_cache_files_open_plain(const struct rfs_cache_files *files);
int rfs_cache_files_remove(const struct rfs_cache_files *files);
/* Allocated bytes of both files. */
uint64_t rfs_cache_files_measure(const struct rfs_cache_files *files);

/* A number that changes whenever the data file does; 0 if that is not of the right size. */
uint64_t rfs_cache_files_stamp(const struct rfs_cache_files *files);

/* Whether the open data file has lost its name. */
bool rfs_cache_files_are_removed(const struct rfs_cache_files *files);

/* Gives the data file the content's size. */
int rfs_cache_files_fit(const struct rfs_cache_files *files);

/* Keeps an extent out of the page cache where O_DIRECT does not. */
void rfs_cache_files_drop_pages(const struct rfs_cache_files *files, uint64_t extent);

/* Reads consecutive blocks of an extent to their place in `buffer`, where block 0 belongs. Returns
 * -ENODATA if the file ends before they do. */
int rfs_cache_files_read(const struct rfs_cache_files *files, uint64_t extent, uint32_t run,
                         void *buffer);

/* Reads the first run of the blocks, and throws the bytes away. */
int rfs_cache_files_try_read(const struct rfs_cache_files *files, uint64_t extent, uint32_t blocks);

/* Reads at most `limit` bytes of any file. The caller frees *data, which is NULL after a failure.
 */
int rfs_cache_files_read_whole(int fd, size_t limit, uint8_t **data, size_t *size);

/* A record that is missing, torn or somebody else's reads as one with no block present. */
int rfs_cache_files_get(const struct rfs_cache_files *files, uint64_t extent,
                        struct rfs_extent_record *record);
int rfs_cache_files_put(const struct rfs_cache_files *files, uint64_t extent,
                        const struct rfs_extent_record *record);

/* Fills in, for each extent that has blocks, its place in those of the arrays that are not NULL. */
int rfs_cache_files_scan(const struct rfs_cache_files *files, uint32_t *present,
                         struct rfs_hash *hashes);

/* Frees this extent and all that follow. */
int rfs_cache_files_cut(const struct rfs_cache_files *files, uint64_t extent);

#endif
