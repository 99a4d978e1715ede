#include "common/error.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { RECENT_KEPT = 16, LINES_A_SECOND = 50 };

static const struct {
    const char *name;
    bool recoverable;
} categories[RFS_CATEGORY_COUNT] = {
    [RFS_HARDWARE] = { "hardware", true },  [RFS_RESOURCE] = { "resource", true },
    [RFS_RDMA] = { "rdma", true },          [RFS_SESSION] = { "session", true },
    [RFS_IPC] = { "ipc", false },           [RFS_REQUEST] = { "request", false },
    [RFS_CAPACITY] = { "capacity", true },  [RFS_SECURITY] = { "security", false },
    [RFS_NETWORK] = { "network", true },    [RFS_IO] = { "io", false },
    [RFS_INTERNAL] = { "internal", false },
};

static struct {
    pthread_mutex_t lock; /* guards the rest */
    uint64_t counts[RFS_CATEGORY_COUNT];
    struct rfs_error recent[RECENT_KEPT];
    uint64_t recent_us[RECENT_KEPT];
    uint64_t total;
    uint64_t second;
    unsigned lines_this_second;
} reported = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A thread that the child lacks may have held the lock, and the errors were the parent's. */
static void start_afresh(void)
{
    memset(&reported, 0, sizeof(reported));
    pthread_mutex_init(&reported.lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, start_afresh);
}

RFS_PRINTF(4, 0)
static int fill(struct rfs_error *error, enum rfs_category category, int code, const char *format,
                va_list arguments)
{
    error->category = category;
    error->code = code > 0 ? code : EIO;
    error->recoverable = categories[category].recoverable;
    (void)vsnprintf(error->message, sizeof(error->message), format, arguments);
    return -error->code;
}

int rfs_fail(struct rfs_error *error, enum rfs_category category, int code, const char *format, ...)
{
    va_list arguments;
    int result;

    va_start(arguments, format);
    result = fill(error, category, code, format, arguments);
    va_end(arguments);
    return result;
}

int rfs_fail_errno(struct rfs_error *error, enum rfs_category category, int code,
                   const char *format, ...)
{
    char description[128];
    va_list arguments;
    size_t used;
    int result;

    va_start(arguments, format);
    result = fill(error, category, code, format, arguments);
    va_end(arguments);
    used = strlen(error->message);
    rfs_text_format(error->message + used, sizeof(error->message) - used, ": %s",
                    strerror_r(error->code, description, sizeof(description)));
    return result;
}

int rfs_fail_memory(struct rfs_error *error)
{
    return rfs_fail(error, RFS_RESOURCE, ENOMEM, "out of memory");
}

int rfs_error_prefix(struct rfs_error *error, const char *format, ...)
{
    const struct rfs_error cause = *error;
    char prefix[sizeof(error->message)];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(prefix, sizeof(prefix), format, arguments);
    va_end(arguments);
    rfs_text_format(error->message, sizeof(error->message), "%s: %s", prefix, cause.message);
    return -error->code;
}

void rfs_error_report(const struct rfs_error *error)
{
    uint64_t second = rfs_now_us() / RFS_SECOND;
    unsigned line;

    pthread_mutex_lock(&reported.lock);
    reported.counts[error->category]++;
    reported.recent_us[reported.total % RECENT_KEPT] = rfs_now_us();
    reported.recent[reported.total++ % RECENT_KEPT] = *error;
    if (second != reported.second)
        reported.lines_this_second = 0;
    reported.second = second;
    line = ++reported.lines_this_second;
    pthread_mutex_unlock(&reported.lock);

    if (line < LINES_A_SECOND)
        rfs_log("%s error: %s", categories[error->category].name, error->message);
    else if (line == LINES_A_SECOND)
        rfs_log("too many errors to log this second; stats count them all");
}

json_t *rfs_error_json(const struct rfs_error *error)
{
    return json_pack("{s:s, s:o, s:b}", "category", categories[error->category].name, "message",
                     rfs_text_json(error->message), "recoverable", error->recoverable);
}

static json_t *recent_json(size_t index)
{
    json_t *error = rfs_error_json(&reported.recent[index]);

    rfs_json_set_count(error, "age_us", rfs_now_us() - reported.recent_us[index]);
    return error;
}

void rfs_error_add_stats(json_t *stats)
{
    json_t *counts = json_object();
    json_t *recent = json_array();

    pthread_mutex_lock(&reported.lock);
    for (size_t i = 0; i < RFS_CATEGORY_COUNT; i++)
        json_object_set_new(counts, categories[i].name, rfs_count_json(reported.counts[i]));
    for (uint64_t i = reported.total - rfs_min(reported.total, RECENT_KEPT); i < reported.total;
         i++)
        json_array_append_new(recent, recent_json(i % RECENT_KEPT));
    pthread_mutex_unlock(&reported.lock);
    json_object_set_new(stats, "errors", counts);
    json_object_set_new(stats, "recent_errors", recent);
}
