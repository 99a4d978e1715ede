#include "fs/mount/helper.h"

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "fs/mount/setup/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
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
                        "use, run rdmafs with the new ones and -o takeover",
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
