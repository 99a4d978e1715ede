#include "fs/mount/helper.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "fs/mount/setup/attributes.h"
#include "fs/mount/setup/mountpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MAX_LIST_SIZE = 4 * PATH_MAX };

struct call {
    bool fake;
    bool sloppy;
    bool verbose;
    const char *namespace;
    char *source;
    char *mountpoint;
    char given[MAX_LIST_SIZE];
    char options[MAX_LIST_SIZE]; /* those that are passed on */
};

bool rfs_helper_is_called(void)
{
    return strncmp(program_invocation_short_name, "mount.", strlen("mount.")) == 0;
}

static void print_help(void)
{
    puts("Usage: mount.rdmafs SOURCE MOUNTPOINT [-sfnv] [-N NAMESPACE] [-t TYPE] [-o OPTION,...]\n"
         "Run by mount(8) for the type rdmafs. 'rdmafs --help' has the source and the options.\n\n"
         "  -s            leave out unknown options, with a warning\n"
         "  -f            check the source and the options, but do not mount\n"
         "  -v            print the rdmafs command\n"
         "  -N NAMESPACE  mount in the mount namespace that this file names\n"
         "  -n, -t TYPE   ignored");
}

static int append(char *list, const char *more, struct rfs_error *error)
{
    size_t used = strlen(list);

    if (rfs_text_format(list + used, MAX_LIST_SIZE - used, "%s%s", used ? "," : "", more))
        return 0;
    return rfs_fail(error, RFS_REQUEST, EINVAL, "the options are longer than %d bytes",
                    MAX_LIST_SIZE);
}

static int parse_flag(struct call *call, int flag, struct rfs_error *error)
{
    call->fake |= flag == 'f';
    call->sloppy |= flag == 's';
    call->verbose |= flag == 'v';
    if (flag == 'N')
        call->namespace = optarg;
    if (flag == ':')
        return rfs_fail(error, RFS_REQUEST, EINVAL, "-%c needs a value", optopt);
    if (flag == '?')
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown flag '-%c'; --help lists them",
                        optopt);
    return flag == 'o' ? append(call->given, optarg, error) : 0;
}

static int parse_arguments(struct call *call, int count, char **arguments, struct rfs_error *error)
{
    int flag;

    while ((flag = getopt(count, arguments, ":sfnvN:o:t:")) != -1) {
        if (parse_flag(call, flag, error))
            return -error->code;
    }
    if (count - optind != 2)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "give a source and a mount point: mount -t rdmafs SERVER:/EXPORT DIR");
    call->source = arguments[optind];
    call->mountpoint = arguments[optind + 1];
    return 0;
}

static int pass_option(struct call *call, const char *option, struct rfs_error *error)
{
    char name[64];

    rfs_text_format(name, sizeof(name), "%.*s", (int)strcspn(option, "="), option);
    if (strcmp(name, "remount") == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "remount is not supported: to change the options of %s while it is in "
                        "use, give the new ones and -o takeover",
                        call->mountpoint);
    if (!call->sloppy || rfs_mount_knows_option(name))
        return append(call->options, option, error);
    rfs_log("leaving out the unknown option '%s'", name);
    return 0;
}

static int pass_options(struct call *call, struct rfs_error *error)
{
    char *rest = call->given;
    const char *option;

    while ((option = rfs_options_cut(&rest))) {
        if (*option && pass_option(call, option, error))
            return -error->code;
    }
    return 0;
}

static int enter_namespace(const char *path, struct rfs_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int result = fd < 0 || setns(fd, CLONE_NEWNS) ? errno : 0;

    if (fd >= 0)
        close(fd);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, result, "cannot enter the namespace %s", path);
    return 0;
}

/* The source that the mount has now, which a takeover may have changed. False if it is dead. */
static bool ask_for_source(const char *path, char *source)
{
    char text[XATTR_SIZE_MAX];
    ssize_t length = getxattr(path, RFS_ATTRIBUTE_LOCATION, text, sizeof(text));
    json_t *location = length > 0 ? json_loadb(text, (size_t)length, 0, NULL) : NULL;
    bool found = rfs_json_get_long_path(location, "source", source, RFS_SOURCE_SIZE);

    json_decref(location);
    return found;
}

static bool are_replicas(const char *one_source, const char *other_source)
{
    static struct rfs_client_settings one;
    static struct rfs_client_settings other;
    struct rfs_error error;

    if (rfs_client_parse_source(&one, one_source, &error) ||
        rfs_client_parse_source(&other, other_source, &error) ||
        strcmp(one.export_path, other.export_path) != 0)
        return false;
    for (size_t i = 0; i < one.server_count; i++) {
        for (size_t j = 0; j < other.server_count; j++) {
            if (one.servers[i].port == other.servers[j].port &&
                strcmp(one.servers[i].host, other.servers[j].host) == 0)
                return true;
        }
    }
    return false;
}

/* `mount -a` passes over a line of fstab only if its source is the one in the kernel's table, which
 * never changes. So once the line's servers have changed, that is for the helper to do. */
static bool is_mounted_with_other_servers(const struct call *call)
{
    struct rfs_error error;
    char path[PATH_MAX];
    char source[RFS_SOURCE_SIZE];

    if (rfs_text_lists(call->options, "takeover") ||
        rfs_mountpoint_resolve(call->mountpoint, path, &error) ||
        !rfs_mountpoint_source(path, source) || strcmp(source, call->source) == 0 ||
        !ask_for_source(path, source) || !are_replicas(source, call->source))
        return false;
    if (strcmp(source, call->source) != 0)
        rfs_log("%s is already mounted, from %s; to move it to %s while it is in use, run 'mount "
                "-o takeover %s'",
                path, rfs_source_text(source).text, rfs_source_text(call->source).text, path);
    return true;
}

/* Returns an exit status. */
static int run_rdmafs(struct call *call, struct rfs_error *error)
{
    static struct rfs_mount_settings settings;
    static char program[PATH_MAX];
    char *command[] = { program, call->source, call->mountpoint, "-o", call->options, NULL };

    if (!realpath("/proc/self/exe", program)) {
        rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot find rdmafs through /proc/self/exe");
        return RFS_EXIT_FAILED;
    }
    if (call->verbose)
        dprintf(STDOUT_FILENO, "%s %s %s -o %s\n", program, call->source, call->mountpoint,
                call->options);
    if (call->fake)
        return rfs_mount_settings_parse(&settings, RFS_COUNT_OF(command) - 1, command, error)
                   ? RFS_EXIT_USAGE
                   : 0;
    if (call->namespace && enter_namespace(call->namespace, error))
        return RFS_EXIT_FAILED;
    if (is_mounted_with_other_servers(call))
        return 0;
    execv(program, command);
    rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot run %s", program);
    return RFS_EXIT_FAILED;
}

int rfs_helper_run(int count, char **arguments)
{
    static struct call call;
    struct rfs_error error;
    int status = RFS_EXIT_USAGE;

    if (rfs_process_explain(count, arguments, "mount.rdmafs", print_help))
        return 0;
    if (parse_arguments(&call, count, arguments, &error) == 0 && pass_options(&call, &error) == 0)
        status = run_rdmafs(&call, &error);
    if (status)
        rfs_log("%s", error.message);
    return status;
}
