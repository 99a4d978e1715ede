#include "fs/mount/setup/mountpoint.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "common/units.h"
#include "fs/mount/setup/attributes.h"
#include "fs/mount/setup/libfuse.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* While mounting, libfuse's message is stored here, and becomes part of our error. */
static char *libfuse_message;
enum { MESSAGE_SIZE = 200 };

RFS_PRINTF(2, 0)
static void handle_libfuse_log(enum fuse_log_level level, const char *format, va_list arguments)
{
    char message[MESSAGE_SIZE];

    (void)level;
    (void)vsnprintf(message, sizeof(message), format, arguments);
    message[strcspn(message, "\n")] = '\0';
    if (libfuse_message)
        memcpy(libfuse_message, message, sizeof(message));
    else
        rfs_log("%s", message);
}

/* The type and the source of the topmost mount on `path`; the type is empty if there is none.
 * `source` has PATH_MAX bytes, or is NULL. */
static void find_mount(const char *path, char *type, size_t size, char *source)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry;

    type[0] = '\0';
    while (table && (entry = getmntent(table))) {
        if (strcmp(entry->mnt_dir, path) != 0)
            continue;
        rfs_text_format(type, size, "%s", entry->mnt_type);
        if (source)
            rfs_text_format(source, PATH_MAX, "%s", entry->mnt_fsname);
    }
    if (table)
        endmntent(table);
}

/* Unlike realpath, this asks nothing of the filesystem at the end, which may be dead. */
static int make_absolute(const char *given, char *path)
{
    int fd = open(given, O_PATH | O_DIRECTORY | O_CLOEXEC);
    ssize_t length;
    int result;

    if (fd < 0)
        return -errno;
    length = readlink(rfs_descriptor_link(fd).path, path, PATH_MAX - 1);
    result = length < 0 ? -errno : 0;
    path[length < 0 ? 0 : length] = '\0';
    close(fd);
    return result;
}

/* Only root may call umount2, so other users go through fusermount3. */
static bool detach(const char *path)
{
    char target[PATH_MAX];
    char *command[] = { (char[]){ "fusermount3" }, (char[]){ "-uqz" }, (char[]){ "--" }, target,
                        NULL };
    pid_t child;
    int status;

    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        return true;
    rfs_text_format(target, sizeof(target), "%s", path);
    return posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

void rfs_mountpoint_unmount(const char *path)
{
    if (!detach(path))
        rfs_log("cannot unmount %s; clear it with 'fusermount3 -uz'", path);
}

bool rfs_mountpoint_source(const char *path, char *source)
{
    char type[64];

    find_mount(path, type, sizeof(type), source);
    return strcmp(type, RFS_FILESYSTEM_TYPE) == 0;
}

bool rfs_mountpoint_is_alive(const char *path)
{
    struct statfs status;
    char type[64];

    find_mount(path, type, sizeof(type), NULL);
    return strcmp(type, RFS_FILESYSTEM_TYPE) == 0 &&
           (statfs(path, &status) == 0 || errno != ENOTCONN);
}

/* Returns 1 if there is a dead mount. */
static int check_unused(const char *path, struct rfs_error *error)
{
    char type[64];

    find_mount(path, type, sizeof(type), NULL);
    if (strncmp(type, "fuse", 4) != 0)
        return 0;
    if (strcmp(type, RFS_FILESYSTEM_TYPE) != 0 || rfs_mountpoint_is_alive(path))
        return rfs_fail(error, RFS_REQUEST, EBUSY,
                        "the mount point %s is busy: a %s filesystem is mounted there%s", path,
                        type,
                        strcmp(type, RFS_FILESYSTEM_TYPE) == 0
                            ? "; unmount it, or inherit it with -o takeover and its own handover"
                            : "");
    return 1;
}

static int clear_if_dead(const char *path, struct rfs_error *error)
{
    int result = check_unused(path, error);

    if (result <= 0)
        return result;
    if (!detach(path))
        return rfs_fail(
            error, RFS_REQUEST, EBUSY,
            "the mount point %s is busy with a dead mount; clear it with 'fusermount3 -uz'", path);
    rfs_log("cleared a dead mount from %s", path);
    return 0;
}

int rfs_mountpoint_resolve(const char *given, char *path, struct rfs_error *error)
{
    int result = make_absolute(given, path);

    if (result)
        return rfs_fail_errno(error, RFS_REQUEST, -result, "cannot use the mount point %s", given);
    return 0;
}

int rfs_mountpoint_prepare(const char *path, struct rfs_error *error)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

    if (fd < 0)
        return rfs_fail_errno(
            error, RFS_RESOURCE, errno,
            "cannot open /dev/fuse (run 'modprobe fuse', or give the container that device)");
    close(fd);
    return check_unused(path, error) < 0 ? -error->code : 0;
}

void rfs_mountpoint_capture_libfuse_log(void)
{
    fuse_set_log_func(handle_libfuse_log);
}

/* The quotes keep the kernel from splitting a label at its commas. */
static int add_labels(char **options, const struct rfs_mount_settings *settings)
{
    int failed = 0;

    for (size_t i = 0; i < RFS_LABEL_COUNT && !failed; i++) {
        char *option;

        if (!settings->labels[i])
            continue;
        if (asprintf(&option, "%s=\"%s\"", rfs_label_options[i], settings->labels[i]) < 0)
            return -1;
        failed = fuse_opt_add_opt_escaped(options, option);
        free(option);
    }
    return failed;
}

static int fail_to_mount(const char *path, const struct rfs_mount_settings *settings,
                         const char *reason, struct rfs_error *error)
{
    for (size_t i = 0; i < RFS_LABEL_COUNT; i++) {
        if (settings->labels[i])
            return rfs_fail(error, RFS_RESOURCE, EPERM,
                            "cannot mount on %s with %s=%s: %s; that option needs root, SELinux "
                            "enabled, and a label that its policy allows (see dmesg)",
                            path, rfs_label_options[i], settings->labels[i], reason);
    }
    return rfs_fail(error, RFS_RESOURCE, EPERM, "cannot mount on %s: %s", path, reason);
}

static struct fuse_session *create_session(const struct rfs_mount_settings *settings)
{
    static const struct fuse_lowlevel_ops none;
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    struct fuse_session *session = NULL;
    char name[PATH_MAX / 2];
    char *options = NULL;
    int failed = fuse_opt_add_opt(&options, "ro,nosuid,nodev,default_permissions,subtype=rdmafs");

    /* The kernel takes a page at most, and getmntent reads no longer line. */
    if (!rfs_text_format(name, sizeof(name), "fsname=%s", settings->source))
        rfs_text_format(name, sizeof(name), "fsname=%s", rfs_source_text(settings->source).text);
    failed |= fuse_opt_add_opt_escaped(&options, name);
    if (settings->allow_other)
        failed |= fuse_opt_add_opt(&options, "allow_other");
    if (settings->noexec)
        failed |= fuse_opt_add_opt(&options, "noexec");
    failed |= add_labels(&options, settings);
    if (!failed && !fuse_opt_add_arg(&arguments, "rdmafs") && !fuse_opt_add_arg(&arguments, "-o") &&
        !fuse_opt_add_arg(&arguments, options))
        session = fuse_session_new(&arguments, &none, sizeof(none), NULL);
    fuse_opt_free_args(&arguments);
    free(options);
    return session;
}

int rfs_mountpoint_mount(const char *path, const struct rfs_mount_settings *settings,
                         struct rfs_error *error)
{
    static char reason[MESSAGE_SIZE] = "fusermount3 refused";
    /* This session is used only to mount. It is never destroyed, because libfuse frees a session
     * completely only by unmounting. */
    static struct fuse_session *volatile session;
    bool mounted;

    if (clear_if_dead(path, error))
        return -error->code;
    libfuse_message = reason;
    rfs_mountpoint_capture_libfuse_log();
    session = create_session(settings);
    mounted = session && fuse_session_mount(session, path) == 0;
    libfuse_message = NULL;
    if (!mounted)
        return fail_to_mount(path, settings, reason, error);
    fcntl(fuse_session_fd(session), F_SETFD, FD_CLOEXEC);
    fcntl(fuse_session_fd(session), F_SETFL, O_NONBLOCK);
    return fuse_session_fd(session);
}

uint64_t rfs_mountpoint_device(const char *path)
{
    struct statx status;

    /* With no fields asked for and no sync, the kernel sends no request. */
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status))
        return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

static int write_count(const char *setting, uint64_t count)
{
    int fd = open(setting, O_WRONLY | O_CLOEXEC);
    int result = fd < 0 || dprintf(fd, "%" PRIu64 "\n", count) < 0 ? -errno : 0;

    if (fd >= 0)
        close(fd);
    return result;
}

uint64_t rfs_mountpoint_set_read_ahead(uint64_t device, uint64_t bytes)
{
    char setting[80];
    char text[32];
    uint64_t now_bytes;
    int result;

    if (!device)
        return 0;
    rfs_text_format(setting, sizeof(setting), "/sys/class/bdi/%u:%u/read_ahead_kb", major(device),
                    minor(device));
    result = write_count(setting, bytes / RFS_KIB);
    now_bytes = rfs_read_small_file(setting, text, sizeof(text)) > 0
                    ? strtoull(text, NULL, 10) * RFS_KIB
                    : 0;
    if (result && now_bytes != bytes)
        rfs_log("cannot set the kernel's read-ahead to %s (%s)%s; as root, write %" PRIu64 " to %s",
                rfs_size_text(bytes).text, strerror(-result),
                now_bytes < bytes ? ", so reads will be slower" : "", bytes / RFS_KIB, setting);
    return now_bytes;
}
