/* The shared key, and everything that is derived from it.
 *
 * Without a key both sides use the all-zero one: the same code runs, and proves nothing.
 */
#ifndef RFS_TRANSPORT_PROTO_AUTH_H
#define RFS_TRANSPORT_PROTO_AUTH_H

#include "common/error.h"

#include <sys/types.h>

#define RFS_SECRET_SIZE 32
#define RFS_TICKET_SIZE 56

/* A key, a nonce, a transcript hash or a proof. */
struct rfs_secret {
    uint8_t bytes[RFS_SECRET_SIZE];
};

/* The key that a key file gave last, for a process that cannot wait for the file. */
struct rfs_kept_key {
    uint64_t present;
    struct rfs_secret key;
    uint64_t read_us; /* when this process began that read, or 0 */
};

/* The credential with which a link joins a session. Each serial of a slot is accepted once. */
struct rfs_ticket {
    uint8_t bytes[RFS_TICKET_SIZE];
};

struct rfs_ticket_claim {
    uint64_t session;
    uint64_t serial;
    uint16_t slot;
    uint8_t tos; /* the traffic class that the client wants for the data */
};

/* Call once before the rest. */
int rfs_auth_start(struct rfs_error *error);

/* White space around the text does not count. Warns about a file that everyone can read. */
int rfs_key_load(const char *path, struct rfs_secret *key, struct rfs_error *error);
/* The two halves of that. A failure leaves the key unchanged. */
int rfs_key_read(const char *path, struct rfs_secret *key, struct rfs_error *error);
void rfs_key_check_mode(const char *path, mode_t mode);
/* As rfs_key_load, without the warning. The key is left unchanged after a failure, and if the
 * file is a pipe. */
int rfs_key_load_again(const char *path, struct rfs_secret *key, struct rfs_error *error);

struct rfs_secret rfs_secret_random(void);
/* Compares in constant time. */
bool rfs_secret_equal(const struct rfs_secret *a, const struct rfs_secret *b);

/* Extends a running hash of the handshake, which starts zeroed, by one message. */
void rfs_transcript_add(struct rfs_secret *transcript, const void *message, size_t length);
/* A secret for one purpose, bound to one handshake. */
struct rfs_secret rfs_secret_derive(const struct rfs_secret *key, const char *purpose,
                                    const struct rfs_secret *transcript);

struct rfs_ticket rfs_ticket_make(const struct rfs_secret *session_key,
                                  const struct rfs_ticket_claim *claim);
/* Decodes the ticket. Do not trust the result until the ticket has been verified. */
struct rfs_ticket_claim rfs_ticket_read(const struct rfs_ticket *ticket);
bool rfs_ticket_genuine(const struct rfs_secret *session_key, const struct rfs_ticket *ticket);

#endif
