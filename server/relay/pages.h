/* The listings that clients are part of the way through.
 *
 * A relay gets a listing whole, and sends it in pages. A cookie is a hash of the listing and an
 * index into it. So clients share equal listings, and one that was not kept can be got again.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_PAGES_H
#define RFS_SERVER_RELAY_PAGES_H

#include "server/relay/origin.h"

void rfs_pages_start(struct rfs_relay *relay);
void rfs_pages_stop(struct rfs_relay *relay);

/* Keeps the directory's listing for a while, and returns the cookie for an index above 0. */
uint64_t rfs_pages_keep(struct rfs_relay *relay, const struct rfs_node *directory,
                        struct rfs_listing *listing, size_t index);
/* Gets the kept listing that the cookie is for; NULL if there is none. */
struct rfs_listing *rfs_pages_find(struct rfs_relay *relay, const struct rfs_node *directory,
                                   uint64_t cookie);
/* Whether the cookie is for that listing, or one that is equal. */
bool rfs_cookie_fits(uint64_t cookie, const struct rfs_listing *listing);

static inline size_t rfs_cookie_index(uint64_t cookie)
{
    return (uint32_t)cookie;
}

#endif
