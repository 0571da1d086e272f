// Runs tasks on a caller's own threads. Each takes slices of its share and then of the others', and the caller waits
// only for slices that have begun. An OpenMP barrier would wait for every thread to be scheduled, which on a busy
// machine takes a thousand times as long as a small kernel.
#include "cpu/parallel.h"

#include "base/arena.h"

#include <inttypes.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { WAKING_CYCLES = 20000, SLICES_PER_THREAD = 4, EAGER_POLLS = 2000, POLLS_BEFORE_SLEEP = 2400 };

typedef struct Worker {
    atomic_int slices_left;
    struct Crew *crew;
    pthread_t thread;
    char own_cache_line[128];
} Worker;

typedef struct Crew {
    Arena arena;
    Worker *workers; // the first is the caller
    int size, started;
    pthread_mutex_t lock;
    pthread_cond_t posted;
    atomic_uint job_number;
    atomic_int sleepers, unfinished;
    atomic_bool closing;
    // The job, which a thread reads only while it holds one of its slices.
    Tasks *tasks;
    const void *kernel;
    const Run *run;
    int64_t count;
} Crew;

int threads_for(double cycles, int64_t tasks) {
    return cycles > WAKING_CYCLES && tasks > 1 ? omp_get_max_threads() : 1;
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
static void relax(int *polls) {
    if (++*polls > EAGER_POLLS) sched_yield();
#ifdef __x86_64__
    else if (*polls % 8 == 0)
        __builtin_ia32_pause();
#endif
}

// The number of a slice of this worker's share that the caller now holds, or -1.
static int claim(Worker *worker) {
    int left = atomic_load(&worker->slices_left);
    while (left > 0 && !atomic_compare_exchange_weak(&worker->slices_left, &left, left - 1)) {
    }
    return left > 0 ? SLICES_PER_THREAD - left : -1;
}

static void work(Crew *crew, int thread) {
    for (int i = 0, slices = crew->size * SLICES_PER_THREAD; i < crew->size; i++) {
        int share = (thread + i) % crew->size;
        for (int slice; (slice = claim(&crew->workers[share])) >= 0; atomic_fetch_sub(&crew->unfinished, 1)) {
            slice += share * SLICES_PER_THREAD;
            int64_t first = crew->count * slice / slices, end = crew->count * (slice + 1) / slices;
            if (first < end) crew->tasks(crew->kernel, crew->run, thread, first, end);
        }
    }
}

static void await_job(Crew *crew, unsigned last) {
    for (int polls = 0; polls < POLLS_BEFORE_SLEEP; relax(&polls))
        if (atomic_load(&crew->job_number) != last) return;
    pthread_mutex_lock(&crew->lock);
    atomic_fetch_add(&crew->sleepers, 1);
    while (atomic_load(&crew->job_number) == last) pthread_cond_wait(&crew->posted, &crew->lock);
    atomic_fetch_sub(&crew->sleepers, 1);
    pthread_mutex_unlock(&crew->lock);
}

static void *serve(void *context) {
    Worker *worker = context;
    Crew *crew = worker->crew;
    for (;;) {
        unsigned job = atomic_load(&crew->job_number);
        if (atomic_load(&crew->closing)) return NULL;
        work(crew, (int)(worker - crew->workers));
        await_job(crew, job);
    }
}

static void announce(Crew *crew) {
    atomic_fetch_add(&crew->job_number, 1);
    if (!atomic_load(&crew->sleepers)) return;
    pthread_mutex_lock(&crew->lock);
    pthread_cond_broadcast(&crew->posted);
    pthread_mutex_unlock(&crew->lock);
}

// If a thread cannot be started, the others do its share.
static Crew *crew_start(int size) {
    Arena arena = {0};
    Crew *crew = NEW(&arena, Crew);
    Worker *workers = NEW_ARRAY(&arena, Worker, size);
    *crew = (Crew){arena, workers, size, 1, PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};
    for (Worker *worker = workers + 1; worker < workers + size; worker++, crew->started++) {
        worker->crew = crew;
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
    }
    return crew;
}

void team_close(Team *team) {
    Crew *crew = team->crew;
    if (!crew) return;
    atomic_store(&crew->closing, true);
    announce(crew);
    for (int i = 1; i < crew->started; i++) pthread_join(crew->workers[i].thread, NULL);
    Arena arena = crew->arena;
    arena_free(&arena);
    team->crew = NULL;
}

void run_tasks(Tasks *tasks, const void *kernel, const Run *run, int threads, int64_t count) {
    if (threads == 1 || count <= 1) {
        if (count > 0) tasks(kernel, run, 0, 0, count);
        return;
    }
    if (run->team->crew && run->team->crew->size != threads) team_close(run->team);
    if (!run->team->crew) run->team->crew = crew_start(threads);
    Crew *crew = run->team->crew;
    crew->tasks = tasks;
    crew->kernel = kernel;
    crew->run = run;
    crew->count = count;
    atomic_store(&crew->unfinished, threads * SLICES_PER_THREAD);
    for (int i = 0; i < threads; i++) atomic_store(&crew->workers[i].slices_left, SLICES_PER_THREAD);
    announce(crew);
    work(crew, 0);
    for (int polls = 0; atomic_load(&crew->unfinished);) relax(&polls);
}
