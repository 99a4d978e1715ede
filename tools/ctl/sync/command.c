/* rdmafsctl sync: its options, its summary and its repetition. */
#include "common/clock.h"
#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "tools/ctl/core/ctl.h"
#include "tools/ctl/core/screen.h"
#include "tools/ctl/sync/pass.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

struct sync {
    struct rfs_option_list options;
    bool deletes;
    bool logs_progress;
    uint64_t every_us;

    const char *source;
    const char *destination;
    uint64_t passes;
    bool is_prepared; /* the server has every digest, as of the last pass */
};

#define AT(field) offsetof(struct sync, field)

static const struct rfs_option options[] = {
    { "options", RFS_OPTION_LIST, AT(options), .value_name = "OPTION,..." },
    { "delete", RFS_OPTION_FLAG, .at = AT(deletes) },
    { "every", RFS_OPTION_TIME, AT(every_us), "TIME", .min = RFS_MILLISECOND },
    { "progress", RFS_OPTION_FLAG, .at = AT(logs_progress) },
    { 0 },
};

/* `failure` is NULL after success. */
static void print_json(const struct rfs_ctl *ctl, const struct rfs_sync_pass *pass,
                       bool is_prepared, uint64_t elapsed_us, const struct rfs_error *failure)
{
    json_t *busy = json_array();
    json_t *summary = json_pack("{s:b, s:b, s:f, s:o}", "ok", !failure, "prepared", is_prepared,
                                "seconds", (double)elapsed_us / 1e6, "busy", busy);
    const char *name;
    json_t *value;

    json_object_foreach (summary ? pass->busy : NULL, name, value)
        json_array_append_new(busy, rfs_text_json(name));
    rfs_json_set_count(summary, "files", pass->counts.files);
    rfs_json_set_count(summary, "fetched_files", pass->counts.fetched_files);
    rfs_json_set_count(summary, "fetched_bytes", pass->progress.fetched_bytes);
    rfs_json_set_count(summary, "resumed_bytes", pass->progress.resumed_bytes);
    rfs_json_set_count(summary, "added", pass->counts.added);
    rfs_json_set_count(summary, "replaced", pass->counts.replaced);
    rfs_json_set_count(summary, "deleted", pass->counts.deleted);
    rfs_json_set_count(summary, "adjusted", pass->counts.adjusted);
    if (failure)
        json_object_set_new(summary, "error", rfs_error_json(failure));
    rfs_ctl_print(ctl, summary);
    json_decref(summary);
}

static void print_text(const struct rfs_sync_pass *pass, uint64_t elapsed_us)
{
    const struct rfs_sync_counts *counts = &pass->counts;
    uint64_t resumed = pass->progress.resumed_bytes;

    if (!rfs_sync_changed_anything(counts)) {
        printf("nothing to do for %" PRIu64 " file%s\n", counts->files, rfs_plural(counts->files));
        return;
    }
    printf("%" PRIu64 " added, %" PRIu64 " replaced, %" PRIu64 " deleted, %" PRIu64
           " adjusted; fetched %" PRIu64 " file%s, %s, in %s%s%s\n",
           counts->added, counts->replaced, counts->deleted, counts->adjusted,
           counts->fetched_files, rfs_plural(counts->fetched_files),
           rfs_size_text(pass->progress.fetched_bytes).text, rfs_duration_text(elapsed_us).text,
           resumed ? "; resumed after " : "", resumed ? rfs_size_text(resumed).text : "");
}

/* With --every, a pass that has nothing to do is silent unless the last one failed. */
static int run_pass(const struct rfs_ctl *ctl, struct sync *sync, bool is_quiet,
                    struct rfs_error *error)
{
    struct rfs_sync_pass pass = {
        .source_name = sync->source,
        .destination = sync->destination,
        .options = &sync->options,
        .deletes = sync->deletes,
        .progress = { .logs = sync->logs_progress, .draws = !ctl->json && isatty(STDERR_FILENO) },
    };
    uint64_t started_us = rfs_now_us();
    int result = rfs_sync_pass_run(&pass, error);
    bool changed = rfs_sync_changed_anything(&pass.counts);
    size_t busy = json_object_size(pass.busy);

    sync->is_prepared &= result == 0 && !changed && !pass.found_new_files;
    if (result)
        pass.counts = (struct rfs_sync_counts){ .files = pass.counts.files };
    else if (!ctl->json && (changed || (!is_quiet && !busy)))
        print_text(&pass, rfs_now_us() - started_us);
    if (result == 0 && !sync->is_prepared)
        result = rfs_sync_prepare(ctl, &pass, &sync->is_prepared, error);
    if (result == 0 && busy)
        result = rfs_fail(error, RFS_IO, EAGAIN,
                          "%s%s kept changing in the source, and was left as it is; the rest is "
                          "synced, but for deletions",
                          json_object_iter_key(json_object_iter(pass.busy)),
                          busy > 1 ? " (and more)" : "");
    if (ctl->json)
        print_json(ctl, &pass, sync->is_prepared, rfs_now_us() - started_us, result ? error : NULL);
    (void)fflush(stdout);
    rfs_sync_pass_finish(&pass);
    return result;
}

/* Only wrong usage ends it. Each pass connects anew, and so outlasts any outage. */
static int repeat(const struct rfs_ctl *ctl, struct sync *sync, struct rfs_error *error)
{
    for (bool succeeded = false;; sync->passes++) {
        succeeded = run_pass(ctl, sync, succeeded, error) == 0;
        if (!succeeded && sync->passes == 0 && error->category == RFS_REQUEST &&
            error->code == EINVAL)
            return -EINVAL;
        if (!succeeded)
            rfs_log("%s; trying again in %s", error->message, rfs_time_text(sync->every_us).text);
        nanosleep(&(struct timespec){ (time_t)(sync->every_us / RFS_SECOND),
                                      (long)(sync->every_us % RFS_SECOND * 1000) },
                  NULL);
    }
}

/* The destination is valid at every moment, so a signal has nothing to clean up. */
static void end_repeating(int number)
{
    (void)number;
    _exit(0);
}

static void interrupt(int number)
{
    static const char message[] = "rdmafsctl: interrupted; run the same command to resume\n";

    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(RFS_EXIT_FAILED);
}

int rfs_ctl_sync(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct sync sync = { .every_us = 0 };

    count = rfs_copy_reader_parse_words(options, &sync, arguments, count, error);
    if (count < 0)
        return count;
    if (count != 2 || !arguments[1][0])
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "sync needs a source and a directory: SERVER:/EXPORT[/PATH] DIR");
    if (ctl->mountpoint)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "sync runs on a store, so -m does not apply: name a server with -s");
    sync.source = arguments[0];
    sync.destination = arguments[1];
    /* Building and removing a tree take a descriptor for each level. */
    rfs_process_descriptors();
    (void)signal(SIGTERM, sync.every_us ? end_repeating : interrupt);
    (void)signal(SIGINT, sync.every_us ? end_repeating : interrupt);
    return sync.every_us ? repeat(ctl, &sync, error) : run_pass(ctl, &sync, false, error);
}
