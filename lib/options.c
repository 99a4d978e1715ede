/* The mount's options, as far as they apply to a client without FUSE. */
#include "lib/library.h"

#include "common/text.h"

#include <errno.h>

/* A disk cache belongs to one process. Callers name their ranges, so there is no prefetch. */
#define ONLY_FOR_MOUNTS "cache_dir,cache_size,cache_reserve,start_offline,prefetch"
/* The client's buffers hold only the edges of ranges, and ranges whose memory is not registered. */
#define DEFAULT_MEMORY "32M"

bool rfs_library_inherits(const char *option)
{
    return rfs_options_find(rfs_client_options, option) &&
           !rfs_text_lists(ONLY_FOR_MOUNTS ",memory", option);
}

static int set_option(struct rfs_client_settings *settings, const char *option, const char *value,
                      struct rfs_error *error)
{
    const struct rfs_option *known = rfs_options_find(rfs_client_options, option);

    if (known && rfs_text_lists(ONLY_FOR_MOUNTS, known->name))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "option %s is only for a mount", option);
    if (!known)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown option '%s'; librdmafs(3) lists them",
                        option);
    return rfs_options_set(rfs_client_options, settings, option, value, error);
}

int rfs_library_parse_options(struct rfs_client_settings *settings, char *list,
                              struct rfs_error *error)
{
    const char *option;
    char *value;

    rfs_options_preset(rfs_client_options, settings);
    rfs_options_set(rfs_client_options, settings, "memory", DEFAULT_MEMORY, error);
    while ((option = rfs_options_next(&list, &value))) {
        if (set_option(settings, option, value, error))
            return -error->code;
    }
    return rfs_client_check_options(settings, error);
}
