#include "server/backend/label.h"

#include "common/checksum.h"
#include "common/reserved.h"
#include "common/text.h"

#include <limits.h>

#define REVISIONS "/" RFS_REVISIONS "/"
#define HUB_REPOSITORY "/models--"

struct rfs_label rfs_label_of(const char *text)
{
    struct rfs_label label;
    struct rfs_hash hash;

    rfs_text_escape(label.text, sizeof(label.text), text);
    hash = rfs_hash_of(label.text, strlen(label.text));
    label.key = rfs_hash_key(&hash);
    return label;
}

/* Moves the component at `from` to `to`, and ends the path there. */
static void end_with(char *to, const char *from)
{
    size_t length = strcspn(from, "/");

    memmove(to, from, length);
    to[length] = '\0';
}

struct rfs_label rfs_label_of_model(const char *export, const char *below, const char *path)
{
    bool has_below = strcmp(below, ".") != 0;
    char name[PATH_MAX];
    char *inside; /* the slash after the export */
    char *found;

    rfs_text_format(name, sizeof(name), "%s/%s%s%s", export, has_below ? below : "",
                    has_below ? "/" : "", path);
    inside = name + strcspn(name, "/");
    if ((found = strstr(inside, REVISIONS))) {
        end_with(found + 1, found + strlen(REVISIONS));
    } else if ((found = strstr(inside, HUB_REPOSITORY))) {
        end_with(inside + 1, found + strlen(HUB_REPOSITORY));
        if ((found = strstr(inside, "--"))) {
            *found = '/';
            end_with(found + 1, found + 2);
        }
    } else if ((found = strrchr(inside, '/')) && found != inside) {
        *found = '\0';
    }
    return rfs_label_of(name);
}
