/* Finds an address at which a server answers a control connection.
 *
 * The attempts overlap, so a silent address delays the next by milliseconds and not by a timeout.
 * The oldest attempt at each address is kept for long enough to reach a distant server, while new
 * ones beside it find a path that has just healed.
 *
 * Threads:  the loop's thread only. No callback runs inside a call.
 * Lifetime: embedded in its owner, which stops it before freeing it, and not from a callback.
 */
#ifndef RFS_TRANSPORT_CLIENT_DIALER_H
#define RFS_TRANSPORT_CLIENT_DIALER_H

#include "transport/client/pacer.h"
#include "transport/proto/channel.h"

/* The longest that one step of a handshake may take. */
#define RFS_LONGEST_DIAL_US (8 * RFS_SECOND)

/* One attempt to connect. */
struct rfs_dial {
    struct rfs_channel channel;
    struct rfs_dialer *dialer;
    union rfs_address address;
    uint64_t started_us;

    /* Private to the dialer. */
    struct rfs_timer timer;
    struct rfs_list in_dialer;
};

struct rfs_dialer {
    /* Runs as the channel's `challenged`, and the dialer has stopped. The owner sets the channel's
     * other callbacks, and in the end closes the channel and frees the dial. */
    void (*answered)(struct rfs_dial *dial);
    /* An attempt has failed, or is overdue. The dialer carries on. */
    void (*failed)(struct rfs_dialer *dialer, const struct rfs_error *cause);
    /* The pacer has let the first round begin. */
    void (*admitted)(struct rfs_dialer *dialer);
    struct rfs_loop *loop;
    const struct rfs_keyring *keyring;
    uint64_t abilities;
    uint8_t tos;

    /* The owner may change these while the dialer is stopped. */
    union rfs_address addresses[RFS_MAX_ADDRESSES + 1]; /* in the order to try them */
    size_t address_count;
    unsigned rounds; /* over all the addresses, since a connection last worked */
    uint64_t overdue_after_us;
    struct rfs_pacer *pacer; /* NULL, or where each round waits for a place */

    /* It stays held when the dialer stops. The owner leaves it after a handshake, and in the end.
     */
    struct rfs_pacer_place place;

    /* Private to the dialer. */
    struct rfs_list dials; /* oldest first */
    struct rfs_timer timer;
    size_t turn;
    uint64_t random;
};

/* Whether every address has been tried, and no attempt is under way. */
static inline bool rfs_dialer_has_failed(const struct rfs_dialer *dialer)
{
    return dialer->rounds && rfs_list_empty(&dialer->dials);
}

/* Call it once the first group of fields is set. The dialer starts stopped. */
void rfs_dialer_init(struct rfs_dialer *dialer);
/* Begins after the pause that `rounds` calls for. There must be an address. */
void rfs_dialer_start(struct rfs_dialer *dialer);
void rfs_dialer_stop(struct rfs_dialer *dialer);

#endif
