/* How much memory the machine and this process's cgroups have. Any thread may call; each call reads
 * a few files in /proc and /sys.
 */
#ifndef RFS_COMMON_SYSTEM_MEMORY_H
#define RFS_COMMON_SYSTEM_MEMORY_H

#include "common/basics.h"

/* The machine's memory, or a cgroup's limit if that is lower. */
uint64_t rfs_system_memory_total(void);

/* How many more bytes can be taken before the machine or a cgroup has only a twentieth of its
 * memory available. The page cache counts as available. Below zero, memory is under pressure. */
int64_t rfs_system_memory_spare(void);

#endif
