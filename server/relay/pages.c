#include "server/relay/pages.h"

#include <stdlib.h>

#define KEPT_FOR_US (30 * RFS_SECOND)

enum { MAX_KEPT = 64 };

struct paged {
    struct rfs_list in_relay;
    uint64_t directory_id;
    struct rfs_listing *listing;
    uint32_t key;
    uint64_t used_us;
};

static uint32_t key_of(const struct rfs_listing *listing)
{
    const struct rfs_hash hash = rfs_listing_hash(listing);

    return (uint32_t)rfs_hash_key(&hash);
}

static void drop(struct rfs_relay *relay, struct paged *paged)
{
    rfs_list_remove(&paged->in_relay);
    relay->paged_count--;
    rfs_listing_put(paged->listing);
    free(paged);
}

static void expire(struct rfs_timer *timer)
{
    struct rfs_relay *relay = container_of(timer, struct rfs_relay, paged_expiry);

    RFS_LIST_EACH (&relay->paged, paged, struct paged, in_relay) {
        if (relay->paged_count <= MAX_KEPT && rfs_now_us() - paged->used_us < KEPT_FOR_US) {
            rfs_timer_start(relay->export.loop, timer, paged->used_us + KEPT_FOR_US);
            return;
        }
        drop(relay, paged);
    }
}

static struct paged *find(struct rfs_relay *relay, const struct rfs_node *directory, uint32_t key)
{
    RFS_LIST_EACH (&relay->paged, paged, struct paged, in_relay) {
        if (paged->directory_id == directory->id && paged->key == key)
            return paged;
    }
    return NULL;
}

/* Hashing a listing for each of its pages would take quadratic time. */
static uint32_t recall_key(struct rfs_relay *relay, const struct rfs_listing *listing)
{
    RFS_LIST_EACH (&relay->paged, paged, struct paged, in_relay) {
        if (paged->listing == listing)
            return paged->key;
    }
    return key_of(listing);
}

uint64_t rfs_pages_keep(struct rfs_relay *relay, const struct rfs_node *directory,
                        struct rfs_listing *listing, size_t index)
{
    uint32_t key = recall_key(relay, listing);
    struct paged *paged = find(relay, directory, key);

    if (!paged && (paged = malloc(sizeof(*paged)))) {
        *paged = (struct paged){ .directory_id = directory->id,
                                 .listing = rfs_listing_get(listing),
                                 .key = key };
        relay->paged_count++;
    }
    if (paged) {
        paged->used_us = rfs_now_us();
        rfs_list_remove(&paged->in_relay);
        rfs_list_append(&relay->paged, &paged->in_relay);
        expire(&relay->paged_expiry);
    }
    return (uint64_t)key << 32 | index;
}

struct rfs_listing *rfs_pages_find(struct rfs_relay *relay, const struct rfs_node *directory,
                                   uint64_t cookie)
{
    const struct paged *paged = find(relay, directory, (uint32_t)(cookie >> 32));

    return paged ? rfs_listing_get(paged->listing) : NULL;
}

bool rfs_cookie_fits(uint64_t cookie, const struct rfs_listing *listing)
{
    return cookie >> 32 == key_of(listing);
}

void rfs_pages_start(struct rfs_relay *relay)
{
    rfs_list_init(&relay->paged);
    relay->paged_expiry.fire = expire;
}

void rfs_pages_stop(struct rfs_relay *relay)
{
    rfs_timer_stop(&relay->paged_expiry);
    RFS_LIST_EACH (&relay->paged, paged, struct paged, in_relay)
        drop(relay, paged);
}
