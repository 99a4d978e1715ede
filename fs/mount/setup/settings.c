#include "fs/mount/setup/settings.h"

#include "common/admin/exporter.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define AT(field) offsetof(struct rfs_mount_settings, field)

/* What mount(8), fstab and mount.fuse pass to any filesystem, and is true here or means nothing. */
#define GENERIC_OPTIONS                                                                            \
    "defaults,ro,rw,auto,noauto,_netdev,nofail,user,users,nouser,owner,group,dev,nodev,suid,"      \
    "nosuid,exec,atime,noatime,nodiratime,relatime,norelatime,strictatime,async,comment,"          \
    "default_permissions,diratime,nostrictatime,lazytime,nolazytime,sync,dirsync,iversion,"        \
    "noiversion,nomand,silent,loud"

const char *const rfs_label_options[] = { "context", "fscontext", "defcontext", "rootcontext" };

const struct rfs_option rfs_mount_options[] = {
    { "control", RFS_OPTION_TEXT, AT(control), "PATH", .help = "the control socket" },
    { "metrics", RFS_OPTION_TEXT, AT(metrics), "ADDR:PORT",
      .help = "serve Prometheus metrics there" },
    { "faults", RFS_OPTION_CHOICE, AT(faults_off), "on|off", "on",
      .help = "off refuses the fault command" },
    { "passthrough", RFS_OPTION_CHOICE, AT(passthrough_off), "auto|off", "auto",
      .help = "let the kernel read cached and resident files itself" },
    { "read_ahead", RFS_OPTION_SIZE, AT(read_ahead), "SIZE", .min = 4 * RFS_KIB, .max = RFS_GIB,
      .help = "the kernel's read-ahead (1M on a new mount; a takeover keeps it)" },
    { "resident", RFS_OPTION_MEMORY, AT(resident.limit), "SIZE|N%", "0",
      .help = "memory for files that are fetched whole when opened; 0 is off" },
    { "resident_min", RFS_OPTION_SIZE, AT(resident.min_size), "SIZE", "16M", .min = 1,
      .help = "smaller files are not made resident" },
    { "resident_idle", RFS_OPTION_TIME, AT(resident.idle_us), "TIME", "10m",
      .help = "how long an unused resident file is kept" },
    { "allow_other", RFS_OPTION_FLAG, AT(allow_other),
      .help = "let other users in (the default for root)" },
    { "uid", RFS_OPTION_COUNT, AT(uid), "N", .max = UINT32_MAX - 1,
      .help = "the owner that every file shows" },
    { "gid", RFS_OPTION_COUNT, AT(gid), "N", .max = UINT32_MAX - 1,
      .help = "the group that every file shows" },
    { "file_mode", RFS_OPTION_OCTAL, AT(file_mode), "MODE", .max = 0777,
      .help = "the permissions that every file shows" },
    { "dir_mode", RFS_OPTION_OCTAL, AT(dir_mode), "MODE", .max = 0777,
      .help = "the permissions that every directory shows" },
    { "noexec", RFS_OPTION_FLAG, AT(noexec), .help = "let no program run from the mount" },
    { "follow_blobs", RFS_OPTION_FLAG, AT(follow_blobs),
      .help = "show a hub snapshot's links to its blobs as files" },
    { "context", RFS_OPTION_TEXT, AT(labels[0]), "LABEL",
      .help = "the SELinux label of every file" },
    { "fscontext", RFS_OPTION_TEXT, AT(labels[1]), "LABEL",
      .help = "the SELinux label of the filesystem" },
    { "defcontext", RFS_OPTION_TEXT, AT(labels[2]), "LABEL",
      .help = "the SELinux label of unlabelled files" },
    { "rootcontext", RFS_OPTION_TEXT, AT(labels[3]), "LABEL",
      .help = "the SELinux label of the top directory" },
    { "takeover", RFS_OPTION_FLAG, AT(takeover),
      .help = "inherit the live mount, if there is one" },
    { "role", RFS_OPTION_CHOICE, AT(role), "both|supervisor|worker", "both",
      .help = "only hold the mount, or only serve it" },
    { "handover", RFS_OPTION_TEXT, AT(handover), "PATH",
      .help = "the socket where supervisors and workers meet" },
    { 0 },
};

static bool is_generic(const char *name)
{
    return rfs_text_lists(GENERIC_OPTIONS, name) || strncasecmp(name, "x-", 2) == 0;
}

bool rfs_mount_knows_option(const char *name)
{
    return is_generic(name) || rfs_options_find(rfs_mount_options, name) ||
           rfs_options_find(rfs_client_options, name);
}

static void note_given(struct rfs_mount_settings *settings, const struct rfs_option *row)
{
    size_t used = strlen(settings->given);

    if (row && !rfs_text_lists(settings->given, row->name))
        rfs_text_format(settings->given + used, sizeof(settings->given) - used, "%s,", row->name);
}

static int set_option(struct rfs_mount_settings *settings, const char *option, const char *value,
                      struct rfs_error *error)
{
    if (!*option || is_generic(option))
        return 0;
    note_given(settings, rfs_options_find(rfs_mount_options, option));
    note_given(settings, rfs_options_find(rfs_client_options, option));
    if (rfs_options_find(rfs_mount_options, option))
        return rfs_options_set(rfs_mount_options, settings, option, value, error);
    return rfs_options_set(rfs_client_options, &settings->client, option, value, error);
}

/* `rest` is what follows in the list. A shell removes double quotes, which splits a label with
 * several categories, such as s0:c1,c2. */
static int unquote_label(const char *option, char **value, const char *rest,
                         struct rfs_error *error)
{
    char *label = *value;
    size_t length = strlen(label);

    if (length >= 2 && label[0] == '"' && label[length - 1] == '"') {
        label[length - 1] = '\0';
        *value = ++label;
    }
    if (strchr(label, '"') || (rest && rest[0] == 'c' && isdigit((unsigned char)rest[1])))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "bad value '%s' for %s: put the whole label in double quotes, and in a "
                        "shell protect them, as in -o '%s=\"USER:ROLE:TYPE:s0:c1,c2\"'",
                        label, option, option);
    return 0;
}

static bool is_label(const char *option)
{
    const struct rfs_option *row = rfs_options_find(rfs_mount_options, option);

    return row && row->value_name && strcmp(row->value_name, "LABEL") == 0;
}

static int parse_options(struct rfs_mount_settings *settings, char *list, struct rfs_error *error)
{
    const char *option;
    char *value;

    if (!list)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "-o needs a list of options");
    while ((option = rfs_options_next(&list, &value))) {
        if ((value && is_label(option) && unquote_label(option, &value, list, error)) ||
            set_option(settings, option, value, error))
            return -error->code;
    }
    return 0;
}

static int parse_word(struct rfs_mount_settings *settings, const char *word,
                      struct rfs_error *error)
{
    if (strcmp(word, "-f") == 0)
        settings->foreground = true;
    else if (word[0] == '-')
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown option '%s'; --help lists them", word);
    else if (!settings->source)
        settings->source = word;
    else if (!settings->mountpoint)
        settings->mountpoint = word;
    else
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unexpected argument '%s'; options go after -o",
                        word);
    return 0;
}

int rfs_mount_settings_parse(struct rfs_mount_settings *settings, int count, char **arguments,
                             struct rfs_error *error)
{
    rfs_options_preset(rfs_mount_options, settings);
    rfs_options_preset(rfs_client_options, &settings->client);
    settings->allow_other = geteuid() == 0;
    for (int i = 1; i < count; i++) {
        char *word = arguments[i];
        bool is_list = strncmp(word, "-o", 2) == 0;

        if (is_list ? parse_options(settings, word[2] ? word + 2 : arguments[++i], error)
                    : parse_word(settings, word, error))
            return -error->code;
    }
    if (!settings->mountpoint)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "give a source and a mount point: rdmafs SERVER:/EXPORT MOUNTPOINT");
    if (settings->client.cache_size != RFS_OPTION_UNSET && !settings->client.cache_dir)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "cache_size needs cache_dir");
    if (settings->client.cache_reserve && !settings->client.cache_dir)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "cache_reserve needs cache_dir");
    if (rfs_client_check_options(&settings->client, error) ||
        rfs_exporter_check_address(settings->metrics, error))
        return -error->code;
    return rfs_client_parse_source(&settings->client, settings->source, error);
}

void rfs_mount_print_help(void)
{
    puts("Usage: rdmafs [-f] SERVER[,SERVER...]:/EXPORT[/SUBDIR] MOUNTPOINT [-o OPTION,...]\n"
         "Mounts an export of rdmafs-server, read-only. Several servers are replicas of one tree.\n"
         "With -f it stays in the foreground; without, it returns once the mount is readable.\n");
    rfs_options_print(rfs_client_options, false, stdout);
    rfs_options_print(rfs_mount_options, false, stdout);
}
