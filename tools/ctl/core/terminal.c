#include "tools/ctl/core/terminal.h"

#include "common/clock.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#define ENTER "\033[?1049h\033[?25l\033[?7l" /* alternate screen, no cursor, no wrapping */
#define LEAVE "\033[?7h\033[?25h\033[?1049l"
#define CLEAR "\033[H\033[J"
/* Bounds the wait after a signal that came just before it. */
#define MAX_POLL_MS 250

static volatile sig_atomic_t has_quit;
static bool has_screen;
static bool has_keys;
static struct termios usual_modes;

static void quit(int number)
{
    (void)number;
    has_quit = true;
}

static void read_keys(void)
{
    struct termios modes;

    has_keys = tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &usual_modes) == 0;
    if (!has_keys)
        return;
    modes = usual_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VSUSP] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

void rfs_terminal_acquire(bool whole_screen)
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
    static char frame[64 * RFS_KIB];

    for (size_t i = 0; i < RFS_COUNT_OF(numbers); i++)
        sigaction(numbers[i], &(struct sigaction){ .sa_handler = quit }, NULL);
    /* A daemon that has restarted must not end us; a reader that has left does, at the flush. */
    (void)signal(SIGPIPE, SIG_IGN);
    has_screen = whole_screen;
    if (!has_screen)
        return;
    (void)setvbuf(stdout, frame, _IOFBF, sizeof(frame));
    fputs(ENTER, stdout);
    read_keys();
}

void rfs_terminal_give_back(void)
{
    if (has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
    if (has_screen)
        fputs(LEAVE, stdout);
}

void rfs_terminal_clear(void)
{
    if (has_screen)
        fputs(CLEAR, stdout);
}

bool rfs_terminal_wait_until(uint64_t due_us)
{
    struct pollfd keys = { .fd = has_keys ? STDIN_FILENO : -1, .events = POLLIN };

    if (fflush(stdout))
        has_quit = true;
    for (uint64_t now; !has_quit && (now = rfs_now_us()) < due_us;) {
        uint64_t wait_ms = rfs_min(rfs_divide_up(due_us - now, RFS_MILLISECOND), MAX_POLL_MS);
        char key;

        if (poll(&keys, 1, (int)wait_ms) > 0 && (read(keys.fd, &key, 1) != 1 || key == 'q'))
            has_quit = true;
    }
    return !has_quit;
}

bool rfs_terminal_has_quit(void)
{
    return has_quit;
}
