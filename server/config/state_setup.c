#include "server/config/state_setup.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE_US (3 * RFS_SECOND)

static struct rfs_state_setup *setup_of(struct rfs_work *work)
{
    return container_of(work, struct rfs_state_setup, work);
}

static void default_state_dir(char *path)
{
    const char *state_home = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (geteuid() != 0 && state_home && state_home[0] == '/')
        rfs_text_format(path, PATH_MAX, "%s/rdmafs", state_home);
    else if (geteuid() != 0 && home && home[0] == '/')
        rfs_text_format(path, PATH_MAX, "%s/.local/state/rdmafs", home);
    else
        rfs_text_format(path, PATH_MAX, "/var/lib/rdmafs");
}

/* One that was asked for must be usable, unless the server has begun to serve without it. */
static bool failure_is_fatal(const struct rfs_state_setup *setup)
{
    return setup->awaited && setup->config->settings.state_dir;
}

static void finish(struct rfs_state_setup *setup)
{
    setup->over = true;
    if (setup->error.code && !failure_is_fatal(setup))
        rfs_log("digests will not outlive this process: %s", setup->error.message);
    else if (!setup->awaited)
        rfs_log("the state directory %s answers, and is now used", setup->path);
}

static int check_apart(struct rfs_state_setup *setup)
{
    return rfs_exports_check_apart(&setup->config->exports, setup->path, setup->resolved,
                                   &setup->error);
}

static int fail_unusable(const char *path, int code, struct rfs_error *error)
{
    return rfs_fail_errno(error, RFS_IO, code, "cannot use the state directory %s", path);
}

static void make(struct rfs_work *work)
{
    struct rfs_state_setup *setup = setup_of(work);

    setup->result = rfs_make_directories(setup->path);
    if (setup->result == 0 &&
        (!realpath(setup->path, setup->resolved) || access(setup->path, W_OK)))
        setup->result = -errno;
}

/* A reload may have changed the exports since they were checked. */
static void made(struct rfs_work *work)
{
    struct rfs_state_setup *setup = setup_of(work);

    if (setup->result) {
        fail_unusable(setup->path, -setup->result, &setup->error);
    } else if (check_apart(setup) == 0) {
        setup->config->state_dir = setup->resolved;
        setup->use(setup, &setup->error);
    }
    finish(setup);
}

/* Resolves the nearest directory above a path that need not exist yet. */
static void resolve_nearest(struct rfs_work *work)
{
    struct rfs_state_setup *setup = setup_of(work);
    char existing[PATH_MAX];

    rfs_text_format(existing, sizeof(existing), "%s%s", setup->path[0] == '/' ? "/" : "./",
                    setup->path);
    while (!realpath(existing, setup->resolved)) {
        char *slash = strrchr(existing, '/');

        setup->resolved[0] = '\0';
        if (!slash)
            break;
        *slash = '\0';
    }
}

static void resolved(struct rfs_work *work)
{
    struct rfs_state_setup *setup = setup_of(work);

    if (setup->resolved[0] && check_apart(setup)) {
        finish(setup);
        return;
    }
    setup->work = (struct rfs_work){ .run = make, .done = made };
    rfs_workqueue_submit(setup->workqueue, &setup->work);
}

static void stop_waiting(struct rfs_timer *timer)
{
    struct rfs_state_setup *setup = container_of(timer, struct rfs_state_setup, patience);

    if (setup->over)
        return;
    setup->awaited = false;
    rfs_log("the state directory %s does not answer; digests are not kept until it does",
            setup->path);
}

int rfs_state_setup_run(struct rfs_state_setup *setup, struct rfs_loop *loop,
                        struct rfs_error *error)
{
    const char *given = setup->config->settings.state_dir;

    if (!given)
        default_state_dir(setup->path);
    else if (!rfs_text_format(setup->path, sizeof(setup->path), "%s", given))
        return fail_unusable(given, ENAMETOOLONG, error);
    setup->awaited = true;
    setup->work = (struct rfs_work){ .run = resolve_nearest, .done = resolved };
    rfs_workqueue_submit(setup->workqueue, &setup->work);
    setup->patience.fire = stop_waiting;
    rfs_timer_start(loop, &setup->patience, rfs_now_us() + PATIENCE_US);
    while (setup->awaited && !setup->over)
        rfs_loop_turn(loop);
    rfs_timer_stop(&setup->patience);
    if (!setup->error.code || !failure_is_fatal(setup))
        return 0;
    *error = setup->error;
    return -error->code;
}
