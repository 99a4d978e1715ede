#include "common/event/stream.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SMALL_BUFFER = 4096, IDLE_BUFFER = 32768 };

#define MAX_UNSENT (64 * RFS_MIB)

static size_t held(const struct rfs_stream_buffer *buffer)
{
    return buffer->end - buffer->start;
}

static void release(struct rfs_stream_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct rfs_stream_buffer){ 0 };
}

static bool make_room(struct rfs_stream_buffer *buffer, size_t length)
{
    size_t size = rfs_max(2 * held(buffer) + length, SMALL_BUFFER);
    uint8_t *data;

    if (buffer->size - buffer->end >= length)
        return true;
    if (buffer->start)
        memmove(buffer->data, buffer->data + buffer->start, held(buffer));
    buffer->end -= buffer->start;
    buffer->start = 0;
    if (buffer->size >= size)
        return true;
    data = realloc(buffer->data, size);
    if (!data)
        return false;
    buffer->data = data;
    buffer->size = size;
    return true;
}

static void consume(struct rfs_stream_buffer *buffer, size_t length)
{
    assert(length <= held(buffer));
    buffer->start += length;
    if (held(buffer))
        return;
    buffer->start = 0;
    buffer->end = 0;
    if (buffer->size > IDLE_BUFFER)
        release(buffer);
}

bool rfs_stream_backed_up(const struct rfs_stream *stream)
{
    return stream->output_limit && held(&stream->output) > stream->output_limit;
}

static bool takes_input(const struct rfs_stream *stream)
{
    return stream->loop && !stream->paused && !stream->finishing && !stream->failure &&
           !rfs_stream_backed_up(stream);
}

void rfs_stream_flush(struct rfs_stream *stream)
{
    struct rfs_stream_buffer *output = &stream->output;
    bool was_backed_up = rfs_stream_backed_up(stream);
    ssize_t sent;

    if (!held(output) || stream->failure)
        return;
    sent = send(stream->watch.fd, output->data + output->start, held(output),
                MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0)
        consume(output, (size_t)sent);
    else if (errno != EAGAIN && errno != EINTR)
        rfs_stream_fail(stream, errno);
    if (was_backed_up && stream->drained && !rfs_stream_backed_up(stream))
        stream->drained(stream);
}

static void deliver(struct rfs_stream *stream)
{
    struct rfs_stream_buffer *input = &stream->input;

    while (takes_input(stream) && held(input)) {
        size_t taken = stream->received(stream, input->data + input->start, held(input));

        if (!stream->loop)
            return;
        if (taken == 0 && held(input) > stream->input_limit)
            rfs_stream_fail(stream, EMSGSIZE);
        if (taken == 0)
            return;
        consume(input, taken);
    }
}

static void end(struct rfs_stream *stream, int code)
{
    rfs_stream_close(stream);
    stream->ended(stream, code);
}

static void pump(struct rfs_timer *timer)
{
    struct rfs_stream *stream = container_of(timer, struct rfs_stream, pump);
    uint32_t events;

    rfs_stream_flush(stream);
    deliver(stream);
    if (!stream->loop)
        return;
    events = (takes_input(stream) ? EPOLLIN : 0) | (held(&stream->output) ? EPOLLOUT : 0);
    if (!stream->failure)
        stream->failure = -rfs_watch_start(stream->loop, &stream->watch, events);
    if (stream->failure || (stream->finishing && !held(&stream->output)))
        end(stream, stream->failure);
}

static void receive(struct rfs_stream *stream)
{
    struct rfs_stream_buffer *input = &stream->input;
    ssize_t length;

    if (!make_room(input, SMALL_BUFFER)) {
        rfs_stream_fail(stream, ENOMEM);
        return;
    }
    length =
        recv(stream->watch.fd, input->data + input->end, input->size - input->end, MSG_DONTWAIT);
    if (length > 0)
        input->end += (size_t)length;
    else if (length == 0)
        rfs_stream_finish(stream);
    else if (errno != EAGAIN && errno != EINTR)
        rfs_stream_fail(stream, errno);
}

static void ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_stream *stream = container_of(watch, struct rfs_stream, watch);

    rfs_timer_soon(stream->loop, &stream->pump);
    deliver(stream);
    if (takes_input(stream) && (events & ~(uint32_t)EPOLLOUT)) {
        receive(stream);
        deliver(stream);
    } else if (events & (EPOLLHUP | EPOLLERR)) {
        rfs_stream_fail(stream, ECONNRESET);
    }
}

int rfs_stream_open(struct rfs_stream *stream, struct rfs_loop *loop, int fd)
{
    int result;

    stream->watch = (struct rfs_watch){ .fd = fd, .ready = ready };
    stream->pump.fire = pump;
    stream->paused = false;
    stream->finishing = false;
    stream->failure = 0;
    result = rfs_watch_start(loop, &stream->watch, EPOLLIN);
    if (result)
        close(fd);
    else
        stream->loop = loop;
    return result;
}

void rfs_stream_close(struct rfs_stream *stream)
{
    if (!stream->loop)
        return;
    rfs_watch_stop(stream->loop, &stream->watch);
    rfs_timer_stop(&stream->pump);
    release(&stream->input);
    release(&stream->output);
    stream->loop = NULL;
    close(stream->watch.fd);
}

void rfs_stream_send(struct rfs_stream *stream, const void *data, size_t length)
{
    if (!stream->loop || stream->failure || length == 0)
        return;
    if (!stream->output_limit && held(&stream->output) > MAX_UNSENT) {
        rfs_stream_fail(stream, ENOBUFS);
        return;
    }
    if (!make_room(&stream->output, length)) {
        rfs_stream_fail(stream, ENOMEM);
        return;
    }
    memcpy(stream->output.data + stream->output.end, data, length);
    stream->output.end += length;
    rfs_timer_soon(stream->loop, &stream->pump);
}

void rfs_stream_pause(struct rfs_stream *stream, bool paused)
{
    if (!stream->loop || stream->paused == paused)
        return;
    stream->paused = paused;
    rfs_timer_soon(stream->loop, &stream->pump);
}

void rfs_stream_finish(struct rfs_stream *stream)
{
    if (!stream->loop)
        return;
    stream->finishing = true;
    rfs_timer_soon(stream->loop, &stream->pump);
}

void rfs_stream_fail(struct rfs_stream *stream, int code)
{
    if (!stream->loop || stream->failure)
        return;
    stream->failure = code;
    rfs_timer_soon(stream->loop, &stream->pump);
}
