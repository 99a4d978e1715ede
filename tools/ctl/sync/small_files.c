/* Fetches small files. Their time goes to round trips and flushes, so several are fetched at once,
 * each in one read, and the disk is flushed once for all before they are used. They have no resume
 * marks: a staged one is kept if it has the right digest. */
#include "tools/ctl/sync/sync.h"

#include "tools/ctl/compare/digest.h"
#include "tools/ctl/compare/parallel.h"
#include "tools/ctl/core/files.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct batch {
    struct rfs_sync_attempt *attempt;
    struct rfs_sync_file **files;
    pthread_mutex_t lock; /* guards the attempt's progress and counts */
};

static bool is_staged(const struct rfs_sync_file *file, const char *name)
{
    int fd = rfs_hash_known(&file->digest)
                 ? openat(file->volume->staging, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)
                 : -1;
    struct rfs_hash digest;
    struct stat status;
    bool is_whole = fd >= 0 && fstat(fd, &status) == 0 &&
                    (uint64_t)status.st_size == file->entry->size &&
                    rfs_digest_read_local(fd, file->entry->size, -1, &digest) == 0;

    if (fd >= 0)
        close(fd);
    return is_whole && rfs_hash_equal(&digest, &file->digest);
}

static int read_whole(const struct rfs_sync_attempt *attempt, struct rfs_sync_file *file,
                      void *bytes, struct rfs_error *error)
{
    const struct rfs_copy_reader *reader = attempt->reader;
    struct rdmafs_file *remote;
    int64_t result;

    if (rfs_open_listed(reader->client, reader->location->path, file->entry, &remote, error))
        return -error->code;
    result = rdmafs_pread(remote, bytes, file->entry->size, 0);
    if (result >= 0)
        rfs_sync_note_digest(attempt, file, rfs_digest_if_known(remote));
    rdmafs_close(remote);
    return result < 0 ? rfs_check_listed((int)result, file->entry, error) : 0;
}

static int write_whole(const struct rfs_sync_file *file, const char *name, const char *bytes,
                       struct rfs_error *error)
{
    int staging = file->volume->staging;
    int fd = unlinkat(staging, name, 0) && errno != ENOENT
                 ? -1
                 : openat(staging, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int code = fd < 0 ? errno : -rfs_write_all(fd, bytes, file->entry->size);

    if (fd >= 0 && close(fd) && code == 0)
        code = errno;
    return code ? rfs_fail_errno(error, RFS_IO, code, "cannot write %s", file->entry->path) : 0;
}

static int fetch(void *context, size_t index, struct rfs_error *error)
{
    struct batch *batch = context;
    struct rfs_copy_progress *progress = batch->attempt->progress;
    struct rfs_sync_file *file = batch->files[index];
    struct rfs_hash_text name = rfs_download_name(file->entry->path);
    uint64_t size = file->entry->size;
    bool is_resumed = is_staged(file, name.text);

    if (!is_resumed) {
        char *bytes = malloc(size + 1);
        int result = bytes ? 0 : rfs_fail_memory(error);

        if (result == 0 && size)
            result = read_whole(batch->attempt, file, bytes, error);
        if (result == 0)
            result = write_whole(file, name.text, bytes, error);
        free(bytes);
        if (result)
            return result;
    }
    pthread_mutex_lock(&batch->lock);
    batch->attempt->counts.fetched_files++;
    progress->done_bytes += size;
    *(is_resumed ? &progress->resumed_bytes : &progress->fetched_bytes) += size;
    rfs_copy_progress_show(progress);
    pthread_mutex_unlock(&batch->lock);
    return 0;
}

int rfs_sync_fetch_small_files(struct rfs_sync_attempt *attempt, struct rfs_error *error)
{
    struct batch batch = { .attempt = attempt, .lock = PTHREAD_MUTEX_INITIALIZER };
    size_t count = 0;
    int result;

    batch.files = calloc(attempt->counts.files + 1, sizeof(struct rfs_sync_file *));
    if (!batch.files)
        return rfs_fail_memory(error);
    RFS_LIST_EACH (&attempt->source_files, file, struct rfs_sync_file, in_attempt) {
        if (!file->match && file->entry->size <= RFS_SYNC_SMALL_FILE)
            batch.files[count++] = file;
    }
    result = rfs_parallel_run(count, fetch, &batch, error);
    free(batch.files);
    return result;
}
