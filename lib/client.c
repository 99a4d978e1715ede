/* Connecting and disconnecting, and the thread that a client has in between. */
#include "lib/library.h"

#include "common/event/thread.h"
#include "common/fork.h"
#include "common/log.h"
#include "common/text.h"
#include "common/version.h"
#include "transport/provider/user_mr.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *rdmafs_version(void)
{
    return rfs_version;
}

void rdmafs_set_logger(void (*logger)(void *context, const char *line), void *context)
{
    rfs_log_redirect(logger, context);
}

static void *serve(void *argument)
{
    struct rdmafs_client *client = argument;

    rfs_loop_adopt(client->loop);
    while (!client->stopping)
        rfs_loop_turn(client->loop);
    return NULL;
}

/* Until the client's thread starts, and after it has ended, the loop is the caller's. */
static int start(struct rdmafs_client *client, const char *source, struct rfs_error *error)
{
    int result;

    if (rfs_library_parse_options(&client->settings, client->options, error) ||
        rfs_client_parse_source(&client->settings, source, error))
        return -error->code;
    result = rfs_loop_create(&client->loop);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the event loop");
    result =
        rfs_workqueue_create(client->loop, "rdmafs-copy", rfs_processor_count(), &client->copiers);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a thread");
    if (rfs_client_create(client->loop, &client->settings, &client->core, error))
        return -error->code;
    rfs_ranges_init(&client->ranges, client->core, client->copiers);
    if (rfs_client_connect(client->core, &client->stopping, error))
        return -error->code;
    result = rfs_thread_start(&client->thread, "rdmafs", serve, client);
    return result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a thread") : 0;
}

static void destroy(struct rdmafs_client *client)
{
    if (client->core) {
        rfs_ranges_finish(&client->ranges);
        rfs_library_close_files(client);
        rfs_library_close_directories(client);
        rfs_user_mrs_end(&rfs_client_network(client->core)->memory);
        rfs_client_destroy(client->core);
    }
    if (client->copiers)
        rfs_workqueue_destroy(client->copiers);
    if (client->loop)
        rfs_loop_destroy(client->loop);
    free(client->options);
    free(client);
}

int rdmafs_connect(const char *source, const char *options, struct rdmafs_client **out)
{
    struct rdmafs_client *client = calloc(1, sizeof(*client));
    struct rfs_error error;
    int result;

    RFS_NOT_CANCELLABLE;
    if (!client)
        return rfs_library_refuse(ENOMEM, "out of memory");
    rfs_library_seed_json();
    client->process = getpid();
    client->fork_generation = rfs_fork_generation();
    client->options = strdup(options ? options : "");
    rfs_list_init(&client->queues);
    rfs_list_init(&client->files);
    rfs_list_init(&client->directories);
    result = client->options ? start(client, source, &error) : rfs_fail_memory(&error);
    if (result) {
        destroy(client);
        return rfs_library_fail(&error);
    }
    *out = client;
    return 0;
}

static void stop(struct rfs_sync_call *call)
{
    call->client->stopping = true;
    rfs_sync_call_finish(call, 0);
}

void rdmafs_disconnect(struct rdmafs_client *client)
{
    RFS_NOT_CANCELLABLE;
    if (!client || rfs_library_check_process(client))
        return;
    rfs_library_destroy_queues(client);
    rfs_sync_call_simple(client, stop, NULL);
    pthread_join(client->thread, NULL);
    rfs_loop_adopt(client->loop);
    destroy(client);
}

/* Not json_dumps: the application may have given jansson an allocator that free() does not know. */
static char *text_of(const json_t *stats)
{
    size_t length = json_dumpb(stats, NULL, 0, JSON_COMPACT);
    char *text = length ? calloc(1, length + 1) : NULL;

    if (text && json_dumpb(stats, text, length, JSON_COMPACT) == length)
        return text;
    free(text);
    return NULL;
}

static void collect_stats(struct rfs_sync_call *call)
{
    struct rdmafs_client *client = call->client;
    json_t *stats = json_object();
    char **text = call->subject;

    rfs_client_add_stats(client->core, stats);
    *text = text_of(stats);
    json_decref(stats);
    rfs_sync_call_finish(call, *text ? 0 : rfs_fail_memory(&call->error));
}

int rdmafs_stats(struct rdmafs_client *client, char **out)
{
    char *text = NULL;
    int result = rfs_sync_call_simple(client, collect_stats, &text);

    if (result == 0)
        *out = text;
    return result;
}
