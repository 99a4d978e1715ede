#include "tools/ctl/core/ctl.h"

#include "common/text.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>

enum { TIMEOUT_SECONDS = 30 };

/* A line for each name in the list. */
static void print_each(const json_t *names, const char *before, const char *after)
{
    char shown[4 * NAME_MAX + 1];

    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));

        printf("%s %s %s\n", before, rfs_text_escape(shown, sizeof(shown), name ? name : ""),
               after);
    }
}

static void describe(const json_t *reply)
{
    printf("reloaded; keys: %" PRIu64 ", exports: %" PRIu64
           ", sessions that must join again: %" PRIu64 "\n",
           rfs_json_get_count(reply, "keys"), rfs_json_get_count(reply, "exports"),
           rfs_json_get_count(reply, "dismissed_sessions"));
    print_each(json_object_get(reply, "needs_restart"), "the change to",
               "takes effect at the next restart");
    print_each(json_object_get(reply, "unchecked_keys"), "the key of",
               "stays as it was, because its disk does not answer; reload again when it does");
    print_each(json_object_get(reply, "unchecked_exports"), "the export",
               "stays as it was, because its disk hangs or fails");
}

int rfs_ctl_reload(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    json_t *reply;

    if (count)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "reload takes no argument, but got '%s'",
                        arguments[0]);
    ctl->timeout_seconds = TIMEOUT_SECONDS;
    if (rfs_ctl_connect(ctl, RFS_FOR_SERVER, error))
        return -error->code;
    reply = rfs_ctl_ask(ctl, json_pack("{s:s}", "cmd", "reload"), error);
    if (!reply)
        return -error->code;
    if (ctl->json)
        rfs_ctl_print(ctl, reply);
    else
        describe(reply);
    json_decref(reply);
    return 0;
}
