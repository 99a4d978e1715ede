/* mount.rdmafs, which mount(8) runs for `mount -t rdmafs` and for lines of /etc/fstab.
 *
 * It is a symlink to rdmafs. mount(8) has flags of its own, and its -f means "fake", so they are
 * translated, and rdmafs is then run afresh under its own name.
 */
#ifndef RFS_FS_MOUNT_HELPER_H
#define RFS_FS_MOUNT_HELPER_H

#include "common/basics.h"

/* Whether this process was started under such a name. */
bool rfs_helper_is_called(void);

/* Returns an exit status, unless the process has become rdmafs. */
int rfs_helper_run(int count, char **arguments);

#endif
