/* How supervisors and workers talk: messages, with descriptors, on a SOCK_SEQPACKET Unix socket.
 *
 * docs/restarts.md has the exchanges. Every message has the same fields, and a reader ignores any
 * after those that it knows, and messages of an unknown kind. Threads: the loop's only.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_HANDOVER_H
#define RFS_FS_MOUNT_HANDOVER_HANDOVER_H

#include "common/event/acceptor.h"
#include "fs/mount/handover/inflight.h"
#include "fs/mount/setup/settings.h"

/* The version covers the messages and the layout of the inflight table. A supervisor keeps its
 * version for as long as it runs, so a release must still speak those of the releases that it is to
 * take over from. */
#define RFS_HANDOVER_VERSION 1
#define RFS_OLDEST_HANDOVER_VERSION 1

/* The format of the records in recovery/state_log.h. A reader skips unknown records, and fields
 * after those that it knows. Any other change is a new format, and a release reads every format
 * from the oldest to its own.
 *
 * Format 2 has the records of format 1. It marks a mount that was first mounted with passthrough,
 * whose handles a release that knows only format 1 may be unable to restore. */
#define RFS_STATE_LOG_FORMAT 2
#define RFS_OLDEST_STATE_LOG_FORMAT 1

/* In a worker that a supervisor has started: the number of its end of their socket. */
#define RFS_SUPERVISOR_VARIABLE "RDMAFS_SUPERVISOR_FD"
/* There too: what relative paths start from, and the descriptor of a key from a pipe, if any. */
#define RFS_DIRECTORY_VARIABLE "RDMAFS_DIRECTORY"
#define RFS_KEY_VARIABLE "RDMAFS_KEY_FD"

enum rfs_handover_msg_kind {
    RFS_MSG_FAILED = 1, /* text: why */
    /* Descriptor: the tmpfs of resident files. A worker sends it when it has made one, and whoever
     * has it sends it ahead of a SERVE or a STATE. */
    RFS_MSG_TMPFS = 7,
    /* From a worker. */
    RFS_MSG_HELLO = 2, /* text: the export; descriptor: its program */
    RFS_MSG_READY = 3,
    RFS_MSG_SERVING = 4,
    RFS_MSG_UPGRADE = 5, /* descriptor, if any: the control connection that asks */
    RFS_MSG_STOP = 6,    /* it was sent SIGTERM or SIGINT */
    RFS_MSG_PROCESS = 8, /* descriptors: those of worker_process.h */
    /* To a worker. */
    RFS_MSG_TRY = 16,   /* number: enum rfs_trial; text: the mount point */
    RFS_MSG_SERVE = 17, /* number: enum rfs_start_reason; descriptors: the mount state */
    RFS_MSG_ACK = 18,   /* answers SERVING */
    RFS_MSG_QUIT = 19,  /* exit, and leave the mount to the next worker */
    RFS_MSG_END = 20,   /* the mount is over */
    RFS_MSG_PING = 21,  /* only to be read; number: 1 asks for a PROCESS */
    /* Between supervisors. */
    RFS_MSG_TAKE_OVER = 32, /* text: the export; number: enum rfs_new_owner_flags */
    RFS_MSG_GONE = 33,      /* there is no mount to inherit */
    /* Descriptors: the mount state, the listener, and if there is a worker, its connection and
     * its process. */
    RFS_MSG_STATE = 34,
    RFS_MSG_ACCEPTED = 35,
    RFS_MSG_RETIRED = 36,
};

/* What a worker does before it says READY. */
enum rfs_trial {
    RFS_TRIAL_CONNECT, /* nothing is mounted yet: it starts, and reaches a server */
    RFS_TRIAL_PREPARE, /* there is no other worker: it starts, but does not connect */
    RFS_TRIAL_PROBE,   /* a worker serves: it only checks that it can reach a server */
};

enum rfs_new_owner_flags {
    RFS_NEW_OWNER_TAKES_TMPFS = 1,   /* else it takes any message before the STATE for a refusal */
    RFS_NEW_OWNER_TAKES_PROCESS = 2, /* else it has no room for those descriptors */
};

enum rfs_start_reason { RFS_START_MOUNT, RFS_START_RESTART, RFS_START_UPGRADE };

/* The descriptors that make up a mount, and those that follow them in a STATE message. */
enum {
    RFS_FD_DEVICE,
    RFS_FD_INFLIGHT,
    RFS_FD_LOG_BUFFERS,
    RFS_MOUNT_STATE_FDS = RFS_FD_LOG_BUFFERS + 2,
    RFS_FD_LISTENER = RFS_MOUNT_STATE_FDS,
    RFS_FD_WORKER,
    RFS_FD_PROCESS,
    RFS_MAX_MSG_FDS = RFS_FD_PROCESS + 2
};

struct rfs_version_range {
    uint16_t oldest;
    uint16_t newest;
};

struct rfs_handover_msg {
    enum rfs_handover_msg_kind kind;
    uint32_t number;
    char text[PATH_MAX];
    int fds[RFS_MAX_MSG_FDS];
    size_t fd_count;

    /* About the sender; sending fills them in. */
    struct rfs_version_range handover;
    struct rfs_version_range state_log;
    uint32_t pid;
};

/* These never block, and leave the descriptors with the caller. They return 0 or -errno. */
int rfs_handover_msg_send(int fd, const struct rfs_handover_msg *msg);
int rfs_handover_msg_send_text(int fd, enum rfs_handover_msg_kind kind, const char *text);

/* Returns -EAGAIN if none comes in time, and -EPIPE once the other end has gone. */
int rfs_handover_msg_receive(int fd, struct rfs_handover_msg *msg, uint64_t timeout_us);
/* Closes the descriptors that it still has. */
void rfs_handover_msg_discard(struct rfs_handover_msg *msg);

/* Whether the sender of a HELLO or TAKE_OVER can carry this mount on. `shared` may be NULL. */
int rfs_handover_msg_check(const struct rfs_handover_msg *msg,
                           const struct rfs_mount_settings *settings,
                           const struct rfs_shared_memory *shared, struct rfs_error *error);

/* The socket at which others find whoever holds a mount. */
struct rfs_handover_socket {
    char path[PATH_MAX];
    struct rfs_acceptor acceptor;
    ino_t inode;
};

/* Sets the path: the option's, or else one that the absolute mount point decides. */
int rfs_handover_socket_locate(struct rfs_handover_socket *handover_socket,
                               const struct rfs_mount_settings *settings, const char *mountpoint,
                               struct rfs_error *error);
/* Returns a descriptor, or -errno. */
int rfs_handover_socket_connect(const struct rfs_handover_socket *handover_socket);
/* Whoever gives a worker its /dev/fuse reads with that worker's key, so it must be this user or
 * root. Returns the connection `fd`, or else closes it and fails. */
int rfs_handover_socket_check_holder(const struct rfs_handover_socket *handover_socket, int fd,
                                     struct rfs_error *error);
bool rfs_handover_socket_answers(const struct rfs_handover_socket *handover_socket);
/* Listens with mode 0600. It replaces a dead socket, and with `evict` a live one too. */
int rfs_handover_socket_open(struct rfs_handover_socket *handover_socket, struct rfs_loop *loop,
                             bool evict, struct rfs_error *error);
/* Removes the sockets that killed mounts have left in the default directory. */
void rfs_handover_sockets_sweep(void);
/* Takes a socket that is bound already. */
int rfs_handover_socket_adopt(struct rfs_handover_socket *handover_socket, struct rfs_loop *loop,
                              int fd);
/* Removes the socket, if it is open and still ours. */
void rfs_handover_socket_close(struct rfs_handover_socket *handover_socket);

#endif
