// Times a plan through the C runtime, for tests/bench/callers.py: caller PLAN STEPS.npz OUTPUTS.npz host|gpu SECONDS
//
// STEPS holds each step's inputs in turn. A pass resets the state and runs them all. After some passes to warm up, it
// prints a line and waits for the end of its standard input. Then it prints each run's seconds, and writes the last
// outputs.
#include "base/progress.h"
#include "data/npz.h"
#include "runtime/cuda/driver.h"
#include "runtime/quench.h"

#include <stdlib.h>
#include <string.h>

enum { WARM_UP_RUNS = 3, FEWEST_RUNS = 5 };

static Arena arena;
static Error err;
static QuenchError error;
static QuenchPlan *plan;
static QuenchContext *context;
static QuenchMemory memory;
static NamedTensors steps;
static LIST(double) times;

static void check(bool done, const char *cause) {
    if (done) return;
    fprintf(stderr, "caller: %s\n", cause);
    exit(1);
}

static void move_steps_to_gpu(void) {
    Gpu gpu;
    check(gpu_find(&gpu, quench_plan_device(plan), &err) && gpu_open(&gpu, &err), err.message);
    GpuVisit visit = gpu_enter(&gpu);
    LIST_EACH (array, steps) {
        CuAddress address;
        size_t bytes = tensor_bytes(&array->tensor);
        check(gpu_allocate(&gpu, &address, bytes, &err) &&
                  gpu_check(&gpu, gpu.copy(address, (CuAddress)array->tensor.data, bytes, NULL), "copy", &err),
              err.message);
        array->tensor.data = (void *)address; // NOLINT(*-int-to-ptr)
    }
    check(gpu_check(&gpu, gpu.stream_synchronize(NULL), "copy", &err), err.message);
    gpu_leave(visit);
}

static void run_pass(void) {
    QuenchTensor tensor;
    check(!quench_plan_state(plan, 0) || quench_state_reset(context, QUENCH_ALL_ROWS, &error), error.message);
    for (int next = 0; next < steps.count;) {
        double start = seconds_now();
        for (int i = 0; quench_plan_input(plan, i); i++) {
            check(next < steps.count, "the last step lacks an input");
            memcpy(&tensor, &steps.items[next++].tensor, sizeof tensor);
            check(quench_set_input(context, i, &tensor, memory, &error), error.message);
        }
        check(quench_run(context, &error), error.message);
        for (int i = 0; quench_plan_output(plan, i); i++)
            check(quench_get_output(context, i, memory, &tensor, &error), error.message);
        double taken = seconds_now() - start;
        LIST_PUSH(&arena, times, taken);
    }
}

static void write_outputs(const char *path) {
    Output *file = output_open(&arena, path, &err);
    NpzWriter *writer = file ? npz_begin(&arena, file, &err) : NULL;
    check(writer, err.message);
    for (int i = 0; quench_plan_output(plan, i); i++) {
        QuenchTensor given;
        Tensor tensor;
        check(quench_get_output(context, i, QUENCH_HOST, &given, &error), error.message);
        memcpy(&tensor, &given, sizeof tensor);
        check(npz_add(writer, quench_plan_output(plan, i)->name, &tensor, &err), err.message);
    }
    check(npz_end(writer, &err) && output_commit(file, &err), err.message);
}

int main(int argc, char **argv) {
    check(argc == 6, "usage: caller PLAN STEPS.npz OUTPUTS.npz host|gpu SECONDS");
    plan = quench_plan_load(argv[1], QUENCH_ANY_DEVICE, &error);
    context = plan ? quench_context_new(plan, &error) : NULL;
    check(context, error.message);
    check(npz_read(&arena, argv[2], &steps, &err), err.message);
    check(steps.count && quench_plan_input(plan, 0), "there are no inputs");
    memory = strcmp(argv[4], "gpu") ? QUENCH_HOST : QUENCH_DEVICE;
    if (memory == QUENCH_DEVICE) move_steps_to_gpu();
    while (times.count < WARM_UP_RUNS) run_pass();
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) continue;

    times.count = 0;
    for (double end = seconds_now() + strtod(argv[5], NULL); times.count < FEWEST_RUNS || seconds_now() < end;)
        run_pass();
    LIST_EACH (taken, times) printf("%g\n", *taken);
    write_outputs(argv[3]);
    quench_context_free(context);
    quench_plan_free(plan);
}
