/* Shows how far get has come, on standard error. */
#include "tools/ctl/copy/get.h"

#include "common/clock.h"
#include "tools/ctl/core/screen.h"

#include <stdio.h>

#define DRAW_EVERY_US (100 * RFS_MILLISECOND)
#define LOG_EVERY_US (2 * RFS_SECOND)

void rfs_get_show_progress(struct rfs_get *get)
{
    uint64_t now = rfs_now_us();

    if (!(get->draws_progress || get->logs_progress) ||
        now - get->shown_us < (get->draws_progress ? DRAW_EVERY_US : LOG_EVERY_US))
        return;
    get->shown_us = now;
    if (get->draws_progress)
        (void)fprintf(stderr, "%s ", rfs_bar_text(get->done_bytes, get->bytes, 30).text);
    (void)fprintf(stderr, "%s  %s of %s  %s%s", rfs_percent_text(get->done_bytes, get->bytes).text,
                  rfs_size_text(get->done_bytes).text, rfs_size_text(get->bytes).text,
                  rfs_rate_text(get->fetched_bytes, now - get->started_us).text,
                  get->draws_progress ? "\033[K\r" : "\n");
}
