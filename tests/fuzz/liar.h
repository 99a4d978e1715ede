/* Mock servers that tell the truth about a small tree, except where a script makes them lie.
 *
 * The tree has "d", a directory; "l", a symlink; "g", a file of two extents; and under any other
 * name a small file. Every byte of every file is LIAR_BYTE. Each port is a replica. Once the
 * script has run out they lie no more.
 */
#ifndef RFS_TESTS_FUZZ_LIAR_H
#define RFS_TESTS_FUZZ_LIAR_H

#include "common/codec.h"
#include "transport/provider/link.h"

#define LIAR_BYTE 0xa5

/* Stands in for the TCP provider, whose own parsing is the link target's. */
extern const struct rfs_provider_operations liar_link_operations;

/* Takes every connection that the product makes from now on. */
void liar_start(struct rfs_decoder script);
void liar_stop(void);

/* Whether a grant was altered, so that its checksums may vouch for wrong bytes. */
bool liar_has_forged_sums(void);

#endif
