/* A shard's name, and then the text of a model's index. */
#include "fs/model/shards.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

int fuzz_model(const uint8_t *data, size_t size)
{
    struct rfs_decoder input = { .data = data, .left = size };
    char *name = fuzz_copy_text(fuzz_take_piece(&input));
    uint8_t *index = fuzz_copy(input);
    char next[NAME_MAX + 1];

    if (rfs_shard_after_name(name, false, next) == 0)
        REQUIRE(strcmp(next, name) != 0);
    if (rfs_shard_after_in_index(index, input.left, name, false, next) == 0)
        REQUIRE(strcmp(next, name) > 0);
    if (rfs_shard_after_in_index(index, input.left, name, true, next) == 0)
        REQUIRE(strcmp(next, name) != 0);
    free(index);
    free(name);
    return 0;
}
