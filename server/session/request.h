/* The requests of a client that has joined a session. One that needs the disk is a job on the
 * session's disk queue, and keeps the session's memory alive until it is done.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_SESSION_REQUEST_H
#define RFS_SERVER_SESSION_REQUEST_H

#include "server/session/session.h"

/* Answers the request, now or later. */
void rfs_client_session_handle(struct rfs_client_session *session, enum rfs_message type,
                               uint64_t id, struct rfs_decoder *body);
/* Opens the session's disk queue, which is paused while the client does not read its replies. */
void rfs_client_session_open_queue(struct rfs_client_session *session);

#endif
