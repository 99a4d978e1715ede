/* The checks "memlock", "fuse", "io_uring", "read-ahead", "passthrough" and "key", before a start.
 */
#include "tools/ctl/doctor/doctor.h"

#include "common/admin/stats.h"
#include "common/event/ring.h"
#include "common/process.h"
#include "common/units.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

static void check_memlock(struct rfs_doctor *doctor, size_t device_count)
{
    uint64_t limit = rfs_process_lockable();
    struct rfs_client_settings usual = { .server_count = 0 };
    struct rfs_memory min = { .slot_count = RFS_MIN_MEMORY / RFS_EXTENT_SIZE };
    struct rfs_memory whole = { .slot_count = 0 };
    struct rfs_error ignored;

    rfs_options_preset(rfs_client_options, &usual);
    whole.slot_count = usual.memory / RFS_EXTENT_SIZE;
    if (limit == UINT64_MAX) {
        rfs_doctor_find(doctor, RFS_OK, "memlock", "there is no limit on locked memory");
    } else if (device_count == 0) {
        rfs_doctor_find(doctor, RFS_OK, "memlock", "the limit is %s, and TCP locks nothing",
                        rfs_size_text(limit).text);
    } else if (rfs_memory_check_lock_limit(&whole, device_count, &ignored) == 0) {
        rfs_doctor_find(doctor, RFS_OK, "memlock", "the limit of %s holds a mount's usual buffers",
                        rfs_size_text(limit).text);
    } else {
        bool works = rfs_memory_check_lock_limit(&min, device_count, &ignored) == 0;

        rfs_doctor_find(doctor, works ? RFS_WARNING : RFS_PROBLEM, "memlock",
                        "the limit on locked memory is %s, so %s: a mount wants %s for each device",
                        rfs_size_text(limit).text,
                        works ? "buffers would shrink" : "verbs cannot be used",
                        rfs_size_text(usual.memory).text);
        rfs_doctor_fix(doctor, RFS_FIX_MEMLOCK);
    }
}

static void check_fuse(struct rfs_doctor *doctor)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    int failure = errno;

    if (fd >= 0) {
        close(fd);
        rfs_doctor_find(doctor, RFS_OK, "fuse", "/dev/fuse can be opened");
        return;
    }
    rfs_doctor_find(doctor, RFS_PROBLEM, "fuse", "cannot open /dev/fuse, which a mount needs: %s",
                    strerror(failure));
    rfs_doctor_fix(doctor, "%s; give a container that device",
                   failure == EACCES ? "run 'chmod 666 /dev/fuse'" : "run 'modprobe fuse'");
}

void rfs_doctor_check_io(struct rfs_doctor *doctor, const json_t *io)
{
    if (rfs_stats_is(io, "engine", "io_uring")) {
        rfs_doctor_find(doctor, RFS_OK, "io_uring", "disk I/O goes through it");
        return;
    }
    rfs_doctor_find(doctor, RFS_WARNING, "io_uring", "threads do the disk I/O instead (%s)",
                    rfs_stats_text(io, "reason"));
    rfs_doctor_fix(doctor, "set the sysctl kernel.io_uring_disabled to 0, and allow "
                           "io_uring_setup, io_uring_enter and io_uring_register in the "
                           "container's seccomp profile");
}

static void check_own_io(struct rfs_doctor *doctor)
{
    struct rfs_loop *loop;
    struct rfs_ring *ring;

    if (rfs_loop_create(&loop))
        return;
    if (rfs_ring_create(loop, &ring) == 0) {
        json_t *io = rfs_ring_stats(ring);

        rfs_doctor_check_io(doctor, io);
        json_decref(io);
        rfs_ring_destroy(ring);
    }
    rfs_loop_destroy(loop);
}

static void check_read_ahead(struct rfs_doctor *doctor)
{
    if (access("/sys/class/bdi", W_OK) == 0) {
        rfs_doctor_find(doctor, RFS_OK, "read-ahead", "a mount can raise the kernel's");
        return;
    }
    rfs_doctor_find(doctor, RFS_WARNING, "read-ahead",
                    "a mount cannot raise the kernel's, so reads would be slower "
                    "(/sys/class/bdi: %m)");
    rfs_doctor_fix(doctor, "mount as root, and in a container with /sys writable");
}

static bool kernel_is_at_least(const char *release, long major, long minor)
{
    char *rest;
    long running = strtol(release, &rest, 10);

    return running > major ||
           (running == major && *rest == '.' && strtol(rest + 1, NULL, 10) >= minor);
}

void rfs_doctor_judge_passthrough(struct rfs_doctor *doctor, const char *kernel, bool has_right)
{
    const char *lack = NULL;

    if (!kernel_is_at_least(kernel, 6, 9))
        lack = "Linux 6.9 or later";
    else if (!has_right)
        lack = "root, or CAP_SYS_ADMIN, for the mount";
    if (!lack) {
        rfs_doctor_find(doctor, RFS_OK, "passthrough",
                        "the kernel's version and our rights allow it");
        return;
    }
    rfs_doctor_find(
        doctor, RFS_NOTE, "passthrough",
        "a mount cannot have resident files, nor let the kernel read cached files by itself");
    rfs_doctor_fix(doctor, "use %s", lack);
}

bool rfs_doctor_check_key_file(struct rfs_doctor *doctor, const char *path, enum rfs_level level)
{
    struct rfs_error error;
    struct rfs_secret key;
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        rfs_doctor_find(doctor, level, "key", "no rail is tried: %s is not a regular file", path);
        rfs_doctor_fix(doctor, "give the doctor the key in one, with --key-file FILE");
        return false;
    }
    if (rfs_auth_start(&error) || rfs_key_load_again(path, &key, &error)) {
        rfs_doctor_find(doctor, level, "key", "no rail is tried: %s", error.message);
        rfs_doctor_fix(doctor, "copy the servers' key file here, and run the doctor as a user who "
                               "may read it; --key-file FILE names it");
        return false;
    }
    explicit_bzero(&key, sizeof(key));
    if (stat(path, &status) == 0 && (status.st_mode & S_IROTH)) {
        rfs_doctor_find(doctor, RFS_WARNING, "key", "every user here can read %s", path);
        rfs_doctor_fix(doctor, "run 'chmod 600 %s'", path);
    } else {
        rfs_doctor_find(doctor, RFS_OK, "key", "%s holds a key, and is private", path);
    }
    return true;
}

void rfs_doctor_check_host(struct rfs_doctor *doctor)
{
    struct utsname system = { .release = "0.0" };

    uname(&system);
    check_memlock(doctor, doctor->device_count);
    check_fuse(doctor);
    check_own_io(doctor);
    check_read_ahead(doctor);
    rfs_doctor_judge_passthrough(doctor, system.release, rfs_process_capable(CAP_SYS_ADMIN));
}
