/* Beside the data, NAME.mark says how many of its bytes are safe on the disk, and of which version.
 * The mark never says more than is true: data is synced before it advances, and it is gone for good
 * before data is overwritten.
 */
#include "tools/ctl/copy/download.h"

#include "common/clock.h"
#include "common/codec.h"
#include "common/log.h"
#include "common/text.h"
#include "common/units.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARK_MAGIC "RDMAFSG1" /* its last character is the format's version */
#define MARK_SIZE (8 + 3 * sizeof(struct rfs_hash) + 8)
#define MARK_EVERY_US RFS_SECOND

struct identity {
    struct rfs_hash version;
    struct rfs_hash digest;
};

struct download {
    struct rfs_download_job job;
    struct rdmafs_file *file;
    char mark_name[sizeof(struct rfs_hash_text) + 8];
    int fd;
    uint64_t offset;
    /* Bytes from an earlier run, and the version that they belong to. The library knows nothing
     * of them, so after a failover the new replica has not proved that it has the same bytes. */
    uint64_t inherited_bytes;
    struct identity inherited;
    uint64_t marked_us;
};

struct rfs_hash_text rfs_download_name(const char *local)
{
    struct rfs_hash hash = rfs_hash_of(local, strlen(local));

    return rfs_hash_text(&hash);
}

static int fail_to_write(const struct download *download, int code, struct rfs_error *error)
{
    return rfs_fail_errno(error, RFS_IO, code, "cannot write %s", download->job.local);
}

static int identify(struct download *download, struct identity *identity, struct rfs_error *error)
{
    struct rdmafs_attributes *attributes = download->job.attributes;

    if (rfs_copy_reader_check(rdmafs_fstat(download->file, attributes, sizeof(*attributes)), error))
        return -error->code;
    memcpy(identity->version.bytes, attributes->version, sizeof(identity->version.bytes));
    memcpy(identity->digest.bytes, attributes->digest, sizeof(identity->digest.bytes));
    return 0;
}

static bool is_same(const struct identity *a, const struct identity *b)
{
    if (rfs_hash_known(&a->digest) && rfs_hash_known(&b->digest))
        return rfs_hash_equal(&a->digest, &b->digest);
    return rfs_hash_equal(&a->version, &b->version);
}

static int write_mark(struct download *download, const struct identity *identity)
{
    int fd = openat(download->job.staging, download->mark_name,
                    O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    uint8_t bytes[MARK_SIZE];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rfs_hash check;
    int result;

    if (fd < 0)
        return -errno;
    rfs_put_bytes(&encoder, MARK_MAGIC, strlen(MARK_MAGIC));
    rfs_put_hash(&encoder, &identity->version);
    rfs_put_hash(&encoder, &identity->digest);
    rfs_put_u64(&encoder, download->offset);
    check = rfs_hash_of(bytes, encoder.used);
    rfs_put_hash(&encoder, &check);
    result = write(fd, bytes, sizeof(bytes)) < 0 ? -errno : 0;
    close(fd);
    return result;
}

/* Returns how many bytes the mark says are safe: 0 if it is missing, torn or of another format. */
static uint64_t read_mark(const struct download *download, struct identity *identity)
{
    int fd = openat(download->job.staging, download->mark_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    uint8_t bytes[MARK_SIZE] = { 0 };
    struct rfs_decoder decoder = { .data = bytes + strlen(MARK_MAGIC),
                                   .left = sizeof(bytes) - strlen(MARK_MAGIC) };
    bool whole = fd >= 0 && read(fd, bytes, sizeof(bytes)) == sizeof(bytes);
    struct rfs_hash check = rfs_hash_of(bytes, sizeof(bytes) - sizeof(check));
    struct rfs_hash stored;
    uint64_t count;

    if (fd >= 0)
        close(fd);
    identity->version = rfs_get_hash(&decoder);
    identity->digest = rfs_get_hash(&decoder);
    count = rfs_get_u64(&decoder);
    stored = rfs_get_hash(&decoder);
    if (!whole || memcmp(bytes, MARK_MAGIC, strlen(MARK_MAGIC)) != 0)
        return 0;
    return rfs_hash_equal(&check, &stored) ? count : 0;
}

/* Allocates the whole file first, so that a disk that is too small fails at once and is not left
 * full. */
static int make_room(int fd, off_t size)
{
    int result = ftruncate(fd, 0) ? -errno : 0;

    if (result == 0 && size && fallocate(fd, 0, 0, size) && errno != EOPNOTSUPP)
        result = -errno;
    if (ftruncate(fd, result ? 0 : size) && result == 0)
        result = -errno;
    return result;
}

static int start_afresh(struct download *download, struct rfs_error *error)
{
    struct rfs_copy_progress *progress = download->job.progress;
    uint64_t size = download->job.attributes->size;
    int result;

    progress->done_bytes -= download->offset;
    progress->resumed_bytes -= download->inherited_bytes;
    download->offset = 0;
    download->inherited_bytes = 0;
    if (unlinkat(download->job.staging, download->mark_name, 0) ? errno != ENOENT
                                                                : fsync(download->job.staging))
        return fail_to_write(download, errno, error);
    result = make_room(download->fd, (off_t)size);
    if (result)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot make room for %s (%s)",
                              download->job.local, rfs_size_text(size).text);
    return rfs_copy_reader_start(download->job.reader, download->file, 0, false, error);
}

static int start_again(struct download *download, struct rfs_error *error)
{
    rfs_log("%s: what was fetched before may be of another version, so it starts again",
            download->job.local);
    return start_afresh(download, error);
}

static int start(struct download *download, struct rfs_error *error)
{
    struct rfs_copy_progress *progress = download->job.progress;
    const struct rdmafs_attributes *attributes = download->job.attributes;
    uint64_t planned_size = attributes->size;
    struct identity marked;
    uint64_t count = read_mark(download, &marked);
    struct stat local;

    if (identify(download, &download->inherited, error))
        return -error->code;
    progress->bytes += attributes->size - planned_size;
    if (count && !is_same(&marked, &download->inherited))
        return start_again(download, error);
    if (count == 0 || count > attributes->size || fstat(download->fd, &local) ||
        (uint64_t)local.st_size != attributes->size)
        return start_afresh(download, error);
    if (!rfs_hash_known(&download->inherited.digest))
        download->inherited.digest = marked.digest;
    download->offset = count;
    download->inherited_bytes = count;
    progress->done_bytes += count;
    progress->resumed_bytes += count;
    return rfs_copy_reader_start(download->job.reader, download->file, count, false, error);
}

static int mark(struct download *download, struct rfs_error *error)
{
    struct identity now;
    int result;

    if (identify(download, &now, error))
        return -error->code;
    if (download->inherited_bytes && !is_same(&download->inherited, &now))
        return start_again(download, error);
    result = fdatasync(download->fd) ? -errno : write_mark(download, &now);
    download->marked_us = rfs_now_us();
    return result ? fail_to_write(download, -result, error) : 0;
}

static int store(struct download *download, struct iovec bytes, struct rfs_error *error)
{
    off_t start = (off_t)download->offset;

    for (size_t done = 0; done < bytes.iov_len;) {
        ssize_t written = pwrite(download->fd, (char *)bytes.iov_base + done, bytes.iov_len - done,
                                 start + (off_t)done);

        if (written <= 0)
            return fail_to_write(download, written ? errno : EIO, error);
        done += (size_t)written;
    }
    /* Starts writeback now, so that it overlaps the download and the next mark's sync has little
     * to wait for. */
    sync_file_range(download->fd, start, (off_t)bytes.iov_len, SYNC_FILE_RANGE_WRITE);
    download->offset += bytes.iov_len;
    download->job.progress->done_bytes += bytes.iov_len;
    download->job.progress->fetched_bytes += bytes.iov_len;
    rfs_copy_progress_show(download->job.progress);
    return 0;
}

static bool is_whole(const struct download *download)
{
    return download->offset == download->job.attributes->size;
}

/* Writing a mark, even the last one, may restart the file from its beginning. */
static int copy(struct download *download, struct rfs_error *error)
{
    struct rfs_error ignored;
    struct iovec bytes;

    while (!is_whole(download)) {
        if (rfs_copy_reader_next(download->job.reader, &bytes, error)) {
            mark(download, &ignored);
            return -error->code;
        }
        if (store(download, bytes, error))
            return -error->code;
        if ((is_whole(download) || rfs_now_us() - download->marked_us >= MARK_EVERY_US) &&
            mark(download, error))
            return -error->code;
    }
    return 0;
}

static int open_staged(int staging, const char *name)
{
    const int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(staging, name, flags, 0600);

    /* A run that failed at the very end has already given the file its final mode, which may be
     * read-only. */
    if (fd < 0 && errno == EACCES && fchmodat(staging, name, 0600, 0) == 0)
        fd = openat(staging, name, flags, 0600);
    return fd;
}

int rfs_download(const struct rfs_download_job *job, struct rfs_error *error)
{
    struct rfs_hash_text name = rfs_download_name(job->local);
    struct download download = { .job = *job, .marked_us = rfs_now_us() };
    int result = rdmafs_open(job->reader->client, job->remote, 0, &download.file);

    if (rfs_copy_reader_check(result, error))
        return result;
    rfs_text_format(download.mark_name, sizeof(download.mark_name), "%s.mark", name.text);
    download.fd = open_staged(job->staging, name.text);
    if (download.fd < 0)
        result = fail_to_write(&download, errno, error);
    else if (start(&download, error) || copy(&download, error))
        result = -error->code;
    if (download.fd >= 0 && close(download.fd) && result == 0)
        result = fail_to_write(&download, errno, error);
    rdmafs_close(download.file);
    return result;
}
