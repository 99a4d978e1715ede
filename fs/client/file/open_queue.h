/* Paces the opens that one server is asked for. After a restart of either side every open file is
 * opened again, and a server takes only so many requests at once.
 *
 * An open that nobody waits for takes its turn here. When the server is busy or has no room for
 * more files, the queue pauses, for longer each time, and then tries again.
 *
 * Threads:  the loop's thread only.
 * Lifetime: entries are embedded in their owners and start zeroed. An empty queue needs no cleanup.
 */
#ifndef RFS_FS_CLIENT_FILE_OPEN_QUEUE_H
#define RFS_FS_CLIENT_FILE_OPEN_QUEUE_H

#include "common/event/loop.h"

/* How many opens may be unanswered before the others wait. */
#define RFS_OPENS_AT_ONCE 256

struct rfs_queued_open {
    enum { RFS_OPEN_IDLE, RFS_OPEN_WAITING, RFS_OPEN_SENT } state;
    uint64_t sent_us;
    struct rfs_list in_queue;
};

struct rfs_open_queue {
    struct rfs_loop *loop;
    /* The open's turn has come, and it is idle again. Runs from a timer. */
    void (*send)(struct rfs_queued_open *open);
    struct rfs_list waiting;
    struct rfs_list sent; /* oldest first */
    size_t sent_count;
    uint64_t pause_us; /* the last; 0 after a success */
    uint64_t paused_until_us;
    struct rfs_timer timer;
};

void rfs_open_queue_init(struct rfs_open_queue *queue, struct rfs_loop *loop,
                         void (*send)(struct rfs_queued_open *open));

/* Whether an open that nobody waits for may be sent at once. */
bool rfs_open_queue_has_room(const struct rfs_open_queue *queue);
/* Has the open wait for its turn. One that waits already keeps its place. */
void rfs_open_queue_add(struct rfs_open_queue *queue, struct rfs_queued_open *open);
/* Call for every open that is sent, in its turn or not. */
void rfs_open_queue_note_sent(struct rfs_open_queue *queue, struct rfs_queued_open *open);
/* Makes the open idle: it has been answered, or is no longer wanted. */
void rfs_open_queue_remove(struct rfs_open_queue *queue, struct rfs_queued_open *open);

/* The server has refused an open for lack of room. */
void rfs_open_queue_pause(struct rfs_open_queue *queue);
/* The server has opened a file, so the next pause is a short one. */
void rfs_open_queue_note_success(struct rfs_open_queue *queue);

#endif
