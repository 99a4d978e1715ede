#include "fs/mount/setup/background.h"

#include "common/log.h"
#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int await_daemon(pid_t daemon, int fd)
{
    int status = 0;
    char ready;

    if (read(fd, &ready, 1) == 1)
        return 0;
    waitpid(daemon, &status, 0);
    if (WIFSIGNALED(status))
        rfs_log("the daemon was ended by signal %d as it started", WTERMSIG(status));
    return WIFEXITED(status) && WEXITSTATUS(status) ? WEXITSTATUS(status) : RFS_EXIT_FAILED;
}

int rfs_background_fork(struct rfs_error *error)
{
    int ends[2];
    pid_t daemon;

    if (pipe2(ends, O_CLOEXEC))
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start the daemon");
    daemon = fork();
    if (daemon < 0)
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start the daemon");
    close(ends[daemon ? 1 : 0]);
    if (daemon)
        _exit(await_daemon(daemon, ends[0]));
    return ends[1];
}

/* Until now the daemon has stayed in the caller's process group, so that Ctrl-C stops it too. */
void rfs_background_detach(void)
{
    int null = open("/dev/null", O_RDWR);

    setsid();
    rfs_log_use_syslog();
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO && null >= 0; standard++)
        dup2(null, standard);
    if (null > STDERR_FILENO)
        close(null);
    if (chdir("/"))
        rfs_log("cannot leave the working directory");
}

bool rfs_background_is_detached(void)
{
    struct stat null;
    struct stat errors;

    return stat("/dev/null", &null) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           S_ISCHR(errors.st_mode) && errors.st_rdev == null.st_rdev;
}

void rfs_background_ready(int fd)
{
    rfs_background_detach();
    if (write(fd, "", 1) != 1)
        rfs_log("the command that started this mount has gone");
    close(fd);
}
