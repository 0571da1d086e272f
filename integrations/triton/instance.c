// Joins requests into runs where the plan proves that safe, and parts the outputs again.
// A request that runs alone is read and written in Triton's own buffers.
#include "triton/instance.h"

#include "base/progress.h"
#include "triton/mover.h"

#include <string.h>

struct Instance {
    Arena arena;
    TritonInstance *handle;
    const QuenchPlan *plan;
    QuenchContext *context;
    int device, input_count, output_count;
    bool has_batch;
    Mover mover;
    Region *joined; // by input, on the plan's device
};

typedef struct Input {
    QuenchTensor shape;
    LIST(Region) pieces;
} Input;

typedef struct Request {
    TritonRequest *handle; // NULL once it is answered
    TritonResponse *response;
    Input *inputs;
    bool *wants; // by output
    int64_t rows;
} Request;

// Requests that go in one run.
typedef struct RequestBatch {
    Instance *instance;
    Arena *arena;
    Request **requests;
    int count;
    int64_t rows;
    uint64_t start, run_start, run_end;
} RequestBatch;

static uint64_t nanoseconds_now(void) { return (uint64_t)(seconds_now() * 1e9); }

Instance *instance_open(TritonInstance *handle, const QuenchPlan *plan, bool has_batch, Error *err) {
    Arena own = {0};
    Instance *instance = NEW(&own, Instance);
    *instance = (Instance){own, handle, plan, .device = quench_plan_device(plan), .has_batch = has_batch};
    while (quench_plan_input(plan, instance->input_count)) instance->input_count++;
    while (quench_plan_output(plan, instance->output_count)) instance->output_count++;
    instance->joined = NEW_ARRAY(&instance->arena, Region, instance->input_count);
    for (int i = 0; i < instance->input_count; i++) instance->joined[i].device = instance->device;
    QuenchError error;
    if (((instance->context = quench_context_new(plan, &error)) || runtime_failure(&error, err)) &&
        (instance->device == QUENCH_CPU || mover_use_gpu(&instance->mover, instance->device, err)))
        return instance;
    instance_close(instance);
    return NULL;
}

void instance_close(Instance *instance) {
    if (!instance) return;
    quench_context_free(instance->context);
    for (int i = 0; i < instance->input_count; i++) mover_release(&instance->mover, &instance->joined[i]);
    mover_close(&instance->mover);
    Arena arena = instance->arena;
    arena_free(&arena);
}

// What Triton is asked for, and then what it gave.
typedef struct Placement {
    TritonMemory memory;
    int64_t gpu;
} Placement;

static Placement preferred(const Instance *instance) {
    return instance->device == QUENCH_CPU ? (Placement){TRITON_HOST, 0} : (Placement){TRITON_GPU, instance->device};
}

static Region span_at(const void *data, size_t bytes, Placement place) {
    return (Region){(char *)data, bytes, place.memory == TRITON_GPU ? (int)place.gpu : QUENCH_CPU};
}

static bool plan_reaches(const Instance *instance, Region span) {
    return span.device == QUENCH_CPU || span.device == instance->device;
}

static QuenchMemory memory_of(Region span) { return span.device == QUENCH_CPU ? QUENCH_HOST : QUENCH_DEVICE; }

static bool read_input(const Instance *instance, Arena *arena, TritonRequest *request, const QuenchPort *port,
                       Input *input, Error *err) {
    TritonInput *handle;
    const int64_t *dims;
    uint32_t rank, count;
    int type;
    if (!triton_check(TRITONBACKEND_RequestInput(request, port->name, &handle), err) ||
        !triton_check(TRITONBACKEND_InputProperties(handle, NULL, &type, &dims, &rank, NULL, &count), err))
        return false;
    bool is_scalar = !port->rank && rank == 1 && dims[0] == 1;
    if (type != triton_type(port->type)->number || ((int)rank != port->rank && !is_scalar))
        return error_set(err, "the plan takes %s with %d axes", quench_type_name(port->type), port->rank);
    input->shape = (QuenchTensor){.type = port->type, .rank = port->rank};
    for (int axis = 0; axis < port->rank; axis++) input->shape.dims[axis] = dims[axis];
    size_t total = 0, needed = quench_tensor_bytes(&input->shape);
    for (uint32_t i = 0; i < count; i++) {
        const void *data;
        uint64_t bytes;
        Placement place = preferred(instance);
        if (!triton_check(TRITONBACKEND_InputBuffer(handle, i, &data, &bytes, &place.memory, &place.gpu), err))
            return false;
        LIST_PUSH(arena, input->pieces, span_at(data, bytes, place));
        total += bytes;
    }
    return total == needed || error_set(err, "it has %zu bytes, and its shape needs %zu", total, needed);
}

static bool read_request(const Instance *instance, Arena *arena, Request *request, Error *err) {
    request->inputs = NEW_ARRAY(arena, Input, instance->input_count);
    request->wants = NEW_ARRAY(arena, bool, instance->output_count);
    uint32_t count;
    if (!triton_check(TRITONBACKEND_ResponseNew(&request->response, request->handle), err) ||
        !triton_check(TRITONBACKEND_RequestOutputCount(request->handle, &count), err))
        return false;
    for (int i = 0; i < instance->input_count; i++) {
        const QuenchPort *port = quench_plan_input(instance->plan, i);
        if (!read_input(instance, arena, request->handle, port, &request->inputs[i], err))
            return error_context(err, "input \"%s\"", port->name);
    }
    for (uint32_t i = 0; i < count; i++) {
        const char *name;
        if (!triton_check(TRITONBACKEND_RequestOutputName(request->handle, i, &name), err)) return false;
        for (int k = 0; k < instance->output_count; k++)
            request->wants[k] |= !strcmp(name, quench_plan_output(instance->plan, k)->name);
    }
    request->rows = instance->has_batch && instance->input_count ? request->inputs[0].shape.dims[0] : 1;
    return true;
}

static bool set_input(const RequestBatch *run, int index, Error *err) {
    Instance *instance = run->instance;
    const Input *first = &run->requests[0]->inputs[index];
    QuenchTensor tensor = first->shape;
    if (run->count > 1) tensor.dims[0] = run->rows;
    Region whole;
    if (run->count == 1 && first->pieces.count == 1 && plan_reaches(instance, first->pieces.items[0])) {
        whole = first->pieces.items[0];
    } else {
        if (!mover_reserve(&instance->mover, &instance->joined[index], quench_tensor_bytes(&tensor), err)) return false;
        whole = instance->joined[index];
        size_t at = 0;
        for (int i = 0; i < run->count; i++)
            LIST_EACH (piece, run->requests[i]->inputs[index].pieces) {
                if (!mover_copy(&instance->mover, span_part(whole, at, piece->bytes), *piece, err)) return false;
                at += piece->bytes;
            }
    }
    QuenchError error;
    tensor.data = whole.data;
    return quench_set_input(instance->context, index, &tensor, memory_of(whole), &error) ||
           runtime_failure(&error, err);
}

static bool add_output(const Instance *instance, Request *request, int index, const QuenchTensor *shape, Region *span,
                       Error *err) {
    TritonOutput *output;
    void *data = NULL;
    size_t bytes = quench_tensor_bytes(shape);
    Placement place = preferred(instance);
    const char *name = quench_plan_output(instance->plan, index)->name;
    const int64_t *dims = shape->rank ? shape->dims : &(int64_t){1};
    int type = triton_type(shape->type)->number;
    bool done =
        triton_check(TRITONBACKEND_ResponseOutput(request->response, &output, name, type, dims, MAX(shape->rank, 1)),
                     err) &&
        triton_check(TRITONBACKEND_OutputBuffer(output, &data, bytes, &place.memory, &place.gpu), err);
    *span = span_at(data, bytes, place);
    return done;
}

// A lone request's output is made before the run, if its shape is known then. *made is left empty otherwise.
static bool set_output(const RequestBatch *run, int index, Region *made, Error *err) {
    Instance *instance = run->instance;
    QuenchTensor shape;
    QuenchError error;
    if (run->count == 1 && run->requests[0]->wants[index]) {
        if (!quench_output_shape(instance->context, index, &shape, &error)) return runtime_failure(&error, err);
        if (is_settled(&shape) && quench_tensor_bytes(&shape) &&
            !add_output(instance, run->requests[0], index, &shape, made, err))
            return false;
    }
    void *data = plan_reaches(instance, *made) ? made->data : NULL;
    return quench_set_output(instance->context, index, data, made->bytes, memory_of(*made), &error) ||
           runtime_failure(&error, err);
}

static bool compute(RequestBatch *run, Region *made, Error *err) {
    Instance *instance = run->instance;
    for (int i = 0; i < instance->input_count; i++)
        if (!set_input(run, i, err)) return false;
    for (int i = 0; i < instance->output_count; i++)
        if (!set_output(run, i, &made[i], err)) return false;
    if (instance->device == QUENCH_CPU && !mover_wait(&instance->mover, err)) return false;
    QuenchError error;
    run->run_start = nanoseconds_now();
    bool done =
        quench_enqueue(instance->context, instance->mover.stream, &error) && quench_wait(instance->context, &error);
    run->run_end = nanoseconds_now();
    return done || runtime_failure(&error, err);
}

// Copies a request's rows of each output, which start at `first_row`, unless the plan has written them in place.
static bool deliver(const RequestBatch *run, Request *request, int64_t first_row, const Region *made, Error *err) {
    Instance *instance = run->instance;
    for (int i = 0; i < instance->output_count; i++) {
        Region to = made[i];
        if (!request->wants[i] || (to.data && plan_reaches(instance, to))) continue;
        QuenchTensor tensor;
        QuenchError error;
        if (!quench_get_output(instance->context, i, QUENCH_DEVICE, &tensor, &error))
            return runtime_failure(&error, err);
        Region from = {tensor.data, quench_tensor_bytes(&tensor), instance->device};
        if (run->count > 1) {
            size_t row_bytes = from.bytes / run->rows;
            from = span_part(from, first_row * row_bytes, request->rows * row_bytes);
            tensor.dims[0] = request->rows;
        }
        if ((!to.data && !add_output(instance, request, i, &tensor, &to, err)) ||
            !mover_copy(&instance->mover, to, from, err))
            return false;
    }
    return true;
}

// Takes the error, which is NULL for success.
static void answer(const RequestBatch *run, Request *request, TritonError *error) {
    triton_warn_of(TRITONBACKEND_ModelInstanceReportStatistics(
        run->instance->handle, request->handle, !error, run->start, run->run_start, run->run_end, nanoseconds_now()));
    if (request->response) triton_warn_of(TRITONBACKEND_ResponseSend(request->response, TRITON_LAST_RESPONSE, error));
    if (error) TRITONSERVER_ErrorDelete(error);
    triton_warn_of(TRITONBACKEND_RequestRelease(request->handle, TRITON_RELEASE_ALL));
    request->handle = NULL;
}

static void answer_all(const RequestBatch *run, const Region *made) {
    Error err;
    TritonError **errors = NEW_ARRAY(run->arena, TritonError *, run->count);
    int64_t first_row = 0;
    for (int i = 0; i < run->count; first_row += run->requests[i++]->rows)
        if (!deliver(run, run->requests[i], first_row, made, &err)) errors[i] = triton_error(TRITON_INTERNAL, &err);
    bool copied = mover_wait(&run->instance->mover, &err);
    triton_warn_of(TRITONBACKEND_ModelInstanceReportBatchStatistics(run->instance->handle, run->rows, run->start,
                                                                    run->run_start, run->run_end, nanoseconds_now()));
    for (int i = 0; i < run->count; i++)
        answer(run, run->requests[i], errors[i] || copied ? errors[i] : triton_error(TRITON_INTERNAL, &err));
}

// When a joined run fails, each of its requests runs alone, so that only the one at fault gets the error.
static void serve_run(RequestBatch *run) {
    Instance *instance = run->instance;
    Region *made = NEW_ARRAY(run->arena, Region, instance->output_count);
    Error err, ignored;
    if (compute(run, made, &err)) {
        answer_all(run, made);
        return;
    }
    quench_wait(instance->context, NULL); // what was queued may still use the requests' memory
    mover_wait(&instance->mover, &ignored);
    if (run->count == 1) answer(run, run->requests[0], triton_error(TRITON_INVALID_ARGUMENT, &err));
    for (int i = 0; run->count > 1 && i < run->count; i++)
        serve_run(
            &(RequestBatch){instance, run->arena, &run->requests[i], 1, run->requests[i]->rows, .start = run->start});
}

// Its rows are of the run's shape in every input, and each of its inputs has as many.
static bool has_rows_like(const Instance *instance, const Request *request, const Request *first) {
    for (int i = 0; i < instance->input_count; i++) {
        const QuenchTensor *shape = &request->inputs[i].shape;
        if (shape->dims[0] != request->rows ||
            memcmp(shape->dims + 1, first->inputs[i].shape.dims + 1, (shape->rank - 1) * sizeof *shape->dims) != 0)
            return false;
    }
    return request->rows > 0;
}

void instance_serve(Instance *instance, TritonRequest *const *handles, int count) {
    Arena arena = {0};
    Error err;
    Request *requests = NEW_ARRAY(&arena, Request, count);
    RequestBatch run = {instance, &arena, NEW_ARRAY(&arena, Request *, count), .start = nanoseconds_now()};
    for (int i = 0; i < count; i++) {
        requests[i].handle = handles[i];
        if (!read_request(instance, &arena, &requests[i], &err))
            answer(&run, &requests[i], triton_error(TRITON_INVALID_ARGUMENT, &err));
    }
    int64_t most_rows = instance->has_batch ? quench_plan_batch(instance->plan) : 0;
    for (Request *first = requests; first < requests + count; first++) {
        if (!first->handle) continue;
        run.requests[0] = first;
        run.count = 1;
        run.rows = first->rows;
        bool joins = most_rows && has_rows_like(instance, first, first);
        for (Request *next = first + 1; joins && next < requests + count; next++) {
            if (!next->handle || run.rows + next->rows > most_rows || !has_rows_like(instance, next, first)) continue;
            run.requests[run.count++] = next;
            run.rows += next->rows;
        }
        serve_run(&run);
    }
    arena_free(&arena);
}
