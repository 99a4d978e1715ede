#include "server/lease/tally.h"

static struct rfs_tally_row *row_for(struct rfs_tally *tally, const struct rfs_label *label,
                                     uint64_t now_us)
{
    struct rfs_tally_row *idlest = tally->rows;

    for (struct rfs_tally_row *row = tally->rows; row < tally->rows + tally->count; row++) {
        if (row->label.key == label->key)
            return row;
        if (row->used_us < idlest->used_us)
            idlest = row;
    }
    if (tally->count < RFS_TALLY_ROWS)
        idlest = &tally->rows[tally->count++];
    else if (now_us - idlest->used_us < RFS_TALLY_IDLE_US)
        return &tally->other;
    *idlest = (struct rfs_tally_row){ .label = *label };
    return idlest;
}

void rfs_tally_add(struct rfs_tally *tally, const struct rfs_label *label, uint64_t bytes,
                   uint64_t now_us)
{
    struct rfs_tally_row *row = row_for(tally, label, now_us);

    row->bytes += bytes;
    row->used_us = now_us;
}
