#include "server/admin/admin.h"

#include "common/text.h"

#include <unistd.h>

enum { ADMIN_THREADS = 8 };

static void run_stats(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)request;
    rfs_control_reply(call, rfs_admin_stats(context));
}

static void run_activity(void *context, struct rfs_control_call *call, json_t *request)
{
    (void)request;
    rfs_control_reply(call, rfs_admin_activity(context));
}

static void run_reload(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_admin *admin = context;

    (void)request;
    rfs_reload_start(&admin->reloader, call);
}

static void run_drain(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_admin *admin = context;

    rfs_drainer_run(&admin->drainer, call, request);
}

static const struct rfs_control_command commands[] = {
    { "stats", run_stats },   { "activity", run_activity }, { "prepare", rfs_admin_prepare },
    { "reload", run_reload }, { "drain", run_drain },       { 0 },
};

static json_t *stats_of(void *admin)
{
    return rfs_admin_stats(admin);
}

int rfs_admin_start(struct rfs_admin *admin, struct rfs_workqueue *setup_workqueue,
                    struct rfs_error *error)
{
    struct rfs_loop *loop = admin->context->loop;
    const struct rfs_server_settings *settings = &admin->config->settings;
    struct rfs_exporter_settings metrics = { .address = settings->metrics,
                                             .prefix = "rdmafs_server_",
                                             .table = rfs_server_metrics,
                                             .stats = stats_of,
                                             .context = admin };
    char name[40];
    int result = rfs_workqueue_create(loop, "admin", ADMIN_THREADS, &admin->workqueue);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a thread");
    admin->reloader = (struct rfs_reloader){ .loop = loop,
                                             .workqueue = setup_workqueue,
                                             .files = admin->files,
                                             .relays = admin->relays,
                                             .config = admin->config,
                                             .sessions = admin->sessions };
    rfs_drainer_init(&admin->drainer, admin->sessions);
    admin->started_us = rfs_now_us();
    rfs_text_format(name, sizeof(name), "server-%d", getpid());
    if (rfs_control_start(loop, settings->control, name, commands, admin, &admin->control, error))
        return -error->code;
    return rfs_exporter_create(loop, &metrics, &admin->exporter, error);
}
