/* Runs rdmafsctl. A process, unlike a thread, can be ended while it waits for a mount. Those who
 * ask for the same command while it runs share it.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_CSI_COMMAND_H
#define RFS_CSI_COMMAND_H

#include "common/error.h"
#include "common/event/loop.h"

struct rfs_csi_commands {
    struct rfs_loop *loop;
    struct rfs_list running;
};

/* It starts zeroed but for `done`. */
struct rfs_csi_command_wait {
    /* `complaint` is NULL after a success, and else the program's last line. */
    void (*done)(struct rfs_csi_command_wait *wait, const char *complaint);
    struct rfs_csi_command *command;
    struct rfs_list in_command;
};

/* `words` begins with the program's name, and ends with NULL. After 0, `done` runs once, later. */
int rfs_csi_command_start(struct rfs_csi_commands *commands, struct rfs_csi_command_wait *wait,
                          const char *const *words, struct rfs_error *error);
/* `done` will not run, and a command that nobody else waits for is killed. Does nothing unless the
 * wait is under way. */
void rfs_csi_command_cancel(struct rfs_csi_command_wait *wait);

#endif
