// Children take job numbers from a counter in shared memory, and each appends its results to a file in memory.
#include "cuda/workers.h"

#include <errno.h>
#include <omp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct WorkerProcess {
    pid_t process;
    int file;
} WorkerProcess;

struct Workers {
    int count;
    Work *job;
    void *context;
    int *next; // shared, or NULL
    LIST(WorkerProcess) all;
};

// It is followed by the job's bytes, or by its Error.
typedef struct JobHeader {
    int number, failed;
    size_t bytes;
} JobHeader;

static _Noreturn void work(const Workers *workers, int file) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int number; (number = __atomic_fetch_add(workers->next, 1, __ATOMIC_RELAXED)) < workers->count;) {
        Arena arena = {0};
        Error err = {0};
        size_t bytes = 0;
        const void *data = workers->job(workers->context, number, &arena, &bytes, &err);
        JobHeader record = {number, !data, data ? bytes : sizeof err};
        struct iovec parts[] = {{&record, sizeof record}, {data ? (void *)data : &err, record.bytes}};
        if (writev(file, parts, COUNT_OF(parts)) < 0 || !data)
            __atomic_store_n(workers->next, workers->count, __ATOMIC_RELAXED);
        arena_free(&arena);
    }
    _exit(0);
}

Workers *workers_start(Arena *arena, int count, Work *job, void *context) {
    Workers *workers = NEW(arena, Workers);
    *workers = (Workers){.count = count, .job = job, .context = context};
    int wanted = MIN(count, omp_get_max_threads());
    void *shared =
        wanted > 1 ? mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (shared != MAP_FAILED) workers->next = shared;
    while (workers->next && workers->all.count < wanted) {
        int file = memfd_create("quench-worker", MFD_CLOEXEC);
        pid_t process = file < 0 ? -1 : fork();
        if (process == 0) work(workers, file);
        if (process < 0 && file >= 0) close(file);
        if (process < 0) break;
        LIST_PUSH(arena, workers->all, (WorkerProcess){process, file});
    }
    return workers;
}

static bool read_results(int file, Arena *arena, WorkResult *results, Error *err) {
    JobHeader record;
    for (off_t at = 0; pread(file, &record, sizeof record, at) == sizeof record; at += (off_t)record.bytes) {
        void *data = record.failed ? err : arena_alloc(arena, record.bytes);
        at += sizeof record;
        if (pread(file, data, record.bytes, at) != (ssize_t)record.bytes) break;
        if (record.failed) return false;
        results[record.number] = (WorkResult){data, record.bytes};
    }
    return true;
}

bool workers_finish(Workers *workers, Arena *arena, WorkResult *results, Error *err) {
    bool ok = true;
    memset(results, 0, workers->count * sizeof *results);
    LIST_EACH (worker, workers->all) {
        int status = 0;
        while (waitpid(worker->process, &status, 0) < 0 && errno == EINTR) continue;
        if (ok && WIFSIGNALED(status) &&
            WTERMSIG(status) != SIGKILL) // one killed for memory leaves its job to run here
            ok = error_set(err, "the process that compiles kernels crashed: %s", strsignal(WTERMSIG(status)));
        ok = ok && read_results(worker->file, arena, results, err);
        close(worker->file);
    }
    if (workers->next) munmap(workers->next, sizeof(int));
    for (WorkResult *result = results; ok && result < results + workers->count; result++) {
        if (result->data) continue;
        Arena scratch = {0};
        const void *data = workers->job(workers->context, (int)(result - results), &scratch, &result->bytes, err);
        if ((ok = data != NULL)) result->data = arena_copy(arena, data, result->bytes);
        arena_free(&scratch);
    }
    return ok;
}
