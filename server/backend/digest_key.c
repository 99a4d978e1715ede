#include "server/backend/digest_key.h"

#include "common/codec.h"
#include "server/backend/root.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

/* Older kernel headers lack it. */
#define CEPH_MAGIC 0x00c36400

int rfs_file_place_find(int fd, const struct rfs_stat_snapshot *snapshot,
                        struct rfs_file_place *place)
{
    struct statfs filesystem;
    struct statx birth;
    uint64_t id;
    /* The request's number says that it takes a long, but filesystems store an int. */
    uint32_t generation[2] = { 0 };

    if (fstatfs(fd, &filesystem) || statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &birth))
        return -errno;
    if (rfs_filesystem_is_local((uint32_t)filesystem.f_type))
        ioctl(fd, FS_IOC_GETVERSION, generation);
    *place = (struct rfs_file_place){ .filesystem_type = (uint32_t)filesystem.f_type,
                                      .generation = generation[0],
                                      .has_birth_time = birth.stx_mask & STATX_BTIME,
                                      .path_hash = snapshot->path_hash };
    /* Only disks keep their ids, and of those XFS and F2FS give the device number instead. */
    memcpy(&id, &filesystem.f_fsid, sizeof(id));
    if (place->generation && id != snapshot->status.st_dev)
        place->filesystem_id = id;
    return 0;
}

/* Images have times in whole seconds, which their builder chose. Object stores, FAT and many FUSE
 * filesystems give mtime as ctime, and anyone can set that. */
static bool has_true_ctime(const struct stat *status, const struct rfs_file_place *place)
{
    if (status->st_ctim.tv_nsec == 0)
        return false;
    if (rfs_compare_times(&status->st_ctim, &status->st_mtim) > 0)
        return true;
    /* An overlay's layer may be an image, and those have no birth times. */
    if (place->filesystem_type == OVERLAYFS_SUPER_MAGIC)
        return place->has_birth_time;
    return rfs_filesystem_is_local(place->filesystem_type) ||
           place->filesystem_type == NFS_SUPER_MAGIC || place->filesystem_type == CEPH_MAGIC;
}

struct rfs_hash rfs_digest_key(const struct stat *status, const struct rfs_file_place *place)
{
    uint8_t bytes[10 * sizeof(uint64_t)];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    if (!has_true_ctime(status, place))
        return (struct rfs_hash){ 0 };
    rfs_put_u64(&encoder, place->filesystem_type);
    rfs_put_u64(&encoder, place->filesystem_id);
    rfs_put_u64(&encoder, status->st_ino);
    rfs_put_u64(&encoder, place->generation);
    rfs_put_u64(&encoder, place->path_hash);
    rfs_put_size_and_times(&encoder, status);
    return rfs_hash_of(bytes, sizeof(bytes));
}
