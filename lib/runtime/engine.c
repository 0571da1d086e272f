// Opens an engine, and finds what each of its steps uses.
#include "runtime/runtime.h"

#include "base/attempt.h"
#include "program/schema.h"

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
    LIST_EACH (lifetime, uses->lifetimes) {
        needs_add(finder, program->buffers.items[lifetime->buffer].bytes);
        engine->use_ends[lifetime->buffer] = MAX(engine->use_ends[lifetime->buffer], lifetime->last + 1);
    }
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
    engine->use_ends = NEW_ARRAY(&engine->arena, int, program->buffers.count);
    for (int i = 0; i < program->steps.count; i++)
        find_step_uses(engine, &finder, places, &program->steps.items[i], &engine->steps[i]);

    needs_begin(&finder, &engine->output_needs);
    LIST_EACH (output, program->outputs)
        for (int axis = 0; axis < output->shape.rank; axis++) needs_add(&finder, output->shape.dims[axis]);
    LIST_EACH (state, program->states)
        for (int axis = 0; axis < state->after.shape.rank; axis++) needs_add(&finder, state->after.shape.dims[axis]);
    bool *from_inputs = NEW_ARRAY(scratch, bool, engine->symbol_count);
    LIST_EACH (input, program->inputs)
        for (const Dim *size = input->shape.dims; size < input->shape.dims + input->shape.rank; size++)
            if ((*size)->kind == DIM_SYMBOL) from_inputs[(*size)->value] = true;
    LIST_EACH (state, program->states)
        for (const Dim *size = state->before.shape.dims; size < state->before.shape.dims + state->before.shape.rank;
             size++)
            if ((*size)->kind == DIM_SYMBOL) from_inputs[(*size)->value] = true;
    engine->data_dependent = NEW_ARRAY(&engine->arena, unsigned, program->outputs.count);
    for (int i = 0; i < program->outputs.count; i++)
        engine->data_dependent[i] = data_dependent_axes(&finder, &program->outputs.items[i], from_inputs);
}

static bool survey(void *engine, Error *err) {
    Arena scratch;
    (void)err;
    temporary_open(&scratch, &((Engine *)engine)->arena);
    find_uses(engine, &scratch);
    temporary_close(&scratch);
    return true;
}

Engine *engine_open(const Program *program, int device, const WeightSource *source, Error *err) {
    Arena arena = {0};
    Engine *engine = arena_try_alloc(&arena, sizeof *engine, err);
    if (!engine) return NULL;
    *engine = (Engine){arena,
                       program,
                       program->sm ? &cuda_backend : &cpu_backend,
                       program->sm ? MAX(device, 0) : DEVICE_CPU,
                       .dim_count = program->dims->nodes.count,
                       .symbol_count = program->dims->symbols.count};
    engine->device = engine->backend->open(program, engine->device_number, err);
    if (engine->device && engine_load_weights(engine, source, err) && attempt(&engine->arena, survey, engine, err))
        return engine;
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
