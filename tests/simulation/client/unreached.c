/* Functions that the engine links to, but that no schedule calls. Without these the linker would
 * take the real loop and transport from the archive, and their other functions would clash with
 * ours. */
#include "tests/simulation/client/world.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

#define UNREACHED() world_fail(__FILE__, __LINE__, "this function is never called")

void rfs_loop_post(struct rfs_loop *loop, struct rfs_task *task)
{
    UNREACHED();
}

void rfs_loop_enqueue(struct rfs_loop *loop, struct rfs_task *task)
{
    UNREACHED();
}

void rfs_loop_wake(struct rfs_loop *loop)
{
    UNREACHED();
}

int rfs_watch_start(struct rfs_loop *loop, struct rfs_watch *watch, uint32_t events)
{
    UNREACHED();
}

void rfs_watch_stop(struct rfs_loop *loop, struct rfs_watch *watch)
{
    UNREACHED();
}

int rfs_session_settings_load_key(struct rfs_session_settings *settings, const char *key_file,
                                  struct rfs_error *error)
{
    UNREACHED();
}

void rfs_session_inherit(struct rfs_session *session, uint64_t id, const struct rfs_secret *key,
                         const struct rfs_hash *server_identity, const struct rfs_offer *offer,
                         uint64_t round_trip_us)
{
    UNREACHED();
}

void rfs_peer_arrange_links(struct rfs_peer *peer)
{
    UNREACHED();
}

size_t rfs_peer_inject(struct rfs_peer *peer, const struct rfs_fault *fault)
{
    UNREACHED();
}

void rfs_peer_probe(struct rfs_peer *peer)
{
    UNREACHED();
}

struct rfs_peer_link *rfs_peer_link_at(const struct rfs_peer *peer, size_t index)
{
    UNREACHED();
}

// NOLINTEND(misc-unused-parameters)
