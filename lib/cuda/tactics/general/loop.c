// Makes a counted loop one launch, or else runs of passes that are each one CUDA graph.
#include "cuda/tactics/general/loop.h"
#include "cuda/emit/emitter.h"
#include "cuda/tactics/general/bundle.h"

#include <string.h>

#define LOOP_NAME "loop of "

enum { GRAPH_KERNELS = 256 }; // beside which starting a graph costs little

// The steps of such a loop, around its body at 0:
//     -2  counter = 0      -1  leave unless counter < trips      0  the body      1..  copy the carried values
//     then: counter += 1, a test that always goes on, and a jump back to -1
typedef struct CountedLoop {
    Dim counter, trips;
    Step *copies, *increment;
} CountedLoop;

static bool mentions(Dim a, Dim counter) {
    return dim_mentions_symbol(a, (int)counter->value, (int)counter->value + 1);
}

static bool find_loop(Program *program, int body, CountedLoop *loop) {
    Step *steps = program->steps.items, *end = steps + program->steps.count;
    if (body < 2 || steps[body - 2].kind != STEP_SET || !dim_is(steps[body - 2].value, 0) ||
        steps[body - 1].kind != STEP_JUMP)
        return false;
    Dim counter = program->dims->symbols.items[steps[body - 2].first].dim;
    *loop = (CountedLoop){counter, dim_add(steps[body - 1].value, counter), &steps[body + 1], &steps[body + 1]};
    for (; loop->increment < end && loop->increment->kind == STEP_COPY; loop->increment++)
        if (!dim_is(loop->increment->offset, 0) || mentions(loop->increment->value, counter)) return false;
    const Step *tail = loop->increment;
    return end - tail >= 3 && !mentions(loop->trips, counter) && tail[0].kind == STEP_SET &&
           tail[0].first == counter->value && tail[0].value == dim_addi(counter, 1) && tail[1].kind == STEP_JUMP &&
           tail[1].value->low > 0 && tail[2].kind == STEP_JUMP && tail[2].first == body - 1 && dim_is(tail[2].value, 0);
}

// The same number, over AXIS_PASS in place of the counter.
static Dim by_pass(const CountedLoop *loop, Dim a) {
    if (!a || !mentions(a, loop->counter)) return a;
    if (a == loop->counter) return dim_axis(AXIS_PASS, loop->trips);
    Dim total = dim_int(a->pool, a->kind == DIM_PRODUCT ? 1 : a->value);
    if (a->kind != DIM_SUM && a->kind != DIM_PRODUCT)
        return (a->kind == DIM_DIV   ? dim_div
                : a->kind == DIM_MIN ? dim_min
                                     : dim_max)(by_pass(loop, a->operands[0]), by_pass(loop, a->operands[1]));
    for (int i = 0; i < a->count; i++) {
        Dim operand = by_pass(loop, a->operands[i]);
        total = a->kind == DIM_SUM ? dim_add(total, dim_muli(operand, a->coefficients[i])) : dim_mul(total, operand);
    }
    return total;
}

static void restate(Site *site, const CountedLoop *loop, Kernel *kernel) {
    kernel->body.items = arena_copy(site->arena, kernel->body.items, kernel->body.count * sizeof(Instruction));
    LIST_EACH (instruction, kernel->body) {
        instruction->offset = by_pass(loop, instruction->offset);
        instruction->stride = by_pass(loop, instruction->stride);
        instruction->limit = by_pass(loop, instruction->limit);
    }
    for (Access *operand = kernel->operands; operand < kernel->operands + kernel->operand_count; operand++) {
        operand->offset = by_pass(loop, operand->offset);
        for (int axis = 0; axis < operand->shape.rank; axis++)
            operand->strides[axis] = by_pass(loop, operand->strides[axis]);
    }
}

static Kernel copy_kernel(Site *site, Dim bytes, int from, int to) {
    Kernel kernel = {.op = OP_POINTWISE, .space = {1, {bytes}}};
    Instruction move = {.kind = DO_LOAD, .type = TYPE_U8, .buffer = from, .offset = dim_axis(0, bytes)};
    LIST_PUSH(site->arena, kernel.body, move);
    move.kind = DO_STORE;
    move.buffer = to;
    LIST_PUSH(site->arena, kernel.body, move);
    return kernel;
}

// Puts a new scratch buffer in the place of one that the kernels use.
static int stand_in(Program *program, Kernel *kernels, int count, int buffer) {
    int added = program->buffers.count;
    Buffer scratch = {.kind = BUFFER_SCRATCH, .bytes = program->buffers.items[buffer].bytes};
    LIST_PUSH(program->arena, program->buffers, scratch);
    for (Kernel *kernel = kernels; kernel < kernels + count; kernel++) {
        for (int i = 0; i < kernel->operand_count; i++)
            if (kernel->operands[i].buffer == buffer) kernel->operands[i].buffer = added;
        LIST_EACH (instruction, kernel->body)
            if (instruction_touches_memory(instruction) && instruction->buffer == buffer) instruction->buffer = added;
    }
    return added;
}

// What the loop carries is copied in before it and out after it, so that it can stay in shared memory in between.
static Stages loop_stages(Site *site, const CountedLoop *loop) {
    int span = site->following + 1, carried = (int)(loop->increment - loop->copies), count = span + 3 * carried;
    Kernel *kernels = NEW_ARRAY(site->arena, Kernel, count), *body = kernels + carried;
    Stages stages = {kernels, count, .passes = loop->trips, .outside = carried,
                     .first_private = site->program->buffers.count};
    for (int i = 0; i < span; i++) {
        body[i] = site->kernel[i];
        restate(site, loop, &body[i]);
    }
    for (int i = 0; i < carried; i++) {
        const Step *copy = &loop->copies[i];
        int now = stand_in(site->program, body, span, copy->target),
            next = stand_in(site->program, body, span, copy->buffer);
        kernels[i] = copy_kernel(site, copy->value, copy->target, now);
        body[span + i] = copy_kernel(site, copy->value, next, now);
        body[span + carried + i] = copy_kernel(site, copy->value, now, copy->target);
    }
    return stages;
}

// A pass makes a stacked result's size that of all the passes so far, unless the size is fixed beforehand.
static bool has_fixed_sizes(const Program *program, const CountedLoop *loop, const Kernel *kernel) {
    for (int axis = 0; axis < kernel->space.rank; axis++)
        if (mentions(kernel->space.dims[axis], loop->counter)) return false;
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE && mentions(program->buffers.items[instruction->buffer].bytes, loop->counter))
            return false;
    return kernel->body.count || !mentions(program->buffers.items[kernel->result.buffer].bytes, loop->counter);
}

static bool absorb(Site *site, const CountedLoop *loop, double microseconds) {
    int span = site->following + 1;
    for (int i = 0; i < span; i++)
        if (site->kernel[i].body.count == 0) return false;
    if (site->target->sm < 80 || span + 3 * (loop->increment - loop->copies) > MOST_STAGES) return false;
    Stages stages = loop_stages(site, loop);
    if (!(bundle_best_slices(site, &stages) < microseconds)) return false;
    site->variant->name = arena_printf(site->program->arena, LOOP_NAME "%d kernels in %lld slices", span,
                                       (long long)dim_typical(stages.slices));
    site->span = site->variant->span = span;
    bundle_emit(site, &stages);
    LIST_EACH (argument, site->variant->launches.items[0].arguments) {
        if (!argument_names_buffer(argument)) continue;
        argument->written |= argument->buffer >= stages.first_private &&
                             site->program->buffers.items[argument->buffer].kind == BUFFER_SCRATCH;
        for (const Step *copy = loop->copies; copy < loop->increment; copy++)
            argument->written |= argument->buffer == copy->target;
    }
    for (Step *done = loop->copies; done <= loop->increment; done++)
        *done = (Step){.kind = STEP_SET, .first = (int)loop->counter->value, .value = loop->trips};
    return true;
}

static bool body_reads(const Site *site, int buffer) {
    for (int i = 0; i <= site->following; i++)
        if (kernel_read_count(&site->kernel[i], buffer)) return true;
    return false;
}

// After an even number of passes, a value whose buffers trade places is already where the next pass reads it.
static Repeat repeat_passes(Site *site, const CountedLoop *loop) {
    const Buffer *buffers = site->program->buffers.items;
    int most = MIN(MAX(GRAPH_KERNELS / (site->following + 1) / 2 * 2, 2), MOST_PASSES);
    Repeat repeat = {.passes = dim_min(dim_sub(loop->trips, loop->counter), site_int(site, most)),
                     .counter = loop->counter};
    for (const Step *copy = loop->copies; copy < loop->increment; copy++)
        if (buffers[copy->buffer].bytes != buffers[copy->target].bytes) return (Repeat){0};
    for (Step *copy = loop->copies; copy < loop->increment; copy++) {
        if (!body_reads(site, copy->target)) continue;
        LIST_PUSH(site->program->arena, repeat.carried, (Carried){copy->target, copy->buffer});
        copy->value = dim_mul(copy->value, dim_mod(repeat.passes, site_int(site, 2)));
    }
    loop->increment->value = dim_add(loop->counter, repeat.passes);
    return repeat;
}

KernelCode *loop_take_over(Site *site, int step, double microseconds) {
    CountedLoop loop;
    if (!find_loop(site->program, step, &loop)) return NULL;
    for (int i = 0; i <= site->following; i++)
        if (!has_fixed_sizes(site->program, &loop, &site->kernel[i])) return NULL;
    KernelCode *code = NEW(site->program->arena, KernelCode);
    if (absorb(site, &loop, microseconds))
        LIST_PUSH(site->program->arena, code->variants, *site->variant);
    else
        code->repeat = repeat_passes(site, &loop);
    return code;
}

bool loop_is_one_launch(const KernelCode *code) {
    return code->variants.count && !strncmp(code->variants.items[0].name, LOOP_NAME, strlen(LOOP_NAME));
}
