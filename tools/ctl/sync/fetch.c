/* Stages each file of the source that keeps no local inode: from the servers, or from a local file
 * with the same bytes. */
#include "tools/ctl/sync/sync.h"

#include "common/clock.h"
#include "common/units.h"
#include "tools/ctl/compare/digest.h"
#include "tools/ctl/copy/staging.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Removes the staged files that are not among the keys of `wanted`. Returns the bytes that the
 * others take. */
static uint64_t prune_staging(int staging, const json_t *wanted)
{
    const size_t length = sizeof(struct rfs_hash_text) - 1;
    DIR *entries = fdopendir(openat(staging, ".", RFS_DIRECTORY_FLAGS));
    uint64_t bytes = 0;
    struct stat status;

    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (strlen(entry->d_name) < length)
            continue;
        if (!json_object_getn(wanted, entry->d_name, length))
            unlinkat(staging, entry->d_name, 0);
        else if (fstatat(staging, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            bytes += (uint64_t)status.st_blocks * 512;
    }
    if (entries)
        closedir(entries);
    return bytes;
}

/* Fails at once where the downloads would fill the disk. */
static int make_room(const struct rfs_sync_attempt *attempt, const struct rfs_sync_volume *volume,
                     struct rfs_error *error)
{
    json_t *wanted = json_object();
    uint64_t needed = 0;
    struct statvfs space;
    uint64_t available;

    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        if (file->volume != volume || file->match)
            continue;
        needed += file->entry->size;
        json_object_set_new_nocheck(wanted, rfs_download_name(file->entry->path).text, json_true());
    }
    attempt->progress->bytes += needed;
    needed -= rfs_min(needed, prune_staging(volume->staging, wanted));
    json_decref(wanted);
    if (fstatvfs(volume->staging, &space) || space.f_blocks == 0)
        return 0;
    available = space.f_bavail * space.f_frsize;
    if (needed <= available)
        return 0;
    return rfs_fail_errno(error, RFS_IO, ENOSPC, "%s needs %s more, and has %s free",
                          rfs_join_path(attempt->destination, volume->path).text,
                          rfs_size_text(needed).text, rfs_size_text(available).text);
}

static int download(struct rfs_sync_attempt *attempt, struct rfs_sync_file *file,
                    struct rfs_error *error)
{
    const struct rfs_entry *entry = file->entry;
    struct rfs_joined_path remote = rfs_join_path(attempt->reader->location->path, entry->path);
    struct rdmafs_attributes fetched = { .size = entry->size };
    struct rfs_hash digest;
    int result;

    if (!attempt->reader->results &&
        rfs_copy_reader_add_ring(attempt->reader, RFS_COPY_READER_RING_SIZE, error))
        return -error->code;
    result = rfs_download(&(struct rfs_download_job){ attempt->reader, attempt->progress,
                                                      file->volume->staging, remote.text,
                                                      entry->path, &fetched },
                          error);
    if (result == 0 && memcmp(fetched.version, entry->version.bytes, sizeof(fetched.version)) != 0)
        result = -ESTALE;
    if (rfs_listed_file_changed(result))
        return rfs_check_listed(result, entry, error);
    if (result)
        return result;
    attempt->counts.fetched_files++;
    memcpy(digest.bytes, fetched.digest, sizeof(digest.bytes));
    rfs_sync_note_digest(attempt, file, digest);
    return 0;
}

/* copy_file_range shares the blocks where the filesystem can, but does not cross filesystems. */
static int copy_bytes(int from, int to, uint64_t size)
{
    while (size) {
        size_t length = rfs_min(size, RFS_GIB);
        ssize_t copied = copy_file_range(from, NULL, to, NULL, length, 0);

        if (copied < 0)
            copied = sendfile(to, from, NULL, length);
        if (copied <= 0)
            return copied ? -errno : -EAGAIN;
        size -= (uint64_t)copied;
    }
    return 0;
}

static int copy_match(const struct rfs_sync_attempt *attempt, const struct rfs_sync_file *file,
                      struct rfs_error *error)
{
    int from = rfs_sync_open_local(attempt->root, file->match->entry, error);
    int result;
    int to;

    if (from < 0)
        return from;
    to = openat(file->volume->staging, rfs_download_name(file->entry->path).text,
                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    result = to < 0 ? -errno : copy_bytes(from, to, file->entry->size);
    if (to >= 0 && close(to) && result == 0)
        result = -errno;
    close(from);
    return result ? rfs_fail_errno(error, RFS_IO, -result, "cannot write %s", file->entry->path)
                  : 0;
}

int rfs_sync_fetch(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    struct rfs_copy_progress *progress = attempt->progress;
    int result;

    progress->bytes = progress->done_bytes = progress->resumed_bytes = 0;
    RFS_LIST_EACH (&attempt->volumes, volume, struct rfs_sync_volume, in_attempt) {
        if (volume->staging >= 0 && make_room(attempt, volume, error))
            return -error->code;
    }
    if (!progress->started_us)
        progress->started_us = rfs_now_us();
    result = rfs_sync_fetch_small_files(attempt, error);
    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        if (result || file->keeps_match)
            continue;
        if (file->match)
            result = copy_match(attempt, file, error);
        else if (file->entry->size > RFS_SYNC_SMALL_FILE)
            result = download(attempt, file, error);
    }
    rfs_copy_progress_clear(progress);
    return result;
}
