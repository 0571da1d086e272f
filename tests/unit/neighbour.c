// Checks of the public runtime beside other users of a GPU. The plan is of the `normed` model, for the CPU and the GPU,
// and every output is compared with the CPU's.
//
//     neighbour updates PLAN ROWS        new sizes and addresses change the graphs that there are
//     neighbour synchronized PLAN ROWS   threads run while another synchronizes the whole GPU
//     neighbour capture PLAN ROWS        a caller captures runs in a graph of its own
//     neighbour streams PLAN ROWS        eight streams run at once, at different priorities
//     neighbour partition PLAN ROWS      a green context of eight multiprocessors runs the plan
//     neighbour draws PLAN ROWS          a caller replays a run of another plan, which gives seeded random numbers
#include "runtime/cuda/driver.h"
#include "runtime/quench.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 64, STREAMS = 8, GLOBAL_CAPTURE = 0, PARTITION = 8 };

static Gpu gpu;
static void *driver;
static QuenchPlan *plan, *reference; // on the GPU, and on the CPU
static int most_rows, repeats = 3;
static float *inputs, *expected; // of twice as many rows. No row depends on another.

static void check(bool holds, const char *failure) {
    if (holds) return;
    fprintf(stderr, "neighbour: %s\n", failure);
    exit(1);
}

// Calls one of the driver's functions that the runtime does not use. Each takes only integers and pointers.
#define DRIVER(name, ...)                                                                                              \
    do {                                                                                                               \
        CuResult (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);                        \
        const uintptr_t a[6] = {__VA_ARGS__};                                                                          \
        *(void **)&function = dlsym(driver, #name);                                                                    \
        check(function && !function(a[0], a[1], a[2], a[3], a[4], a[5]), #name " failed");                             \
    } while (0)
#define AT(variable) ((uintptr_t) & (variable))

static size_t bytes_of(int rows) { return sizeof(float) * WIDTH * rows; }

// A context, with a stream and GPU memory for two sets of inputs and outputs.
typedef struct Client {
    QuenchContext *context;
    CuStream stream;
    CuAddress input[2], output[2];
    float *fetched;
} Client;

static Client client_new(CuStream stream) {
    QuenchError error;
    Client client = {quench_context_new(plan, &error), stream, .fetched = malloc(bytes_of(most_rows))};
    check(client.context, error.message);
    check(stream || !gpu.stream_create(&client.stream, CU_STREAM_NON_BLOCKING), "cannot make a stream");
    for (int set = 0; set < 2; set++)
        check(!gpu.allocate(&client.input[set], bytes_of(most_rows)) &&
                  !gpu.allocate(&client.output[set], bytes_of(most_rows)),
              "cannot allocate");
    return client;
}

static void client_free(Client *client) {
    quench_context_free(client->context);
    for (int set = 0; set < 2; set++) {
        gpu.release(client->input[set]);
        gpu.release(client->output[set]);
    }
    gpu.stream_destroy(client->stream);
    free(client->fetched);
}

typedef struct Request {
    int set, first, rows;
} Request;

static void send_input(const Client *client, Request r) {
    check(!gpu.copy(client->input[r.set], (CuAddress)(inputs + (size_t)r.first * WIDTH), bytes_of(r.rows),
                    client->stream) &&
              !gpu.fill(client->output[r.set], 0xff, bytes_of(r.rows), client->stream),
          "cannot copy");
}

// NOLINTBEGIN(*-int-to-ptr)
static void enqueue(const Client *client, Request r, CuStream stream) {
    QuenchError error;
    QuenchTensor tensor = {QUENCH_FLOAT32, 3, {1, r.rows, WIDTH}, (void *)client->input[r.set]};
    check(quench_set_input(client->context, 0, &tensor, QUENCH_DEVICE, &error) &&
              quench_set_output(client->context, 0, (void *)client->output[r.set], bytes_of(r.rows), QUENCH_DEVICE,
                                &error) &&
              quench_enqueue(client->context, stream, &error),
          error.message);
}
// NOLINTEND(*-int-to-ptr)

static void compare(const float *got, Request r) {
    const float tolerance = 0.03F; // the outputs are near 1, and the products are in FP16
    for (size_t i = 0; i < (size_t)r.rows * WIDTH; i++)
        check(fabsf(got[i] - expected[(size_t)r.first * WIDTH + i]) < tolerance, "an output is wrong");
}

static void check_output(const Client *client, Request r) {
    check(!gpu.copy((CuAddress)client->fetched, client->output[r.set], bytes_of(r.rows), client->stream) &&
              !gpu.stream_synchronize(client->stream),
          "cannot fetch an output");
    compare(client->fetched, r);
}

static void serve(const Client *client, Request r) {
    send_input(client, r);
    for (int i = 0; i < repeats / 3; i++) enqueue(client, r, client->stream);
    check_output(client, r);
}

static void run_from_host(QuenchContext *context, Request r, float *result) {
    QuenchError error;
    QuenchTensor tensor = {QUENCH_FLOAT32, 3, {1, r.rows, WIDTH}, inputs + (size_t)r.first * WIDTH};
    check(context && quench_set_input(context, 0, &tensor, QUENCH_HOST, &error) && quench_run(context, &error) &&
              quench_get_output(context, 0, QUENCH_HOST, &tensor, &error),
          context ? error.message : "cannot make a context");
    if (result)
        memcpy(result, tensor.data, bytes_of(r.rows));
    else
        compare(tensor.data, r);
}

static void serve_from_host(QuenchContext *context, Request r, float *result) {
    run_from_host(context, r, result);
    quench_context_free(context);
}

static void updates(void) {
    int (*made)(void), (*run)(void); // the emulator's counts of graphs
    *(void **)&made = dlsym(driver, "emulated_graphs_made");
    *(void **)&run = dlsym(driver, "emulated_graphs_run");
    Client client = client_new(NULL);
    for (int fewer = 0; fewer < 4; fewer++)
        for (int i = 0; i < 4; i++) serve(&client, (Request){i / 3, i, most_rows - fewer});
    check(!made || made() == 1, "a new size or address made a new graph");
    check(!run || run() == 8, "a shape's third run, or its first at new addresses, used no graph");
    for (int i = 0; i < 8; i++) serve(&client, (Request){0, i, most_rows - i % 2});
    check(!run || (made() == 3 && run() == 14), "two shapes in turn did not come to have a graph each");
    client_free(&client);
}

static void *serve_many(void *stream) {
    GpuVisit visit = gpu_enter(&gpu);
    Client client = client_new(stream);
    for (int i = 0; i < repeats; i++) serve(&client, (Request){0, i % most_rows, most_rows - i / 3 % most_rows});
    client_free(&client);
    gpu_leave(visit);
    return NULL;
}

static void streams(void) {
    pthread_t threads[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        CuStream stream;
        DRIVER(cuStreamCreateWithPriority, AT(stream), CU_STREAM_NON_BLOCKING, (uintptr_t)-i);
        check(!pthread_create(&threads[i], NULL, serve_many, stream), "cannot start a thread");
    }
    for (int i = 0; i < STREAMS; i++) pthread_join(threads[i], NULL);
}

static void *synchronize(void *is_over) {
    GpuVisit visit = gpu_enter(&gpu);
    while (!*(atomic_bool *)is_over) DRIVER(cuCtxSynchronize, 0);
    gpu_leave(visit);
    return NULL;
}

static void synchronized(void) {
    atomic_bool is_over = false;
    pthread_t thread;
    check(!pthread_create(&thread, NULL, synchronize, &is_over), "cannot start a thread");
    serve_many(NULL);
    is_over = true;
    pthread_join(thread, NULL);
}

static void *serve_alone(void *unused) {
    serve_from_host(quench_context_new(plan, NULL), (Request){0, 1, 2}, NULL);
    return unused;
}

// Work is pending on another stream when it begins, and the context's memory grows during the capture and after it.
static void capture(void) {
    Client client = client_new(NULL);
    Request recorded = {1, 0, most_rows / 2};
    QuenchError error;
    CuGraph graph;
    CuGraphExec executable;
    pthread_t other;
    enqueue(&client, (Request){0, 0, 1}, NULL);
    DRIVER(cuStreamBeginCapture_v2, (uintptr_t)client.stream, GLOBAL_CAPTURE);
    for (int i = 0; i < 3; i++) enqueue(&client, recorded, client.stream);
    check(!quench_wait(client.context, &error) && strstr(error.message, "being captured"), "a wait was not refused");
    check(!pthread_create(&other, NULL, serve_alone, NULL) && !pthread_join(other, NULL), "cannot run a thread");
    DRIVER(cuStreamEndCapture, (uintptr_t)client.stream, AT(graph));
    check(!gpu.graph_instantiate(&executable, graph, 0), "the captured graph is invalid");
    for (; recorded.first < 2; recorded.first++) {
        send_input(&client, recorded);
        check(!gpu.graph_launch(executable, client.stream), "the captured graph does not run");
        check_output(&client, recorded);
        check(quench_wait(client.context, &error), error.message);
        serve(&client, (Request){0, 3, most_rows});
    }
    gpu.graph_exec_destroy(executable);
    gpu.graph_destroy(graph);
    client_free(&client);
}

// The captured run is the context's first. The CPU's context is run as often as the graph is.
static void draws(void) {
    Client client = client_new(NULL);
    Request request = {.rows = most_rows};
    QuenchContext *on_cpu = quench_context_new(reference, NULL);
    CuGraph graph;
    CuGraphExec executable;
    DRIVER(cuStreamBeginCapture_v2, (uintptr_t)client.stream, GLOBAL_CAPTURE);
    enqueue(&client, request, client.stream);
    DRIVER(cuStreamEndCapture, (uintptr_t)client.stream, AT(graph));
    check(!gpu.graph_instantiate(&executable, graph, 0), "the captured graph is invalid");
    for (int i = 0; i < 3; i++) {
        float former = expected[0];
        run_from_host(on_cpu, request, expected);
        check(!i || expected[0] != former, "a run draws the last one's numbers");
        check(!gpu.graph_launch(executable, client.stream), "the captured graph does not run");
        check_output(&client, request);
    }
    gpu.graph_exec_destroy(executable);
    gpu.graph_destroy(graph);
    quench_context_free(on_cpu);
    client_free(&client);
}

// The context has first run on the whole GPU, and goes back to it.
static void partition(void) {
    CuResource whole, part;
    unsigned count = 1;
    uintptr_t description, green;
    DRIVER(cuDeviceGetDevResource, gpu.device, AT(whole), CU_RESOURCE_MULTIPROCESSORS);
    DRIVER(cuDevSmResourceSplitByCount, AT(part), AT(count), AT(whole), 0, 0, PARTITION);
    check(part.multiprocessors == PARTITION, "the partition has another size");
    DRIVER(cuDevResourceGenerateDesc, AT(description), AT(part), 1);
    DRIVER(cuGreenCtxCreate, AT(green), description, gpu.device, 1);
    Client client = client_new(NULL), confined = client;
    DRIVER(cuGreenCtxStreamCreate, AT(confined.stream), green, CU_STREAM_NON_BLOCKING, 0);
    for (int i = 0; i < 5; i++) serve(i % 4 ? &confined : &client, (Request){0, i, most_rows});
    client_free(&client);
    gpu.stream_destroy(confined.stream);
}

static void prepare(const char *path) {
    QuenchError error;
    Error err;
    int rows = 2 * most_rows + STREAMS;
    inputs = malloc(bytes_of(rows));
    expected = malloc(bytes_of(rows));
    for (int i = 0; i < rows * WIDTH; i++) inputs[i] = sinf((float)i * 12.9898F);
    reference = quench_plan_load(path, QUENCH_CPU, &error);
    check(reference && (plan = quench_plan_load(path, 0, &error)), error.message);
    serve_from_host(quench_context_new(reference, NULL), (Request){.rows = rows}, expected);
    check(gpu_find(&gpu, 0, &err) && gpu_open(&gpu, &err), err.message);
    driver = dlopen("libcuda.so.1", RTLD_NOW);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } checks[] = {{"updates", updates}, {"synchronized", synchronized}, {"capture", capture},
                  {"draws", draws},     {"streams", streams},           {"partition", partition}};
    check(argc >= 4, "usage: neighbour CHECK PLAN ROWS [REPEATS]");
    int chosen = 0;
    while (strcmp(argv[1], checks[chosen].name) != 0) check(++chosen < COUNT_OF(checks), "no such check");
    most_rows = (int)strtol(argv[3], NULL, 10);
    if (argc > 4) repeats = (int)strtol(argv[4], NULL, 10);
    prepare(argv[2]);
    gpu.context_push(gpu.context); // and no more: this thread keeps the strictest mode for captures
    checks[chosen].run();
    quench_plan_free(plan);
    quench_plan_free(reference);
}
