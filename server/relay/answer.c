#include "server/relay/answer.h"

#include "common/text.h"
#include "fs/client/file/source.h"
#include "fs/client/names/inode.h"
#include "server/relay/circle.h"
#include "server/relay/files.h"
#include "server/relay/pages.h"
#include "server/relay/resolve.h"
#include "server/relay/seek.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* How often a request begins again because names changed under it. */
enum { MAX_TRIES = 8 };

struct rfs_answer {
    struct rfs_relay *relay;
    struct rfs_request *request;
    void (*done)(void *context, int result);
    void *context;
    struct rfs_timer end;
    int result;
    unsigned tries;

    struct rfs_resolution resolution;
    int resolved; /* its result */
    struct rfs_query query;
    bool querying;

    struct rfs_seek seek;
    struct rfs_opening opening;
    bool is_opening;

    struct rfs_listing *listing;
    size_t index;
    struct rfs_resolution link; /* of the entry at `index` */
    char link_path[PATH_MAX];
};

static void begin(struct rfs_answer *answer);

static void end(struct rfs_timer *timer)
{
    struct rfs_answer *answer = container_of(timer, struct rfs_answer, end);
    struct rfs_request *request = answer->request;

    if (answer->result) {
        free(request->reply.data);
        request->reply = (struct rfs_encoder){ 0 };
    }
    answer->done(answer->context, answer->result);
}

/* The client may still be using what the answer holds, so that is freed from a timer. */
static void finish(struct rfs_answer *answer, int result)
{
    answer->result = result;
    rfs_timer_soon(answer->relay->export.loop, &answer->end);
}

static int say_nothing(struct rfs_answer *answer)
{
    return rfs_fail(&answer->request->error, RFS_IO, ENOMEDIUM, "the relay %s waits for %s",
                    answer->relay->export.name, answer->relay->export.origin);
}

/* For the result of a query or an open. */
static void fail_or_retry(struct rfs_answer *answer, int result, const char *cause)
{
    struct rfs_request *request = answer->request;

    if (result != -ESTALE)
        finish(answer, rfs_fail(&request->error, result == -ENOMEM ? RFS_RESOURCE : RFS_IO, -result,
                                "%s/%s: %s", answer->relay->export.name, request->path, cause));
    else if (++answer->tries < MAX_TRIES)
        begin(answer);
    else
        finish(answer, say_nothing(answer));
}

static struct rfs_query *prepare_query(struct rfs_answer *answer,
                                       void (*done)(struct rfs_query *query, int result))
{
    answer->query = (struct rfs_query){ .done = done };
    answer->querying = true;
    return &answer->query;
}

/* Gives NULL after a failure, which it has dealt with. */
static struct rfs_answer *end_query(struct rfs_query *query, int result)
{
    struct rfs_answer *answer = container_of(query, struct rfs_answer, query);

    answer->querying = false;
    if (result)
        fail_or_retry(answer, result, query->error.message);
    return result ? NULL : answer;
}

static bool make_reply(struct rfs_answer *answer, size_t size)
{
    struct rfs_request *request = answer->request;

    request->reply = (struct rfs_encoder){ .data = malloc(size), .size = size };
    if (!request->reply.data)
        finish(answer, rfs_fail_memory(&request->error));
    return request->reply.data != NULL;
}

static void finish_unresolved(struct rfs_answer *answer)
{
    answer->request->error = answer->resolution.error;
    finish(answer, answer->resolved);
}

static void put_resolved(struct rfs_encoder *reply, const struct rfs_resolution *resolution)
{
    const struct rfs_attributes attributes = rfs_resolution_show(resolution);
    const char *target = resolution->node->target;

    rfs_put_attributes(reply, &attributes, target ? target : "");
}

static void space_measured(struct rfs_query *query, int result)
{
    struct rfs_answer *answer = end_query(query, result);

    if (!answer || !make_reply(answer, RFS_LONGEST_ENTRY))
        return;
    rfs_put_space(&answer->request->reply, &query->space);
    finish(answer, 0);
}

/* 0 if the path's directory is the one that the look-up expects. Otherwise EXDEV if it is another
 * store's, and ESTALE if it has been swapped. */
static int check_parent(const struct rfs_answer *answer)
{
    const struct rfs_hash *expected = &answer->request->parent;
    struct rfs_hash inode;

    if (!rfs_hash_known(expected) || !answer->resolution.parent)
        return 0;
    inode = rfs_origin_show(answer->relay, answer->resolution.parent).inode;
    if (!rfs_hash_known(&inode) || rfs_hash_equal(&inode, expected))
        return 0;
    return rfs_inodes_differ_in_store(&inode, expected) ? EXDEV : ESTALE;
}

static void reply_to_look_up(struct rfs_answer *answer)
{
    struct rfs_request *request = answer->request;
    const char *name = answer->relay->export.name;
    int code = check_parent(answer);

    if (code) {
        finish(answer,
               rfs_fail(&request->error, RFS_IO, code, "the directory of %s/%s %s", name,
                        request->path,
                        code == EXDEV ? "comes from another store now" : "has been replaced"));
    } else if (rfs_hash_known(&request->parent) && !answer->resolution.parent &&
               (answer->resolved == -ENOENT || answer->resolved == -ENOTDIR)) {
        finish(answer, rfs_fail(&request->error, RFS_IO, ENXIO,
                                "the directory of %s/%s is no longer there", name, request->path));
    } else if (answer->resolved) {
        finish_unresolved(answer);
    } else if (make_reply(answer, RFS_LONGEST_ENTRY)) {
        put_resolved(&request->reply, &answer->resolution);
        finish(answer, 0);
    }
}

static void confirmed(struct rfs_query *query, int result)
{
    struct rfs_answer *answer = container_of(query, struct rfs_answer, query);

    if (answer->resolution.root_swaps != answer->relay->root_swaps)
        result = -ESTALE;
    if (end_query(query, result))
        reply_to_look_up(answer);
}

/* A mount looks a directory up before each open, to learn of a swap at once. So the relay must not
 * answer that from memory. Nor may it deny a directory that the mount has from another relay. */
static void look_up(struct rfs_answer *answer)
{
    struct rfs_node *node = answer->resolution.node;
    struct rfs_node *directory = check_parent(answer) ? answer->resolution.parent : node;

    if (directory && directory->directory)
        rfs_query_confirm(prepare_query(answer, confirmed), directory,
                          rfs_node_name_server(directory));
    else
        reply_to_look_up(answer);
}

/* An entry is shown as a look-up would show it, which a node that the client has may change. */
static void put_entry(struct rfs_answer *answer, const struct rfs_lookup_result *entry)
{
    struct rfs_node *directory = answer->resolution.node;
    struct rfs_node *node =
        entry->attributes.unexamined ? NULL : rfs_node_child(directory, entry->name);
    struct rfs_attributes attributes = rfs_origin_show_entry(answer->relay, entry);
    const char *target = entry->target;

    if (node)
        node = rfs_node_trusts_listing(directory, answer->listing)
                   ? rfs_node_adopt(directory, entry)
                   : rfs_node_get(node);
    if (node) {
        attributes = rfs_origin_show(answer->relay, node);
        target = node->target ? node->target : "";
    }
    rfs_put_text(&answer->request->reply, entry->name);
    rfs_put_attributes(&answer->request->reply, &attributes, target);
    if (node)
        rfs_node_put(node, 1);
}

/* The listing's entry saves the resolution a question to the origin. */
static void follow_entry(struct rfs_answer *answer, const struct rfs_lookup_result *entry)
{
    struct rfs_node *directory = answer->resolution.node;
    struct rfs_node *node = rfs_node_trusts_listing(directory, answer->listing)
                                ? rfs_node_adopt(directory, entry)
                                : NULL;

    if (node) {
        rfs_relay_keep_node(answer->relay, node);
        rfs_node_put(node, 1);
    }
    rfs_resolution_start(&answer->link, &answer->request->root, answer->link_path);
}

static void fill_page(struct rfs_answer *answer)
{
    struct rfs_request *request = answer->request;
    struct rfs_encoder *reply = &request->reply;
    struct rfs_node *directory = answer->resolution.node;
    const struct rfs_hash inode = rfs_origin_show(answer->relay, directory).inode;
    struct rfs_lookup_result entry;
    bool more;

    for (; (more = answer->index < answer->listing->count) &&
           reply->size - reply->used >= RFS_LONGEST_ENTRY;
         answer->index++) {
        rfs_listing_entry(answer->listing, answer->index, &entry);
        if (!request->root.follows_symlinks || S_ISREG(entry.attributes.mode) ||
            entry.attributes.unexamined) {
            put_entry(answer, &entry);
        } else if (rfs_text_format(answer->link_path, sizeof(answer->link_path), "%s/%s",
                                   request->path, entry.name)) {
            follow_entry(answer, &entry);
            return;
        }
    }
    rfs_put_text(reply, "");
    rfs_put_u8(reply, more);
    rfs_put_u64(
        reply, more ? rfs_pages_keep(answer->relay, directory, answer->listing, answer->index) : 0);
    rfs_put_hash(reply, &inode);
    finish(answer, 0);
}

/* A link that leads nowhere, in a circle or out of the export is as good as absent. */
static void entry_followed(struct rfs_resolution *link, int result)
{
    static const struct rfs_attributes unexamined = { .mode = S_IFREG,
                                                      .size = 1,
                                                      .unexamined = true };
    struct rfs_answer *answer = container_of(link, struct rfs_answer, link);
    struct rfs_encoder *reply = &answer->request->reply;

    if (result != -ENOENT && result != -ENOTDIR && result != -ELOOP && result != -ENAMETOOLONG &&
        !(result && link->error.category == RFS_SECURITY)) {
        rfs_put_text(reply, strrchr(answer->link_path, '/') + 1);
        if (result)
            rfs_put_attributes(reply, &unexamined, "");
        else
            put_resolved(reply, link);
    }
    answer->index++;
    fill_page(answer);
}

static void begin_page(struct rfs_answer *answer)
{
    answer->index = rfs_cookie_index(answer->request->cookie);
    if (make_reply(answer, RFS_LONGEST_REPLY))
        fill_page(answer);
}

static void listed(struct rfs_query *query, int result)
{
    struct rfs_answer *answer = end_query(query, result);

    if (!answer)
        return;
    answer->listing = query->listing;
    if (answer->listing->partial || rfs_relay_is_mute(answer->relay))
        finish(answer, say_nothing(answer));
    else if (answer->request->cookie && !rfs_cookie_fits(answer->request->cookie, answer->listing))
        finish(answer, rfs_fail(&answer->request->error, RFS_SESSION, EAGAIN,
                                "%s/%s has changed while it was being listed",
                                answer->relay->export.name, answer->request->path));
    else
        begin_page(answer);
}

static void list(struct rfs_answer *answer)
{
    struct rfs_node *directory = answer->resolution.node;

    if (!directory)
        finish_unresolved(answer);
    else if (!directory->directory)
        fail_or_retry(answer, -ENOTDIR, "it is not a directory");
    else if (answer->request->cookie &&
             (answer->listing = rfs_pages_find(answer->relay, directory, answer->request->cookie)))
        begin_page(answer);
    else
        rfs_query_list(prepare_query(answer, listed), directory);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct rfs_answer *answer = container_of(opening, struct rfs_answer, opening);
    struct rfs_request *request = answer->request;

    answer->is_opening = false;
    if (result) {
        fail_or_retry(answer, result, strerror(-result));
        return;
    }
    finish(answer,
           rfs_relay_file_share(answer->relay, opening->file, &request->opened, &request->error));
    rfs_file_close(opening->file);
}

static void open_node(struct rfs_answer *answer, struct rfs_node *node)
{
    answer->opening = (struct rfs_opening){ .done = opened };
    answer->is_opening = true;
    rfs_file_open(&answer->opening, node);
}

static void open_what_is_there(struct rfs_answer *answer)
{
    struct rfs_node *node = answer->resolution.node;

    if (rfs_relay_is_mute(answer->relay))
        finish(answer, say_nothing(answer));
    else if (!node)
        finish_unresolved(answer);
    else if (!S_ISREG(node->attributes.mode))
        fail_or_retry(answer, -ENOENT, "it is not a file");
    else
        open_node(answer, node);
}

static void sought(struct rfs_seek *seek, struct rfs_node *node, struct rfs_replica *replica)
{
    struct rfs_answer *answer = container_of(seek, struct rfs_answer, seek);

    if (!node) {
        open_what_is_there(answer);
        return;
    }
    open_node(answer, node);
    /* The seek's handle may be the version's last, so the file's own must come before it goes. */
    if (answer->is_opening)
        rfs_source_open(answer->opening.file, replica, false);
    rfs_node_put(node, 1);
}

/* The version is given the path that it had, as far as that is left. */
static bool seek_wanted(struct rfs_answer *answer)
{
    const struct rfs_request *request = answer->request;
    struct rfs_node *node = answer->resolution.node;
    struct rfs_node *parent = node ? node->parent : answer->resolution.parent;
    const char *slash = strrchr(request->path, '/');

    return rfs_seek_start(&answer->seek, answer->relay, &request->wanted,
                          parent ? parent : rfs_client_root(answer->relay->client),
                          node    ? node->name
                          : slash ? slash + 1
                                  : request->path);
}

static void open_file(struct rfs_answer *answer)
{
    const struct rfs_hash *wanted = &answer->request->wanted;
    struct rfs_node *node = answer->resolution.node;
    struct rfs_hash present = { 0 };

    if (node && S_ISREG(node->attributes.mode))
        present = rfs_origin_show(answer->relay, node).version;
    if (rfs_hash_known(&present) && rfs_hash_equal(&present, wanted))
        open_node(answer, node);
    else if (!rfs_hash_known(wanted) || !seek_wanted(answer))
        open_what_is_there(answer);
}

static void resolved(struct rfs_resolution *resolution, int result)
{
    struct rfs_answer *answer = container_of(resolution, struct rfs_answer, resolution);

    answer->resolved = result;
    if (result == -ESTALE)
        fail_or_retry(answer, result, "");
    else if (answer->request->type == RFS_OPEN)
        open_file(answer);
    else if (rfs_relay_is_mute(answer->relay))
        finish(answer, say_nothing(answer));
    else if (answer->request->type == RFS_LOOKUP)
        look_up(answer);
    else
        list(answer);
}

static void begin(struct rfs_answer *answer)
{
    struct rfs_relay *relay = answer->relay;
    struct rfs_request *request = answer->request;

    if (rfs_circle_check(relay, &request->error))
        finish(answer, -ELOOP);
    else if (rfs_relay_is_mute(relay) ||
             (request->type == RFS_OPEN && rfs_relay_awaits_cache(relay)))
        finish(answer, say_nothing(answer));
    else if (request->type == RFS_STATFS)
        rfs_query_space(prepare_query(answer, space_measured), rfs_client_root(relay->client));
    else
        rfs_resolution_start(&answer->resolution, &request->root, request->path);
}

struct rfs_answer *rfs_answer_start(struct rfs_request *request,
                                    void (*done)(void *context, int result), void *context)
{
    struct rfs_answer *answer = calloc(1, sizeof(*answer));

    if (!answer)
        return NULL;
    answer->relay = rfs_relay_of(request->root.export);
    answer->request = request;
    answer->done = done;
    answer->context = context;
    answer->end.fire = end;
    answer->resolution.done = resolved;
    answer->link.done = entry_followed;
    answer->seek.done = sought;
    begin(answer);
    return answer;
}

void rfs_answer_destroy(struct rfs_answer *answer)
{
    rfs_timer_stop(&answer->end);
    if (answer->querying)
        rfs_query_cancel(&answer->query);
    if (answer->is_opening)
        rfs_opening_cancel(&answer->opening);
    rfs_seek_cancel(&answer->seek);
    rfs_resolution_end(&answer->link);
    rfs_resolution_end(&answer->resolution);
    if (answer->listing)
        rfs_listing_put(answer->listing);
    free(answer);
}
