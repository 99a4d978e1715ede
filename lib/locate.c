/* Turns a name that a user gave into a source, options and a path. */
#include "lib/library.h"

#include "common/text.h"
#include "common/version.h"
#include "fs/mount/setup/attributes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

static char *join_options(const char *inherited, const char *own)
{
    const char *lists[] = { inherited, secure_getenv("RDMAFS_OPTIONS"), own };
    char *joined = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&joined, &length);

    if (!stream)
        return NULL;
    for (size_t i = 0; i < RFS_COUNT_OF(lists); i++) {
        if (lists[i] && lists[i][0])
            (void)fprintf(stream, "%s%s", ftell(stream) ? "," : "", lists[i]);
    }
    if (fclose(stream) == 0)
        return joined;
    free(joined);
    return NULL;
}

/* Takes the three strings, which may be NULL for lack of memory. */
static int create(char *source, char *options, char *path, struct rdmafs_location **out)
{
    struct rdmafs_location *location = source && options && path ? malloc(sizeof(**out)) : NULL;

    if (!location) {
        free(source);
        free(options);
        free(path);
        return rfs_library_refuse(ENOMEM, "out of memory");
    }
    *location = (struct rdmafs_location){ source, options, path };
    *out = location;
    return 0;
}

void rdmafs_location_free(struct rdmafs_location *location)
{
    if (!location)
        return;
    free((char *)location->source);
    free((char *)location->options);
    free((char *)location->path);
    free(location);
}

/* The source is the whole export, so that a hub snapshot's links to ../../blobs stay inside it. */
static int split_remote_name(const char *name, const char *options, struct rdmafs_location **out)
{
    const char *export = strchr(name, '/') + strspn(strchr(name, '/'), "/");
    const char *path = export + strcspn(export, "/");

    if (!*export)
        return rfs_library_refuse(EINVAL, "bad name '%s': expected SERVER:/EXPORT[/PATH]", name);
    return create(strndup(name, (size_t)(path - name)), join_options(NULL, options),
                  strdup(path + strspn(path, "/")), out);
}

static void print_option(FILE *stream, const json_t *options, const struct rfs_option *option)
{
    const char *name = option->name;
    const json_t *value = json_object_get(options, name);
    const char *comma = ftell(stream) ? "," : "";
    char text[PATH_MAX];

    if (json_is_true(value))
        (void)fprintf(stream, "%s%s", comma, name);
    else if (json_is_integer(value))
        (void)fprintf(stream, "%s%s=%lld%s", comma, name, json_integer_value(value),
                      option->type == RFS_OPTION_RATE ? "B" : "");
    else if (json_is_real(value))
        (void)fprintf(stream, "%s%s=%.0fus", comma, name, json_real_value(value) * 1e6);
    else if (rfs_json_get_path(options, name, text))
        (void)fprintf(stream, "%s%s=%s", comma, name, text);
}

/* Goes by our own table, so a newer mount's options are left out. */
static char *options_of_mount(const json_t *options, const char *own)
{
    char *inherited = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&inherited, &length);
    char *joined;

    if (!stream)
        return NULL;
    for (const struct rfs_option *option = rfs_client_options; option->name; option++) {
        if (rfs_library_inherits(option->name))
            print_option(stream, options, option);
    }
    joined = fclose(stream) ? NULL : join_options(inherited, own);
    free(inherited);
    return joined;
}

static int decode_answer(const char *name, const json_t *answer, const char *options,
                         struct rdmafs_location **out)
{
    char *source = malloc(RFS_SOURCE_SIZE); /* the caller's stack may be small */
    char path[PATH_MAX] = "";
    bool is_root = json_string_length(json_object_get(answer, "path")) == 0;

    if (source && (rfs_json_get_count(answer, "version") != RFS_LOCATION_VERSION ||
                   !rfs_json_get_long_path(answer, "source", source, RFS_SOURCE_SIZE) ||
                   !(is_root || rfs_json_get_path(answer, "path", path)))) {
        free(source);
        return rfs_library_refuse(EPROTO, "%s: librdmafs %s does not understand its mount", name,
                                  rfs_version);
    }
    return create(source, options_of_mount(json_object_get(answer, "options"), options),
                  strdup(path), out);
}

static int explain_silence(const char *name, int code)
{
    struct rfs_error error;

    if (code != ENODATA && code != ENOTSUP)
        rfs_fail_errno(&error, RFS_IO, code, "%s", name);
    else if (getxattr(name, RFS_ATTRIBUTE_NODE, NULL, 0) >= 0)
        rfs_fail(&error, RFS_IO, EPROTO, "%s: its mount is too old for librdmafs; upgrade it",
                 name);
    else
        rfs_fail(&error, RFS_IO, EXDEV,
                 "%s is neither on an rdmafs mount nor of the form SERVER:/EXPORT/PATH", name);
    return rfs_library_fail(&error);
}

static int ask_mount(const char *name, const char *options, struct rdmafs_location **out)
{
    char *value = malloc(XATTR_SIZE_MAX);
    ssize_t length = value ? getxattr(name, RFS_ATTRIBUTE_LOCATION, value, XATTR_SIZE_MAX) : -1;
    int code = errno;
    json_t *answer = length < 0 ? NULL : json_loadb(value, (size_t)length, 0, NULL);
    int result =
        length < 0 ? explain_silence(name, code) : decode_answer(name, answer, options, out);

    json_decref(answer);
    free(value);
    return result;
}

/* As with scp, a local name that would look remote can be given as ./NAME. */
int rdmafs_locate(const char *name, const char *options, struct rdmafs_location **out)
{
    const char *slash = strchr(name, '/');

    if (slash && slash > name && slash[-1] == ':')
        return split_remote_name(name, options, out);
    rfs_library_seed_json();
    return ask_mount(name, options, out);
}
