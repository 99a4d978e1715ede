#include "csi/volume.h"

#include "common/text.h"
#include "csi/config.h"
#include "csi/path.h"
#include "fs/mount/setup/attributes.h"

#include <errno.h>
#include <string.h>

#define KUBELET_PREFIX "csi.storage.k8s.io/"
#define PROVISIONER_PREFIX "storage.kubernetes.io/"

enum attribute { STORE, PATH, WARM, POD_NAMESPACE, POD_UID, ATTRIBUTE_COUNT };

static const char *const attribute_names[ATTRIBUTE_COUNT] = {
    [STORE] = "store",
    [PATH] = "path",
    [WARM] = "warm",
    [POD_NAMESPACE] = KUBELET_PREFIX "pod.namespace",
    [POD_UID] = KUBELET_PREFIX "pod.uid",
};

/* One that is not given is empty. */
struct attributes {
    char values[ATTRIBUTE_COUNT][PATH_MAX];
};

int rfs_csi_target_parse(const char *volume_id, const char *text, char *target,
                         struct rfs_error *error)
{
    if (!*volume_id || !*text)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "the request has no %s",
                        *volume_id ? "path for the volume" : "volume_id");
    if (strlen(volume_id) >= PATH_MAX)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "the volume_id is too long");
    if (*text != '/' || !rfs_csi_path_clean(text, target) || !target[1])
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the volume's path must be absolute, below the root and without '..': %s",
                        text);
    return 0;
}

/* Mount flags may hold secrets, so an error gives only the number of one. */
static int parse_mount(struct rfs_csi_volume *volume, const Csi__Capability__Mount *mount,
                       struct rfs_error *error)
{
    static const char *const types[] = { "", "rdmafs", RFS_FILESYSTEM_TYPE };
    static const char *const flags[] = { "noexec", "ro", "nosuid", "nodev", "noatime", "relatime" };

    if (rfs_text_find(types, RFS_COUNT_OF(types), mount->fs_type) < 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "the volume cannot be '%s': leave fsType out",
                        mount->fs_type);
    for (size_t i = 0; i < mount->n_flags; i++) {
        if (rfs_text_find(flags, RFS_COUNT_OF(flags), mount->flags[i]) < 0)
            return rfs_fail(error, RFS_REQUEST, EINVAL,
                            "mount option %zu is none of ro, nosuid, nodev, noexec, noatime and "
                            "relatime; rdmafs's own options belong to the node's mount",
                            i + 1);
        volume->noexec |= strcmp(mount->flags[i], "noexec") == 0;
    }
    return 0;
}

/* The kubelet asks for a mode that writes for every inline volume, so the modes of one node pass.
 */
static int parse_capability(struct rfs_csi_volume *volume, const Csi__Publish *request,
                            struct rfs_error *error)
{
    const Csi__Capability *capability = request->capability;
    Csi__Capability__Mode mode;

    if (!capability || !capability->access || (!capability->mount && !capability->block))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the request needs a volume_capability with an access type and mode");
    mode = capability->access->mode;
    if (mode < CSI__CAPABILITY__MODE__SINGLE_NODE_WRITER ||
        mode > CSI__CAPABILITY__MODE__SINGLE_NODE_MULTI_WRITER)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown access mode %d", (int)mode);
    if (capability->block)
        return rfs_fail(error, RFS_REQUEST, ENOTSUP,
                        "rdmafs has no block volumes: use volumeMode: Filesystem");
    if (!request->readonly && (mode == CSI__CAPABILITY__MODE__MULTI_NODE_SINGLE_WRITER ||
                               mode == CSI__CAPABILITY__MODE__MULTI_NODE_MULTI_WRITER))
        return rfs_fail(error, RFS_REQUEST, ENOTSUP,
                        "rdmafs is read-only: use the access mode ReadOnlyMany");
    volume->has_one_target = mode == CSI__CAPABILITY__MODE__SINGLE_NODE_WRITER ||
                             mode == CSI__CAPABILITY__MODE__SINGLE_NODE_READER ||
                             mode == CSI__CAPABILITY__MODE__SINGLE_NODE_SINGLE_WRITER;
    return parse_mount(volume, capability->mount, error);
}

/* Returns whether the bytes are a string that fits in PATH_MAX. */
static bool copy_text(char *text, ProtobufCBinaryData bytes)
{
    if (bytes.len >= PATH_MAX)
        return false;
    if (bytes.len)
        memcpy(text, bytes.data, bytes.len);
    text[bytes.len] = '\0';
    return strlen(text) == bytes.len;
}

static int read_attribute(struct attributes *attributes, const Csi__Attribute *attribute,
                          struct rfs_error *error)
{
    char key[PATH_MAX];
    int index;

    if (!copy_text(key, attribute->key))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the name of a volume attribute is too long, or has a NUL in it");
    index = rfs_text_find(attribute_names, ATTRIBUTE_COUNT, key);
    if (index >= 0 && !copy_text(attributes->values[index], attribute->value))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the volume attribute '%s' is too long, or has a NUL in it", key);
    if (index < 0 && !rfs_path_below(KUBELET_PREFIX, key) &&
        !rfs_path_below(PROVISIONER_PREFIX, key))
        return rfs_fail(
            error, RFS_REQUEST, EINVAL,
            "unknown volume attribute '%.100s'; the attributes are store, path and warm", key);
    return 0;
}

/* With podInfoOnMount the kubelet overwrites whatever a pod's author has put under its keys.
 * Without it the author's values arrive, but the author cannot know the uid that the pod will get.
 */
static int parse_namespace(struct rfs_csi_volume *volume, const struct attributes *attributes,
                           struct rfs_error *error)
{
    const char *namespace = attributes->values[POD_NAMESPACE];
    const char *uid = attributes->values[POD_UID];
    char directory[PATH_MAX];

    if (*namespace &&
        (!rfs_text_format(directory, sizeof(directory), "/pods/%s/volumes/", uid) ||
         !strstr(volume->target, directory) ||
         !rfs_text_format(volume->namespace, sizeof(volume->namespace), "%s", namespace)))
        return rfs_fail(error, RFS_SECURITY, EACCES,
                        "the pod's namespace and uid do not come from the kubelet: the CSIDriver "
                        "needs podInfoOnMount: true");
    return 0;
}

static int refuse_store(json_t *stores, const char *wanted, struct rfs_error *error)
{
    char names[sizeof(error->message)] = "";
    const char *name;
    json_t *store;

    json_object_foreach (stores, name, store) {
        size_t used = strlen(names);

        rfs_text_format(names + used, sizeof(names) - used, "%s%s", used ? ", " : "", name);
    }
    if (*wanted)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown store '%.100s'; the stores are %s",
                        wanted, names);
    return rfs_fail(error, RFS_REQUEST, EINVAL,
                    "the volume needs the attribute 'store'; the stores are %s", names);
}

int rfs_csi_volume_configure(struct rfs_csi_volume *volume, json_t *stores, struct rfs_error *error)
{
    const json_t *store;

    if (!*volume->store && json_object_size(stores) == 1)
        rfs_text_format(volume->store, sizeof(volume->store), "%s",
                        json_object_iter_key(json_object_iter(stores)));
    store = json_object_get(stores, volume->store);
    if (!store)
        return refuse_store(stores, volume->store, error);
    rfs_text_format(volume->mount, sizeof(volume->mount), "%s",
                    json_string_value(json_object_get(store, "mount")));
    json_decref(volume->allowed);
    volume->allowed = rfs_csi_config_allowed(store, volume->namespace);
    return volume->allowed ? 0 : rfs_fail_memory(error);
}

static int parse_model(struct rfs_csi_volume *volume, const struct attributes *attributes,
                       struct rfs_error *error)
{
    static const char *const warmths[] = { "none", "disk", "resident" };
    const char *path = attributes->values[PATH];
    const char *warm = attributes->values[WARM];
    int index = *warm ? rfs_text_find(warmths, RFS_COUNT_OF(warmths), warm) : RFS_CSI_WARM_NONE;

    if (!*path)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "the volume needs the attribute 'path': a directory of the store, or /");
    if (!rfs_csi_path_clean(path, volume->path))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "a volume's path must not have '..': %s", path);
    if (index < 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "warm is none, disk or resident, not '%s'",
                        warm);
    if (!rfs_text_format(volume->store, sizeof(volume->store), "%s", attributes->values[STORE]))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "the name of the store is too long");
    volume->warm = (enum rfs_csi_warmth)index;
    return 0;
}

int rfs_csi_volume_parse(struct rfs_csi_volume *volume, const Csi__Publish *request,
                         struct rfs_error *error)
{
    struct attributes attributes = { 0 };

    if (rfs_csi_target_parse(request->volume_id, request->target, volume->target, error) ||
        parse_capability(volume, request, error))
        return -error->code;
    for (size_t i = 0; i < request->n_attributes; i++) {
        if (read_attribute(&attributes, request->attributes[i], error))
            return -error->code;
    }
    if (parse_model(volume, &attributes, error) || parse_namespace(volume, &attributes, error))
        return -error->code;
    rfs_text_format(volume->id, sizeof(volume->id), "%s", request->volume_id);
    volume->request =
        json_pack("{s:o, s:o, s:o, s:o, s:i, s:i, s:b, s:b}", "volume_id",
                  rfs_path_json(volume->id), "store", rfs_path_json(volume->store), "path",
                  rfs_path_json(volume->path), "namespace", rfs_path_json(volume->namespace),
                  "warm", (int)volume->warm, "access_mode", (int)request->capability->access->mode,
                  "readonly", request->readonly, "noexec", volume->noexec);
    return volume->request ? 0 : rfs_fail_memory(error);
}

void rfs_csi_volume_release(struct rfs_csi_volume *volume)
{
    json_decref(volume->request);
    json_decref(volume->allowed);
}

const char *rfs_csi_volume_difference(const struct rfs_csi_volume *volume, const json_t *earlier)
{
    const char *name;
    json_t *value;

    json_object_foreach (volume->request, name, value) {
        if (!json_equal(value, json_object_get(earlier, name)))
            return name;
    }
    return NULL;
}

int rfs_csi_volume_check_allowed(const struct rfs_csi_volume *volume, const char *path,
                                 struct rfs_error *error)
{
    const char *what = strcmp(path, volume->path) == 0 ? "" : "the target of ";

    if (rfs_csi_path_is_allowed(volume->allowed, path))
        return 0;
    if (!*volume->namespace)
        return rfs_fail(error, RFS_SECURITY, EACCES,
                        "only some namespaces may mount %s%s of store '%s', and the kubelet has "
                        "named none: the CSIDriver needs podInfoOnMount: true",
                        what, volume->path, volume->store);
    return rfs_fail(error, RFS_SECURITY, EACCES,
                    "namespace '%s' may not mount %s%s of store '%s': the driver's config lists "
                    "what it may",
                    volume->namespace, what, volume->path, volume->store);
}
