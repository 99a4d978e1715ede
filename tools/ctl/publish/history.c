#include "tools/ctl/publish/history.h"

#include "common/admin/stats.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *const actions[] = {
    [RFS_HISTORY_PUBLISH] = "publish",
    [RFS_HISTORY_ROLLBACK] = "rollback",
};

static json_t *load_events(const struct rfs_destination *destination, struct rfs_error *error)
{
    json_t *file = NULL;
    int result = rfs_destination_load(destination, "history", &file, error);
    json_t *events = json_object_get(file, "events");

    if (result && result != -ENOENT)
        return NULL;
    events = json_is_array(events) ? json_incref(events) : json_array();
    json_decref(file);
    if (!events)
        rfs_fail_memory(error);
    return events;
}

static const char *id_at(const json_t *events, size_t index)
{
    return rfs_stats_text(json_array_get(events, index), "id");
}

static bool ends_with(const json_t *events, const char *id)
{
    return json_array_size(events) && strcmp(id_at(events, json_array_size(events) - 1), id) == 0;
}

static int append(json_t *events, enum rfs_history_action action, const char *id)
{
    return json_array_append_new(events, json_pack("{s:s, s:s, s:I}", "action", actions[action],
                                                   "id", id, "time", (json_int_t)time(NULL)));
}

/* A link that has not followed the last event counts as turned back to where it is. */
static int append_link(json_t *events, const struct rfs_destination *destination)
{
    const char *current = destination->current.text;

    return *current && !ends_with(events, current) ? append(events, RFS_HISTORY_ROLLBACK, current)
                                                   : 0;
}

/* Replays the events on a stack. A publish pushes, and a rollback pops down to its revision, or
 * pushes one that is not there. So no later rollback returns to a revision that was rolled back. */
static int find_previous(struct rfs_history *history, const struct rfs_destination *destination,
                         const json_t *events)
{
    const char **stack = calloc(json_array_size(events) + 1, sizeof(*stack));
    size_t depth = 0;

    if (!stack)
        return -ENOMEM;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *id = id_at(events, i);
        bool pops =
            rfs_stats_is(json_array_get(events, i), "action", actions[RFS_HISTORY_ROLLBACK]);
        size_t found = pops ? depth : 0;

        while (found && strcmp(stack[found - 1], id) != 0)
            found--;
        if (found)
            depth = found;
        else
            stack[depth++] = id;
    }
    while (depth && !history->previous.text[0]) {
        const char *id = stack[--depth];

        if (strcmp(id, destination->current.text) != 0 && rfs_destination_has(destination, id))
            rfs_text_format(history->previous.text, sizeof(history->previous.text), "%s", id);
    }
    free(stack);
    return 0;
}

static struct rfs_revision_info describe(const char *id, const json_t *events)
{
    struct rfs_revision_info info = { .published_at = 0 };
    const json_t *event;
    size_t index;

    rfs_text_format(info.id.text, sizeof(info.id.text), "%s", id);
    json_array_foreach (events, index, event) {
        if (!rfs_stats_is(event, "id", id))
            continue;
        info.last_event = index + 1;
        if (rfs_stats_is(event, "action", actions[RFS_HISTORY_PUBLISH])) {
            info.last_publish = index + 1;
            info.published_at = json_integer_value(json_object_get(event, "time"));
        }
    }
    return info;
}

static int descending(size_t a, size_t b)
{
    return (a < b) - (a > b);
}

static int by_publish(const void *a, const void *b)
{
    return descending(((const struct rfs_revision_info *)a)->last_publish,
                      ((const struct rfs_revision_info *)b)->last_publish);
}

static int by_use(const void *a, const void *b)
{
    return descending(((const struct rfs_revision_info *)a)->last_event,
                      ((const struct rfs_revision_info *)b)->last_event);
}

int rfs_history_load(struct rfs_history *history, const struct rfs_destination *destination,
                     struct rfs_error *error)
{
    json_t *events = load_events(destination, error);
    json_t *ids = events ? rfs_destination_list(destination, error) : NULL;
    int result = 0;

    *history = (struct rfs_history){ .revisions = NULL };
    if (!ids) {
        json_decref(events);
        return -error->code;
    }
    history->revisions = calloc(json_array_size(ids) + 1, sizeof(*history->revisions));
    if (!history->revisions || append_link(events, destination) ||
        find_previous(history, destination, events)) {
        result = rfs_fail_memory(error);
    } else {
        history->count = json_array_size(ids);
        for (size_t i = 0; i < history->count; i++)
            history->revisions[i] = describe(json_string_value(json_array_get(ids, i)), events);
        qsort(history->revisions, history->count, sizeof(*history->revisions), by_publish);
    }
    json_decref(ids);
    json_decref(events);
    return result;
}

void rfs_history_free(struct rfs_history *history)
{
    free(history->revisions);
    *history = (struct rfs_history){ .revisions = NULL };
}

void rfs_history_sort_by_use(struct rfs_history *history)
{
    qsort(history->revisions, history->count, sizeof(*history->revisions), by_use);
}

int rfs_history_add(const struct rfs_destination *destination, enum rfs_history_action action,
                    const char *id, struct rfs_error *error)
{
    json_t *events = load_events(destination, error);
    json_t *file;
    int result;

    if (!events)
        return -error->code;
    file = json_pack("{s:o}", "events", events);
    if (file && ends_with(events, id))
        result = 0;
    else if (!file || append_link(events, destination) ||
             (!ends_with(events, id) && append(events, action, id)))
        result = rfs_fail_memory(error);
    else
        result = rfs_destination_save(destination, "history", file, error);
    json_decref(file);
    return result;
}
