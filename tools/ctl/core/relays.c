#include "tools/ctl/core/relays.h"

#include "common/admin/stats.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"

struct rfs_relay_summary rfs_relay_summary(const json_t *relay)
{
    struct rfs_relay_summary summary;

    rfs_text_format(summary.text, sizeof(summary.text), "%s: fetched %s, served %s, saved %s",
                    rfs_stats_text(relay, "name"), rfs_size_at(relay, "bytes.remote").text,
                    rfs_size_at(relay, "bytes.served").text,
                    rfs_size_at(relay, "bytes.saved").text);
    return summary;
}

const char *rfs_relay_trouble(const json_t *relay)
{
    if (rfs_stats_is(relay, "state", "circle"))
        return "is in a circle";
    return rfs_stats_is(relay, "state", "waiting") ? "cannot reach its origin" : NULL;
}
