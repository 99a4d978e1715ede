/* Option tables: one row drives parsing, the default, --help and the settings in stats.
 *
 * A table ends with a row without a name. Text values are borrowed, not copied. In a name,
 * '-' and '_' are the same. A value that is valid but probably not what was meant keeps its
 * meaning, and a warning is logged. An option whose `value_name` is FILE, PATH or DIR is a path.
 */
#ifndef RFS_COMMON_ADMIN_OPTIONS_H
#define RFS_COMMON_ADMIN_OPTIONS_H

#include "common/error.h"

#include <stdio.h>

enum rfs_option_type {
    RFS_OPTION_FLAG,   /* bool */
    RFS_OPTION_TEXT,   /* const char * */
    RFS_OPTION_LIST,   /* struct rfs_option_list; the option may repeat */
    RFS_OPTION_CHOICE, /* uint64_t: an index into `value_name`, whose words '|' separates */
    RFS_OPTION_COUNT,  /* uint64_t */
    RFS_OPTION_OCTAL,  /* uint64_t */
    RFS_OPTION_SIZE,   /* uint64_t bytes */
    RFS_OPTION_MEMORY, /* uint64_t bytes, given as a size or as a share of the machine's memory */
    RFS_OPTION_RATE,   /* uint64_t bytes a second */
    RFS_OPTION_TIME,   /* uint64_t microseconds */
};

/* The value of a numeric option that has no preset and was not given. */
#define RFS_OPTION_UNSET UINT64_MAX

struct rfs_option_list {
    const char *values[16];
    size_t count;
};

struct rfs_option {
    const char *name;
    enum rfs_option_type type;
    size_t at;              /* offset of the value in the settings structure */
    const char *value_name; /* for --help; NULL for a flag */
    const char *preset;     /* passes the same parser as user input */
    uint64_t min;
    uint64_t max; /* 0: no limit */
    const char *help;
};

/* NULL if the table has no such option. */
const struct rfs_option *rfs_options_find(const struct rfs_option *table, const char *name);

void rfs_options_preset(const struct rfs_option *table, void *settings);

/* `value` is NULL where none was given. */
int rfs_options_set(const struct rfs_option *table, void *settings, const char *name,
                    const char *value, struct rfs_error *error);

/* While muted, this thread questions no value: for options that have been parsed once before. */
void rfs_options_mute(bool mute);
/* Warns if `path` begins with a ~, which no shell has expanded. `name` is what it was given for. */
void rfs_options_warn_of_tilde(const char *name, const char *path);

/* Parses "--name value", "--name=value" and "--flag". Moves the other words to the start of
 * `words` and returns their number. */
int rfs_options_parse_words(const struct rfs_option *table, void *settings, char **words, int count,
                            struct rfs_error *error);

/* Cuts the next item off a list, as strsep does at commas. Those in a value that is in double
 * quotes do not count, and the quotes stay. */
char *rfs_options_cut(char **list);
/* Takes the next option from a list such as "name=value,flag", which it cuts up in place. Skips
 * empty items. Returns the name, or NULL at the end; *value is NULL for an option without '='. */
char *rfs_options_next(char **list, char **value);

/* Lists the options as "--name VALUE" if `dashes`, else as "name=VALUE". */
void rfs_options_print(const struct rfs_option *table, bool dashes, FILE *out);

/* The settings in force, by name; sizes in bytes and times in seconds. */
json_t *rfs_options_json(const struct rfs_option *table, const void *settings);

#endif
