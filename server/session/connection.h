/* Control connections: the handshake, the request to join a session, and the messages after that.
 *
 * Both functions are callbacks for the listener, whose gate must be that of a struct rfs_sessions.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a connection frees itself when its channel ends.
 */
#ifndef RFS_SERVER_SESSION_CONNECTION_H
#define RFS_SERVER_SESSION_CONNECTION_H

#include "server/session/sessions.h"

/* Takes a socket whose greeting has been read. */
void rfs_connection_accept(struct rfs_gate *gate, int fd);
/* Tells every connected client the addresses at which it can now make links. */
void rfs_connections_send_offers(struct rfs_gate *gate);

#endif
