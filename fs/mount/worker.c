#include "fs/mount/worker.h"

#include "common/log.h"
#include "common/notify.h"
#include "common/process.h"
#include "common/text.h"
#include "common/version.h"
#include "fs/client/fill/caching.h"
#include "fs/mount/admin/admin.h"
#include "fs/mount/admin/warm.h"
#include "fs/mount/setup/background.h"
#include "fs/mount/setup/mountpoint.h"
#include "fs/mount/supervisor_conn.h"
#include "fs/mount/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_SUPERVISOR_WAIT_US (14 * RFS_SECOND)
#define RETRY_US (20 * RFS_MILLISECOND)
/* Give up on a clean exit after this long: the next worker is waiting, and it recovers the same
 * state from a crash. */
#define EXIT_TIMEOUT_SECONDS 2
#define CACHE_CHECK_EVERY_US (500 * RFS_MILLISECOND)

struct worker {
    struct rfs_mount mount;
    struct rfs_supervisor_conn supervisor;
    uint32_t supervisor_pid;
    bool cache_is_ours;              /* the trial has shown it */
    struct rfs_timer cache_check;    /* while it stops */
    const struct rfs_error *failure; /* why it stops, or NULL */
};

static struct rfs_supervisor_conn *supervisor_of(struct rfs_mount *mount)
{
    return &container_of(mount, struct worker, mount)->supervisor;
}

static void tmpfs_created(struct rfs_mount *mount)
{
    rfs_mount_state_send_tmpfs(&mount->state, supervisor_of(mount)->watch.fd);
}

static void upgrade(struct rfs_mount *mount, struct rfs_control_call *call)
{
    rfs_supervisor_conn_upgrade(supervisor_of(mount), call);
}

static bool is_supervised(struct rfs_mount *mount)
{
    return supervisor_of(mount)->watch.active;
}

static const struct rfs_mount_ops mount_ops = { .tmpfs_created = tmpfs_created,
                                                .upgrade = upgrade,
                                                .is_supervised = is_supervised };

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_mount *mount =
        container_of(acceptor, struct rfs_mount, state.handover_socket.acceptor);

    rfs_supervisor_conn_accept(supervisor_of(mount), fd);
}

int rfs_worker_inherited_socket(void)
{
    const char *number = getenv(RFS_SUPERVISOR_VARIABLE);
    int fd = number ? (int)strtol(number, NULL, 10) : -1;

    return fd >= 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : -1;
}

/* The mount point need not exist where the worker runs. */
static int locate_handover_socket(struct worker *worker, struct rfs_error *error)
{
    const struct rfs_mount_settings *settings = worker->mount.settings;
    char path[PATH_MAX];

    if (rfs_mountpoint_resolve(settings->mountpoint, path, error))
        rfs_text_format(path, sizeof(path), "%s", settings->mountpoint);
    return rfs_handover_socket_locate(&worker->mount.state.handover_socket, settings, path, error);
}

/* Containers start in any order, so the supervisor is waited for. */
static int find_supervisor(struct worker *worker, struct rfs_error *error)
{
    const struct rfs_handover_socket *handover_socket = &worker->mount.state.handover_socket;
    uint64_t deadline_us = rfs_now_us() + rfs_clamp(worker->mount.settings->client.timeout_us,
                                                    RFS_SECOND, MAX_SUPERVISOR_WAIT_US);
    int fd;

    while ((fd = rfs_handover_socket_connect(handover_socket)) < 0 && fd != -EACCES &&
           rfs_now_us() < deadline_us && !worker->mount.stopping) {
        usleep(RETRY_US);
        worker->supervisor.signals.watch.ready(&worker->supervisor.signals.watch, EPOLLIN);
    }
    if (fd >= 0)
        return rfs_handover_socket_check_holder(handover_socket, fd, error);
    return rfs_fail(error, RFS_IPC, -fd,
                    "no supervisor answers at %s (%s): start one with -o role=supervisor and the "
                    "same handover",
                    handover_socket->path, strerror(-fd));
}

static int send_hello(struct worker *worker, struct rfs_error *error)
{
    struct rfs_handover_msg hello = { .kind = RFS_MSG_HELLO };
    int fd = rfs_worker_inherited_socket();
    int result;

    if (fd < 0 && locate_handover_socket(worker, error))
        return -error->code;
    if (fd < 0)
        fd = find_supervisor(worker, error);
    if (fd < 0)
        return fd;
    rfs_text_format(hello.text, sizeof(hello.text), "%s",
                    worker->mount.settings->client.export_path);
    hello.fds[0] = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    hello.fd_count = hello.fds[0] >= 0;
    result = rfs_supervisor_conn_start(&worker->supervisor, fd);
    if (result == 0)
        result = rfs_handover_msg_send(fd, &hello);
    rfs_handover_msg_discard(&hello);
    rfs_supervisor_conn_send_process(&worker->supervisor);
    return result ? rfs_fail_errno(error, RFS_IPC, -result, "cannot reach the supervisor") : 0;
}

static void name_control_socket(const struct worker *worker, char *name, size_t size)
{
    rfs_text_format(name, size, "mount-%u", worker->supervisor_pid);
}

/* Stores where the control socket is to be, in PATH_MAX bytes; or nothing if it has no place. */
static void locate_control_socket(const struct worker *worker, char *path)
{
    char directory[PATH_MAX];
    struct rfs_error error;
    char name[40];

    name_control_socket(worker, name, sizeof(name));
    path[0] = '\0';
    if (worker->mount.settings->control)
        rfs_text_format(path, PATH_MAX, "%s", worker->mount.settings->control);
    else if (rfs_control_directory(directory, sizeof(directory), false, &error) == 0)
        rfs_text_format(path, PATH_MAX, "%s/%s.sock", directory, name);
}

/* A worker that cannot finish dying still listens on its socket. */
static void remove_control_socket(const struct worker *worker)
{
    char path[PATH_MAX];
    struct stat status;

    locate_control_socket(worker, path);
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
}

static int open_admin_sockets(struct worker *worker, struct rfs_error *error)
{
    struct rfs_mount *mount = &worker->mount;
    struct rfs_shared_memory *shared = mount->state.inflight.shared;
    char name[40];

    name_control_socket(worker, name, sizeof(name));
    if (shared && shared->worker_lingers) {
        remove_control_socket(worker);
        shared->worker_lingers = false;
    }
    if (rfs_control_start(mount->loop, mount->settings->control, name, rfs_mount_commands, mount,
                          &mount->control, error))
        return -error->code;
    return rfs_mount_start_metrics(mount, error);
}

/* `key` may be NULL. Otherwise it stands in for the key file. */
static int create_resuming_client(struct rfs_mount *mount, const struct rfs_secret *key,
                                  struct rfs_error *error)
{
    static struct rfs_client_settings settings;

    settings = mount->settings->client;
    settings.resumes = true;
    if (key)
        settings.key = key;
    return rfs_client_create(mount->loop, &settings, &mount->client, error);
}

static int pass_trial(struct worker *worker, enum rfs_trial trial, struct rfs_error *error)
{
    struct rfs_mount *mount = &worker->mount;
    char control[PATH_MAX];

    if (trial == RFS_TRIAL_PROBE) {
        locate_control_socket(worker, control);
        return rfs_trial_run(mount, control, &worker->cache_is_ours, error);
    }
    /* The key file may hang, and the last worker's key comes only with the mount. */
    if (trial == RFS_TRIAL_PREPARE && mount->settings->client.key_file)
        return 0;
    if (trial == RFS_TRIAL_PREPARE)
        return create_resuming_client(mount, NULL, error);
    if (rfs_client_create(mount->loop, &mount->settings->client, &mount->client, error) ||
        rfs_client_connect(mount->client, &mount->stopping, error))
        return -error->code;
    return open_admin_sockets(worker, error);
}

/* From now on, the next worker finds this one's key in the shared memory. */
static void keep_key(struct rfs_mount *mount)
{
    struct rfs_session_settings *sessions = &rfs_client_network(mount->client)->session;

    sessions->kept_key = &mount->state.inflight.shared->key;
    *sessions->kept_key = (struct rfs_kept_key){ .present = sessions->keyring.count > 0,
                                                 .key = sessions->keyring.keys[0] };
}

/* The client begins with the last worker's key, and reads the key file when a server answers. */
static int create_with_kept_key(struct rfs_mount *mount, struct rfs_error *error)
{
    const struct rfs_client_settings *settings = &mount->settings->client;
    const struct rfs_kept_key *kept = &mount->state.inflight.shared->key;
    bool uses_kept = kept->present && settings->key_file && !settings->key;

    if (create_resuming_client(mount, uses_kept ? &kept->key : NULL, error))
        return -error->code;
    keep_key(mount);
    if (uses_kept)
        rfs_session_settings_name_key_file(&rfs_client_network(mount->client)->session,
                                           settings->key_file);
    return 0;
}

static int receive_mount_state(struct worker *worker, enum rfs_start_reason *start_reason,
                               struct rfs_error *error)
{
    struct rfs_mount_state *state = &worker->mount.state;
    struct rfs_handover_msg msg;
    int result;

    rfs_handover_msg_send_text(worker->supervisor.watch.fd, RFS_MSG_READY, "");
    result = rfs_supervisor_conn_await(&worker->supervisor, RFS_MSG_SERVE, &msg, error);
    if (result == 0)
        result = rfs_mount_state_receive(state, &msg, error);
    if (result)
        return result;
    *start_reason = msg.number;
    state->inflight.shared->generation++;
    if (worker->mount.client)
        keep_key(&worker->mount);
    return 0;
}

/* Readers are waiting, so the worker goes on without a cache that it cannot have yet. Only an
 * upgrade fails, if the cache may be another mount's: the old program can then come back. The last
 * worker's own lock can outlast it, for as long as the disk holds one of its writes. */
static int await_cache(struct worker *worker, enum rfs_start_reason start_reason,
                       struct rfs_error *error)
{
    struct rfs_mount *mount = &worker->mount;
    bool last_lingers = mount->state.inflight.shared->worker_lingers;
    const struct rfs_error *obstacle;

    rfs_client_await_cache(mount->client, &mount->stopping, last_lingers);
    obstacle = rfs_caching_obstacle(mount->client);
    if (!obstacle || obstacle->code != EBUSY || start_reason != RFS_START_UPGRADE ||
        worker->cache_is_ours || last_lingers)
        return 0;
    *error = *obstacle;
    return -error->code;
}

/* Takes up a mount that has had a worker. Readers are waiting, so a control socket that cannot be
 * opened is only reported. */
static int resume_mount(struct worker *worker, enum rfs_start_reason start_reason,
                        struct rfs_error *error)
{
    struct rfs_mount *mount = &worker->mount;

    if ((!mount->client && create_with_kept_key(mount, error)) ||
        await_cache(worker, start_reason, error))
        return -error->code;
    rfs_client_find_servers(mount->client);
    if (rfs_mount_restore(mount, error))
        return -error->code;
    rfs_client_reconnect(mount->client, &mount->stopping);
    if (open_admin_sockets(worker, error))
        rfs_error_report(error);
    return 0;
}

static void announce(struct worker *worker, enum rfs_start_reason start_reason, int ready_fd)
{
    struct rfs_shared_memory *shared = worker->mount.state.inflight.shared;
    struct rfs_error error;
    struct rfs_handover_msg msg;

    shared->restarts += start_reason == RFS_START_RESTART;
    shared->upgrades += start_reason == RFS_START_UPGRADE;
    if (worker->supervisor.is_child && !worker->mount.settings->foreground)
        rfs_background_detach();
    rfs_handover_msg_send_text(worker->supervisor.watch.fd, RFS_MSG_SERVING, rfs_version);
    /* The supervisor raises the read-ahead before it sends ACK. Wait for that, so that the first
     * reader has it. */
    if (start_reason == RFS_START_MOUNT &&
        rfs_supervisor_conn_await(&worker->supervisor, RFS_MSG_ACK, &msg, &error))
        return;
    rfs_notify("READY=1");
    if (ready_fd >= 0)
        rfs_background_ready(ready_fd);
}

static int start(struct worker *worker, int ready_fd, struct rfs_error *error)
{
    struct rfs_mount *mount = &worker->mount;
    enum rfs_start_reason start_reason = RFS_START_MOUNT;
    struct rfs_handover_msg trial;
    int result = send_hello(worker, error);

    if (result == 0)
        result = rfs_supervisor_conn_await(&worker->supervisor, RFS_MSG_TRY, &trial, error);
    if (result)
        return result;
    worker->supervisor_pid = trial.pid;
    rfs_text_format(mount->mountpoint, sizeof(mount->mountpoint), "%s", trial.text);
    rfs_text_format(mount->state.mountpoint, sizeof(mount->state.mountpoint), "%s", trial.text);
    /* Only a worker that loses its supervisor needs the socket, so a failure is ignored. */
    if (worker->supervisor.is_child)
        rfs_handover_socket_locate(&mount->state.handover_socket, mount->settings,
                                   mount->mountpoint, error);
    result = pass_trial(worker, trial.number, error);
    if (result == 0)
        result = receive_mount_state(worker, &start_reason, error);
    if (result == 0)
        result = trial.number == RFS_TRIAL_CONNECT ? rfs_mount_restore(mount, error)
                                                   : resume_mount(worker, start_reason, error);
    if (result == 0)
        result = rfs_mount_start(mount, error);
    if (result == 0 && !mount->stopping)
        announce(worker, start_reason, ready_fd);
    return result;
}

/* Nothing that the cache's threads use can be freed while its disk holds them. The cache is made to
 * outlast a crash, so the worker just ends. */
static void end_if_cache_stalls(struct rfs_timer *timer)
{
    struct worker *worker = container_of(timer, struct worker, cache_check);
    const struct rfs_error *failure = worker->failure;
    struct rfs_mount *mount = &worker->mount;
    const struct rfs_error *obstacle = rfs_caching_obstacle(mount->client);
    bool never_answered = obstacle && obstacle->code == EINPROGRESS;

    if (!never_answered && !rfs_caching_is_stalled(mount->client)) {
        rfs_timer_start(mount->loop, timer, rfs_now_us() + CACHE_CHECK_EVERY_US);
        return;
    }
    rfs_log("ending without waiting for the disk of cache_dir");
    if (failure)
        rfs_log("%s", failure->message);
    if (mount->control)
        rfs_control_destroy(mount->control);
    _exit(failure ? RFS_EXIT_FAILED : 0);
}

/* The control socket is closed last, so that whoever watches it knows when the worker has finished.
 */
static void stop(struct worker *worker)
{
    struct rfs_mount *mount = &worker->mount;

    if (mount->client && rfs_mount_state_is_held(&mount->state) && !mount->ended) {
        rfs_client_hand_over_sessions(mount->client);
        alarm(EXIT_TIMEOUT_SECONDS);
    }
    worker->cache_check.fire = end_if_cache_stalls;
    if (mount->client)
        rfs_timer_start(mount->loop, &worker->cache_check, rfs_now_us() + CACHE_CHECK_EVERY_US);
    rfs_exporter_destroy(mount->exporter);
    mount->exporter = NULL;
    rfs_warmings_end(mount);
    rfs_mount_stop(mount);
    if (mount->client)
        rfs_client_network(mount->client)->session.kept_key = NULL;
    rfs_mount_state_release(&mount->state);
    /* The loop turns while the client is taken apart. */
    if (mount->control)
        rfs_control_stop(mount->control);
    if (mount->client)
        rfs_client_destroy(mount->client);
    rfs_timer_stop(&worker->cache_check);
    if (mount->control)
        rfs_control_destroy(mount->control);
    rfs_supervisor_conn_stop(&worker->supervisor);
    alarm(0);
}

static int run(struct worker *worker, int ready_fd, struct rfs_error *error)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP, 0 };
    struct rfs_mount *mount = &worker->mount;
    int result = rfs_signals_start(&worker->supervisor.signals, mount->loop, numbers);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch signals");
    result = start(worker, ready_fd, error);
    if (worker->supervisor.lost_early)
        result = rfs_fail(error, RFS_IPC, EPIPE,
                          "lost the supervisor before serving, as when another takes over just "
                          "then; start this worker again");
    else if (mount->stopping)
        result = 0;
    while (result == 0 && !mount->stopping)
        rfs_loop_turn(mount->loop);
    worker->failure = result ? error : NULL;
    stop(worker);
    rfs_signals_stop(&worker->supervisor.signals, mount->loop);
    return result;
}

int rfs_worker_run(const struct rfs_mount_settings *settings, struct rfs_error *error)
{
    static struct worker worker;
    bool is_child = rfs_worker_inherited_socket() >= 0;
    int ready_fd = -1;
    int result;

    worker.mount.settings = settings;
    worker.mount.ops = &mount_ops;
    worker.mount.state.handover_socket.acceptor.accepted = accepted;
    rfs_list_init(&worker.mount.warmings);
    /* A process started by fexecve would otherwise be named after the descriptor's number. */
    prctl(PR_SET_NAME, "rdmafs");
    /* With this, libfuse 3.18 would take requests through io_uring, past the inflight table. */
    unsetenv("FUSE_URING_ENABLE");
    if (is_child && !settings->foreground && rfs_background_is_detached())
        rfs_log_use_syslog();
    if (!is_child && !settings->foreground && (ready_fd = rfs_background_fork(error)) < 0)
        return ready_fd;
    rfs_supervisor_conn_init(&worker.supervisor, &worker.mount, is_child);
    result = rfs_loop_create(&worker.mount.loop);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    result = run(&worker, ready_fd, error);
    rfs_loop_destroy(worker.mount.loop);
    return result;
}
