// Starts programs with posix_spawn, which is safe beside other threads and copies no memory.
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

// The caller may ignore these signals, and the program must behave as it does in the user's shell.
static int spawn(const char *const *words, const posix_spawn_file_actions_t *actions, pid_t *child) {
    sigset_t ignored;
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    sigaddset(&ignored, SIGXFSZ);
    sigaddset(&ignored, SIGCHLD);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    int failure = posix_spawnp(child, words[0], actions, &attributes, (char *const *)words, environ);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

bool process_run(const Process *process, int *status, Error *err) {
    enum { WRITING = O_WRONLY | O_CREAT | O_TRUNC };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, process->input, O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, process->output, WRITING, 0666);
    if (process->errors)
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, process->errors, WRITING, 0666);
    else
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child;
    int failure = spawn(process->words, &actions, &child), how;
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    if (failure || TEMP_FAILURE_RETRY(waitpid(child, &how, 0)) < 0)
        return error_errno(err, "cannot run %s", process->words[0]);
    *status = WIFEXITED(how) ? WEXITSTATUS(how) : PROCESS_KILLED + WTERMSIG(how);
    return true;
}
