/* Only in the shared library, since the programs that use the same code do log. */
#include "common/log.h"

#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void keep_quiet(void)
{
    const char *setting = secure_getenv("RDMAFS_LOG");

    if (!setting || strcmp(setting, "stderr") != 0)
        rfs_log_redirect(NULL, NULL);
}
