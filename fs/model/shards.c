#include "fs/model/shards.h"

#include "common/text.h"
#include "fs/model/members.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATOR "-of-"
#define MAX_DIGITS 9

/* The last separator with a digit on both sides, or NULL. */
static const char *find_separator(const char *name)
{
    const char *found = NULL;

    for (const char *at = strstr(name, SEPARATOR); at; at = strstr(at + 1, SEPARATOR)) {
        if (at > name && isdigit((uint8_t)at[-1]) && isdigit((uint8_t)at[strlen(SEPARATOR)]))
            found = at;
    }
    return found;
}

int rfs_shard_after_name(const char *name, bool wraps, char *next)
{
    const char *separator = find_separator(name);
    const char *digits = separator;
    unsigned long number;

    if (!separator)
        return -ENOTSUP;
    while (digits > name && isdigit((uint8_t)digits[-1]))
        digits--;
    if (separator - digits > MAX_DIGITS)
        return -ENOTSUP;
    number = strtoul(digits, NULL, 10) + 1;
    if (number > strtoul(separator + strlen(SEPARATOR), NULL, 10)) {
        if (!wraps)
            return -ENOENT;
        number = 0;
    }
    return rfs_text_format(next, NAME_MAX + 1, "%.*s%0*lu%s", (int)(digits - name), name,
                           (int)(separator - digits), number, separator)
               ? 0
               : -ENOENT;
}

static void keep_earlier(char *earliest, const char *file)
{
    if (!earliest[0] || strcmp(file, earliest) < 0)
        memcpy(earliest, file, strlen(file) + 1);
}

/* Returns whether `name` is among the map's files. */
static bool search_map(struct rfs_members *members, const char *name, char *first, char *next)
{
    bool listed = false;

    rfs_members_enter(members);
    while (rfs_members_next(members)) {
        json_t *value = rfs_members_decode(members);
        const char *file = json_string_value(value);

        if (file && strlen(file) <= NAME_MAX) {
            listed |= strcmp(file, name) == 0;
            if (strcmp(file, name) != 0)
                keep_earlier(strcmp(file, name) > 0 ? next : first, file);
        }
        json_decref(value);
    }
    return listed;
}

int rfs_shard_after_in_index(const uint8_t *text, size_t length, const char *name, bool wraps,
                             char *next)
{
    struct rfs_members members = { .text = text, .left = length };
    char first[NAME_MAX + 1] = "";
    bool listed = false;

    next[0] = '\0';
    rfs_members_enter(&members);
    while (rfs_members_next(&members)) {
        if (rfs_members_at(&members, "weight_map"))
            listed |= search_map(&members, name, first, next);
        else
            rfs_members_skip(&members);
    }
    if (members.failed)
        return -EBADMSG;
    if (wraps && !next[0])
        memcpy(next, first, sizeof(first));
    return listed && next[0] ? 0 : -ENOENT;
}
