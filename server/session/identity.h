/* What clients recognise a server by; docs/protocol.md says how they use it. */
#ifndef RFS_SERVER_SESSION_IDENTITY_H
#define RFS_SERVER_SESSION_IDENTITY_H

#include "common/address.h"
#include "common/checksum.h"

/* Both stay the same when the server is restarted. */
struct rfs_server_identity {
    struct rfs_hash shared; /* machines that were made from one image may all have this */
    struct rfs_hash own;
};

struct rfs_server_identity rfs_server_identify(const union rfs_address *first_address);

#endif
