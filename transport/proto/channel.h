/* A control connection: the handshake of either side, then authenticated messages.
 *
 * Threads:  the loop's thread only.
 * Lifetime: embedded in its owner. `established` and `received` may close the channel but must
 *           not free it; `ended` may do both.
 */
#ifndef RFS_TRANSPORT_PROTO_CHANNEL_H
#define RFS_TRANSPORT_PROTO_CHANNEL_H

#include "common/event/stream.h"
#include "transport/proto/auth.h"
#include "transport/proto/wire.h"

/* The keys that a side accepts; none means that it runs without one. A client has at most one. */
struct rfs_keyring {
    struct rfs_secret keys[2];
    size_t count;
};

/* The all-zero key counts as held by a keyring that has none. */
bool rfs_keyring_holds(const struct rfs_keyring *keyring, const struct rfs_secret *key);

struct rfs_channel {
    /* Optional, for a client. It runs when a server has answered, and may still change the
     * keyring. If it sets `proves_later`, the handshake waits for rfs_channel_prove. */
    void (*challenged)(struct rfs_channel *channel);
    void (*established)(struct rfs_channel *channel);
    /* `body` lasts only for the call. Bytes past the known fields are for later versions. */
    void (*received)(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                     struct rfs_decoder *body);
    void (*ended)(struct rfs_channel *channel, const struct rfs_error *cause);
    bool proves_later;
    uint64_t abilities; /* that a server has, or that a client needs */

    uint64_t peer_abilities;
    /* Both sides hold the same three once established. */
    struct rfs_secret key; /* the key of the keyring that was proved */
    struct rfs_secret transcript;
    struct rfs_secret shared;

    /* Private to the channel. */
    struct rfs_stream stream;
    const struct rfs_keyring *keyring;
    bool is_server;
    enum rfs_message expected; /* 0 once established */
    struct rfs_seal {
        struct rfs_secret key;
        uint64_t count;
    } sending, receiving;
    struct rfs_error cause;
};

/* Both take the socket, and close it on failure. The keyring must outlive the handshake.
 * The server's socket has had its greeting read. */
int rfs_channel_connect(struct rfs_channel *channel, struct rfs_loop *loop, int fd,
                        const struct rfs_keyring *keyring);
int rfs_channel_accept(struct rfs_channel *channel, struct rfs_loop *loop, int fd,
                       const struct rfs_keyring *keyring);

/* Goes on with a client's handshake; see `challenged`. */
void rfs_channel_prove(struct rfs_channel *channel);

/* Sends what the socket takes at once, and closes. No callback follows. */
void rfs_channel_close(struct rfs_channel *channel);
/* Takes no more messages; `ended` follows with `cause`, once the output has left. */
void rfs_channel_end(struct rfs_channel *channel, const struct rfs_error *cause);

/* `body` may be NULL. These do nothing on a closed channel. */
void rfs_channel_send(struct rfs_channel *channel, enum rfs_message type, uint64_t id,
                      const struct rfs_encoder *body);
void rfs_channel_send_failure(struct rfs_channel *channel, uint64_t id,
                              const struct rfs_error *error);

#endif
