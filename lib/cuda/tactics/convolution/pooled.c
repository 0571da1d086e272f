// Recognises a max pool after a convolution, and joins their bodies into one over the largest sums.
#include "cuda/tactics/convolution/pooled.h"

#include "compile/pass.h"
#include "cuda/emit/emitter.h"

// The axes of a pool's space. That of the images is absent when there is one image.
typedef enum PoolAxis { CHANNEL, AT_X, AT_Y, IMAGE, TAP_X, TAP_Y } PoolAxis;

// The axis's number in the space, or -1. The kept axes and the reduced ones may be interleaved.
static int axis_number(const Kernel *pool, PoolAxis which) {
    int skip = which >= TAP_X ? (int)which - TAP_X : (int)which, axis = pool->space.rank - 1;
    while (axis >= 0 && ((pool->reduced >> axis & 1) != (which >= TAP_X) || skip-- > 0)) axis--;
    return axis;
}

static Dim pool_size(const Kernel *pool, PoolAxis which) {
    int axis = axis_number(pool, which);
    return axis < 0 ? dim_int(pool->space.dims[0]->pool, 1) : pool->space.dims[axis];
}

static Dim pool_axis(const Kernel *pool, PoolAxis which) {
    return dim_axis(axis_number(pool, which), pool_size(pool, which));
}

static Dim window_offset(const Product *conv, const Kernel *pool, int before) {
    const BodyTensor *stored = &conv->body.stores.items[0];
    Dim pixel = pool_axis(pool, IMAGE), zero = dim_int(pixel->pool, 0);
    for (int i = 1; i >= 0; i--) {
        Dim size = conv->axes[i].output;
        Dim at = dim_addi(dim_add(dim_muli(pool_axis(pool, AT_X + i), 2), pool_axis(pool, TAP_X + i)), -before);
        pixel = dim_add(dim_mul(pixel, size), before < 0 ? dim_addi(at, -1) : dim_clamp(at, zero, dim_addi(size, -1)));
    }
    return dim_add(dim_add(stored->offset, dim_mul(pixel, stored->row_stride)), pool_axis(pool, CHANNEL));
}

// Finds the pool's load of the windows. A padding of -1 stands for none and no clamp.
static int find_windows(const Product *conv, const Kernel *pool, Pooled *pooled) {
    if (pool->op != OP_REDUCE || pool->space.rank > TAP_Y + 1 || __builtin_popcount(pool->reduced) != 2) return -1;
    Dim taps = pool_size(pool, TAP_X);
    if (taps != pool_size(pool, TAP_Y) || !(dim_is(taps, 2) || dim_is(taps, 3)) || axis_number(pool, AT_Y) < 0 ||
        pool_size(pool, IMAGE) != conv->images || pool_size(pool, CHANNEL) != conv->columns)
        return -1;
    for (int at = 0; at < pool->body.count; at++)
        for (int before = -1; before <= 1; before++) {
            const Instruction *load = &pool->body.items[at];
            *pooled = (Pooled){.taps = (int)taps->value, .before = MAX(before, 0)};
            if (load->kind == DO_LOAD && load->buffer == conv->body.stores.items[0].buffer &&
                load->type == conv->body.stores.items[0].type && load->offset == window_offset(conv, pool, before))
                return at;
        }
    return -1;
}

static bool is_positive(Site *site, const Instruction *factor) {
    double low, high;
    if (factor->kind == DO_NUMBER) return number_real(factor->type, factor->number) > 0;
    Value *constant = factor->kind == DO_LOAD ? site->program->buffers.items[factor->buffer].constant : NULL;
    return constant && fixed_range(site->graph, constant, &low, &high) && low > 0;
}

static bool is_per_channel(const Kernel *kernel, int at) {
    return !(kernel->body.items[at].axes & ~(1U << (kernel->space.rank - 1)));
}

// Whether the instruction is the anchor, or grows with it and otherwise depends on the channel alone.
static bool is_monotonic(Site *site, const Kernel *kernel, int at) {
    const Instruction *step = &kernel->body.items[at];
    if (step->kind != DO_SCALAR) return step->kind == DO_ANCHOR;
    int free = instruction_arity(step) == 2 && is_per_channel(kernel, step->operands[0]), other = step->operands[!free];
    if (instruction_arity(step) == 2 && !is_per_channel(kernel, other)) return false;
    bool keeps_order;
    switch (step->scalar) {
    case SCALAR_CAST: keeps_order = dtype_is_float(step->type) && dtype_bytes(step->type) > 1; break;
    case SCALAR_SATURATE:
    case SCALAR_ROUND:
    case SCALAR_ADD:
    case SCALAR_MIN:
    case SCALAR_MAX: keeps_order = true; break;
    case SCALAR_SUB: keeps_order = free == 0; break;
    case SCALAR_MUL: keeps_order = dtype_is_float(step->type) && is_positive(site, &kernel->body.items[other]); break;
    default: keeps_order = false;
    }
    return keeps_order && is_monotonic(site, kernel, step->operands[free]);
}

// Appends an instruction of another body, whose axes become `axes` and whose instructions are now at `places`.
static int append(Site *site, Kernel *to, Instruction instruction, const Dim *axes, const int *places) {
    if (instruction.offset) instruction.offset = dim_substitute(instruction.offset, axes);
    instruction.axes = instruction.offset ? instruction.offset->axes : 0;
    for (int i = 0; i < instruction_arity(&instruction); i++) {
        instruction.operands[i] = places[instruction.operands[i]];
        instruction.axes |= to->body.items[instruction.operands[i]].axes;
    }
    if (instruction.kind == DO_ANCHOR) instruction.axes = (1U << to->space.rank) - 1;
    LIST_PUSH(site->arena, to->body, instruction);
    return to->body.count - 1;
}

// Appends the convolution's body without its store, and returns the value that it stores, or -1.
static int append_conv(Site *site, Kernel *to, const Kernel *conv) {
    Dim axes[MAX_RANK], zero = site_int(site, 0);
    shape_axes(&to->space, axes);
    int *places = NEW_ARRAY(site->arena, int, conv->body.count), stored = -1;
    for (int at = 0; at < conv->body.count; at++) {
        const Instruction *instruction = &conv->body.items[at];
        if (instruction->kind == DO_STORE)
            stored = places[instruction->operands[0]];
        else if (instruction->offset && !is_per_channel(conv, at))
            return -1;
        else
            places[at] = append(site, to, *instruction, (Dim[MAX_RANK]){zero, zero, zero, axes[3]}, places);
    }
    return stored;
}

// Appends the pool's body, with `stored` for its windows and nothing for its one reduction.
static bool append_pool(Site *site, Kernel *to, const Kernel *pool, int windows, int stored) {
    Dim own[MAX_RANK], axes[MAX_RANK];
    shape_axes(&to->space, own);
    for (PoolAxis which = CHANNEL; which <= TAP_Y; which++)
        if (axis_number(pool, which) >= 0)
            axes[axis_number(pool, which)] = which <= IMAGE ? own[IMAGE - which] : site_int(site, 0);
    int *places = NEW_ARRAY(site->arena, int, pool->body.count), reduction = -1;
    for (int at = 0; at < pool->body.count; at++) {
        const Instruction *instruction = &pool->body.items[at];
        bool in_window = instruction->axes & pool->reduced;
        if (at == windows)
            places[at] = stored;
        else if (instruction->kind == DO_REDUCE) {
            places[at] = places[instruction->operands[0]];
            if (reduction >= 0 || instruction->scalar != SCALAR_MAX || !is_monotonic(site, to, places[at]))
                return false;
            reduction = at;
        } else if (in_window && (instruction->kind != DO_SCALAR || reduction >= 0))
            return false;
        else if (instruction->kind == DO_LOAD && instruction->buffer == pool->body.items[windows].buffer)
            return false;
        else
            places[at] = append(site, to, *instruction, axes, places);
    }
    return reduction >= 0;
}

bool pooled_describe(Site *site, const Product *conv, const Kernel *pool, Pooled *pooled) {
    if (conv->body.stores.count != 1 || !conv->body.stores.items[0].offset ||
        !site_encloses(site, (int)(pool - site->kernel) + 1, conv->body.stores.items[0].buffer))
        return false;
    int windows = find_windows(conv, pool, pooled);
    if (windows < 0) return false;
    Kernel *joined = &pooled->kernel;
    *joined = *conv->kernel;
    joined->body.items = NULL;
    joined->body.count = joined->body.capacity = 0;
    joined->space = SHAPE(conv->images, pool_size(pool, AT_Y), pool_size(pool, AT_X), conv->columns);
    joined->approximate &= pool->approximate;
    int stored = append_conv(site, joined, conv->kernel);
    return stored >= 0 && append_pool(site, joined, pool, windows, stored);
}
