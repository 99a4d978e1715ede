#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "fs/mount/background.h"
#include "fs/mount/helper.h"
#include "fs/mount/mount.h"
#include "fs/mount/mountpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static struct rfs_mount_settings settings;
static struct rfs_mount mount = { .settings = &settings };

static void caught(struct rfs_signals *signals, int number)
{
    (void)signals;
    (void)number;
    mount.stopping = true;
}

/* The daemon leaves its working directory. `absolute` has PATH_MAX bytes. */
static void anchor_path(const char **path, char *absolute)
{
    char directory[PATH_MAX];

    if (*path && (*path)[0] != '/' && getcwd(directory, sizeof(directory)) &&
        rfs_text_format(absolute, PATH_MAX, "%s/%s", directory, *path))
        *path = absolute;
}

static int start(struct rfs_error *error)
{
    char name[40];

    rfs_text_format(name, sizeof(name), "mount-%d", getpid());
    if (rfs_client_create(mount.loop, &settings.client, &mount.client, error) ||
        rfs_client_connect(mount.client, &mount.stopping, error))
        return -error->code;
    if (rfs_control_start(mount.loop, settings.control, name, rfs_mount_commands, &mount,
                          &mount.control, error) ||
        rfs_mount_start_metrics(&mount, error))
        return -error->code;
    return rfs_mount_start(&mount, error);
}

/* The control socket goes last, so that whoever watches it knows when all is done. */
static void stop(void)
{
    rfs_exporter_destroy(mount.exporter);
    mount.exporter = NULL;
    rfs_mount_stop(&mount);
    if (mount.client)
        rfs_client_destroy(mount.client);
    if (mount.control)
        rfs_control_destroy(mount.control);
}

static int run(int ready_fd, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, 0 };
    struct rfs_signals signals = { .caught = caught };
    int result = rfs_loop_create(&mount.loop);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    result = rfs_signals_start(&signals, mount.loop, numbers);
    result = result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch signals")
                    : start(error);
    if (result == 0 && ready_fd >= 0)
        rfs_background_ready(ready_fd);
    while (result == 0 && !mount.stopping)
        rfs_loop_turn(mount.loop);
    stop();
    rfs_signals_stop(&signals, mount.loop);
    rfs_loop_destroy(mount.loop);
    return result;
}

static int launch(struct rfs_error *error)
{
    static char control[PATH_MAX];
    static char cache_dir[PATH_MAX];
    int ready_fd = -1;

    anchor_path(&settings.control, control);
    anchor_path(&settings.client.cache_dir, cache_dir);
    rfs_process_descriptors();
    if (rfs_mountpoint_prepare(settings.mountpoint, mount.mountpoint, error))
        return -error->code;
    if (!settings.foreground) {
        ready_fd = rfs_background_fork(error);
        if (ready_fd < 0)
            return ready_fd;
    }
    return run(ready_fd, error);
}

int main(int count, char **arguments)
{
    struct rfs_error error;
    int status = 0;

    if (rfs_helper_is_called())
        return rfs_helper_run(count, arguments);
    if (rfs_process_explain(count, arguments, "rdmafs", rfs_mount_print_help))
        return 0;
    if (rfs_mount_settings_parse(&settings, count, arguments, &error))
        status = RFS_EXIT_USAGE;
    else if (launch(&error))
        status = RFS_EXIT_FAILED;
    if (status)
        rfs_log("%s", error.message);
    return status;
}
