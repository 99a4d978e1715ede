#include "csi/record.h"

#include "common/text.h"
#include "csi/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#define PREFIX "user.rdmafs."

enum { FORMAT_VERSION = 1 };

struct place {
    char parent[PATH_MAX];
    char attribute[sizeof(PREFIX) + PATH_MAX];
};

static struct place place_of(const char *target)
{
    const char *name = strrchr(target, '/') + 1;
    struct place place;

    rfs_text_format(place.parent, sizeof(place.parent), "%.*s", (int)(name - target), target);
    rfs_text_format(place.attribute, sizeof(place.attribute), PREFIX "%s", name);
    return place;
}

/* ERANGE is for a name that no attribute can have. */
static bool means_absent(int code)
{
    return code == ENODATA || code == ENOENT || code == ENOTDIR || code == ENOTSUP ||
           code == ERANGE;
}

int rfs_csi_record_read(const char *target, struct rfs_csi_record *record, struct rfs_error *error)
{
    struct place place = place_of(target);
    char text[XATTR_SIZE_MAX];
    ssize_t length = getxattr(place.parent, place.attribute, text, sizeof(text));
    json_t *document;

    record->request = NULL;
    if (length < 0)
        return means_absent(errno) ? 0
                                   : rfs_fail_errno(error, RFS_INTERNAL, errno,
                                                    "cannot read the record of %s", target);
    document = json_loadb(text, (size_t)length, 0, NULL);
    if (rfs_json_get_count(document, "version") == FORMAT_VERSION &&
        rfs_json_get_long_path(document, "store", record->store, sizeof(record->store)) &&
        rfs_json_get_path(document, "directory", text) &&
        rfs_csi_path_clean(text, record->directory))
        record->request = json_incref(json_object_get(document, "request"));
    json_decref(document);
    return 0;
}

int rfs_csi_record_read_id(const char *target, char *id, struct rfs_error *error)
{
    struct rfs_csi_record record;

    if (rfs_csi_record_read(target, &record, error))
        return -error->code;
    rfs_json_get_path(record.request, "volume_id", id);
    json_decref(record.request);
    return 0;
}

int rfs_csi_record_write(const char *target, json_t *request, const char *store,
                         const char *directory, struct rfs_error *error)
{
    struct place place = place_of(target);
    json_t *document =
        json_pack("{s:i, s:O, s:o, s:o}", "version", FORMAT_VERSION, "request", request, "store",
                  rfs_path_json(store), "directory", rfs_path_json(directory));
    char *text = json_dumps(document, JSON_COMPACT);
    int result = 0;

    if (!text)
        result = rfs_fail_memory(error);
    else if (setxattr(place.parent, place.attribute, text, strlen(text), 0))
        result =
            rfs_fail_errno(error, RFS_INTERNAL, errno,
                           "cannot record the volume in an extended attribute of %s", place.parent);
    free(text);
    json_decref(document);
    return result;
}

int rfs_csi_record_remove(const char *target, struct rfs_error *error)
{
    struct place place = place_of(target);

    if (removexattr(place.parent, place.attribute) && !means_absent(errno))
        return rfs_fail_errno(error, RFS_INTERNAL, errno, "cannot remove the record of %s", target);
    return 0;
}
