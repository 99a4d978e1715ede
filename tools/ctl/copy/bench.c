/* rdmafsctl bench: what the network gives without FUSE. */
#include "tools/ctl/core/ctl.h"

#include "common/clock.h"
#include "common/text.h"
#include "tools/ctl/copy/reader.h"
#include "tools/ctl/core/screen.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LINKS_PATIENCE_US RFS_SECOND
#define LINKS_POLL_US (10 * RFS_MILLISECOND)

struct span {
    uint64_t bytes;
    uint64_t elapsed_us;
};

struct bench {
    struct rfs_option_list options;
    uint64_t time_us;
    uint64_t buffer;

    struct rfs_copy_reader reader;
    struct span first_pass; /* which may wait for the server's disk */
    struct span total;
    uint64_t processor_us;
};

static const struct rfs_option options[] = {
    { "options", RFS_OPTION_LIST, offsetof(struct bench, options), .value_name = "OPTION,..." },
    { "time", RFS_OPTION_TIME, offsetof(struct bench, time_us), "TIME", .preset = "5s" },
    { "buffer", RFS_OPTION_SIZE, offsetof(struct bench, buffer), "SIZE", .min = RFS_EXTENT_SIZE,
      .max = 1024 * RFS_GIB },
    { 0 },
};

static uint64_t processor_us(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * RFS_SECOND + (uint64_t)used.tv_nsec / 1000;
}

static json_t *load_stats(const struct bench *bench, struct rfs_error *error)
{
    char *text;
    json_t *stats;

    if (rfs_copy_reader_check(rdmafs_stats(bench->reader.client, &text), error))
        return NULL;
    stats = json_loads(text, 0, NULL);
    free(text);
    if (!stats)
        rfs_fail_memory(error);
    return stats;
}

static bool links_are_up(const json_t *links)
{
    for (size_t i = 0; i < json_array_size(links); i++) {
        const char *state = json_string_value(json_object_get(json_array_get(links, i), "state"));

        if (!state || strcmp(state, "ok") != 0)
            return false;
    }
    return json_array_size(links) > 0;
}

/* Dialling is no part of the network's speed. Nor is registering, which is done at once only with
 * devices that have a link. */
static int await_links(const struct bench *bench, struct rfs_error *error)
{
    for (uint64_t end_us = rfs_now_us() + LINKS_PATIENCE_US; rfs_now_us() < end_us;) {
        json_t *stats = load_stats(bench, error);
        bool up = links_are_up(json_object_get(stats, "links"));

        if (!stats)
            return -error->code;
        json_decref(stats);
        if (up)
            break;
        usleep(LINKS_POLL_US);
    }
    return 0;
}

static int measure(struct bench *bench, struct rdmafs_file *file, struct rfs_error *error)
{
    uint64_t processor_before_us = processor_us();
    uint64_t started_us = rfs_now_us();
    struct iovec bytes;

    if (rfs_copy_reader_start(&bench->reader, file, 0, bench->time_us != 0, error))
        return -error->code;
    if (bench->reader.size == 0)
        return rfs_fail(error, RFS_IO, ENODATA, "%s is empty; name a large file",
                        bench->reader.location->path);
    do {
        if (rfs_copy_reader_next(&bench->reader, &bytes, error))
            return -error->code;
        bench->total = (struct span){ bench->total.bytes + bytes.iov_len,
                                      rfs_max(rfs_now_us() - started_us, 1) };
        if (bench->total.bytes <= bench->reader.size)
            bench->first_pass = bench->total;
    } while (bench->time_us ? bench->total.elapsed_us < bench->time_us
                            : bench->total.bytes < bench->reader.size);
    bench->processor_us = processor_us() - processor_before_us;
    return 0;
}

static struct span later_passes(const struct bench *bench)
{
    return (struct span){ bench->total.bytes - bench->first_pass.bytes,
                          bench->total.elapsed_us - bench->first_pass.elapsed_us };
}

static json_t *span_json(struct span span)
{
    return json_pack("{s:o, s:f}", "bytes", rfs_count_json(span.bytes), "seconds",
                     (double)span.elapsed_us / 1e6);
}

static void print_json(const struct rfs_ctl *ctl, const struct bench *bench, json_t *stats)
{
    json_t *report = json_pack("{s:b, s:o, s:o, s:o, s:f, s:O}", "ok", true, "total",
                               span_json(bench->total), "first_pass", span_json(bench->first_pass),
                               "later_passes", span_json(later_passes(bench)), "cpu_seconds",
                               (double)bench->processor_us / 1e6, "stats", stats);

    rfs_ctl_print(ctl, report);
    json_decref(report);
}

static void print_span(const char *label, struct span span, const char *remark)
{
    if (span.bytes && span.elapsed_us)
        rfs_say_field(label, "%s (%s in %s)%s", rfs_rate_text(span.bytes, span.elapsed_us).text,
                      rfs_size_text(span.bytes).text, rfs_duration_text(span.elapsed_us).text,
                      remark);
}

static void print_links(const json_t *stats)
{
    uint64_t all = rfs_json_get_count(json_object_get(stats, "bytes"), "remote");
    const json_t *links = json_object_get(stats, "links");
    struct rfs_grid grid;

    rfs_grid_start(&grid, ">LINK,STATE,>LATENCY,>SHARE,RAIL");
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        const char *state = json_string_value(json_object_get(link, "state"));

        rfs_grid_add(&grid, RFS_PLAIN, "%" PRIu64, rfs_json_get_count(link, "id"));
        rfs_grid_add(&grid, rfs_state_tone(state), "%s", state);
        rfs_grid_add(&grid, RFS_PLAIN, "%s", rfs_duration_at(link, "rtt_us").text);
        rfs_grid_add(&grid, RFS_PLAIN, "%s",
                     rfs_percent_text(rfs_json_get_count(link, "bytes"), all).text);
        rfs_grid_add(&grid, RFS_PLAIN, "%s", rfs_ctl_rail_text(link).text);
    }
    rfs_grid_finish(&grid);
}

static void print_text(const struct bench *bench, const json_t *stats)
{
    const json_t *transport = json_object_get(stats, "transport");
    const char *active = json_string_value(json_object_get(transport, "active"));
    const char *reason = json_string_value(json_object_get(transport, "reason"));

    rfs_say_field("transport", "%s%s%s", active ? active : "none", reason ? ", because " : "",
                  reason ? reason : "");
    print_span("first pass", bench->first_pass, ", which may wait for the server's disk");
    print_span("later", later_passes(bench), "");
    rfs_say_field("processor", "%.2f s for each GiB, in this process",
                  (double)bench->processor_us / 1e6 * (double)RFS_GIB / (double)bench->total.bytes);
    putchar('\n');
    print_links(stats);
}

static int report(const struct rfs_ctl *ctl, const struct bench *bench, struct rfs_error *error)
{
    json_t *stats = load_stats(bench, error);

    if (!stats)
        return -error->code;
    if (ctl->json)
        print_json(ctl, bench, stats);
    else
        print_text(bench, stats);
    json_decref(stats);
    return 0;
}

int rfs_ctl_bench(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct bench bench = { 0 };
    struct rfs_copy_reader *reader = &bench.reader;
    struct rdmafs_file *file;
    bool failed;

    rfs_options_preset(options, &bench);
    bench.buffer = RFS_COPY_READER_RING_SIZE;
    count = rfs_copy_reader_parse_words(options, &bench, arguments, count, error);
    if (count < 0)
        return count;
    if (count != 1)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "bench needs one file: SERVER:/EXPORT/FILE, or a path on a mount");
    failed = rfs_copy_reader_connect(reader, arguments[0], &bench.options, 0, error) ||
             rfs_copy_reader_check(rdmafs_open(reader->client, reader->location->path, 0, &file),
                                   error) ||
             await_links(&bench, error) || rfs_copy_reader_add_ring(reader, bench.buffer, error) ||
             measure(&bench, file, error) || report(ctl, &bench, error);
    rfs_copy_reader_disconnect(reader);
    return failed ? -error->code : 0;
}
