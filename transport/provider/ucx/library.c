#include "transport/provider/ucx/library.h"

#include "common/log.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define INSTALL_IT "install UCX 1.13 or later (libucx0 on Debian)"
#define SYMBOL(name) { #name, &rfs_ucx_calls.name },

struct rfs_ucx_calls rfs_ucx_calls;

static const struct symbol {
    const char *name;
    void *pointer;
} symbols[] = { RFS_UCX_FUNCTIONS(SYMBOL) };

static struct rfs_error load_failure;

static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER; /* guards `users` */
static pthread_cond_t user_left = PTHREAD_COND_INITIALIZER;
static struct rfs_list users = { &users, &users };
static _Atomic pid_t process_of_holders;
static atomic_uint holder_count;
static atomic_bool exiting;

int rfs_ucx_enter(struct rfs_ucx_user *user, int socket, struct rfs_error *error)
{
    pthread_mutex_lock(&users_lock);
    user->socket = socket;
    if (!exiting)
        rfs_list_append(&users, &user->in_users);
    pthread_mutex_unlock(&users_lock);
    return exiting ? rfs_fail(error, RFS_NETWORK, ESHUTDOWN, "the process is exiting") : 0;
}

void rfs_ucx_leave(struct rfs_ucx_user *user)
{
    pthread_mutex_lock(&users_lock);
    rfs_list_remove(&user->in_users);
    pthread_cond_signal(&user_left);
    pthread_mutex_unlock(&users_lock);
}

static void dismiss_users(void)
{
    exiting = true;
    /* A forked child has the list, but not the threads. */
    if (getpid() != process_of_holders)
        return;
    pthread_mutex_lock(&users_lock);
    RFS_LIST_EACH (&users, user, struct rfs_ucx_user, in_users)
        shutdown(user->socket, SHUT_RDWR);
    while (!rfs_list_empty(&users))
        pthread_cond_wait(&user_left, &users_lock);
    pthread_mutex_unlock(&users_lock);
}

/* UCX's own handler writes to standard output. At exit it only lists what was not cleaned up. An
 * "invalid configuration" is one of our settings for a transport that is not in use, and an object
 * that is "not returned" is a reply to a client that has gone, freed along with its worker. */
RFS_PRINTF(6, 0)
static ucs_log_func_rc_t relay_log(const char *file, unsigned line, const char *function,
                                   ucs_log_level_t level, const ucs_log_component_config_t *part,
                                   const char *format, va_list arguments)
{
    char message[1024];

    (void)file, (void)line, (void)function, (void)level, (void)part;
    vsnprintf(message, sizeof(message), format, arguments);
    if (!exiting && !strstr(message, "invalid configuration") &&
        !strstr(message, "not returned to mpool"))
        rfs_log("UCX: %s", message);
    return UCS_LOG_FUNC_RC_STOP;
}

static void *open_library(struct rfs_error *error)
{
    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);

    if (library)
        return library;
    rfs_fail(error, RFS_REQUEST, ELIBACC, "cannot load UCX: %s; " INSTALL_IT, dlerror());
    return dlopen("libucp.so", RTLD_NOW | RTLD_LOCAL);
}

static int resolve(void *library, struct rfs_error *error)
{
    for (size_t i = 0; i < RFS_COUNT_OF(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);

        if (!address)
            return rfs_fail(error, RFS_REQUEST, ELIBBAD,
                            "the UCX library has no symbol %s; " INSTALL_IT, symbols[i].name);
        memcpy(symbols[i].pointer, &address, sizeof(address));
    }
    return 0;
}

/* Just by being loaded, UCX takes SIGHUP and the signals of a crash, and patches the code of mmap
 * and munmap under any thread that is running it. Only the environment can tell it not to. setenv
 * is not safe among threads and would reach children, so `environ` points to a longer copy for
 * the while. The copy is kept, since another thread may be reading it. */
static void *open_library_without_hooks(struct rfs_error *error)
{
    static const char *const forced[] = { "UCX_HANDLE_ERRORS=none", "UCX_DEBUG_SIGNO=0" };
    static const char *const defaults[] = { "UCX_MEM_EVENTS=n", "UCX_VFS_ENABLE=n" };
    static char **volatile longer;
    char **original = environ;
    size_t count = 0;
    void *library;

    while (original && original[count])
        count++;
    longer = calloc(RFS_COUNT_OF(forced) + count + RFS_COUNT_OF(defaults) + 1, sizeof(*longer));
    if (!longer) {
        rfs_fail_memory(error);
        return NULL;
    }
    /* Of two entries with one name, getenv finds the first. */
    memcpy(longer, forced, sizeof(forced));
    for (size_t i = 0; i < count; i++)
        longer[RFS_COUNT_OF(forced) + i] = original[i];
    memcpy(longer + RFS_COUNT_OF(forced) + count, defaults, sizeof(defaults));
    __atomic_store_n(&environ, longer, __ATOMIC_RELEASE);
    library = open_library(error);
    if (environ == longer)
        __atomic_store_n(&environ, original, __ATOMIC_RELEASE);
    return library;
}

/* A program that had loaded UCX itself keeps it as it is. */
static void load(void)
{
    bool ours = dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD) == NULL;
    struct rfs_error error;
    void *library = open_library_without_hooks(&error);

    if (!library || resolve(library, &error)) {
        load_failure = error;
        return;
    }
    if (ours)
        rfs_ucx_calls.ucs_log_push_handler(relay_log);
    atexit(dismiss_users);
}

int rfs_ucx_hold(struct rfs_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    if (load_failure.code) {
        *error = load_failure;
        return -load_failure.code;
    }
    /* A child has UCX's state without its thread, and shares that thread's epoll set. */
    if (holder_count && process_of_holders != getpid())
        return rfs_fail(error, RFS_REQUEST, EBUSY,
                        "this process was forked from one that was using UCX; disconnect before "
                        "the fork, start it with exec, or use another transport");
    process_of_holders = getpid();
    holder_count++;
    return 0;
}

void rfs_ucx_release(void)
{
    holder_count--;
}

int rfs_ucx_fail(struct rfs_error *error, ucs_status_t status, const char *what)
{
    bool lacks_memory = status == UCS_ERR_NO_MEMORY;

    return rfs_fail(error, lacks_memory ? RFS_RESOURCE : RFS_NETWORK, lacks_memory ? ENOMEM : EIO,
                    "UCX cannot %s: %s", what, rfs_ucx_calls.ucs_status_string(status));
}
