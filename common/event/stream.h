/* A non-blocking socket with an input and an output buffer, driven by a loop.
 *
 * Threads:  the loop's thread only.
 * Lifetime: the stream is embedded in its owner. `received` may call rfs_stream_close but must
 *           not free the stream; `ended` may do both.
 */
#ifndef RFS_COMMON_EVENT_STREAM_H
#define RFS_COMMON_EVENT_STREAM_H

#include "common/event/loop.h"

struct rfs_stream_buffer {
    uint8_t *data;
    size_t start;
    size_t end;
    size_t size;
};

struct rfs_stream {
    /* Returns how many bytes it took, or 0 to wait for more. Called again while it takes some. */
    size_t (*received)(struct rfs_stream *stream, const uint8_t *data, size_t length);
    /* The stream is closed: `code` is an errno, or 0 after an orderly end. Never called from
     * inside another rfs_stream function. */
    void (*ended)(struct rfs_stream *stream, int code);
    /* If set: the stream was backed up and no longer is. May only queue work, or bytes. */
    void (*drained)(struct rfs_stream *stream);
    size_t input_limit; /* a longer message ends the stream with EMSGSIZE */
    /* Input waits while more than this is unsent. With 0 it never waits, and a peer that leaves
     * 64 MiB unread ends the stream with ENOBUFS. */
    size_t output_limit;

    /* The stream's own. */
    struct rfs_loop *loop; /* NULL while closed */
    struct rfs_watch watch;
    struct rfs_timer pump;
    struct rfs_stream_buffer input;
    struct rfs_stream_buffer output;
    bool paused;
    bool finishing;
    int failure;
};

/* Takes the socket, which may still be connecting. Closes it on failure. */
int rfs_stream_open(struct rfs_stream *stream, struct rfs_loop *loop, int fd);
/* No callback follows. Does nothing to a closed stream. */
void rfs_stream_close(struct rfs_stream *stream);

/* Queues bytes; all that is queued in one turn of the loop leaves together. */
void rfs_stream_send(struct rfs_stream *stream, const void *data, size_t length);
/* Whether more than `output_limit` is unsent. */
bool rfs_stream_backed_up(const struct rfs_stream *stream);
/* Sends what the socket takes now. */
void rfs_stream_flush(struct rfs_stream *stream);

/* Holds input back, or lets it flow again. A peer that hangs up is still noticed. */
void rfs_stream_pause(struct rfs_stream *stream, bool paused);
/* Takes no more input, and ends the stream once its output has left. */
void rfs_stream_finish(struct rfs_stream *stream);
/* Takes no more input, and ends the stream with `code`. */
void rfs_stream_fail(struct rfs_stream *stream, int code);

#endif
