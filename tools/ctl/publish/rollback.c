/* rdmafsctl rollback DEST [ID] */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/publish/history.h"
#include "tools/ctl/publish/revision.h"
#include "tools/ctl/publish/servers.h"

#include <errno.h>
#include <string.h>

static int pick(const struct rfs_history *history, const char *name, const char *prefix,
                struct rfs_hash_text *id, struct rfs_error *error)
{
    size_t matches = 0;

    if (history->count == 0)
        return rfs_fail(error, RFS_IO, ENOENT, "%s has no revisions: publish makes them", name);
    if (!prefix) {
        *id = history->previous;
        return *id->text ? 0
                         : rfs_fail(error, RFS_IO, ENOENT,
                                    "%s has no earlier revision: name one that 'rdmafsctl "
                                    "revisions' lists",
                                    name);
    }
    for (size_t i = 0; i < history->count; i++) {
        if (strncmp(history->revisions[i].id.text, prefix, strlen(prefix)) == 0) {
            *id = history->revisions[i].id;
            matches++;
        }
    }
    if (matches == 1)
        return 0;
    return rfs_fail(error, RFS_IO, ENOENT,
                    "%s has %s revision that begins with '%s': 'rdmafsctl revisions' lists them",
                    name, matches ? "more than one" : "no", prefix);
}

static int choose(const struct rfs_destination *destination, const char *prefix,
                  struct rfs_hash_text *id, struct rfs_error *error)
{
    struct rfs_history history;
    int result = rfs_history_load(&history, destination, error);

    if (result == 0)
        result = pick(&history, destination->given, prefix, id, error);
    rfs_history_free(&history);
    return result;
}

/* Leaves the revision in `tree`, and the one that was current in `replaced`. */
static int turn_back(struct rfs_destination *destination, const char *prefix, struct rfs_tree *tree,
                     struct rfs_hash_text *replaced, struct rfs_error *error)
{
    struct rfs_hash_text id;

    /* The first choice keeps a mistyped name from getting a folder. The one under the lock counts.
     */
    if (choose(destination, prefix, &id, error) || rfs_destination_lock(destination, error) ||
        choose(destination, prefix, &id, error))
        return -error->code;
    if (destination->is_directory)
        return rfs_fail(error, RFS_IO, EISDIR,
                        "%s is an ordinary directory: publish it in place first, with 'rdmafsctl "
                        "publish %s %s'",
                        destination->given, destination->given, destination->given);
    *replaced = destination->current;
    if (rfs_revision_open(destination, id.text, tree, error) ||
        rfs_revision_flush(destination, tree, error) ||
        rfs_history_add(destination, RFS_HISTORY_ROLLBACK, id.text, error))
        return rfs_error_prefix(error, "the link was not turned");
    if (strcmp(id.text, replaced->text) == 0)
        return 0;
    return rfs_destination_turn(destination, id.text, error);
}

static void print_json(const struct rfs_ctl *ctl, const struct rfs_tree *tree, const char *replaced,
                       bool prepared)
{
    json_t *outcome = json_pack("{s:b, s:s, s:o, s:b, s:s?}", "ok", true, "id", tree->id.text,
                                "path", rfs_path_json(tree->root), "prepared", prepared, "replaced",
                                *replaced ? replaced : NULL);

    rfs_ctl_print(ctl, outcome);
    json_decref(outcome);
}

/* A rollback is urgent, so the link turns first, whatever state the server is in. */
static int finish(const struct rfs_ctl *ctl, const struct rfs_destination *destination,
                  const struct rfs_tree *tree, const char *replaced, struct rfs_error *error)
{
    struct rfs_local_servers servers;
    int result = 0;

    if (!ctl->json) {
        rfs_say(RFS_PLAIN, "%s is %s revision %s", destination->given,
                strcmp(replaced, tree->id.text) == 0 ? "already" : "now", tree->id.text);
        putchar('\n');
        (void)fflush(stdout);
    }
    if (rfs_local_servers_find(&servers, ctl, destination, error) ||
        rfs_local_servers_prepare(&servers, destination, tree, error)) {
        result = rfs_error_prefix(error, "the link is turned, but the revision is not prepared");
    } else {
        bool prepared = rfs_local_servers_explain(&servers, destination);

        if (ctl->json)
            print_json(ctl, tree, replaced, prepared);
    }
    rfs_local_servers_free(&servers);
    return result;
}

int rfs_ctl_rollback(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct rfs_destination destination;
    struct rfs_tree tree = { .fd = -1 };
    struct rfs_hash_text replaced = { "" };
    int result;

    count = rfs_options_parse_words(&(struct rfs_option){ 0 }, NULL, arguments, count, error);
    if (count < 0)
        return count;
    if (count < 1 || count > 2 || (count == 2 && !*arguments[1]) || ctl->mountpoint)
        return rfs_fail(
            error, RFS_REQUEST, EINVAL,
            "rollback needs a published path on a store, and at most one revision's ID");
    result = rfs_destination_open(&destination, arguments[0], error);
    if (result == 0)
        result = turn_back(&destination, count == 2 ? arguments[1] : NULL, &tree, &replaced, error);
    /* The next rollback need not wait while the server reads this revision. */
    rfs_destination_close(&destination);
    if (result == 0)
        result = finish(ctl, &destination, &tree, replaced.text, error);
    rfs_tree_free(&tree);
    return result;
}
