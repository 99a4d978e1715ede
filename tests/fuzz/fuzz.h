/* The fuzz targets, and the helpers with which they take their input apart.
 *
 * A target accepts any bytes and returns 0. It aborts where the product breaks a promise.
 */
#ifndef RFS_TESTS_FUZZ_FUZZ_H
#define RFS_TESTS_FUZZ_FUZZ_H

#include "common/codec.h"

typedef int fuzz_target(const uint8_t *data, size_t size);

fuzz_target fuzz_client;
fuzz_target fuzz_csi;
fuzz_target fuzz_link;
fuzz_target fuzz_model;
fuzz_target fuzz_options;
fuzz_target fuzz_server;
fuzz_target fuzz_stored;

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(__FILE__, __LINE__, #condition))

_Noreturn void fuzz_abort(const char *file, int line, const char *condition);

/* The next `length` bytes, or as many as are left. */
struct rfs_decoder fuzz_take(struct rfs_decoder *input, size_t length);
/* The same, with a length from 0 to 255 that the input gives. */
struct rfs_decoder fuzz_take_piece(struct rfs_decoder *input);

/* Copies on the heap, with no slack that would hide an overrun. The second adds a NUL. */
uint8_t *fuzz_copy(struct rfs_decoder bytes);
char *fuzz_copy_text(struct rfs_decoder bytes);

/* Makes an empty directory the current one, the first time. It is removed at exit. */
void fuzz_enter_scratch(void);
void fuzz_remove_tree(const char *path);
void fuzz_write_file(const char *path, const void *data, size_t length);

#endif
