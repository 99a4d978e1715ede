#include "common/admin/control.h"

#include "common/event/acceptor.h"
#include "common/event/conn_limit.h"
#include "common/event/stream.h"
#include "common/log.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONGEST_LINE (64 * RFS_KIB)
#define MAX_CONNECTIONS 128

struct rfs_control {
    struct rfs_acceptor acceptor;
    const struct rfs_control_command *commands;
    void *context;
    struct rfs_conn_limit connections;
    struct sockaddr_un address;
    ino_t inode;
    bool stopped;
};

/* A connection, which is also the handle of the command that runs on it. */
struct rfs_control_call {
    struct rfs_control *control; /* NULL once the connection has ended */
    struct rfs_limited_conn limited;
    struct rfs_stream stream;
    json_t *request;
    unsigned json_failures; /* when the request came */
    bool running;
};

/* When an allocation fails, jansson may drop a character from what it parses, or a field from what
 * is built, and report success. Counting the failures shows what cannot be trusted. */
static _Thread_local unsigned json_failures;

static void *allocate_for_json(size_t size)
{
    void *memory = malloc(size);

    json_failures += !memory;
    return memory;
}

static void drop(struct rfs_control_call *call)
{
    rfs_stream_close(&call->stream);
    rfs_conn_limit_remove(&call->control->connections, &call->limited);
    call->control = NULL;
    if (!call->running)
        free(call);
}

static int send_piece(const char *text, size_t length, void *stream)
{
    rfs_stream_send(stream, text, length);
    return 0;
}

static void answer(struct rfs_control_call *call, json_t *reply)
{
    /* Not json_dumps, which leaves a key out when an allocation fails, and reports success. */
    if (json_dump_callback(reply, send_piece, &call->stream, JSON_COMPACT | JSON_REAL_PRECISION(9)))
        rfs_stream_fail(&call->stream, ENOMEM);
    rfs_stream_send(&call->stream, "\n", 1);
    json_decref(reply);
    json_decref(call->request);
    call->request = NULL;
    call->running = false;
    rfs_stream_pause(&call->stream, false);
    if (!call->control)
        free(call);
}

void rfs_control_refuse(struct rfs_control_call *call, const struct rfs_error *error)
{
    answer(call, json_pack("{s:b, s:o}", "ok", false, "error", rfs_error_json(error)));
}

void rfs_control_reply(struct rfs_control_call *call, json_t *fields)
{
    json_t *reply = json_pack("{s:b}", "ok", true);
    struct rfs_error error;

    if (json_object_update_new(reply, fields) == 0 && call->json_failures == json_failures) {
        answer(call, reply);
        return;
    }
    json_decref(reply);
    rfs_fail_memory(&error);
    rfs_control_refuse(call, &error);
}

bool rfs_control_abandoned(const struct rfs_control_call *call)
{
    return !call->control;
}

int rfs_control_descriptor(const struct rfs_control_call *call)
{
    return call->control ? call->stream.watch.fd : -1;
}

static const struct rfs_control_command *parse(struct rfs_control_call *call, const uint8_t *line,
                                               size_t length, struct rfs_error *error)
{
    json_error_t syntax;
    const char *name;

    call->json_failures = json_failures;
    call->request = json_loadb((const char *)line, length, 0, &syntax);
    if (call->json_failures != json_failures) {
        rfs_fail_memory(error);
        return NULL;
    }
    if (!call->request) {
        rfs_fail(error, RFS_REQUEST, EINVAL, "the request is not JSON: %s", syntax.text);
        return NULL;
    }
    name = json_string_value(json_object_get(call->request, "cmd"));
    if (!name) {
        rfs_fail(error, RFS_REQUEST, EINVAL, "the request must be an object with a string \"cmd\"");
        return NULL;
    }
    for (const struct rfs_control_command *command = call->control->commands; command->name;
         command++) {
        if (strcmp(command->name, name) == 0)
            return command;
    }
    rfs_fail(error, RFS_REQUEST, EINVAL, "unknown command '%s'", name);
    return NULL;
}

static size_t received(struct rfs_stream *stream, const uint8_t *data, size_t length)
{
    struct rfs_control_call *call = container_of(stream, struct rfs_control_call, stream);
    const uint8_t *newline = memchr(data, '\n', rfs_min(length, LONGEST_LINE));
    const struct rfs_control_command *command;
    struct rfs_error error;

    if (call->control->stopped || (!newline && length < LONGEST_LINE))
        return 0;
    if (!newline) {
        rfs_fail(&error, RFS_CAPACITY, EMSGSIZE, "a request may be at most 64 KiB long");
        error.recoverable = false;
        rfs_stream_finish(stream);
        rfs_control_refuse(call, &error);
        return length;
    }
    call->running = true;
    rfs_stream_pause(stream, true);
    command = parse(call, data, (size_t)(newline - data), &error);
    if (command)
        command->run(call->control->context, call, call->request);
    else
        rfs_control_refuse(call, &error);
    return (size_t)(newline - data) + 1;
}

static void ended(struct rfs_stream *stream, int code)
{
    (void)code;
    drop(container_of(stream, struct rfs_control_call, stream));
}

/* A connection whose command is running is spared: its caller waits for the answer. */
static void evict(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    struct rfs_control_call *call = container_of(conn, struct rfs_control_call, limited);

    (void)limit;
    if (!call->running)
        drop(call);
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_control *control = container_of(acceptor, struct rfs_control, acceptor);
    struct rfs_control_call *call = calloc(1, sizeof(*call));

    if (!call) {
        close(fd);
        return;
    }
    call->control = control;
    call->stream = (struct rfs_stream){ .received = received,
                                        .ended = ended,
                                        .input_limit = LONGEST_LINE,
                                        .output_limit = LONGEST_LINE };
    if (rfs_stream_open(&call->stream, acceptor->loop, fd)) {
        free(call);
        return;
    }
    rfs_conn_limit_add(&control->connections, &call->limited);
}

static int make_address(const char *path, struct sockaddr_un *address, struct rfs_error *error)
{
    address->sun_family = AF_UNIX;
    if (rfs_text_format(address->sun_path, sizeof(address->sun_path), "%s", path))
        return 0;
    return rfs_fail(error, RFS_IPC, ENAMETOOLONG,
                    "control socket %s: the path may have at most %zu bytes", path,
                    sizeof(address->sun_path) - 1);
}

int rfs_control_connect(const char *path, struct rfs_error *error)
{
    struct sockaddr_un address = { 0 };
    int fd;

    if (make_address(path, &address, error))
        return -error->code;
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* The connections to a frozen program fill its backlog, and then connect would wait for ever.
     */
    if (fd >= 0 &&
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_sec = 10 },
                   sizeof(struct timeval)) == 0 &&
        connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    rfs_fail_errno(error, RFS_IPC, errno, "cannot connect to the control socket %s", path);
    if (fd >= 0)
        close(fd);
    return -error->code;
}

static int remove_dead_socket(const char *path, struct rfs_error *error)
{
    struct stat status;
    int fd;

    if (lstat(path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return rfs_fail(error, RFS_IPC, EEXIST, "control socket %s: another kind of file is there",
                        path);
    fd = rfs_control_connect(path, error);
    if (fd >= 0) {
        close(fd);
        return rfs_fail(error, RFS_IPC, EADDRINUSE,
                        "control socket %s is in use by a running program", path);
    }
    if (fd == -ECONNREFUSED)
        unlink(path);
    return 0;
}

/* A failure shows when the socket is bound. */
static void make_directory_for(const char *path)
{
    const char *slash = strrchr(path, '/');
    char directory[PATH_MAX];

    if (slash && rfs_text_format(directory, sizeof(directory), "%.*s", (int)(slash - path), path))
        rfs_make_directories(directory);
}

static int start_listening(struct rfs_control *control, struct rfs_loop *loop,
                           struct rfs_error *error)
{
    const char *path = control->address.sun_path;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;
    int result;

    make_directory_for(path);
    /* The socket's own mode becomes the file's, so there is no moment at which it is open. */
    if (fd < 0 || fchmod(fd, 0600) ||
        bind(fd, (struct sockaddr *)&control->address, sizeof(control->address)) ||
        lstat(path, &status)) {
        result = rfs_fail_errno(error, RFS_IPC, errno, "cannot create the control socket %s", path);
        if (fd >= 0)
            close(fd);
        return result;
    }
    control->inode = status.st_ino;
    result = rfs_acceptor_start(&control->acceptor, loop, fd);
    return result ? rfs_fail_errno(error, RFS_IPC, -result, "cannot listen on %s", path) : 0;
}

int rfs_control_create(struct rfs_loop *loop, const char *path,
                       const struct rfs_control_command *commands, void *context,
                       struct rfs_control **out, struct rfs_error *error)
{
    struct rfs_control *control = calloc(1, sizeof(*control));

    if (!control)
        return rfs_fail_memory(error);
    json_set_alloc_funcs(allocate_for_json, free);
    control->acceptor.accepted = accepted;
    control->commands = commands;
    control->context = context;
    rfs_conn_limit_init(&control->connections, loop, MAX_CONNECTIONS, RFS_NEVER, evict);
    if (make_address(path, &control->address, error) || remove_dead_socket(path, error) ||
        start_listening(control, loop, error)) {
        free(control);
        return -error->code;
    }
    *out = control;
    return 0;
}

int rfs_control_start(struct rfs_loop *loop, const char *path, const char *name,
                      const struct rfs_control_command *commands, void *context,
                      struct rfs_control **out, struct rfs_error *error)
{
    char directory[PATH_MAX];
    char usual[PATH_MAX];

    if (path)
        return rfs_control_create(loop, path, commands, context, out, error);
    if (rfs_control_directory(directory, sizeof(directory), true, error) == 0) {
        rfs_text_format(usual, sizeof(usual), "%s/%s.sock", directory, name);
        if (rfs_control_create(loop, usual, commands, context, out, error) == 0)
            return 0;
    }
    rfs_log("running without a control socket: %s", error->message);
    return 0;
}

const char *rfs_control_path(const struct rfs_control *control)
{
    return control->address.sun_path;
}

void rfs_control_stop(struct rfs_control *control)
{
    control->stopped = true;
}

void rfs_control_destroy(struct rfs_control *control)
{
    struct stat status;

    if (lstat(control->address.sun_path, &status) == 0 && status.st_ino == control->inode)
        unlink(control->address.sun_path);
    rfs_acceptor_stop(&control->acceptor);
    RFS_LIST_EACH (&control->connections.conns, call, struct rfs_control_call, limited.in_limit) {
        rfs_stream_flush(&call->stream);
        drop(call);
    }
    free(control);
}

int rfs_control_directory(char *path, size_t size, bool create, struct rfs_error *error)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    struct stat status;

    if (geteuid() == 0)
        rfs_text_format(path, size, "/run/rdmafs");
    else if (runtime && runtime[0] == '/')
        rfs_text_format(path, size, "%s/rdmafs", runtime);
    else
        rfs_text_format(path, size, "/tmp/rdmafs-%u", geteuid());
    if ((create && mkdir(path, 0700) && errno != EEXIST) || lstat(path, &status))
        return rfs_fail_errno(error, RFS_IPC, errno, "cannot use %s for control sockets", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return rfs_fail(error, RFS_SECURITY, EPERM, "%s is not a directory of this user", path);
    return 0;
}
