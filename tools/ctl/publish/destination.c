#include "tools/ctl/publish/destination.h"

#include "common/log.h"
#include "common/reserved.h"
#include "common/text.h"
#include "tools/ctl/core/files.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { FORMAT = 1, ID_LENGTH = 2 * sizeof(struct rfs_hash) };

static bool is_id(const char *text, const char *suffix)
{
    return strspn(text, "0123456789abcdef") == ID_LENGTH && strcmp(text + ID_LENGTH, suffix) == 0;
}

static struct rfs_path join(const char *directory, const char *name, const char *suffix)
{
    struct rfs_path path;

    rfs_text_format(path.text, sizeof(path.text), "%s/%s%s",
                    strcmp(directory, "/") == 0 ? "" : directory, name, suffix);
    return path;
}

struct rfs_path rfs_destination_path(const struct rfs_destination *destination, const char *name)
{
    return join(destination->folder.text, name, "");
}

static struct rfs_path link_target(const struct rfs_destination *destination, const char *id)
{
    return join(join(RFS_REVISIONS, destination->name, "").text, id, "");
}

static int read_link(struct rfs_destination *destination, struct rfs_error *error)
{
    struct rfs_path prefix = link_target(destination, "");
    char target[PATH_MAX] = "";
    const char *id = target + strlen(prefix.text);
    struct stat status;

    destination->is_directory = false;
    destination->current.text[0] = '\0';
    if (lstat(destination->link.text, &status))
        return errno == ENOENT ? 0 : rfs_fail_errno(error, RFS_IO, errno, "%s", destination->given);
    destination->is_directory = S_ISDIR(status.st_mode);
    if (destination->is_directory)
        return 0;
    if (readlink(destination->link.text, target, sizeof(target) - 1) < 0)
        return rfs_fail(error, RFS_IO, ENOTDIR,
                        "%s is a file, and only a directory can have revisions",
                        destination->given);
    if (strncmp(target, prefix.text, strlen(prefix.text)) != 0 || !is_id(id, ""))
        return rfs_fail(error, RFS_IO, EEXIST,
                        "%s is a symlink to %s, which publish did not make: remove it, or choose "
                        "another name",
                        destination->given, target);
    memcpy(destination->current.text, id, ID_LENGTH + 1);
    return 0;
}

int rfs_destination_open(struct rfs_destination *destination, const char *path,
                         struct rfs_error *error)
{
    const char *name = destination->name;
    char copy[PATH_MAX];
    const char *parent;

    *destination = (struct rfs_destination){ .given = path, .lock_fd = -1 };
    if (!rfs_text_format(copy, sizeof(copy), "%s", path) ||
        !rfs_text_format(destination->name, sizeof(destination->name), "%s", basename(copy)))
        return rfs_fail_errno(error, RFS_IO, ENAMETOOLONG, "%s", path);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, "/") == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "DEST must end in the model's name, unlike '%s'", path);
    if (strcmp(name, RFS_REVISIONS) == 0 || rfs_name_is_reserved(name))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "the name %s is reserved: choose another",
                        name);
    parent = dirname(copy);
    if (!realpath(parent, destination->parent.text))
        return rfs_fail_errno(error, RFS_IO, errno, "%s", parent);
    destination->link = join(destination->parent.text, name, "");
    destination->folder = join(destination->parent.text, RFS_REVISIONS "/", name);
    /* This leaves room for any name in the folder, so that no later path is cut. */
    if (strlen(destination->folder.text) + NAME_MAX + 2 > PATH_MAX)
        return rfs_fail_errno(error, RFS_IO, ENAMETOOLONG, "%s", path);
    if (strstr(destination->link.text, "/" RFS_REVISIONS "/"))
        return rfs_fail(error, RFS_IO, EPERM,
                        "%s is inside " RFS_REVISIONS
                        ", where nothing may change: name a model's link",
                        destination->link.text);
    return read_link(destination, error);
}

/* Only publishers may read the lock's file, since any reader could hold it. If it stayed, it would
 * fail each copy of the export from a server that runs as another user. */
void rfs_destination_close(struct rfs_destination *destination)
{
    if (destination->lock_fd < 0)
        return;
    unlink(rfs_destination_path(destination, RFS_PUBLISH_LOCK).text);
    close(destination->lock_fd);
    destination->lock_fd = -1;
}

bool rfs_destination_has(const struct rfs_destination *destination, const char *id)
{
    struct stat status;

    return is_id(id, "") && lstat(rfs_destination_path(destination, id).text, &status) == 0 &&
           S_ISDIR(status.st_mode);
}

/* Work in progress, and a manifest or the link of rfs_destination_move_in without its revision.
 * A revision counts as absent only if the disk says so, and not when the disk fails. */
static bool is_leftover(const struct rfs_destination *destination, const char *name)
{
    char target[PATH_MAX] = "";
    struct rfs_hash_text id;

    if (!is_id(name, "") && !is_id(name, ".json"))
        return strncmp(name, RFS_PUBLISH_WORK_PREFIX, strlen(RFS_PUBLISH_WORK_PREFIX)) == 0;
    rfs_text_format(id.text, sizeof(id.text), "%s", name);
    if (readlink(rfs_destination_path(destination, id.text).text, target, sizeof(target) - 1) < 0)
        return errno == ENOENT;
    return strcmp(target, link_target(destination, id.text).text) == 0;
}

static json_t *list_names(const struct rfs_destination *destination,
                          bool (*wanted)(const struct rfs_destination *, const char *),
                          struct rfs_error *error)
{
    struct dirent **entries = NULL;
    int count = scandir(destination->folder.text, &entries, NULL, alphasort);
    json_t *names;

    if (count < 0 && errno != ENOENT) {
        rfs_fail_errno(error, RFS_IO, errno, "%s", destination->folder.text);
        return NULL;
    }
    names = json_array();
    for (int i = 0; i < count; i++) {
        if (wanted(destination, entries[i]->d_name) &&
            json_array_append_new(names, json_string_nocheck(entries[i]->d_name))) {
            json_decref(names);
            names = NULL;
        }
        free(entries[i]);
    }
    free(entries);
    if (!names)
        rfs_fail_memory(error);
    return names;
}

json_t *rfs_destination_list(const struct rfs_destination *destination, struct rfs_error *error)
{
    return list_names(destination, rfs_destination_has, error);
}

static int remove_leftovers(const struct rfs_destination *destination, struct rfs_error *error)
{
    json_t *names = list_names(destination, is_leftover, error);
    struct rfs_error failure;
    json_t *name;
    size_t index;

    if (!names)
        return -error->code;
    /* One that cannot be removed must not stand in the way of a rollback. */
    json_array_foreach (names, index, name) {
        if (rfs_remove_tree(AT_FDCWD,
                            rfs_destination_path(destination, json_string_value(name)).text,
                            &failure))
            rfs_log("%s", failure.message);
    }
    json_decref(names);
    return 0;
}

int rfs_flush_path(const char *path, struct rfs_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int result = 0;

    /* EINVAL is from a filesystem that has nothing to flush, as some say of directories. */
    if (fd < 0 || (fsync(fd) && errno != EINVAL))
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot flush %s to its disk", path);
    if (fd >= 0)
        close(fd);
    return result;
}

static int make_directory(const char *path, const char *parent, struct rfs_error *error)
{
    if (mkdir(path, 0777) && errno != EEXIST)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", path);
    return rfs_flush_path(parent, error);
}

/* Succeeds without the lock if its last holder has removed the file meanwhile. */
static int try_lock(struct rfs_destination *destination, struct rfs_error *error)
{
    struct rfs_path lock = rfs_destination_path(destination, RFS_PUBLISH_LOCK);
    int fd = open(lock.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0660);
    struct stat held;
    struct stat named;
    int result = 0;

    if (fd < 0)
        return rfs_fail_errno(error, RFS_IO, errno, "cannot open %s", lock.text);
    if (flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        rfs_log("waiting for another publish or rollback of %s", destination->given);
    if (flock(fd, LOCK_EX) || fstat(fd, &held) || lstat(lock.text, &named)) {
        if (errno != ENOENT && errno != ESTALE)
            result = rfs_fail_errno(error, RFS_IO, errno, "cannot lock %s", lock.text);
    } else if (held.st_ino == named.st_ino) {
        destination->lock_fd = fd;
        return 0;
    }
    close(fd);
    return result;
}

int rfs_destination_lock(struct rfs_destination *destination, struct rfs_error *error)
{
    struct rfs_path all = join(destination->parent.text, RFS_REVISIONS, "");

    /* The server is often another user, and must get through what we create on the way. */
    umask(umask(0) & (S_IWGRP | S_IWOTH));
    if (make_directory(all.text, destination->parent.text, error) ||
        make_directory(destination->folder.text, all.text, error))
        return -error->code;
    while (destination->lock_fd < 0) {
        if (try_lock(destination, error))
            return -error->code;
    }
    return read_link(destination, error) ? -error->code : remove_leftovers(destination, error);
}

int rfs_destination_load(const struct rfs_destination *destination, const char *name, json_t **out,
                         struct rfs_error *error)
{
    struct rfs_path path = join(destination->folder.text, name, ".json");
    FILE *file = fopen(path.text, "re");
    json_error_t syntax;
    json_t *value;

    if (!file)
        return rfs_fail_errno(error, RFS_IO, errno, "%s", path.text);
    value = json_loadf(file, 0, &syntax);
    (void)fclose(file);
    if (!value)
        return rfs_fail(error, RFS_IO, EBADMSG, "%s is damaged (line %d: %s): mend it or remove it",
                        path.text, syntax.line, syntax.text);
    if (rfs_json_get_count(value, "format") != FORMAT) {
        json_decref(value);
        return rfs_fail(error, RFS_IO, ENOTSUP,
                        "%s is not of format %d: use the rdmafsctl that wrote it", path.text,
                        FORMAT);
    }
    *out = value;
    return 0;
}

int rfs_destination_save(const struct rfs_destination *destination, const char *name, json_t *value,
                         struct rfs_error *error)
{
    struct rfs_path path = join(destination->folder.text, name, ".json");
    struct rfs_path work = rfs_destination_path(destination, RFS_PUBLISH_WORK_PREFIX "json");
    FILE *file;
    int result = 0;

    assert(destination->lock_fd >= 0);
    if (json_object_set_new(value, "format", json_integer(FORMAT)))
        return rfs_fail_memory(error);
    file = fopen(work.text, "wxe");
    if (!file || json_dumpf(value, file, JSON_INDENT(1)) || fputc('\n', file) == EOF ||
        fflush(file) || fsync(fileno(file)) || rename(work.text, path.text)) {
        result = rfs_fail_errno(error, RFS_IO, errno, "cannot write %s", path.text);
        unlink(work.text);
    }
    if (file)
        (void)fclose(file);
    return result ? result : rfs_flush_path(destination->folder.text, error);
}

/* Makes the link at `work`, and moves it into place. An ordinary directory ends up at `work`. */
static int place_link(struct rfs_destination *destination, const char *id, const char *work,
                      struct rfs_error *error)
{
    unsigned flags = destination->is_directory ? RENAME_EXCHANGE : 0;

    assert(destination->lock_fd >= 0 && is_id(id, ""));
    if (symlink(link_target(destination, id).text, work))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot create %s", work);
    if (renameat2(AT_FDCWD, work, AT_FDCWD, destination->link.text, flags)) {
        int code = errno;

        unlink(work);
        if (flags && code == EINVAL)
            return rfs_fail(error, RFS_IO, ENOTSUP,
                            "this filesystem cannot swap the directory %s for a link in one step: "
                            "rename the directory, and publish it under its old name",
                            destination->given);
        return rfs_fail_errno(error, RFS_IO, code, "cannot put a link at %s", destination->given);
    }
    destination->is_directory = false;
    memmove(destination->current.text, id, ID_LENGTH + 1);
    if (rfs_flush_path(destination->folder.text, error) ||
        rfs_flush_path(destination->parent.text, error))
        return rfs_error_prefix(error, "the link is turned, but a power loss may turn it back");
    return 0;
}

int rfs_destination_turn(struct rfs_destination *destination, const char *id,
                         struct rfs_error *error)
{
    struct rfs_path work = rfs_destination_path(destination, RFS_PUBLISH_WORK_PREFIX "link");

    if (place_link(destination, id, work.text, error))
        return -error->code;
    return rfs_remove_tree(AT_FDCWD, work.text, error);
}

int rfs_destination_move_in(struct rfs_destination *destination, const char *id,
                            struct rfs_error *error)
{
    assert(destination->is_directory);
    return place_link(destination, id, rfs_destination_path(destination, id).text, error);
}

int rfs_destination_remove(const struct rfs_destination *destination, const char *id,
                           struct rfs_error *error)
{
    struct rfs_path path = rfs_destination_path(destination, id);
    struct rfs_path work = join(destination->folder.text, RFS_PUBLISH_WORK_PREFIX, id);

    assert(destination->lock_fd >= 0 && strcmp(id, destination->current.text) != 0);
    if (rename(path.text, work.text))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot remove %s", path.text);
    if (rfs_flush_path(destination->folder.text, error))
        return -error->code;
    unlink(join(destination->folder.text, id, ".json").text);
    return rfs_remove_tree(AT_FDCWD, work.text, error);
}
