/* What keeps the library usable in a child that an application forks at any moment.
 *
 * A module with a lock of its own sets that up again in the child, with pthread_atfork. The calls
 * here are for the locks inside other libraries, and for descriptors. Any thread may make them. The
 * sections must not nest, log, or call the application.
 */
#ifndef RFS_COMMON_FORK_H
#define RFS_COMMON_FORK_H

/* A child's is greater than its parent's, even where a pid namespace gives both one pid. */
unsigned rfs_fork_generation(void);

/* No fork happens between these two. They also exclude each other's sections, so keep it short. */
void rfs_fork_forbid(void);
void rfs_fork_allow(void);

/* For a call that takes locks briefly, but may then wait long without them, as a DNS query does. A
 * fork waits a moment for the section to end. */
void rfs_fork_delay_begin(void);
void rfs_fork_delay_end(void);

/* Between forbid and allow, where the descriptor was made: a child will close its copy. A socket
 * may simply be closed later. Any other descriptor must first be given to rfs_fork_forget, in the
 * section that closes it. */
void rfs_fork_close_in_child(int fd);
void rfs_fork_forget(int fd);
/* A socket that does not block, or -errno. No child keeps a copy, which would hold a connection
 * open after this process has closed it, or has died. */
int rfs_fork_safe_socket(int family, int type, int protocol);

#endif
