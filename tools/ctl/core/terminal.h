/* The terminal, for a command that redraws it until the user quits. Off one, only signals count. */
#ifndef RFS_TOOLS_CTL_CORE_TERMINAL_H
#define RFS_TOOLS_CTL_CORE_TERMINAL_H

#include "common/basics.h"

/* With `whole_screen` it switches to the alternate screen, and reads single keys. */
void rfs_terminal_acquire(bool whole_screen);
void rfs_terminal_give_back(void);

/* Starts a frame: clears the screen, if it has the whole one. */
void rfs_terminal_clear(void);

/* Flushes standard output, and waits. Returns false at once if the user has quit. */
bool rfs_terminal_wait_until(uint64_t due_us);
bool rfs_terminal_has_quit(void);

#endif
