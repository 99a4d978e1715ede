#include "transport/proto/auth.h"

#include "common/codec.h"
#include "common/fork.h"
#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "transport/proto/wire.h"

#include <ctype.h>
#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>

enum { SHORTEST_KEY = 32, LONGEST_KEY = 4096, CLAIM_SIZE = RFS_TICKET_SIZE - RFS_SECRET_SIZE };

int rfs_auth_start(struct rfs_error *error)
{
    int result;

    /* It takes a lock of libsodium's each time. */
    rfs_fork_forbid();
    result = sodium_init();
    rfs_fork_allow();
    return result < 0 ? rfs_fail(error, RFS_SECURITY, EIO, "cannot start libsodium") : 0;
}

static int key_from_text(const char *text, size_t length, struct rfs_secret *key,
                         struct rfs_error *error)
{
    size_t start = rfs_text_mark_length(text);

    if (length > LONGEST_KEY)
        return rfs_fail(error, RFS_SECURITY, EINVAL, "it is over %d bytes long, so it is not a key",
                        LONGEST_KEY);
    while (start < length && isspace((unsigned char)text[start]))
        start++;
    while (length > start && isspace((unsigned char)text[length - 1]))
        length--;
    if (length - start < SHORTEST_KEY)
        return rfs_fail(
            error, RFS_SECURITY, EINVAL,
            "the key is too short: it has %zu bytes and needs %d; make one with 'rdmafsctl keygen'",
            length - start, SHORTEST_KEY);
    crypto_generichash(key->bytes, sizeof(key->bytes), (const uint8_t *)text + start,
                       length - start, NULL, 0);
    return 0;
}

int rfs_key_read(const char *path, struct rfs_secret *key, struct rfs_error *error)
{
    char text[LONGEST_KEY + 2];
    int result = rfs_read_small_file(path, text, sizeof(text));

    if (result < 0)
        return rfs_fail_errno(error, RFS_SECURITY, -result, "cannot read the key file %s", path);
    result = key_from_text(text, (size_t)result, key, error);
    sodium_memzero(text, sizeof(text));
    return result ? rfs_error_prefix(error, "key file %s", path) : 0;
}

void rfs_key_check_mode(const char *path, mode_t mode)
{
    if (S_ISREG(mode) && (mode & S_IROTH))
        rfs_log("warning: every user can read the key file %s; run chmod 600 on it", path);
}

int rfs_key_load(const char *path, struct rfs_secret *key, struct rfs_error *error)
{
    struct stat status;

    if (rfs_key_read(path, key, error))
        return -error->code;
    if (stat(path, &status) == 0)
        rfs_key_check_mode(path, status.st_mode);
    return 0;
}

int rfs_key_load_again(const char *path, struct rfs_secret *key, struct rfs_error *error)
{
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return 0;
    return rfs_key_read(path, key, error);
}

struct rfs_secret rfs_secret_random(void)
{
    struct rfs_secret secret;

    randombytes_buf(secret.bytes, sizeof(secret.bytes));
    return secret;
}

bool rfs_secret_equal(const struct rfs_secret *a, const struct rfs_secret *b)
{
    return crypto_verify_32(a->bytes, b->bytes) == 0;
}

static struct rfs_secret keyed_hash(const struct rfs_secret *key, const void *data, size_t length)
{
    struct rfs_secret hash;

    crypto_generichash(hash.bytes, sizeof(hash.bytes), data, length, key->bytes,
                       sizeof(key->bytes));
    return hash;
}

void rfs_transcript_add(struct rfs_secret *transcript, const void *message, size_t length)
{
    *transcript = keyed_hash(transcript, message, length);
}

struct rfs_secret rfs_secret_derive(const struct rfs_secret *key, const char *purpose,
                                    const struct rfs_secret *transcript)
{
    struct rfs_secret purpose_key = keyed_hash(key, purpose, strlen(purpose));

    return keyed_hash(&purpose_key, transcript->bytes, sizeof(transcript->bytes));
}

struct rfs_ticket rfs_ticket_make(const struct rfs_secret *session_key,
                                  const struct rfs_ticket_claim *claim)
{
    struct rfs_ticket ticket = { 0 };
    struct rfs_encoder encoder = RFS_ENCODER(ticket.bytes);
    struct rfs_secret proof;

    rfs_put_u16(&encoder, RFS_PROTOCOL_VERSION);
    rfs_put_u16(&encoder, claim->slot);
    rfs_put_u32(&encoder, claim->tos);
    rfs_put_u64(&encoder, claim->session);
    rfs_put_u64(&encoder, claim->serial);
    proof = keyed_hash(session_key, ticket.bytes, CLAIM_SIZE);
    rfs_put_bytes(&encoder, proof.bytes, sizeof(proof.bytes));
    return ticket;
}

struct rfs_ticket_claim rfs_ticket_read(const struct rfs_ticket *ticket)
{
    struct rfs_decoder decoder = { .data = ticket->bytes, .left = CLAIM_SIZE };
    struct rfs_ticket_claim claim;

    rfs_get_u16(&decoder);
    claim.slot = rfs_get_u16(&decoder);
    claim.tos = (uint8_t)rfs_get_u32(&decoder);
    claim.session = rfs_get_u64(&decoder);
    claim.serial = rfs_get_u64(&decoder);
    return claim;
}

bool rfs_ticket_genuine(const struct rfs_secret *session_key, const struct rfs_ticket *ticket)
{
    struct rfs_secret proof = keyed_hash(session_key, ticket->bytes, CLAIM_SIZE);

    return crypto_verify_32(proof.bytes, ticket->bytes + CLAIM_SIZE) == 0;
}
