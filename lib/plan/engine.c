// Opens an engine: finds what each step uses, and puts the weights on the device.
#include "plan/runtime.h"

#include "plan/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// More folded weights than this go to a file, which the system can page out.
enum { LARGEST_IN_MEMORY = 512 << 20 };

static void add_access(NeedsFinder *finder, const Access *access) {
    for (int axis = 0; axis < access->shape.rank; axis++) {
        needs_add(finder, access->shape.dims[axis]);
        needs_add(finder, access->strides[axis]);
    }
}

// All of a kernel's sizes but the terms of its offsets that mention no axis.
static void add_layout(NeedsFinder *finder, const Kernel *kernel) {
    for (int axis = 0; axis < kernel->space.rank; axis++) needs_add(finder, kernel->space.dims[axis]);
    for (int axis = 0; axis < MAX_SPATIAL; axis++) needs_add(finder, kernel->attributes.conv.before[axis]);
    for (int i = 0; i < kernel->operand_count; i++) add_access(finder, &kernel->operands[i]);
    add_access(finder, &kernel->result);
    LIST_EACH (instruction, kernel->body) {
        Dim offset = instruction->offset;
        needs_add(finder, instruction->stride);
        needs_add(finder, instruction->limit);
        if (offset && offset->axes && offset->kind != DIM_SUM) needs_add(finder, offset);
        for (int i = 0; offset && offset->kind == DIM_SUM && i < offset->count; i++)
            if (offset->operands[i]->axes) needs_add(finder, offset->operands[i]);
    }
}

static void find_step_uses(Engine *engine, NeedsFinder *finder, int *places, const Step *step, StepUses *uses) {
    const Program *program = engine->program;
    needs_begin(finder, &uses->needs);
    needs_add(finder, step->value);
    needs_add(finder, step->offset);
    if (step->kind != STEP_SEGMENT) return;
    uses->lifetimes = segment_lifetimes(&engine->arena, program, step, places);
    LIST_EACH (lifetime, uses->lifetimes) needs_add(finder, program->buffers.items[lifetime->buffer].bytes);
    const Kernel *kernels = &program->kernels.items[step->first];
    for (int i = 0; i < step->count; i++)
        if (engine->backend->rereads_offsets)
            add_layout(finder, &kernels[i]);
        else
            kernel_sizes(program, &kernels[i], needs_add, finder);
    uses->fixed_nodes = uses->needs.nodes.count;
    uses->fixed_symbols = uses->needs.symbols.count;
    for (int i = 0; engine->backend->rereads_offsets && i < step->count; i++)
        kernel_sizes(program, &kernels[i], needs_add, finder);
}

static unsigned data_dependent_axes(NeedsFinder *finder, const Port *output, const bool *from_inputs) {
    unsigned axes = 0;
    for (int axis = 0; axis < output->shape.rank; axis++) {
        Needs needs = {0};
        needs_begin(finder, &needs);
        needs_add(finder, output->shape.dims[axis]);
        LIST_EACH (symbol, needs.symbols) axes |= (unsigned)!from_inputs[*symbol] << axis;
    }
    return axes;
}

static void find_uses(Engine *engine, Arena *scratch) {
    const Program *program = engine->program;
    NeedsFinder finder = {&engine->arena, NEW_ARRAY(scratch, int, engine->dim_count), 0, NULL};
    int *places = NEW_ARRAY(scratch, int, program->buffers.count);
    engine->steps = NEW_ARRAY(&engine->arena, StepUses, program->steps.count);
    for (int i = 0; i < program->steps.count; i++)
        find_step_uses(engine, &finder, places, &program->steps.items[i], &engine->steps[i]);

    needs_begin(&finder, &engine->output_needs);
    LIST_EACH (output, program->outputs)
        for (int axis = 0; axis < output->shape.rank; axis++) needs_add(&finder, output->shape.dims[axis]);
    bool *from_inputs = NEW_ARRAY(scratch, bool, engine->symbol_count);
    LIST_EACH (input, program->inputs)
        for (const Dim *size = input->shape.dims; size < input->shape.dims + input->shape.rank; size++)
            if ((*size)->kind == DIM_SYMBOL) from_inputs[(*size)->value] = true;
    engine->data_dependent = NEW_ARRAY(&engine->arena, unsigned, program->outputs.count);
    for (int i = 0; i < program->outputs.count; i++)
        engine->data_dependent[i] = data_dependent_axes(&finder, &program->outputs.items[i], from_inputs);
}

typedef struct Upload {
    const WeightSource *source;
    void *queue;
    void *staging; // for a GPU: holds the largest weight that has no data
} Upload;

static bool upload_weight(const Engine *engine, const Upload *upload, const Buffer *weight, void *to, Error *err) {
    const Backend *backend = engine->backend;
    if (!weight->data &&
        !upload->source->write(upload->source->context, weight, backend->host_memory ? to : upload->staging, err))
        return false;
    return backend->host_memory || backend->copy(upload->queue, to, weight->data ? weight->data : upload->staging,
                                                 weight->bytes->value, COPY_TO_DEVICE, err);
}

// `wanted` flags the weights that need memory of the engine's own.
static bool upload_weights(Engine *engine, const Upload *upload, const bool *wanted, Error *err) {
    const Program *program = engine->program;
    char *next = engine->weight_memory ? engine->weight_memory : (char *)engine->weight_file.data;
    if (!engine->backend->begin(upload->queue, NULL, err)) return false;
    for (int i = 0; i < program->buffers.count; i++) {
        if (!wanted[i]) continue;
        if (!upload_weight(engine, upload, &program->buffers.items[i], next, err)) return false;
        engine->weights[i] = next;
        next += ROUND_UP(program->buffers.items[i].bytes->value, BUFFER_ALIGNMENT);
    }
    return engine->backend->wait(upload->queue, err);
}

static bool map_temporary(size_t bytes, Mapping *mapping, Error *err) {
    const char *folder = getenv("TMPDIR") ? getenv("TMPDIR") : "/var/tmp";
    int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    bool has_room = file >= 0 && !(errno = posix_fallocate(file, 0, (off_t)bytes));
    void *data = has_room ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (data != MAP_FAILED)
        *mapping = (Mapping){data, bytes};
    else
        error_errno(err, "cannot keep %zu bytes in %s", bytes, folder);
    if (file >= 0) close(file);
    return data != MAP_FAILED || error_hint(err, "set TMPDIR to a folder with more room");
}

static bool load_weights(Engine *engine, const WeightSource *source, Arena *scratch, Error *err) {
    const Program *program = engine->program;
    const Backend *backend = engine->backend;
    bool *wanted = program_used_buffers(scratch, program);
    size_t total = 0, largest = 0;
    engine->weights = NEW_ARRAY(&engine->arena, void *, program->buffers.count);
    for (int i = 0; i < program->buffers.count; i++) {
        const Buffer *buffer = &program->buffers.items[i];
        if (backend->host_memory) engine->weights[i] = (void *)buffer->data;
        wanted[i] &= buffer->kind == BUFFER_WEIGHT && !engine->weights[i];
        if (!wanted[i]) continue;
        total += ROUND_UP(MIN(buffer->bytes->value, LARGEST_BUFFER), BUFFER_ALIGNMENT);
        if (!buffer->data && !backend->host_memory) largest = MAX(largest, (size_t)buffer->bytes->value);
    }
    bool in_file = backend->host_memory && total > LARGEST_IN_MEMORY;
    if (in_file ? !map_temporary(total, &engine->weight_file, err)
                : !(engine->weight_memory = backend->allocate(engine->device, MAX(total, 1), err)))
        return error_context(err, "the weights");
    Upload upload = {source, backend->queue_open(engine->device, err), cpu_backend.allocate(NULL, largest, err)};
    bool done = upload.queue && upload.staging && upload_weights(engine, &upload, wanted, err);
    if (upload.queue) backend->queue_close(upload.queue);
    cpu_backend.release(NULL, upload.staging);
    return done;
}

Engine *engine_open(const Program *program, int device, const WeightSource *source, Error *err) {
    Arena arena = {0}, scratch = {0};
    Engine *engine = NEW(&arena, Engine);
    *engine = (Engine){arena,
                       program,
                       program->sm ? &cuda_backend : &cpu_backend,
                       program->sm ? MAX(device, 0) : DEVICE_CPU,
                       .dim_count = program->dims->nodes.count,
                       .symbol_count = program->dims->symbols.count};
    engine->device = engine->backend->open(program, engine->device_number, err);
    bool loaded = engine->device && load_weights(engine, source, &scratch, err);
    if (loaded) find_uses(engine, &scratch);
    arena_free(&scratch);
    if (loaded) return engine;
    engine_close(engine);
    return NULL;
}

void engine_close(Engine *engine) {
    if (!engine) return;
    if (engine->weight_memory) engine->backend->release(engine->device, engine->weight_memory);
    file_unmap(&engine->weight_file);
    if (engine->device) engine->backend->close(engine->device);
    Arena arena = engine->arena;
    arena_free(&arena);
}

const Program *engine_program(const Engine *engine) { return engine->program; }
int engine_device(const Engine *engine) { return engine->device_number; }
const char *engine_device_name(const Engine *engine) { return engine->backend->name(engine->device); }
