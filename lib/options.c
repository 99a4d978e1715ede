/* The mount's options, as far as they apply to a client without FUSE. */
#include "lib/library.h"

#include "common/text.h"

#include <errno.h>
#include <string.h>

/* A cache belongs to one process, and callers name their ranges, so nothing is guessed. */
#define ONLY_FOR_MOUNTS "cache_dir,cache_size,prefetch"
/* Its own buffers take only edges, and ranges in memory that is not registered. */
#define DEFAULT_MEMORY "32M"

bool rfs_library_inherits(const char *option)
{
    return rfs_options_find(rfs_client_options, option) &&
           !rfs_text_lists(ONLY_FOR_MOUNTS ",memory", option);
}

static int parse_option(struct rfs_client_settings *settings, char *option, struct rfs_error *error)
{
    char *value = strchr(option, '=');

    if (value)
        *value++ = '\0';
    if (rfs_text_lists(ONLY_FOR_MOUNTS, option))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "option %s is only for a mount", option);
    if (!rfs_options_find(rfs_client_options, option))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown option '%s'; librdmafs(3) lists them",
                        option);
    return rfs_options_set(rfs_client_options, settings, option, value, error);
}

int rfs_library_parse_options(struct rfs_client_settings *settings, char *list,
                              struct rfs_error *error)
{
    char *option;

    rfs_options_preset(rfs_client_options, settings);
    rfs_options_set(rfs_client_options, settings, "memory", DEFAULT_MEMORY, error);
    while ((option = strsep(&list, ","))) {
        if (*option && parse_option(settings, option, error))
            return -error->code;
    }
    return 0;
}
