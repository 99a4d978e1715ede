/* The control protocol's messages; docs/protocol.md gives their layout.
 *
 * Decoding functions trust nothing: on bad input they set the decoder's `failed`.
 */
#ifndef RFS_TRANSPORT_PROTO_WIRE_H
#define RFS_TRANSPORT_PROTO_WIRE_H

#include "common/address.h"
#include "common/codec.h"
#include "common/error.h"

#include <limits.h>
#include <time.h>

#define RFS_PROTOCOL_VERSION 1

/* The first bytes on a TCP connection say what it is for. */
#define RFS_GREETING_SIZE 8
#define RFS_GREETING_CONTROL "RDMAFS-C"
#define RFS_GREETING_LINK "RDMAFS-L"
#define RFS_GREETING_UCX "RDMAFS-U"

#define RFS_LONGEST_REQUEST (16 * RFS_KIB)
#define RFS_LONGEST_REPLY (256 * RFS_KIB)
#define RFS_MAX_ADDRESSES 32
#define RFS_MAX_KEYS (RFS_MAX_ADDRESSES + 1)
#define RFS_MAX_LINKS 128
#define RFS_DEVICE_NAME_SIZE 64
#define RFS_LARGEST_FILE ((uint64_t)1 << 50)

enum rfs_message {
    RFS_HELLO = 1,
    RFS_CHALLENGE = 2,
    RFS_PROOF = 3,
    RFS_ACCEPT = 4,
    RFS_REPLY = 5,
    RFS_FAILURE = 6,
    /* Requests, each answered by a REPLY or a FAILURE with its id. */
    RFS_JOIN = 16,
    RFS_PING = 17,
    RFS_LOOKUP = 18,
    RFS_LIST = 19,
    RFS_STATFS = 20,
    RFS_OPEN = 21,
    RFS_LEASE = 22,
    RFS_RENEW = 23,
    /* Stands for many requests, each answered in a GRANTS or by a FAILURE. */
    RFS_LEASE_RANGE = 24,
    /* From the client, never answered. */
    RFS_RELEASE = 48,
    RFS_CLOSE = 49,
    RFS_LEAVE = 50,
    RFS_HURRY = 51,
    RFS_REPORT = 52,
    RFS_RELEASE_RANGES = 53,
    RFS_DRAIN_REPORT = 54,
    RFS_KEY_REPORT = 55,
    /* From the server, unasked. */
    RFS_NOTICE_DIGEST = 64,
    RFS_NOTICE_RECALL = 65,
    RFS_NOTICE_OFFER = 66,
    RFS_NOTICE_GRANTS = 67,
    RFS_NOTICE_DRAIN = 68,
    RFS_NOTICE_WAITING = 69,
    RFS_NOTICE_CHAIN = 70,
    RFS_NOTICE_WHICH_KEY = 71,
};

/* A server that does not know a type in this range ignores it. */
#define RFS_FIRST_UNANSWERED 48
#define RFS_LAST_UNANSWERED 63

/* The handshake's capabilities: what a server can do, and which of that a client needs. */
enum { RFS_FOLLOWS_SYMLINKS = 1, RFS_AWAITS_REMOVED_EXPORT = 2, RFS_LEASES_RANGES = 4 };

enum { RFS_JOIN_AS_NEW_OWNER = 1, RFS_JOIN_KNOWS_DRAINS = 2 };
/* In the answer to a join. */
enum { RFS_JOINED_DRAINING = 1 };
enum { RFS_OPEN_WANT_DIGEST = 1, RFS_OPEN_AGAIN = 2 };
/* In the answer to an open: someone has the file open for writing, or may have. */
enum { RFS_OPENED_BEING_WRITTEN = 1 };
/* In a DRAIN_REPORT. With none of them, the client has no more need of the server. */
enum {
    RFS_DRAIN_MOVING = 1,
    RFS_DRAIN_NEEDS_FILE = 2,   /* it has a file open that no other server can give it */
    RFS_DRAIN_NEEDS_SERVER = 4, /* all its other servers are down or draining */
    RFS_DRAIN_ONLY_SERVER = 8,  /* it has no other */
    RFS_DRAIN_ONLY_NAME = 16,   /* no other has some name or model, which is not open */
};
/* In a WAITING: the relay cannot reach its origin at present. */
enum { RFS_WAITING_CUT_OFF = 1 };
/* How badly a lease is needed. A look-ahead is refused where the others would wait. */
enum rfs_need { RFS_NEED_DEMAND, RFS_NEED_PREFETCH, RFS_NEED_LOOK_AHEAD };

struct rfs_attributes {
    uint32_t mode;
    uint32_t links;
    uint32_t uid;
    uint32_t gid;
    uint64_t size;
    struct timespec modified;
    struct timespec changed;
    /* These two mean something only on the server that gave them. */
    struct rfs_hash version;
    struct rfs_hash inode; /* stays while the file or directory is changed; zero if not known */
    /* Only in a listing: the name exists, but the rest is a guess. A look-up says what it is. */
    bool unexamined;
};

struct rfs_space {
    uint64_t total_bytes;
    uint64_t free_bytes;
    uint64_t total_files;
    uint64_t free_files;
};

enum rfs_link_layer { RFS_LAYER_UNKNOWN, RFS_LAYER_INFINIBAND, RFS_LAYER_ETHERNET };

/* What pairing knows of an RDMA port. Zeros stand for "not known". */
struct rfs_port_traits {
    enum rfs_link_layer link_layer;
    uint32_t speed_mbps; /* 0 while the port is down */
};

/* The addresses on which a server accepts links. */
struct rfs_offer {
    struct rfs_offered_address {
        union rfs_address address;
        bool verbs;
        bool this_connection; /* the client uses the address that it connected to */
        /* Of the port behind the address. An older server sends neither. */
        struct rfs_port_traits traits;
        char device[RFS_DEVICE_NAME_SIZE];
    } addresses[RFS_MAX_ADDRESSES];
    size_t count;
    char why_no_verbs[400];
    bool ucx; /* on every address */
    char why_no_ucx[400];
};

/* The remote key for a READ on a link of each domain (one device, or all of TCP). */
struct rfs_keys {
    struct rfs_key {
        uint32_t domain;
        uint32_t key;
    } each[RFS_MAX_KEYS];
    size_t count;
};

/* Permission to READ one extent. */
struct rfs_grant {
    uint64_t address;
    uint64_t lasts_us; /* from when the server received the request */
    struct rfs_extent_sums sums;
    struct rfs_keys keys;
};

/* Where a server spent its time on a request for a lease. It follows the grant, or is missing. */
struct rfs_grant_times {
    uint64_t held_us; /* from the request to the grant */
    uint64_t disk_us; /* the part of that with a fill under way */
    bool known;       /* set by the decoder */
};

/* Some of 64 neighbouring extents or ids: bit n of the mask stands for `first` + n. */
struct rfs_subset {
    uint64_t first;
    uint64_t mask;
};

/* A request for leases on extents of one file. Their ids count up from the message's. */
struct rfs_lease_range {
    uint64_t handle;
    struct rfs_subset extents;
    enum rfs_need need;
};

/* One of the answers in a GRANTS. */
struct rfs_granted {
    uint64_t id;
    struct rfs_grant grant;
    struct rfs_grant_times times;
};

/* Room for any one of them on the wire. */
#define RFS_LONGEST_GRANTED (2 * sizeof(struct rfs_granted))

/* Returns false if the number is out of the subset's reach. An empty one takes any as its first. */
bool rfs_subset_add(struct rfs_subset *subset, uint64_t number);
/* Takes the lowest number out of a subset that is not empty. */
uint64_t rfs_subset_pop(struct rfs_subset *subset);

/* NULL if there is none for the domain. */
const struct rfs_key *rfs_keys_find(const struct rfs_keys *keys, uint32_t domain);

/* Whether `name` can be one component of a path. */
bool rfs_name_valid(const char *name);

/* `target` is a symlink's, and empty for everything else; a decoder needs PATH_MAX bytes. */
void rfs_put_attributes(struct rfs_encoder *encoder, const struct rfs_attributes *attributes,
                        const char *target);
void rfs_get_attributes(struct rfs_decoder *decoder, struct rfs_attributes *attributes,
                        char *target);
void rfs_put_space(struct rfs_encoder *encoder, const struct rfs_space *space);
void rfs_get_space(struct rfs_decoder *decoder, struct rfs_space *space);
void rfs_put_offer(struct rfs_encoder *encoder, const struct rfs_offer *offer);
void rfs_get_offer(struct rfs_decoder *decoder, struct rfs_offer *offer);
void rfs_put_grant(struct rfs_encoder *encoder, const struct rfs_grant *grant);
void rfs_get_grant(struct rfs_decoder *decoder, struct rfs_grant *grant);
void rfs_put_grant_times(struct rfs_encoder *encoder, const struct rfs_grant_times *times);
/* Does not advance the decoder. */
struct rfs_grant_times rfs_peek_grant_times(const struct rfs_decoder *decoder);
void rfs_put_subset(struct rfs_encoder *encoder, const struct rfs_subset *subset);
struct rfs_subset rfs_get_subset(struct rfs_decoder *decoder);
void rfs_put_lease_range(struct rfs_encoder *encoder, const struct rfs_lease_range *range);
void rfs_get_lease_range(struct rfs_decoder *decoder, struct rfs_lease_range *range);
/* `keys` are those of the answer before, and are not repeated. They start empty in each message,
 * and these two update them. */
void rfs_put_granted(struct rfs_encoder *encoder, const struct rfs_granted *granted,
                     struct rfs_keys *keys);
void rfs_get_granted(struct rfs_decoder *decoder, struct rfs_granted *granted,
                     struct rfs_keys *keys);
void rfs_put_error(struct rfs_encoder *encoder, const struct rfs_error *error);
/* Always fills `error`, with a protocol error if need be. */
void rfs_get_error(struct rfs_decoder *decoder, struct rfs_error *error);

/* Fills `error` to say that a peer's message was malformed. Returns -EPROTO. */
int rfs_fail_malformed(struct rfs_error *error, const char *what);

#endif
