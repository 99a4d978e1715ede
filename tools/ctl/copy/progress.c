#include "tools/ctl/copy/progress.h"

#include "common/clock.h"
#include "tools/ctl/core/screen.h"

#include <stdio.h>

#define DRAW_EVERY_US (100 * RFS_MILLISECOND)
#define LOG_EVERY_US (2 * RFS_SECOND)

void rfs_copy_progress_show(struct rfs_copy_progress *progress)
{
    uint64_t now = rfs_now_us();

    if (!(progress->draws || progress->logs) ||
        now - progress->shown_us < (progress->draws ? DRAW_EVERY_US : LOG_EVERY_US))
        return;
    progress->shown_us = now;
    if (progress->draws)
        (void)fprintf(stderr, "%s ", rfs_bar_text(progress->done_bytes, progress->bytes, 30).text);
    (void)fprintf(stderr, "%s  %s of %s  %s%s",
                  rfs_percent_text(progress->done_bytes, progress->bytes).text,
                  rfs_size_text(progress->done_bytes).text, rfs_size_text(progress->bytes).text,
                  rfs_rate_text(progress->fetched_bytes, now - progress->started_us).text,
                  progress->draws ? "\033[K\r" : "\n");
}

void rfs_copy_progress_clear(const struct rfs_copy_progress *progress)
{
    if (progress->draws)
        (void)fputs("\033[K", stderr);
}
