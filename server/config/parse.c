#include "server/config/parse.h"

#include "common/process.h"
#include "common/system_memory.h"
#include "common/text.h"
#include "transport/proto/wire.h"
#include "transport/provider/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_FILE RFS_MIB
#define LARGEST_DEFAULT_ARENA (64 * RFS_GIB)

enum { FORMAT_VERSION = 1, NUMBER_SIZE = 64 };

static int parse(const char *text, size_t length, json_t **document, struct rfs_error *error)
{
    size_t mark = rfs_text_mark_length(text);
    json_error_t syntax;

    if (length > LONGEST_FILE)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "it is over 1 MiB long");
    if (strlen(text) < length)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "it has NUL bytes in it; save it as UTF-8");
    *document = json_loads(text + mark, JSON_REJECT_DUPLICATES, &syntax);
    if (!*document)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "line %d, column %d: not valid JSON: %s",
                        syntax.line, syntax.column, syntax.text);
    if (!json_is_object(*document))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "expected an object, such as {\"exports\": {\"NAME\": \"DIR\"}}");
    return 0;
}

/* A string as it is, and a number as it would be typed, in `digits`. NULL for anything else. */
static const char *spell(const json_t *value, char *digits)
{
    double real = json_real_value(value);

    if (json_is_integer(value))
        rfs_text_format(digits, NUMBER_SIZE, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        rfs_text_format(digits, NUMBER_SIZE, real < 1 ? "%.6f" : "%.17g", real);
    return json_is_number(value) ? digits : json_string_value(value);
}

static int check_version(const json_t *value, struct rfs_error *error)
{
    char digits[NUMBER_SIZE];
    const char *version = spell(value, digits);
    char *end = NULL;

    if (!value || (version && strtod(version, &end) == FORMAT_VERSION && !*end))
        return 0;
    return rfs_fail(error, RFS_REQUEST, EINVAL,
                    "bad value for version: this server reads version %d of the file",
                    FORMAT_VERSION);
}

static int set_flag(const struct rfs_option *option, const json_t *value,
                    struct rfs_server_settings *settings, struct rfs_error *error)
{
    const char *word = json_is_string(value) ? json_string_value(value) : "";

    if (json_is_true(value) || strcmp(word, "true") == 0)
        return rfs_options_set(rfs_server_options, settings, option->name, NULL, error);
    if (json_is_false(value) || strcmp(word, "false") == 0)
        return 0;
    return rfs_fail(error, RFS_REQUEST, EINVAL, "bad value for %s: expected true or false",
                    option->name);
}

static int set_value(const struct rfs_option *option, const json_t *value,
                     struct rfs_server_settings *settings, struct rfs_error *error)
{
    bool numeric = option->type > RFS_OPTION_CHOICE;
    char digits[NUMBER_SIZE];
    const char *text = numeric ? spell(value, digits) : json_string_value(value);

    if (!text)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "bad value for %s: expected %s, as %s",
                        option->name, option->value_name,
                        numeric ? "a number or a string" : "a string");
    return rfs_options_set(rfs_server_options, settings, option->name, text, error);
}

static int set_option(const struct rfs_option *option, const json_t *value,
                      struct rfs_server_settings *settings, struct rfs_error *error)
{
    if (json_is_null(value))
        return 0;
    if (option->type == RFS_OPTION_FLAG)
        return set_flag(option, value, settings, error);
    if (option->type != RFS_OPTION_LIST || !json_is_array(value))
        return set_value(option, value, settings, error);
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (set_value(option, json_array_get(value, i), settings, error))
            return -error->code;
    }
    return 0;
}

/* `name` is NULL for an entry of a list, which is written as on the command line. */
static int add_export(const char *name, const json_t *value, struct rfs_server_settings *settings,
                      struct rfs_error *error)
{
    if (name && (!rfs_name_valid(name) || strchr(name, '=') || strlen(name) > NAME_MAX))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "exports: '%s' cannot be a name; write {\"NAME\": \"DIR\"}, with no / or = "
                        "in NAME",
                        name);
    if (json_string_length(value) == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "exports: bad value for %s: expected a directory, as a string",
                        name ? name : "an entry");
    return rfs_server_settings_add_export(settings, name, json_string_value(value), error);
}

static int add_exports(json_t *exports, struct rfs_server_settings *settings,
                       struct rfs_error *error)
{
    const char *name;
    json_t *value;

    if (!json_is_object(exports) && !json_is_array(exports) && !json_is_null(exports))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "bad value for exports: expected {\"NAME\": \"DIR\", ...}");
    json_object_foreach (exports, name, value) {
        if (add_export(name, value, settings, error))
            return -error->code;
    }
    for (size_t i = 0; i < json_array_size(exports); i++) {
        if (add_export(NULL, json_array_get(exports, i), settings, error))
            return -error->code;
    }
    return 0;
}

static int parse_member(const char *key, json_t *value, struct rfs_server_settings *settings,
                        struct rfs_error *error)
{
    const struct rfs_option *option;
    char name[64];

    rfs_text_format(name, sizeof(name), "%s", key);
    for (char *next = strchr(name, '_'); next; next = strchr(next, '_'))
        *next = '-';
    if (strcmp(name, "version") == 0)
        return 0;
    if (strcmp(name, "exports") == 0)
        return add_exports(value, settings, error);
    option = rfs_options_find(rfs_server_options, name);
    if (!option || strcmp(name, "config") == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "unknown key '%s'; the keys are exports, version and the flags that --help "
                        "lists, without their dashes",
                        key);
    if (strcmp(name, key) != 0 && json_object_get(settings->document, name))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "%s and %s are one key; keep one", name, key);
    return set_option(option, value, settings, error);
}

static int parse_document(struct rfs_server_settings *settings, struct rfs_error *error)
{
    const char *key;
    json_t *value;

    /* First, because a later version's keys would otherwise look like mistakes. */
    if (check_version(json_object_get(settings->document, "version"), error))
        return -error->code;
    json_object_foreach (settings->document, key, value) {
        if (parse_member(key, value, settings, error))
            return -error->code;
    }
    return 0;
}

/* Sets what the file gives, and adds its exports. The settings keep the document that their texts
 * are in, after a failure too. */
static int read_config_file(const char *path, struct rfs_server_settings *settings,
                            struct rfs_error *error)
{
    char *text = malloc(LONGEST_FILE + 2);
    int result = text ? rfs_read_small_file(path, text, LONGEST_FILE + 2) : -ENOMEM;

    if (result < 0)
        result = rfs_fail_errno(error, RFS_IO, -result, "cannot read the config file %s", path);
    else if (parse(text, (size_t)result, &settings->document, error) ||
             parse_document(settings, error))
        result = rfs_error_prefix(error, "config file %s", path);
    free(text);
    return result < 0 ? result : 0;
}

static int parse_flags(struct rfs_server_settings *settings, int count, char *const *arguments,
                       bool exports_too, struct rfs_error *error)
{
    char **words = calloc((size_t)count + 1, sizeof(*words));
    int left;

    if (!words)
        return rfs_fail_memory(error);
    memcpy(words, arguments, (size_t)count * sizeof(*words));
    left = rfs_options_parse_words(rfs_server_options, settings, words + 1, count - 1, error);
    for (int i = 1; exports_too && i <= left; i++) {
        if (rfs_server_settings_add_export(settings, NULL, words[i], error))
            left = -error->code;
    }
    free(words);
    return left < 0 ? left : 0;
}

static struct rfs_option_list *list_of(struct rfs_server_settings *settings,
                                       const struct rfs_option *option)
{
    return (void *)((char *)settings + option->at);
}

/* The flags are parsed a second time, so that they override the file. A repeated flag replaces the
 * file's list. */
static int lay_over_file(struct rfs_server_settings *settings, int count, char *const *arguments,
                         struct rfs_error *error)
{
    struct rfs_server_settings flags = *settings;
    int result;

    if (read_config_file(settings->config, settings, error))
        return -error->code;
    for (const struct rfs_option *option = rfs_server_options; option->name; option++) {
        if (option->type == RFS_OPTION_LIST && list_of(&flags, option)->count)
            list_of(settings, option)->count = 0;
    }
    rfs_options_mute(true);
    result = parse_flags(settings, count, arguments, false, error);
    rfs_options_mute(false);
    return result;
}

int rfs_server_settings_parse(struct rfs_server_settings *settings, int count,
                              char *const *arguments, struct rfs_error *error)
{
    rfs_options_preset(rfs_server_options, settings);
    if (parse_flags(settings, count, arguments, true, error))
        return -error->code;
    settings->typed_export_count = settings->export_count;
    if (settings->config && lay_over_file(settings, count, arguments, error))
        return -error->code;
    if (settings->export_count + settings->relays.count == 0 && settings->config)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "config file %s: nothing to export; add \"exports\": {\"NAME\": \"DIR\"}",
                        settings->config);
    if (settings->export_count + settings->relays.count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "name a directory to export; --help shows how");
    if (settings->relay_options && !settings->relays.count && !settings->config)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "--relay-options needs a --relay");
    if (settings->listen.count == 0)
        settings->listen.values[settings->listen.count++] = "127.0.0.1";
    if (settings->memory == RFS_OPTION_UNSET)
        settings->memory =
            rfs_clamp(rfs_system_memory_total() / 4, RFS_MIN_MEMORY, LARGEST_DEFAULT_ARENA);
    return 0;
}
