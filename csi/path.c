#include "csi/path.h"

#include "common/reserved.h"
#include "common/text.h"

#include <limits.h>
#include <string.h>

#define REVISIONS "/" RFS_REVISIONS "/"

static bool is_dots(const char *component, size_t count)
{
    return strcspn(component, "/") == count && strspn(component, ".") == count;
}

static const char *skip_component(const char *text)
{
    text += strcspn(text, "/");
    return text + strspn(text, "/");
}

bool rfs_csi_path_clean(const char *text, char *out)
{
    size_t used = 0;

    rfs_text_format(out, PATH_MAX, "/");
    for (text += strspn(text, "/"); *text; text = skip_component(text)) {
        size_t length = strcspn(text, "/");

        if (is_dots(text, 1))
            continue;
        if (is_dots(text, 2) ||
            !rfs_text_format(out + used, PATH_MAX - used, "/%.*s", (int)length, text))
            return false;
        used += 1 + length;
    }
    return true;
}

/* The length of the parent of a path's first `length` bytes; 0 for the root. */
static size_t parent_length(const char *path, size_t length)
{
    while (length > 0 && path[--length] != '/')
        continue;
    return length;
}

bool rfs_csi_path_follow(const char *path, size_t link_length, const char *target, char *out)
{
    size_t kept = parent_length(path, link_length);
    char joined[PATH_MAX];

    if (*target == '/')
        return false;
    for (; is_dots(target, 1) || is_dots(target, 2); target = skip_component(target)) {
        if (is_dots(target, 1))
            continue;
        if (kept == 0)
            return false;
        kept = parent_length(path, kept);
    }
    return rfs_text_format(joined, sizeof(joined), "%.*s/%s%s", (int)kept, path, target,
                           path + link_length) &&
           rfs_csi_path_clean(joined, out);
}

/* Replaces the first /.revisions/NAME/ID by /NAME, and returns whether there was one. A name that
 * begins with a dot is no ID: publish works under such names. */
static bool drop_revision(char *path)
{
    char *start = strstr(path, REVISIONS);
    char *name = start ? start + strlen(REVISIONS) : NULL;
    char *id = name ? strchr(name, '/') : NULL;
    char *rest;

    if (!id || id[1] == '.')
        return false;
    rest = strchrnul(id + 1, '/');
    memmove(id, rest, strlen(rest) + 1);
    memmove(start + 1, name, strlen(name) + 1);
    return true;
}

bool rfs_csi_path_is_allowed(const json_t *allowed, const char *path)
{
    char named[PATH_MAX];
    const json_t *each;
    size_t index;

    rfs_text_format(named, sizeof(named), "%s", path);
    do {
        json_array_foreach (allowed, index, each) {
            if (rfs_path_below(json_string_value(each), named))
                return true;
        }
    } while (drop_revision(named));
    return false;
}
