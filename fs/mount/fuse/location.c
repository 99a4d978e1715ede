/* Tells librdmafs, through an extended attribute, where a file of this mount comes from. */
#include "fs/mount/fuse/mount.h"

#include "common/text.h"
#include "fs/mount/setup/attributes.h"

void rfs_mount_locate(const struct rfs_mount *mount, uint64_t id, char *value, size_t size)
{
    const struct rfs_node *node = rfs_node_with_id(mount->client, id);
    char path[PATH_MAX];
    json_t *location;
    size_t length;

    if (!node || rfs_node_path(node, NULL, path))
        return;
    location =
        json_pack("{s:i, s:o, s:o, s:o}", "version", RFS_LOCATION_VERSION, "source",
                  rfs_path_json(mount->settings->source), "path", rfs_path_json(path), "options",
                  rfs_options_json(rfs_client_options, rfs_client_settings(mount->client)));
    json_object_set_new(location, "follow_blobs", json_boolean(mount->settings->follow_blobs));
    json_object_set_new(location, "offline", json_boolean(!rfs_client_has_session(mount->client)));
    length = json_dumpb(location, value, size, JSON_COMPACT);
    value[length < size ? length : 0] = '\0';
    json_decref(location);
}
