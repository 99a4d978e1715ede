/* The "prepare" command: computes one file's digest now, and answers when it is stored. */
#include "server/admin/admin.h"

#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct preparation {
    struct rfs_admin *admin;
    struct rfs_control_call *call;
    struct rfs_work work;
    struct rfs_digest_waiter waiter;
    struct rfs_version *version;
    struct rfs_error error;
    struct rfs_export *export;
    char path[PATH_MAX];
    char resolved[PATH_MAX];
};

static void resolve(struct rfs_work *work)
{
    struct preparation *preparation = container_of(work, struct preparation, work);

    if (!realpath(preparation->path, preparation->resolved))
        rfs_fail_errno(&preparation->error, RFS_IO, errno, "%s", preparation->path);
}

static void open_file(struct rfs_work *work)
{
    struct preparation *preparation = container_of(work, struct preparation, work);
    char top[] = ".";
    const struct rfs_root root = { .export = preparation->export, .below = top };
    const char *below = rfs_path_below(root.export->directory, preparation->resolved);

    rfs_version_open(preparation->admin->context->versions, &root, below + (*below == '/'),
                     &preparation->version, &preparation->error);
}

static void finish(struct rfs_digest_waiter *waiter, const struct rfs_error *error)
{
    struct preparation *preparation = container_of(waiter, struct preparation, waiter);
    struct rfs_version *version = preparation->version;

    if (error)
        rfs_control_refuse(preparation->call, error);
    else
        rfs_control_reply(preparation->call,
                          json_pack("{s:s, s:o}", "digest",
                                    rfs_hash_text(&version->record.digest).text, "size",
                                    rfs_count_json(version->record.size)));
    if (version)
        rfs_version_put(version);
    if (preparation->export)
        rfs_export_put(preparation->export);
    free(preparation);
}

static void opened(struct rfs_work *work)
{
    struct preparation *preparation = container_of(work, struct preparation, work);

    if (preparation->version) {
        preparation->version = rfs_version_share(preparation->version);
        if (rfs_digester_want(preparation->admin->context->digester, preparation->version,
                              &preparation->waiter) == 0)
            return;
        rfs_fail_memory(&preparation->error);
    }
    finish(&preparation->waiter, &preparation->error);
}

static void resolved(struct rfs_work *work)
{
    struct preparation *preparation = container_of(work, struct preparation, work);
    struct rfs_admin *admin = preparation->admin;
    struct rfs_export *export = rfs_exports_holding(&admin->config->exports, preparation->resolved);

    if (!preparation->error.code && !export)
        rfs_fail(&preparation->error, RFS_REQUEST, EINVAL, "%s is in none of this server's exports",
                 preparation->resolved);
    if (preparation->error.code) {
        finish(&preparation->waiter, &preparation->error);
        return;
    }
    preparation->export = rfs_export_get(export);
    *work = (struct rfs_work){ .run = open_file, .done = opened };
    rfs_workqueue_submit(admin->workqueue, work);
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
    preparation->work = (struct rfs_work){ .run = resolve, .done = resolved };
    preparation->waiter.done = finish;
    if (rfs_json_get_path(request, "path", preparation->path) && preparation->path[0] == '/') {
        rfs_workqueue_submit(preparation->admin->workqueue, &preparation->work);
        return;
    }
    rfs_fail(&error, RFS_REQUEST, EINVAL,
             "prepare needs \"path\": the absolute path of a file in an export");
    finish(&preparation->waiter, &error);
}
