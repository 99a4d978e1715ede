#include "csi/command.h"

#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST_COMPLAINT = 2048 };

struct rfs_csi_command {
    struct rfs_loop *loop;
    struct rfs_list in_running; /* unless it has been killed */
    struct rfs_list waits;
    json_t *words;
    pid_t pid;
    int errors; /* a memory file with its standard error */
    struct rfs_watch exit;
};

static void destroy(struct rfs_csi_command *command)
{
    rfs_watch_stop(command->loop, &command->exit);
    if (command->exit.fd >= 0)
        close(command->exit.fd);
    if (command->errors >= 0)
        close(command->errors);
    json_decref(command->words);
    free(command);
}

/* `text` has LONGEST_COMPLAINT bytes. */
static const char *last_line(int fd, char *text)
{
    off_t start = lseek(fd, 0, SEEK_END) - (LONGEST_COMPLAINT - 1);
    ssize_t length = pread(fd, text, LONGEST_COMPLAINT - 1, start > 0 ? start : 0);
    const char *newline;

    if (length <= 0)
        return "rdmafsctl ended without a word";
    text[length - (text[length - 1] == '\n')] = '\0';
    newline = strrchr(text, '\n');
    return newline ? newline + 1 : text;
}

static void exited(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_csi_command *command = container_of(watch, struct rfs_csi_command, exit);
    struct rfs_csi_command_wait *wait;
    char text[LONGEST_COMPLAINT];
    const char *complaint;
    int status = -1;

    (void)events;
    waitpid(command->pid, &status, 0);
    complaint = status ? last_line(command->errors, text) : NULL;
    rfs_list_remove(&command->in_running);
    while ((wait = RFS_LIST_POP(&command->waits, struct rfs_csi_command_wait, in_command))) {
        wait->command = NULL;
        wait->done(wait, complaint);
    }
    destroy(command);
}

/* Returns 0 or -errno. */
static int spawn(struct rfs_csi_command *command, const char *const *words)
{
    posix_spawn_file_actions_t actions;
    int code;

    command->errors = memfd_create("errors", MFD_CLOEXEC);
    if (command->errors < 0)
        return -errno;
    posix_spawn_file_actions_init(&actions);
    code = posix_spawn_file_actions_adddup2(&actions, command->errors, STDERR_FILENO);
    if (!code)
        code = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (!code)
        code = posix_spawnp(&command->pid, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code)
        return -code;
    command->exit.fd = pidfd_open(command->pid, 0);
    code = command->exit.fd < 0 ? errno : -rfs_watch_start(command->loop, &command->exit, EPOLLIN);
    if (code)
        kill(command->pid, SIGKILL);
    return -code;
}

static struct rfs_csi_command *create(struct rfs_csi_commands *commands, const char *const *words,
                                      json_t *key, struct rfs_error *error)
{
    struct rfs_csi_command *command = malloc(sizeof(*command));
    int result;

    if (!command) {
        rfs_fail_memory(error);
        return NULL;
    }
    *command = (struct rfs_csi_command){ .loop = commands->loop,
                                         .words = json_incref(key),
                                         .exit = { .fd = -1, .ready = exited } };
    rfs_list_init(&command->waits);
    result = spawn(command, words);
    if (result) {
        rfs_fail_errno(error, RFS_INTERNAL, -result, "the driver cannot run %s", words[0]);
        destroy(command);
        return NULL;
    }
    rfs_list_append(&commands->running, &command->in_running);
    return command;
}

int rfs_csi_command_start(struct rfs_csi_commands *commands, struct rfs_csi_command_wait *wait,
                          const char *const *words, struct rfs_error *error)
{
    json_t *key = json_array();

    for (const char *const *word = words; *word; word++) {
        if (json_array_append_new(key, json_string_nocheck(*word))) {
            json_decref(key);
            return rfs_fail_memory(error);
        }
    }
    RFS_LIST_EACH (&commands->running, command, struct rfs_csi_command, in_running) {
        if (json_equal(command->words, key))
            wait->command = command;
    }
    if (!wait->command)
        wait->command = create(commands, words, key, error);
    json_decref(key);
    if (!wait->command)
        return -error->code;
    rfs_list_append(&wait->command->waits, &wait->in_command);
    return 0;
}

void rfs_csi_command_cancel(struct rfs_csi_command_wait *wait)
{
    struct rfs_csi_command *command = wait->command;

    if (!command)
        return;
    wait->command = NULL;
    rfs_list_remove(&wait->in_command);
    if (rfs_list_empty(&command->waits) && rfs_list_linked(&command->in_running)) {
        rfs_list_remove(&command->in_running);
        kill(command->pid, SIGKILL);
    }
}
