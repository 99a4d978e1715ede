/* The requests of a client that has joined a session. One that needs the disk runs on its export's
 * workqueue, and keeps the session's memory alive until it is done.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_SESSION_REQUEST_H
#define RFS_SERVER_SESSION_REQUEST_H

#include "server/session/session.h"

/* Answers the request, now or later. */
void rfs_request_handle(struct rfs_client_session *session, enum rfs_message type, uint64_t id,
                        struct rfs_decoder *body);
/* Starts the disk requests that wait, as far as the session's share of threads allows, and only
 * while the client reads its replies. */
void rfs_requests_start(struct rfs_client_session *session);
/* Drops the disk requests that have not started. */
void rfs_requests_drop(struct rfs_client_session *session);

#endif
