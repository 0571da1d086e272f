// Runs tasks on a caller's own threads. Each takes slices of its share and then of the others', and the caller waits
// only for slices that have begun. An OpenMP barrier would wait for every thread to be scheduled, which on a busy
// machine takes a thousand times as long as a small kernel.
#include "runtime/cpu/parallel.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LEAST_SHARED_CYCLES = 8000, CYCLES_PER_THREAD = 2000, SLICES_PER_THREAD = 4 };
enum { EAGER_POLLS = 256, POLLS_PER_YIELD = 32, POLLS_BEFORE_SLEEP = 16000 }; // a poll takes some tens of nanoseconds
enum { HAS_SLEEPERS = 1, NEXT_JOB = 2 };

#define OWN_CACHE_LINE _Alignas(64)

// What is left of one thread's part of a job. Threads from number `threads` on have no workspace in that job.
typedef struct Share {
    _Alignas(8) int slices_left;
    int threads;
} Share;

typedef struct Worker {
    OWN_CACHE_LINE _Atomic Share share;
    struct Crew *crew;
    pthread_t thread;
} Worker;

// A thread reads it only while it holds one of its slices.
typedef struct SlicedWork {
    Tasks *tasks;
    const void *kernel;
    const Run *run;
    int64_t count;
} SlicedWork;

typedef struct Crew {
    int started;
    pid_t process; // a forked child has none of the threads
    OWN_CACHE_LINE SlicedWork job;
    OWN_CACHE_LINE atomic_uint announced; // the job's number, and HAS_SLEEPERS
    atomic_int job_threads;
    atomic_bool closing;
    OWN_CACHE_LINE atomic_int unfinished;
    Worker workers[]; // the first is the caller
} Crew;

int threads_for(int most, double cycles, int64_t tasks) {
    double worthwhile = MIN(cycles / CYCLES_PER_THREAD, (double)MIN(tasks, most));
    return cycles < LEAST_SHARED_CYCLES ? 1 : (int)MAX(worthwhile, 1);
}

bool fault_note(Fault *fault, int64_t position, int64_t limit) {
    if (!__atomic_exchange_n(&fault->met, true, __ATOMIC_RELAXED)) {
        fault->position = position;
        fault->limit = limit;
    }
    return false;
}

bool fault_check(const Fault *fault, Error *err) {
    if (!fault->met) return true;
    return error_set(err, "index %" PRId64 " is out of range for an axis of size %" PRId64, fault->position,
                     fault->limit);
}

// Counts one more poll of a flag, and soon makes way for other processes.
static void relax(unsigned *polls) {
    if (++*polls > EAGER_POLLS && *polls % POLLS_PER_YIELD == 0) sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

// Does what is left of a worker's share.
static void take_slices(Crew *crew, int owner, int thread) {
    _Atomic Share *shared = &crew->workers[owner].share;
    int done = 0;
    for (Share share = atomic_load(shared); share.slices_left && thread < share.threads;) {
        if (!atomic_compare_exchange_weak(shared, &share, ((Share){share.slices_left - 1, share.threads}))) continue;
        const SlicedWork *job = &crew->job;
        int slices = share.threads * SLICES_PER_THREAD, slice = (owner + 1) * SLICES_PER_THREAD - share.slices_left--;
        int64_t first = job->count * slice / slices, end = job->count * (slice + 1) / slices;
        if (first < end) job->tasks(job->kernel, job->run, thread, first, end);
        done++;
    }
    if (done) atomic_fetch_sub(&crew->unfinished, done);
}

static void work(Crew *crew, int thread) {
    int threads = atomic_load(&crew->job_threads);
    for (int i = 0; thread < threads && i < threads; i++) take_slices(crew, (thread + i) % threads, thread);
}

static unsigned job_number(Crew *crew) { return atomic_load(&crew->announced) & ~HAS_SLEEPERS; }

static void await_job(Crew *crew, unsigned last) {
    for (unsigned polls = 0; polls < POLLS_BEFORE_SLEEP; relax(&polls))
        if (job_number(crew) != last) return;
    while ((atomic_fetch_or(&crew->announced, HAS_SLEEPERS) & ~HAS_SLEEPERS) == last)
        syscall(SYS_futex, &crew->announced, FUTEX_WAIT_PRIVATE, last | HAS_SLEEPERS, NULL);
}

static void *serve(void *context) {
    Worker *worker = context;
    Crew *crew = worker->crew;
    for (;;) {
        unsigned job = job_number(crew);
        if (atomic_load(&crew->closing)) return NULL;
        work(crew, (int)(worker - crew->workers));
        await_job(crew, job);
    }
}

static void announce(Crew *crew) {
    if (atomic_exchange(&crew->announced, job_number(crew) + NEXT_JOB) & HAS_SLEEPERS)
        syscall(SYS_futex, &crew->announced, FUTEX_WAKE_PRIVATE, INT_MAX);
}

// NULL when there is no memory for one.
static Crew *crew_new(int size) {
    size_t bytes = sizeof(Crew) + size * sizeof(Worker);
    Crew *crew = aligned_alloc(_Alignof(Crew), bytes);
    if (!crew) return NULL;
    memset(crew, 0, bytes);
    crew->started = 1;
    crew->process = getpid();
    return crew;
}

// If a thread cannot be started, the others do its share.
static void crew_grow(Crew *crew, int size) {
    for (; crew->started < size; crew->started++) {
        Worker *worker = &crew->workers[crew->started];
        worker->crew = crew;
        if (crew->process != getpid() || pthread_create(&worker->thread, NULL, serve, worker) != 0) return;
    }
}

void team_close(Team *team) {
    Crew *crew = team->crew;
    if (!crew) return;
    atomic_store(&crew->closing, true);
    announce(crew);
    for (int i = 1; i < crew->started && crew->process == getpid(); i++) pthread_join(crew->workers[i].thread, NULL);
    free(crew);
    team->crew = NULL;
}

void run_tasks(Tasks *tasks, const void *kernel, const Run *run, int threads, int64_t count) {
    threads = (int)MIN(threads, count);
    if (threads > 1 && !run->team->crew) run->team->crew = crew_new(run->team->size);
    if (threads <= 1 || !run->team->crew) {
        if (count > 0) tasks(kernel, run, 0, 0, count);
        return;
    }
    Crew *crew = run->team->crew;
    crew_grow(crew, threads);
    crew->job = (SlicedWork){tasks, kernel, run, count};
    atomic_store_explicit(&crew->unfinished, threads * SLICES_PER_THREAD, memory_order_relaxed);
    for (int i = 0; i < threads; i++)
        atomic_store_explicit(&crew->workers[i].share, ((Share){SLICES_PER_THREAD, threads}), memory_order_release);
    atomic_store_explicit(&crew->job_threads, threads, memory_order_relaxed);
    announce(crew);
    work(crew, 0);
    for (unsigned polls = 0; atomic_load(&crew->unfinished);) relax(&polls);
}
