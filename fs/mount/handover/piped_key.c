#include "fs/mount/handover/piped_key.h"

#include "common/text.h"
#include "fs/mount/handover/handover.h"
#include "transport/proto/key_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct rfs_secret key;
static bool has_key;

/* A daemon lets go of its standard input, whatever that is. A worker must not wait for a disk that
 * hangs, and a supervisor must start no thread. A supervisor's child inherits the key of a pipe. */
static bool reads_only_once(const struct rfs_mount_settings *settings)
{
    const char *path = settings->client.key_file;
    struct stat status;

    if (strcmp(path, "/dev/stdin") == 0)
        return true;
    if (getenv(RFS_SUPERVISOR_VARIABLE))
        return false;
    if (settings->role == RFS_ROLE_WORKER)
        return rfs_key_file_is_pipe(path);
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static int inherit(int fd, struct rfs_error *error)
{
    ssize_t length = pread(fd, key.bytes, sizeof(key.bytes), 0);

    close(fd);
    if (length == sizeof(key.bytes))
        return 0;
    return rfs_fail(error, RFS_SECURITY, EBADF, "the supervisor's key did not reach its worker");
}

int rfs_piped_key_read(struct rfs_mount_settings *settings, struct rfs_error *error)
{
    const char *number = getenv(RFS_SUPERVISOR_VARIABLE) ? getenv(RFS_KEY_VARIABLE) : NULL;
    const char *path = settings->client.key_file;

    if (!path || settings->role == RFS_ROLE_SUPERVISOR)
        return 0;
    if (rfs_auth_start(error))
        return -error->code;
    if (!number && !reads_only_once(settings))
        return 0;
    if (number ? inherit((int)strtol(number, NULL, 10), error) : rfs_key_load(path, &key, error))
        return -error->code;
    has_key = true;
    settings->client.key = &key;
    return 0;
}

bool rfs_piped_key_pass_on(void)
{
    char number[16];
    int fd;

    if (!has_key)
        return unsetenv(RFS_KEY_VARIABLE) == 0;
    fd = memfd_create("rdmafs-key", 0);
    rfs_text_format(number, sizeof(number), "%d", fd);
    return fd >= 0 && write(fd, key.bytes, sizeof(key.bytes)) == sizeof(key.bytes) &&
           setenv(RFS_KEY_VARIABLE, number, 1) == 0;
}
