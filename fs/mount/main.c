#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "fs/mount/handover/piped_key.h"
#include "fs/mount/helper.h"
#include "fs/mount/setup/log_writer.h"
#include "fs/mount/supervisor/supervisor.h"
#include "fs/mount/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static struct rfs_mount_settings settings;
static struct rfs_command_line command;

/* Makes a path absolute, because the daemon leaves its working directory. `absolute` has PATH_MAX
 * bytes. */
static void anchor_path(const char **path, char *absolute)
{
    if (*path && (*path)[0] != '/' && command.directory[0] &&
        rfs_text_format(absolute, PATH_MAX, "%s/%s", command.directory, *path))
        *path = absolute;
}

/* Keeps the path that was run without resolving symlinks, because an upgrade may repoint one. */
static void find_program(void)
{
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    char absolute[PATH_MAX];

    anchor_path(&path, absolute);
    rfs_text_format(command.program, sizeof(command.program), "%s", path ? path : "/proc/self/exe");
}

static void remember_command(char **arguments)
{
    const char *given = rfs_worker_inherited_socket() >= 0 ? getenv(RFS_DIRECTORY_VARIABLE) : NULL;

    if (given)
        rfs_text_format(command.directory, sizeof(command.directory), "%s", given);
    else if (!getcwd(command.directory, sizeof(command.directory)))
        command.directory[0] = '\0';
    find_program();
    command.arguments = arguments;
}

/* Parsing cuts its arguments up, and workers need them whole. NULL without memory. */
static char **copy_arguments(int count, char **arguments)
{
    /* The settings borrow from the copy until the process ends. */
    static char **volatile copy;

    copy = calloc((size_t)count + 1, sizeof(*copy));
    for (int i = 0; copy && i < count; i++) {
        copy[i] = strdup(arguments[i]);
        if (!copy[i])
            return NULL;
    }
    return copy;
}

static int launch(struct rfs_error *error)
{
    const char **paths[] = { &settings.control, &settings.handover, &settings.client.cache_dir,
                             &settings.client.key_file };
    static char absolute[RFS_COUNT_OF(paths)][PATH_MAX];

    for (size_t i = 0; i < RFS_COUNT_OF(paths); i++)
        anchor_path(paths[i], absolute[i]);
    if (rfs_piped_key_read(&settings, error))
        return -error->code;
    rfs_process_descriptors();
    rfs_log_writer_start();
    if (settings.role == RFS_ROLE_WORKER || rfs_worker_inherited_socket() >= 0)
        return rfs_worker_run(&settings, error);
    return rfs_supervise(&settings, &command, error);
}

static int run(int count, char **arguments, struct rfs_error *error)
{
    char **copy = copy_arguments(count, arguments);

    if (!copy) {
        rfs_fail_memory(error);
        return RFS_EXIT_FAILED;
    }
    remember_command(arguments);
    /* The supervisor has warned of the same options, where the user sees it. */
    rfs_options_mute(rfs_worker_inherited_socket() >= 0);
    if (rfs_mount_settings_parse(&settings, count, copy, error))
        return RFS_EXIT_USAGE;
    return launch(error) ? RFS_EXIT_FAILED : 0;
}

int main(int count, char **arguments)
{
    struct rfs_error error;
    int status;

    if (rfs_helper_is_called())
        return rfs_helper_run(count, arguments);
    if (rfs_process_explain(count, arguments, "rdmafs", rfs_mount_print_help))
        return 0;
    status = run(count, arguments, &error);
    /* A supervisor's own worker sends its error to the supervisor, which logs it. */
    if (status &&
        rfs_handover_msg_send_text(rfs_worker_inherited_socket(), RFS_MSG_FAILED, error.message))
        rfs_log("%s", error.message);
    return status;
}
