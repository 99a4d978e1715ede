#include "fs/cache/disk/files.h"

#include "common/codec.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ID_DIGITS = 16,
    SEAL_SIZE = 12,
    BODY_SIZE = RFS_EXTENT_RECORD_SIZE - SEAL_SIZE,
    SCAN_RECORDS = 128
};

static const char data_suffix[] = ".data";
static const char sums_suffix[] = ".sums";

struct name {
    char text[ID_DIGITS + sizeof(data_suffix)];
};

static struct name name_of(const struct rfs_cache_files *files, const char *suffix)
{
    struct name name;

    rfs_text_format(name.text, sizeof(name.text), "%016" PRIx64 "%s", files->id, suffix);
    return name;
}

uint64_t rfs_cache_files_parse_name(const char *name, bool *is_data)
{
    if (strspn(name, "0123456789abcdef") != ID_DIGITS)
        return 0;
    *is_data = strcmp(name + ID_DIGITS, data_suffix) == 0;
    if (!*is_data && strcmp(name + ID_DIGITS, sums_suffix) != 0)
        return 0;
    return strtoull(name, NULL, 16);
}

static int open_one(const struct rfs_cache_files *files, const char *suffix, int flags)
{
    int fd = openat(files->directory, name_of(files, suffix).text,
                    flags | O_CLOEXEC | O_NOFOLLOW | O_NOATIME, 0600);

    return fd < 0 ? -errno : fd;
}

/* An overlay accepts O_DIRECT whatever lies beneath it, and fails only the next call that reaches
 * the filesystem below. posix_fadvise is such a call. Where O_DIRECT is refused, it at least turns
 * read-ahead off. */
bool rfs_cache_files_bypass_page_cache(int fd)
{
    if (fcntl(fd, F_SETFL, O_DIRECT | O_NOATIME) == 0 &&
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM) == 0)
        return true;
    fcntl(fd, F_SETFL, O_NOATIME);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    return false;
}

int rfs_cache_files_open(struct rfs_cache_files *files, enum rfs_cache_files_access access)
{
    static const int flags[] = {
        [RFS_CACHE_FILES_READ] = O_RDONLY,
        [RFS_CACHE_FILES_CHANGE] = O_RDWR,
        [RFS_CACHE_FILES_CREATE] = O_RDWR | O_CREAT,
    };
    int fd = open_one(files, data_suffix, flags[access]);

    if (fd < 0)
        return fd;
    files->data = fd;
    files->direct = rfs_cache_files_bypass_page_cache(fd);
    fd = open_one(files, sums_suffix, flags[access]);
    if (fd < 0) {
        rfs_cache_files_close(files);
        return fd;
    }
    files->sums = fd;
    return 0;
}

void rfs_cache_files_close(struct rfs_cache_files *files)
{
    if (files->data >= 0)
        close(files->data);
    if (files->sums >= 0)
        close(files->sums);
    files->data = -1;
    files->sums = -1;
}

int rfs_cache_files_open_plain(const struct rfs_cache_files *files)
{
    return open_one(files, data_suffix, O_RDONLY);
}

static int remove_one(const struct rfs_cache_files *files, const char *suffix)
{
    if (unlinkat(files->directory, name_of(files, suffix).text, 0) && errno != ENOENT)
        return -errno;
    return 0;
}

int rfs_cache_files_remove(const struct rfs_cache_files *files)
{
    int sums = remove_one(files, sums_suffix);
    int data = remove_one(files, data_suffix);

    return data ? data : sums;
}

static uint64_t measure_one(const struct rfs_cache_files *files, const char *suffix)
{
    struct stat status;

    if (fstatat(files->directory, name_of(files, suffix).text, &status, AT_SYMLINK_NOFOLLOW))
        return 0;
    return (uint64_t)status.st_blocks * S_BLKSIZE;
}

uint64_t rfs_cache_files_measure(const struct rfs_cache_files *files)
{
    return measure_one(files, data_suffix) + measure_one(files, sums_suffix);
}

uint64_t rfs_cache_files_stamp(const struct rfs_cache_files *files)
{
    struct stat status;
    uint64_t changed;

    if (fstat(files->data, &status) || (uint64_t)status.st_size != files->size)
        return 0;
    changed = rfs_mix((uint64_t)status.st_ctim.tv_sec) + (uint64_t)status.st_ctim.tv_nsec;
    return rfs_mix(rfs_mix(changed) + status.st_ino) | 1;
}

bool rfs_cache_files_are_removed(const struct rfs_cache_files *files)
{
    struct stat status;

    return fstat(files->data, &status) == 0 && status.st_nlink == 0;
}

int rfs_cache_files_fit(const struct rfs_cache_files *files)
{
    /* Truncating waits for all I/O on the file, even when it changes nothing. */
    if (rfs_cache_files_stamp(files))
        return 0;
    return ftruncate(files->data, (off_t)files->size) ? -errno : 0;
}

void rfs_cache_files_drop_pages(const struct rfs_cache_files *files, uint64_t extent)
{
    off_t start = (off_t)(extent * RFS_EXTENT_SIZE);

    if (files->direct)
        return;
    sync_file_range(files->data, start, RFS_EXTENT_SIZE,
                    SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                        SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(files->data, start, RFS_EXTENT_SIZE, POSIX_FADV_DONTNEED);
}

int rfs_cache_files_read(const struct rfs_cache_files *files, uint64_t extent, uint32_t run,
                         void *buffer)
{
    size_t start = rfs_blocks_start(run);
    size_t needed = start + rfs_blocks_bytes(run, rfs_extent_length(files->size, extent));
    size_t end = files->direct ? rfs_disk_round(needed) : needed;

    while (start < needed) {
        ssize_t got = pread(files->data, (char *)buffer + start, end - start,
                            (off_t)(extent * RFS_EXTENT_SIZE + start));

        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return -errno;
        start += (size_t)got;
        /* A direct read stops inside a disk block only at the end of the file. */
        if (got == 0 || (files->direct && start % RFS_DISK_BLOCK))
            break;
    }
    return start < needed ? -ENODATA : 0;
}

int rfs_cache_files_try_read(const struct rfs_cache_files *files, uint64_t extent, uint32_t blocks)
{
    /* malloc would keep so much in the arena of each thread that has come here. */
    void *buffer =
        mmap(NULL, RFS_EXTENT_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int result;

    if (buffer == MAP_FAILED)
        return -ENOMEM;
    result = rfs_cache_files_read(files, extent, rfs_blocks_first_run(blocks), buffer);
    rfs_cache_files_drop_pages(files, extent);
    munmap(buffer, RFS_EXTENT_SIZE);
    return result;
}

int rfs_cache_files_read_whole(int fd, size_t limit, uint8_t **data, size_t *size)
{
    struct stat status;
    ssize_t got = 1;

    *data = NULL;
    *size = 0;
    if (fstat(fd, &status))
        return -errno;
    limit = rfs_min(limit, (uint64_t)status.st_size + 1);
    *data = malloc(limit);
    if (!*data)
        return -ENOMEM;
    /* A short read is not yet the end: it may have stopped at an error. */
    while (*size < limit && (got = pread(fd, *data + *size, limit - *size, (off_t)*size)) > 0)
        *size += (size_t)got;
    if (got >= 0)
        return 0;
    got = -errno;
    free(*data);
    *data = NULL;
    return (int)got;
}

static off_t record_offset(uint64_t extent)
{
    return (off_t)(extent * RFS_EXTENT_RECORD_SIZE);
}

/* The checksum covers the record's place too, so a record that is found elsewhere is rejected. */
static struct rfs_hash seal_of(const struct rfs_cache_files *files, uint64_t extent,
                               const uint8_t *body)
{
    uint8_t bytes[3 * sizeof(uint64_t) + BODY_SIZE];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    rfs_put_u64(&encoder, files->id);
    rfs_put_u64(&encoder, files->size);
    rfs_put_u64(&encoder, extent);
    rfs_put_bytes(&encoder, body, BODY_SIZE);
    return rfs_hash_of(bytes, sizeof(bytes));
}

static void decode(const struct rfs_cache_files *files, uint64_t extent, const uint8_t *bytes,
                   struct rfs_extent_record *record)
{
    struct rfs_decoder decoder = { .data = bytes, .left = BODY_SIZE };
    uint32_t possible = rfs_blocks_between(0, rfs_extent_length(files->size, extent));

    *record = (struct rfs_extent_record){ 0 };
    if (memcmp(seal_of(files, extent, bytes).bytes, bytes + BODY_SIZE, SEAL_SIZE) != 0)
        return;
    record->present = rfs_get_u32(&decoder) & possible;
    record->sums.hash = rfs_get_hash(&decoder);
    for (unsigned block = 0; block < RFS_EXTENT_BLOCKS; block++)
        record->sums.blocks[block] = rfs_get_u32(&decoder);
}

int rfs_cache_files_get(const struct rfs_cache_files *files, uint64_t extent,
                        struct rfs_extent_record *record)
{
    uint8_t bytes[RFS_EXTENT_RECORD_SIZE] = { 0 };
    int result = pread(files->sums, bytes, sizeof(bytes), record_offset(extent)) < 0 ? -errno : 0;

    decode(files, extent, bytes, record);
    return result;
}

int rfs_cache_files_put(const struct rfs_cache_files *files, uint64_t extent,
                        const struct rfs_extent_record *record)
{
    uint8_t bytes[RFS_EXTENT_RECORD_SIZE];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    ssize_t written;

    rfs_put_u32(&encoder, record->present);
    rfs_put_hash(&encoder, &record->sums.hash);
    for (unsigned block = 0; block < RFS_EXTENT_BLOCKS; block++)
        rfs_put_u32(&encoder, record->sums.blocks[block]);
    rfs_put_bytes(&encoder, seal_of(files, extent, bytes).bytes, SEAL_SIZE);
    written = pwrite(files->sums, bytes, sizeof(bytes), record_offset(extent));
    if (written < 0)
        return -errno;
    return written == sizeof(bytes) ? 0 : -ENOSPC;
}

/* The first extent from `extent` on whose record is not in a hole; UINT64_MAX if there is none. */
static uint64_t skip_hole(const struct rfs_cache_files *files, uint64_t extent)
{
    off_t offset = lseek(files->sums, record_offset(extent), SEEK_DATA);

    if (offset < 0)
        return errno == ENXIO ? UINT64_MAX : extent;
    return (uint64_t)offset / RFS_EXTENT_RECORD_SIZE;
}

int rfs_cache_files_scan(const struct rfs_cache_files *files, uint32_t *present,
                         struct rfs_hash *hashes)
{
    uint8_t bytes[SCAN_RECORDS][RFS_EXTENT_RECORD_SIZE];
    uint64_t count = rfs_extent_count(files->size);

    for (uint64_t first = skip_hole(files, 0); first < count;
         first = skip_hole(files, first + SCAN_RECORDS)) {
        ssize_t got = pread(files->sums, bytes, sizeof(bytes), record_offset(first));

        if (got < 0)
            return -errno;
        for (uint64_t i = 0; i < rfs_min((size_t)got / sizeof(bytes[0]), count - first); i++) {
            struct rfs_extent_record record;

            decode(files, first + i, bytes[i], &record);
            if (present && record.present)
                present[first + i] = record.present;
            if (hashes && record.present)
                hashes[first + i] = record.sums.hash;
        }
    }
    return 0;
}

int rfs_cache_files_cut(const struct rfs_cache_files *files, uint64_t extent)
{
    /* Unlike punching a hole, shrinking and growing again works on every filesystem. */
    if (ftruncate(files->sums, record_offset(extent)) ||
        ftruncate(files->data, (off_t)(extent * RFS_EXTENT_SIZE)))
        return -errno;
    return rfs_cache_files_fit(files);
}
