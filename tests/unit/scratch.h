/* A fixture: a loop, and an empty directory that is the current one. */
#ifndef RFS_TESTS_UNIT_SCRATCH_H
#define RFS_TESTS_UNIT_SCRATCH_H

#include "common/event/loop.h"

extern struct rfs_loop *test_loop;

#define TURN_UNTIL(condition)                                                                      \
    while (!(condition))                                                                           \
    rfs_loop_turn(test_loop)

void scratch_set_up(void);
void scratch_tear_down(void);

/* Turns the loop once without waiting. */
void scratch_settle(void);
void scratch_write(const char *name, const void *data, size_t length);

#endif
