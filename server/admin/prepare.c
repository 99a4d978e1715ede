/* The "prepare" command: computes one file's digest now, and answers when it is stored. */
#include "server/admin/admin.h"

#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct preparation {
    struct rfs_admin *admin;
    struct rfs_control_call *call;
    struct rfs_work work;
    struct rfs_disk_job job;
    struct rfs_digest_waiter waiter;
    struct rfs_local_file *file;
    struct rfs_error error;
    struct rfs_export *export;
    char path[PATH_MAX];
    char resolved[PATH_MAX];
};

static void resolve(struct preparation *preparation)
{
    if (!realpath(preparation->path, preparation->resolved))
        rfs_fail_errno(&preparation->error, RFS_IO, errno, "%s", preparation->path);
}

static void resolve_elsewhere(struct rfs_work *work)
{
    resolve(container_of(work, struct preparation, work));
}

/* What the path has after the export's directory, as it is spelled; NULL if it is not under it. */
static const char *spelled_below(const struct rfs_export *export, const char *path)
{
    const char *below = rfs_path_below(export->directory, path);

    return below ? below : rfs_path_below(export->typed, path);
}

/* The path is first found as a client's would be, so that the job waits on the disk that it needs.
 */
static void resolve_in_export(struct rfs_disk_job *job)
{
    struct preparation *preparation = container_of(job, struct preparation, job);
    char top[] = ".";
    const struct rfs_root root = { .export = preparation->export,
                                   .below = top,
                                   .follows_symlinks = true };
    struct rfs_error ignored;
    struct stat status;
    int fd = rfs_root_find(&root, spelled_below(root.export, preparation->path), &status, &ignored);

    if (fd >= 0)
        close(fd);
    if (!job->awaited)
        resolve(preparation);
}

static void open_file(struct rfs_disk_job *job)
{
    struct preparation *preparation = container_of(job, struct preparation, job);
    char top[] = ".";
    const struct rfs_root root = { .export = preparation->export, .below = top };
    const char *below = rfs_path_below(root.export->directory, preparation->resolved);

    rfs_local_file_open(&root, below + (*below == '/'), &preparation->file, &preparation->error);
}

static void finish(struct rfs_digest_waiter *waiter, const struct rfs_error *error)
{
    struct preparation *preparation = container_of(waiter, struct preparation, waiter);
    struct rfs_local_file *file = preparation->file;

    if (error)
        rfs_control_refuse(preparation->call, error);
    else
        rfs_control_reply(preparation->call, json_pack("{s:s, s:o}", "digest",
                                                       rfs_hash_text(&file->record.digest).text,
                                                       "size", rfs_count_json(file->record.size)));
    if (file)
        rfs_version_put(&file->version);
    if (preparation->export)
        rfs_export_put(preparation->export);
    free(preparation);
}

static void fail_queue_full(struct preparation *preparation)
{
    rfs_fail(&preparation->error, RFS_CAPACITY, EAGAIN,
             "too many commands are waiting for the disk of %s; see 'rdmafsctl status'",
             preparation->path);
}

static void submit(struct preparation *preparation, struct rfs_export *export,
                   struct rfs_disk_job job)
{
    struct rfs_export *before = preparation->export;

    preparation->export = rfs_export_get(export);
    if (before)
        rfs_export_put(before);
    preparation->job = job;
    if (!rfs_disk_queue_is_full(&export->queue)) {
        rfs_disk_queue_submit(&export->queue, &preparation->job);
        return;
    }
    fail_queue_full(preparation);
    finish(&preparation->waiter, &preparation->error);
}

static void opened(struct rfs_disk_job *job, int refusal)
{
    struct preparation *preparation = container_of(job, struct preparation, job);

    if (refusal)
        fail_queue_full(preparation);
    if (preparation->file) {
        preparation->file = rfs_local_file_share(preparation->file);
        if (rfs_digester_want(preparation->admin->files->digester, preparation->file,
                              &preparation->waiter) == 0)
            return;
        rfs_fail_memory(&preparation->error);
    }
    finish(&preparation->waiter, &preparation->error);
}

static void resolved(struct preparation *preparation)
{
    struct rfs_admin *admin = preparation->admin;
    struct rfs_export *export = rfs_exports_holding(&admin->config->exports, preparation->resolved);

    if (!preparation->error.code && !export)
        rfs_fail(&preparation->error, RFS_REQUEST, EINVAL,
                 "%s is in none of this server's exports%s", preparation->resolved,
                 admin->config->settings.relays.count
                     ? "; a relay passes on its origin's digests, so prepare the files there"
                     : "");
    if (preparation->error.code) {
        finish(&preparation->waiter, &preparation->error);
        return;
    }
    submit(preparation, export, (struct rfs_disk_job){ .run = open_file, .done = opened });
}

static void resolved_elsewhere(struct rfs_work *work)
{
    resolved(container_of(work, struct preparation, work));
}

static void resolved_in_export(struct rfs_disk_job *job, int refusal)
{
    struct preparation *preparation = container_of(job, struct preparation, job);

    if (refusal)
        fail_queue_full(preparation);
    resolved(preparation);
}

static void start(struct preparation *preparation)
{
    const struct rfs_exports *exports = &preparation->admin->config->exports;

    for (size_t i = 0; i < exports->count; i++) {
        if (exports->each[i]->directory && spelled_below(exports->each[i], preparation->path)) {
            submit(preparation, exports->each[i],
                   (struct rfs_disk_job){ .run = resolve_in_export, .done = resolved_in_export });
            return;
        }
    }
    preparation->work = (struct rfs_work){ .run = resolve_elsewhere, .done = resolved_elsewhere };
    rfs_workqueue_submit(preparation->admin->workqueue, &preparation->work);
}

void rfs_admin_prepare(void *admin, struct rfs_control_call *call, json_t *request)
{
    struct preparation *preparation = calloc(1, sizeof(*preparation));
    struct rfs_error error;

    if (!preparation) {
        rfs_fail_memory(&error);
        rfs_control_refuse(call, &error);
        return;
    }
    preparation->admin = admin;
    preparation->call = call;
    preparation->waiter.done = finish;
    if (rfs_json_get_path(request, "path", preparation->path) && preparation->path[0] == '/') {
        start(preparation);
        return;
    }
    rfs_fail(&error, RFS_REQUEST, EINVAL,
             "prepare needs \"path\": the absolute path of a file in an export");
    finish(&preparation->waiter, &error);
}
