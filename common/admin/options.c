#include "common/admin/options.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/system_memory.h"
#include "common/text.h"
#include "common/units.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define TILDE_ADVICE "~ is not expanded here; write the full path"

static _Thread_local bool muted;

void rfs_options_mute(bool mute)
{
    muted = mute;
}

static bool is_same_name(const char *a, const char *b)
{
    for (; *a && *b; a++, b++) {
        if (*a != *b && !(strchr("-_", *a) && strchr("-_", *b)))
            return false;
    }
    return *a == *b;
}

const struct rfs_option *rfs_options_find(const struct rfs_option *table, const char *name)
{
    for (; table->name; table++) {
        if (is_same_name(table->name, name))
            return table;
    }
    return NULL;
}

/* The choice at `index` and its length; NULL past the last. */
static const char *choice_at(const char *choices, uint64_t index, size_t *length)
{
    for (; index > 0; index--) {
        choices = strchr(choices, '|');
        if (!choices)
            return NULL;
        choices++;
    }
    *length = strcspn(choices, "|");
    return choices;
}

static int parse_choice(const char *choices, const char *value, uint64_t *index)
{
    const char *choice;
    size_t length;

    for (*index = 0; (choice = choice_at(choices, *index, &length)); (*index)++) {
        if (length == strlen(value) && strncmp(choice, value, length) == 0)
            return 0;
    }
    return -EINVAL;
}

/* Returns NULL, or what the value should have been. */
static const char *parse_number(const struct rfs_option *option, const char *value, uint64_t *out)
{
    switch (option->type) {
    case RFS_OPTION_CHOICE:
        return parse_choice(option->value_name, value, out) ? option->value_name : NULL;
    case RFS_OPTION_SIZE:
        return rfs_parse_size(value, out) ? "a size such as 512M or 1.5G" : NULL;
    case RFS_OPTION_MEMORY:
        return rfs_parse_size_or_share(value, rfs_system_memory_total(), out)
                   ? "a size such as 64G, or a share of the memory such as 25%"
                   : NULL;
    case RFS_OPTION_RATE:
        return rfs_parse_rate(value, out) ? "bytes a second such as 500M, or bits such as 10Gbit"
                                          : NULL;
    case RFS_OPTION_TIME:
        return rfs_parse_time(value, out) ? "a time such as 500ms, 5s or 2m" : NULL;
    case RFS_OPTION_OCTAL:
        return rfs_parse_count(value, 8, out) ? "an octal mode such as 0444" : NULL;
    default:
        return rfs_parse_count(value, 10, out) ? "a whole number" : NULL;
    }
}

static struct rfs_unit_text limit_text(const struct rfs_option *option, uint64_t limit)
{
    struct rfs_unit_text out;

    if (option->type == RFS_OPTION_SIZE || option->type == RFS_OPTION_RATE)
        return rfs_size_text(limit);
    if (option->type == RFS_OPTION_TIME)
        return rfs_time_text(limit);
    rfs_text_format(out.text, sizeof(out.text),
                    option->type == RFS_OPTION_OCTAL ? "%#" PRIo64 : "%" PRIu64, limit);
    return out;
}

/* If `value` seems to have been meant in another unit than the one that gave `number`, says so in
 * `advice`. */
static bool doubt_unit(const struct rfs_option *option, const char *value, uint64_t number,
                       char *advice, size_t size)
{
    int digits = (int)strspn(value, "0123456789.");
    const char *unit = value + digits + (value[digits] == ' ');
    bool is_bytes = option->type == RFS_OPTION_SIZE || option->type == RFS_OPTION_MEMORY ||
                    option->type == RFS_OPTION_RATE;
    /* Where 0 is refused, 1 is the way to say "any size". */
    bool is_tiny = number > (option->min == 1) && number < rfs_max(option->min, RFS_MIB);
    /* Seconds come in multiples of 60, and milliseconds in multiples of 500. */
    bool is_long =
        (number && number % (500 * RFS_SECOND) == 0) || (option->max && number > option->max);

    if (is_bytes && !*unit && is_tiny)
        rfs_text_format(advice, size, "a number without a unit is bytes; add one, as in %.*sM",
                        digits, value);
    else if (option->type == RFS_OPTION_TIME && !*unit && is_long)
        rfs_text_format(advice, size, "a number without a unit is seconds; add one, as in %.*sms",
                        digits, value);
    else if (option->type == RFS_OPTION_RATE && *unit && strcmp(unit + 1, "b") == 0)
        rfs_text_format(advice, size, "%s is bytes here; write %sit for bits, or %.*s%cB for bytes",
                        unit, value, digits, value, unit[0]);
    else if (option->type == RFS_OPTION_RATE && *unit && strcmp(unit + 1, "ib") == 0)
        rfs_text_format(advice, size, "%s is bytes here; write %.*s%cbit for bits", unit, digits,
                        value, unit[0]);
    else
        return false;
    return true;
}

static int set_number(const struct rfs_option *option, uint64_t *field, const char *value,
                      struct rfs_error *error)
{
    uint64_t number = 0;
    const char *wanted = parse_number(option, value, &number);
    char advice[160] = "";
    bool doubted;

    if (wanted)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "bad value '%s' for %s: expected %s", value,
                        option->name, wanted);
    doubted = doubt_unit(option, value, number, advice, sizeof(advice));
    if (number < option->min || (option->max && number > option->max)) {
        bool is_low = number < option->min;

        return rfs_fail(error, RFS_REQUEST, EINVAL, "bad value '%s' for %s: the %s is %s%s%s",
                        value, option->name, is_low ? "least" : "most",
                        limit_text(option, is_low ? option->min : option->max).text,
                        doubted ? ", and " : "", advice);
    }
    if (doubted && !muted)
        rfs_log("warning: %s=%s means %s%s: %s", option->name, value,
                option->type == RFS_OPTION_TIME ? rfs_time_text(number).text
                                                : rfs_size_text(number).text,
                option->type == RFS_OPTION_RATE ? " a second" : "", advice);
    *field = number;
    return 0;
}

void rfs_options_warn_of_tilde(const char *name, const char *path)
{
    if (path[0] == '~' && !muted)
        rfs_log("warning: %s=%s is below the working directory: " TILDE_ADVICE, name, path);
}

/* Earlier releases took a ~ literally. That worked where such a name exists, and for a DIR, which
 * is made. */
static int check_tilde(const struct rfs_option *option, const char *value, struct rfs_error *error)
{
    char first[PATH_MAX];

    if (value[0] != '~' || muted || !rfs_text_lists("FILE,PATH,DIR", option->value_name))
        return 0;
    rfs_text_format(first, sizeof(first), "%.*s", (int)strcspn(value, "/"), value);
    if (strcmp(option->value_name, "DIR") != 0 && strchr(value, '/') && access(first, F_OK))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "bad value '%s' for %s: " TILDE_ADVICE, value,
                        option->name);
    rfs_options_warn_of_tilde(option->name, value);
    return 0;
}

static int add_to_list(const struct rfs_option *option, struct rfs_option_list *list,
                       const char *value, struct rfs_error *error)
{
    if (list->count == RFS_COUNT_OF(list->values))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "%s may be given at most %zu times",
                        option->name, list->count);
    list->values[list->count++] = value;
    return 0;
}

int rfs_options_set(const struct rfs_option *table, void *settings, const char *name,
                    const char *value, struct rfs_error *error)
{
    const struct rfs_option *option = rfs_options_find(table, name);
    void *field;

    if (!option)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown option '%s'; --help lists them", name);
    field = (char *)settings + option->at;
    if (option->type == RFS_OPTION_FLAG) {
        if (value)
            return rfs_fail(error, RFS_REQUEST, EINVAL, "option %s takes no value, but got '%s'",
                            name, value);
        *(bool *)field = true;
        return 0;
    }
    if (!value || !*value)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "option %s needs a value: %s", name,
                        option->value_name);
    if (check_tilde(option, value, error))
        return -error->code;
    if (option->type == RFS_OPTION_LIST)
        return add_to_list(option, field, value, error);
    if (option->type != RFS_OPTION_TEXT)
        return set_number(option, field, value, error);
    *(const char **)field = value;
    return 0;
}

void rfs_options_preset(const struct rfs_option *table, void *settings)
{
    for (const struct rfs_option *option = table; option->name; option++) {
        struct rfs_error error;

        if (option->preset) {
            int result = rfs_options_set(table, settings, option->name, option->preset, &error);

            assert(result == 0);
            (void)result;
        } else if (option->type >= RFS_OPTION_CHOICE) {
            *(uint64_t *)(void *)((char *)settings + option->at) = RFS_OPTION_UNSET;
        }
    }
}

/* Returns how many words the option took, or -errno. */
static int parse_option_word(const struct rfs_option *table, void *settings, const char *word,
                             const char *next, struct rfs_error *error)
{
    const char *equals = strchr(word, '=');
    const struct rfs_option *option;
    char name[128];
    bool takes_next;

    rfs_text_format(name, sizeof(name), "%.*s", (int)strcspn(word, "="), word);
    option = name[1] == '-' ? rfs_options_find(table, name + 2) : NULL;
    if (!option)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "unknown option '%s'; --help lists them", name);
    takes_next = !equals && option->type != RFS_OPTION_FLAG;
    if (rfs_options_set(table, settings, option->name,
                        equals       ? equals + 1
                        : takes_next ? next
                                     : NULL,
                        error))
        return -error->code;
    return 1 + takes_next;
}

char *rfs_options_cut(char **list)
{
    char *item = *list;
    const char *value = item ? item + strcspn(item, "=,") : "";
    char *closing = strncmp(value, "=\"", 2) == 0 ? strchr(value + 2, '"') : NULL;

    if (closing)
        *list = closing;
    strsep(list, ",");
    return item;
}

char *rfs_options_next(char **list, char **value)
{
    do {
        *value = rfs_options_cut(list);
    } while (*value && !**value);
    return strsep(value, "=");
}

int rfs_options_parse_words(const struct rfs_option *table, void *settings, char **words, int count,
                            struct rfs_error *error)
{
    bool options_ended = false;
    int kept = 0;

    for (int i = 0, taken; i < count; i += taken) {
        taken = 1;
        if (options_ended || words[i][0] != '-')
            words[kept++] = words[i];
        else if (strcmp(words[i], "--") == 0)
            options_ended = true;
        else
            taken = parse_option_word(table, settings, words[i],
                                      i + 1 < count ? words[i + 1] : NULL, error);
        if (taken < 0)
            return taken;
    }
    return kept;
}

void rfs_options_print(const struct rfs_option *table, bool dashes, FILE *out)
{
    for (; table->name; table++) {
        const char *separator = dashes ? " " : "=";
        char form[80];

        rfs_text_format(form, sizeof(form), "%s%s%s%s", dashes ? "--" : "", table->name,
                        table->value_name ? separator : "",
                        table->value_name ? table->value_name : "");
        (void)fprintf(out, "  %-28s %s", form, table->help);
        if (table->preset)
            (void)fprintf(out, " (default %s)", table->preset);
        (void)fputc('\n', out);
    }
}

static json_t *number_json(const struct rfs_option *option, uint64_t number)
{
    size_t length = 0;
    const char *choice;

    if (number == RFS_OPTION_UNSET)
        return json_null();
    if (option->type == RFS_OPTION_TIME)
        return json_real((double)number / 1e6);
    if (option->type != RFS_OPTION_CHOICE)
        return rfs_count_json(number);
    choice = choice_at(option->value_name, number, &length);
    return json_stringn(choice, length);
}

static json_t *list_json(const struct rfs_option_list *list)
{
    json_t *values = json_array();

    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(values, rfs_text_json(list->values[i]));
    return values;
}

static json_t *value_json(const struct rfs_option *option, const void *field)
{
    switch (option->type) {
    case RFS_OPTION_FLAG:
        return json_boolean(*(const bool *)field);
    case RFS_OPTION_TEXT:
        return *(const char *const *)field ? rfs_text_json(*(const char *const *)field)
                                           : json_null();
    case RFS_OPTION_LIST:
        return list_json(field);
    default:
        return number_json(option, *(const uint64_t *)field);
    }
}

json_t *rfs_options_json(const struct rfs_option *table, const void *settings)
{
    json_t *object = json_object();

    for (; table->name; table++)
        json_object_set_new(object, table->name,
                            value_json(table, (const char *)settings + table->at));
    return object;
}
