/* The requests of a client that has joined a session. One about names goes on the session's queue
 * in the export's backend, and keeps the session's memory alive until it is done.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_SESSION_REQUEST_H
#define RFS_SERVER_SESSION_REQUEST_H

#include "server/session/session.h"

/* Answers the request, now or later. */
void rfs_client_session_handle(struct rfs_client_session *session, enum rfs_message type,
                               uint64_t id, struct rfs_decoder *body);
/* Opens the session's queue, which is paused while the client does not read its replies. */
int rfs_client_session_open_queue(struct rfs_client_session *session, struct rfs_error *error);

#endif
