// Checks of the public runtime on any plan whose inputs are float32, on the GPU if the plan is for it.
//
//     runtime threads PLAN      eight threads give the outputs of one
//     runtime repeats PLAN      shapes that come again allocate nothing
//     runtime soak PLAN RUNS    changing shapes make no memory grow, and equal inputs give equal bits
//     runtime reserves PLAN     a new context has the activation memory of the largest shape
//     runtime feedback PLAN     an output that is given back as the input acts as a copy of it would
//     runtime misuse PLAN       prints the error for each wrong call
//     runtime starved PLAN      each allocation in turn fails: that gives an error, and loses no memory
//     runtime first-runs PLAN   prints the times of loading, of the first runs and of a change of shape
#include "runtime/runtime.h"
#include "base/progress.h"
#include "runtime/cuda/driver.h"
#include "runtime/quench.h"

#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { THREADS = 8, MOST_ELEMENTS = 1 << 20, BATCHES = 40, LENGTHS = 100 };

// The linker sends the library's allocations here: see tests/runtime/runtime.mk.
static atomic_long allocations, held, doomed; // the allocation of that number fails
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_malloc(size_t bytes), *__real_calloc(size_t count, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes), __real_free(void *memory);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
static bool granted(void) {
    if (++allocations == doomed) return false;
    held++;
    return true;
}

void *__wrap_malloc(size_t bytes) { return granted() ? __real_malloc(bytes) : NULL; }
void *__wrap_calloc(size_t count, size_t bytes) { return granted() ? __real_calloc(count, bytes) : NULL; }
void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return granted() ? __real_aligned_alloc(alignment, bytes) : NULL;
}
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    return granted() ? __real_posix_memalign(memory, alignment, bytes) : ENOMEM;
}
void __wrap_free(void *memory) {
    held -= memory != NULL;
    __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static QuenchPlan *plan;
static double load_seconds; // with the start of the driver
static const char *plan_path;
static long soak_runs = 100000;
static float elements[MOST_ELEMENTS];

static void check(bool holds, const char *failure) {
    if (holds) return;
    fprintf(stderr, "runtime: %s\n", failure);
    exit(1);
}

static QuenchContext *new_context(void) {
    QuenchError error;
    QuenchContext *context = quench_context_new(plan, &error);
    check(context, error.message);
    return context;
}

// Each sample number has a shape, with one size for a free first axis and another for the rest, and data of its own.
static QuenchTensor sample(int input, int number) {
    const QuenchPort *port = quench_plan_input(plan, input);
    QuenchTensor tensor = {port->type, port->rank, .data = elements + number + input};
    for (int axis = 0; axis < port->rank; axis++)
        tensor.dims[axis] = port->dims[axis] >= 0 ? port->dims[axis]
                            : axis                ? 1 + number / BATCHES % LENGTHS
                                                  : 1 + number % BATCHES;
    check(port->type == QUENCH_FLOAT32 && quench_tensor_bytes(&tensor) < sizeof elements / 2,
          "the plan's inputs do not suit");
    return tensor;
}

// Returns a hash of the outputs.
static uint64_t run(QuenchContext *context, int number) {
    QuenchError error;
    QuenchTensor tensor;
    uint64_t hash = 1;
    for (int i = 0; quench_plan_input(plan, i); i++) {
        tensor = sample(i, number);
        check(quench_set_input(context, i, &tensor, QUENCH_HOST, &error), error.message);
    }
    check(quench_run(context, &error), error.message);
    for (int i = 0; quench_plan_output(plan, i); i++) {
        check(quench_get_output(context, i, QUENCH_HOST, &tensor, &error), error.message);
        hash = XXH3_64bits_withSeed(tensor.data, quench_tensor_bytes(&tensor), hash);
    }
    return hash;
}

typedef struct Series {
    int first;
    uint64_t hashes[BATCHES];
} Series;

static void *run_series(void *argument) {
    Series *series = argument;
    QuenchContext *context = new_context();
    for (int i = 0; i < 2 * BATCHES; i++)
        series->hashes[(series->first + i) % BATCHES] = run(context, (series->first + i) % BATCHES * 41);
    quench_context_free(context);
    return NULL;
}

static void threads(void) {
    Series alone = {0}, together[THREADS];
    pthread_t running[THREADS];
    run_series(&alone);
    check(alone.hashes[0] != alone.hashes[1], "different inputs give the same outputs");
    for (int i = 0; i < THREADS; i++) {
        together[i].first = 5 * i;
        check(pthread_create(&running[i], NULL, run_series, &together[i]) == 0, "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++) pthread_join(running[i], NULL);
    for (int i = 0; i < THREADS; i++)
        check(!memcmp(together[i].hashes, alone.hashes, sizeof alone.hashes), "a thread's outputs differ");
}

// Memory settles on the first round, and a GPU's graphs are made on the second run at the same addresses.
static void repeats(void) {
    QuenchContext *context = new_context();
    for (int round = 0; round < 5; round++) {
        check(round != 1 || allocations > 0, "allocations are not being counted");
        if (round == 3) allocations = 0;
        for (int i = 0; i < 4; i++) run(context, i * 123);
    }
    check(allocations == 0, "a repeated shape allocated");
    quench_context_free(context);
}

static double host_megabytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd) / 1e6;
}

static double gpu_megabytes(void) {
    Gpu gpu;
    Error err;
    size_t available = 0, total = 0;
    if (quench_plan_device(plan) == QUENCH_CPU) return 0;
    check(gpu_find(&gpu, quench_plan_device(plan), &err) && gpu_open(&gpu, &err), err.message);
    GpuVisit visit = gpu_enter(&gpu);
    gpu.memory_info(&available, &total);
    gpu_leave(visit);
    return (double)(total - available) / 1e6;
}

// There are more shapes than a context keeps bindings and graphs for. By a third of the runs it has met the largest,
// and both caches are full. The heap then moves by some kilobytes with the shapes that happen to be in them.
static void soak(void) {
    const double heap_slack = 0.1;
    long runs = soak_runs;
    static uint64_t hashes[BATCHES * LENGTHS];
    QuenchContext *context = new_context();
    double host = 0, gpu = 0;
    run(context, COUNT_OF(hashes) - 1);
    for (long i = 0; i < runs; i++) {
        int number = (int)(XXH3_64bits(&i, sizeof i) % COUNT_OF(hashes));
        uint64_t hash = run(context, number);
        check(!hashes[number] || hashes[number] == hash, "the same input gave different bits");
        hashes[number] = hash;
        if (i == runs / 3) {
            host = host_megabytes();
            gpu = gpu_megabytes();
        }
    }
    double host_end = host_megabytes(), gpu_end = gpu_megabytes();
    printf("{\"runs\": %ld, \"host_mb\": [%.2f, %.2f], \"gpu_mb\": [%.1f, %.1f]}\n", runs, host, host_end, gpu,
           gpu_end);
    check(host_end <= host + heap_slack && gpu_end <= gpu, "memory grew");
    quench_context_free(context);
}

static void reserves(void) {
    QuenchContext *context = new_context();
    Holding before = ((Context *)context)->scratch;
    run(context, BATCHES * LENGTHS - 1);
    check(before.capacity > 0 && ((Context *)context)->scratch.capacity == before.capacity,
          "the largest shape took more memory");
    quench_context_free(context);
}

static QuenchTensor run_on(QuenchContext *context, QuenchTensor input, QuenchMemory memory) {
    QuenchError error;
    QuenchTensor output;
    check(quench_set_input(context, 0, &input, memory, &error) && quench_run(context, &error) &&
              quench_get_output(context, 0, memory, &output, &error),
          error.message);
    return output;
}

static void feedback(void) {
    QuenchContext *fed = new_context(), *pair[] = {new_context(), new_context()};
    QuenchError error;
    QuenchTensor state, expected = sample(0, 1234);
    run_on(fed, expected, QUENCH_HOST);
    check(quench_get_output(fed, 0, QUENCH_DEVICE, &state, &error), error.message);
    for (int i = 0; i < 2; i++) run_on(fed, state, QUENCH_DEVICE);
    for (int i = 0; i < 3; i++) expected = run_on(pair[i % 2], expected, QUENCH_HOST);
    check(quench_get_output(fed, 0, QUENCH_HOST, &state, &error), error.message);
    check(!memcmp(state.data, expected.data, quench_tensor_bytes(&state)), "a run wrote over its input");
    quench_context_free(fed);
    for (int i = 0; i < 2; i++) quench_context_free(pair[i]);
}

static void refused(bool done, const QuenchError *error) {
    check(!done, "a wrong call succeeded");
    printf("%s\n", error->message);
}

static void misuse(void) {
    QuenchContext *context = new_context();
    QuenchError error;
    QuenchTensor tensor = sample(0, 0);
    refused(quench_run(context, &error), &error);
    refused(quench_get_output(context, 0, QUENCH_HOST, &tensor, &error), &error);
    refused(quench_set_input(context, 99, &tensor, QUENCH_HOST, &error), &error);
    tensor.data = NULL;
    refused(quench_set_input(context, 0, &tensor, QUENCH_HOST, &error), &error);
    tensor.dims[0] = -1;
    refused(quench_set_input(context, 0, &tensor, QUENCH_HOST, &error), &error);
    tensor.rank = 99;
    check(!quench_set_input(context, 0, &tensor, QUENCH_HOST, NULL), "a wrong call succeeded");
    uint64_t hash = run(context, 1);
    float room, copied[2 * 8];
    refused(quench_copy_output(context, 0, &room, sizeof room, QUENCH_HOST, &error), &error);
    check(quench_copy_output(context, 0, copied, sizeof copied, QUENCH_HOST, &error) && quench_wait(context, &error),
          error.message);
    check(XXH3_64bits_withSeed(copied, sizeof copied, 1) == hash, "a copy differs from its output");
    check(quench_set_output(context, 0, &room, sizeof room, QUENCH_HOST, &error), error.message);
    refused(quench_run(context, &error), &error);
    check(quench_set_output(context, 0, NULL, 0, QUENCH_HOST, &error) && run(context, 1) == hash,
          "the context did not recover");
    quench_context_free(context);
}

// A failed run is tried again, as the context has to stay usable. Returns the number of failures.
static int load_and_run(void) {
    QuenchError error = {0};
    QuenchPlan *loaded = quench_plan_load(plan_path, QUENCH_ANY_DEVICE, &error);
    QuenchContext *context = loaded ? quench_context_new(loaded, &error) : NULL;
    int failures = !context;
    for (int i = 0; context && i < 3; i++) {
        QuenchTensor tensor = sample(0, 0);
        failures += !(quench_set_input(context, 0, &tensor, QUENCH_HOST, &error) && quench_run(context, &error) &&
                      quench_get_output(context, 0, QUENCH_HOST, &tensor, &error));
    }
    check(failures <= 1 && (!failures || strstr(error.message, "out of memory")), error.message);
    quench_context_free(context);
    quench_plan_free(loaded);
    return failures;
}

static void starved(void) {
    int failures = 0;
    long before = held;
    do {
        allocations = 0;
        doomed++;
        failures += load_and_run();
        check(held == before, "memory was lost");
    } while (allocations >= doomed);
    doomed = 0;
    check(failures > 5, "allocations are not being failed");
}

static double run_milliseconds(QuenchContext *context, int number) {
    double start = seconds_now();
    run(context, number);
    return (seconds_now() - start) * 1e3;
}

// A shape's second run makes its graph. The first axis grows at the change of shape, and so does the memory.
static void first_runs(void) {
    static const struct {
        const char *name;
        int sample;
    } runs[] = {{"first", 0}, {"second", 0}, {"third", 0}, {"new_shape", 1}, {"its_second", 1}, {"its_third", 1}};
    double start = seconds_now();
    QuenchPlan *again = quench_plan_load(plan_path, QUENCH_ANY_DEVICE, NULL);
    check(again, "the plan does not load again");
    printf("{\"row\": \"first runs in C\", \"first_load_ms\": %.1f, \"load_ms\": %.1f", load_seconds * 1e3,
           (seconds_now() - start) * 1e3);
    QuenchContext *context = new_context();
    for (int i = 0; i < COUNT_OF(runs); i++)
        printf(", \"%s_ms\": %.3f", runs[i].name, run_milliseconds(context, runs[i].sample));
    printf("}\n");
    quench_context_free(context);
    quench_plan_free(again);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {{"threads", threads},       {"repeats", repeats}, {"soak", soak},
                  {"feedback", feedback},     {"misuse", misuse},   {"reserves", reserves},
                  {"first-runs", first_runs}, {"starved", starved}};
    check(argc >= 3, "usage: runtime CHECK PLAN [RUNS]");
    int chosen = 0;
    while (strcmp(argv[1], checks[chosen].name) != 0) check(++chosen < COUNT_OF(checks), "no such check");
    if (argc > 3) soak_runs = strtol(argv[3], NULL, 10);
    QuenchError error;
    double start = seconds_now();
    check((plan = quench_plan_load(plan_path = argv[2], QUENCH_ANY_DEVICE, &error)), error.message);
    load_seconds = seconds_now() - start;
    for (int i = 0; i < MOST_ELEMENTS; i++) elements[i] = sinf((float)i * 12.9898F);
    checks[chosen].run();
    quench_plan_free(plan);
}
