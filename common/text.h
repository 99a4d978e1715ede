/* Makes file names and text from peers safe to show. */
#ifndef RFS_COMMON_TEXT_H
#define RFS_COMMON_TEXT_H

#include "common/basics.h"

#include <jansson.h>

/* Copies `text`, with control characters and invalid UTF-8 written as \xNN. Cuts it, between
 * characters, to fit `size`. Returns `out`. */
char *rfs_text_escape(char *out, size_t size, const char *text);

/* A JSON string of the escaped text; NULL without memory. */
json_t *rfs_text_json(const char *text);

/* A JSON number for a counter. */
json_t *rfs_count_json(uint64_t count);

/* Set a field of a JSON object as those two would; NULL text gives null. */
void rfs_json_set_text(json_t *object, const char *name, const char *text);
void rfs_json_set_count(json_t *object, const char *name, uint64_t count);

/* Reads a counter from a JSON field; 0 if there is none. */
uint64_t rfs_json_get_count(const json_t *object, const char *name);

/* Sorts an array in place. `compare` gets pointers to two `json_t *`, as from qsort. Returns false
 * without memory. */
bool rfs_json_sort(json_t *array, int (*compare)(const void *first, const void *second));

/* Reads a path from a JSON field, where \xNN stands for any byte, into PATH_MAX bytes. Returns
 * whether there is one. rfs_path_json writes a path so that it reads back exactly. */
bool rfs_json_get_path(const json_t *object, const char *name, char *path);
json_t *rfs_path_json(const char *path);
/* As rfs_json_get_path, into `size` bytes. */
bool rfs_json_get_long_path(const json_t *object, const char *name, char *path, size_t size);

/* Formats into `out`, cutting the result to fit. Returns whether all of it fitted. */
bool rfs_text_format(char *out, size_t size, const char *format, ...) RFS_PRINTF(3, 4);

/* The index of `name` among `count` names, or -1. */
int rfs_text_find(const char *const *names, size_t count, const char *name);

/* Whether `word` is one of the words in `list`, which commas or colons separate. */
bool rfs_text_lists(const char *list, const char *word);

/* The length of the UTF-8 byte order mark that `text` starts with; 0 without one. */
size_t rfs_text_mark_length(const char *text);

/* What `path` has after `directory`: nothing, or a slash and more. NULL if it is not under it.
 * Compares only the spelling. */
const char *rfs_path_below(const char *directory, const char *path);

#endif
