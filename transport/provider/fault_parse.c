#include "transport/provider/fault.h"

#include "common/text.h"

#include <errno.h>
#include <string.h>

#define LONGEST_DELAY_US (3600 * RFS_SECOND)
#define HIGHEST_ERRNO 200

const char *const rfs_fault_names[RFS_FAULT_KIND_COUNT] = {
    "delay",   "stall",       "qp_error",      "post_error", "completion",
    "corrupt", "unreachable", "control_error", "clear",
};

static int refuse(const json_t *request, const char *field, const char *wanted,
                  struct rfs_error *error)
{
    const json_t *value = json_object_get(request, field);
    char given[100] = "";

    if (!value)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "this fault needs \"%s\": %s", field, wanted);
    if (json_dumpb(value, given, sizeof(given) - 1, JSON_ENCODE_ANY) >= sizeof(given))
        rfs_text_format(given, sizeof(given), "(a long one)");
    return rfs_fail(error, RFS_REQUEST, EINVAL, "bad value %s for \"%s\": expected %s", given,
                    field, wanted);
}

static const char *text_field(const json_t *request, const char *field)
{
    const char *text = json_string_value(json_object_get(request, field));

    return text ? text : "";
}

static bool number_field(const json_t *request, const char *field, uint64_t min, uint64_t max,
                         uint64_t *out)
{
    const json_t *value = json_object_get(request, field);

    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *out >= min && *out <= max;
}

static int errno_named(const char *name)
{
    for (int code = 1; code < HIGHEST_ERRNO; code++) {
        if (strerrorname_np(code) && strcmp(strerrorname_np(code), name) == 0)
            return code;
    }
    return 0;
}

static int check_field_names(const json_t *request, enum rfs_fault_kind kind,
                             struct rfs_error *error)
{
    static const char *const own_fields[RFS_FAULT_KIND_COUNT] = {
        [RFS_FAULT_DELAY] = "delay_us",
        [RFS_FAULT_POST_ERROR] = "errno",
        [RFS_FAULT_COMPLETION] = "status,synthesize",
    };
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)request, name, value) {
        if (!rfs_text_lists("cmd,kind,link,count", name) &&
            !(own_fields[kind] && rfs_text_lists(own_fields[kind], name)))
            return rfs_fail(error, RFS_REQUEST, EINVAL, "the fault %s has no field \"%s\"",
                            rfs_fault_names[kind], name);
    }
    return 0;
}

static int parse_completion(const json_t *request, struct rfs_fault *fault, struct rfs_error *error)
{
    const json_t *synthesize = json_object_get(request, "synthesize");
    int status = rfs_text_find(rfs_status_names, RFS_STATUS_COUNT, text_field(request, "status"));

    if (status <= (int)RFS_SUCCESS)
        return refuse(request, "status", "an error status such as WR_FLUSH_ERR or REM_ACCESS_ERR",
                      error);
    if (synthesize && !json_is_boolean(synthesize))
        return refuse(request, "synthesize", "true or false", error);
    fault->status = (enum rfs_status)status;
    fault->synthesize = json_is_true(synthesize);
    return 0;
}

static int parse_own_fields(const json_t *request, struct rfs_fault *fault, struct rfs_error *error)
{
    if (fault->kind == RFS_FAULT_COMPLETION)
        return parse_completion(request, fault, error);
    if (fault->kind == RFS_FAULT_DELAY &&
        !number_field(request, "delay_us", 0, LONGEST_DELAY_US, &fault->delay_us))
        return refuse(request, "delay_us", "microseconds, from 0 to an hour", error);
    if (fault->kind != RFS_FAULT_POST_ERROR)
        return 0;
    fault->post_errno = errno_named(text_field(request, "errno"));
    return fault->post_errno ? 0 : refuse(request, "errno", "a name such as EAGAIN", error);
}

int rfs_fault_parse(const json_t *request, struct rfs_fault *fault, struct rfs_error *error)
{
    int kind = rfs_text_find(rfs_fault_names, RFS_FAULT_KIND_COUNT, text_field(request, "kind"));
    bool all = strcmp(text_field(request, "link"), "all") == 0 ||
               (kind == RFS_FAULT_CLEAR && !json_object_get(request, "link"));

    if (kind < 0)
        return refuse(request, "kind",
                      "delay, stall, qp_error, post_error, completion, corrupt, unreachable, "
                      "control_error or clear",
                      error);
    *fault = (struct rfs_fault){ .kind = (enum rfs_fault_kind)kind,
                                 .link = RFS_ALL_LINKS,
                                 .count = RFS_UNTIL_CLEARED };
    if (check_field_names(request, fault->kind, error))
        return -error->code;
    if (!all && !number_field(request, "link", 0, INT64_MAX, &fault->link))
        return refuse(request, "link", "a link's id or \"all\"", error);
    if (json_object_get(request, "count") &&
        !number_field(request, "count", 1, INT64_MAX, &fault->count))
        return refuse(request, "count", "a whole number from 1", error);
    return parse_own_fields(request, fault, error);
}
