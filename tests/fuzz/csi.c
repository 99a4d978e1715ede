/* A volume's path, the target of a symlink there, and a text that is taken both for the driver's
 * config and for a line of the mount table. */
#include "common/reserved.h"
#include "common/text.h"
#include "csi/config.h"
#include "csi/mount_table.h"
#include "csi/path.h"
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void check_path(const char *path)
{
    json_t *allowed = json_pack("[s]", "/own");
    char again[PATH_MAX];

    REQUIRE(rfs_csi_path_clean(path, again) && strcmp(path, again) == 0);
    REQUIRE(!strstr(path, "/../") && !strstr(path, "//"));
    if (rfs_path_below("/own", path))
        REQUIRE(rfs_csi_path_is_allowed(allowed, path));
    else if (rfs_csi_path_is_allowed(allowed, path))
        REQUIRE(rfs_path_below("/" RFS_REVISIONS, path) && strstr(path, "/own/"));
    json_decref(allowed);
}

int fuzz_csi(const uint8_t *data, size_t size)
{
    struct rfs_decoder input = { .data = data, .left = size };
    char *named = fuzz_copy_text(fuzz_take_piece(&input));
    char *target = fuzz_copy_text(fuzz_take_piece(&input));
    char *text = fuzz_copy_text(input);
    struct rfs_csi_mount mount = { .found = false };
    struct rfs_error error = { .code = 0 };
    json_t *stores = rfs_csi_config_parse(text, &error);
    char path[PATH_MAX];
    char followed[PATH_MAX];

    REQUIRE(stores || *error.message);
    json_decref(stores);
    rfs_csi_mount_parse(text, &mount);
    if (rfs_csi_path_clean(named, path)) {
        check_path(path);
        if (rfs_csi_path_follow(path, strlen(path), target, followed))
            check_path(followed);
    }
    free(text);
    free(target);
    free(named);
    return 0;
}
