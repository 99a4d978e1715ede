/* Exports the state that open files depend on, and imports it into a new client. This is how a
 * mount outlives its worker (fs/mount/recovery/state_log.h).
 *
 * The encodings are part of the state log's format, so fields may only be added at the end. An
 * import returns 0, -ENOMEM or -EPROTO, and a record that is cut short also fails its decoder.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_STATE_H
#define RFS_FS_CLIENT_STATE_H

#include "fs/client/file/file.h"

struct rfs_observer;
struct rfs_session;

/* u64 id, u64 parent's id or 0, text name, attributes, hash server, u64 when it was checked */
void rfs_node_export(const struct rfs_node *node, struct rfs_encoder *record);
/* The parent must have been imported. The caller gets a reference to the node in *out. */
int rfs_node_import(struct rfs_client *client, struct rfs_decoder *record, struct rfs_node **out);

/* u64 id, u8 whether it was swapped, u8 count, and for each copy that it relies on the hashes
 * server and inode; hash of a model's authority, or zero; if there, the authority's entries as one
 * reply to LIST. It takes at most rfs_directory_export_size bytes. */
void rfs_directory_export(const struct rfs_node *directory, struct rfs_encoder *record);
size_t rfs_directory_export_size(const struct rfs_node *directory);
int rfs_directory_import(struct rfs_client *client, struct rfs_decoder *record);

/* An empty listing that shares the client's memory, to be given names for a stream that has begun.
 * It is expired, so that nodes come from a server again. NULL without memory. */
struct rfs_listing *rfs_client_create_listing(struct rfs_client *client);

/* u64 node's id; hashes: server, version, digest, passed digest; u8 count, and for each copy on a
 * replica the hashes server and version; u8, if there, whether the origin was overwritten; if
 * there, the hashes server and version of the named copy; if there, those of the provenance */
void rfs_file_export(const struct rfs_file *file, struct rfs_encoder *record);
int rfs_file_import(struct rfs_client *client, struct rfs_decoder *record);

/* u64 node's id, u64 extent, hash */
void rfs_extent_export(const struct rfs_extent *extent, struct rfs_encoder *record);
int rfs_extent_import(struct rfs_client *client, struct rfs_decoder *record);

/* text address, hash server, u64 session, 32-byte session key; if there, text name and the offer;
 * if there, u64 least round trip; if there, hash upstream; if there, u8 draining */
void rfs_session_export(const struct rfs_session *session, struct rfs_encoder *record);
/* The replica at that address, if there is one, will resume the session. */
int rfs_session_import(struct rfs_client *client, struct rfs_decoder *record);

/* text address, and how that server's disk has been answering (rfs_delays_export) */
void rfs_server_disk_export(const struct rfs_session *session, struct rfs_encoder *record);
int rfs_server_disk_import(struct rfs_client *client, struct rfs_decoder *record);

/* Gives the node after `previous`, or the first for NULL, in no order; NULL at the end. */
struct rfs_node *rfs_client_next_node(struct rfs_client *client, struct rfs_node *previous);
/* The session of each replica in turn; NULL past the last. */
const struct rfs_session *rfs_client_session_at(const struct rfs_client *client, size_t index);

/* Keeps a new client's numbers apart from those that earlier clients used: node ids continue after
 * `last_node_id`, and `offset` is added to the ids of requests and handles on the servers. */
void rfs_client_renumber(struct rfs_client *client, uint64_t last_node_id, uint64_t offset);

/* u64 key, u8 flags: a correction of a saved name (fs/client/names/saved.h) */
void rfs_correction_export(uint64_t key, uint8_t flags, struct rfs_encoder *record);
int rfs_correction_import(struct rfs_client *client, struct rfs_decoder *record);
/* Tells the observer of each correction that there is. */
void rfs_client_repeat_corrections(struct rfs_client *client, struct rfs_observer *observer);

#endif
