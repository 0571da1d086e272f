// Rewrites a kernel's addresses for one slice, and finds which buffers the slices share.
#include "cuda/tactics/general/slice.h"
#include "cuda/emit/contraction.h"
#include "cuda/emit/emitter.h"

typedef struct Slicer {
    Site *site;
    Slice *slice;
    Dim count, block;
    Dim start; // of the block's slice, along the first axis
    const int *resident;
} Slicer;

int64_t fixed_share(Dim whole, Dim count) {
    int64_t share = dim_typical(count) > 0 ? dim_typical(whole) / dim_typical(count) : 0;
    return dim_muli(count, share) == whole ? share : 0;
}

// Records a use of the elements at `offset`, and gives what to subtract from it.
static Dim note_use(const Slicer *s, int buffer, DType type, Dim offset, bool written, bool gathered) {
    const Buffer *whole = &s->site->program->buffers.items[buffer];
    int64_t bytes = fixed_share(whole->bytes, s->count), part = bytes / dtype_bytes(type);
    Dim base = dim_muli(s->block, part), within = dim_sub(offset, base);
    bool local =
        dim_is(s->count, 1) || (!gathered && bytes % dtype_bytes(type) == 0 && within->low >= 0 && within->high < part);
    LIST_PUSH(s->site->arena, s->slice->uses, (SliceUse){buffer, written, local});
    bool moved = s->resident && s->resident[buffer] >= 0 && whole->kind != BUFFER_WEIGHT;
    return moved ? base : site_int(s->site, 0);
}

// The first axis of the space is also that of each operand, but for the weights of a convolution or a plain product.
static bool follows_first_axis(const Kernel *kernel, int operand) {
    return operand == 0 || kernel->op == OP_ATTENTION || (kernel->op == OP_MATMUL && kernel->space.rank > 2);
}

static bool slice_operand(const Slicer *s, int operand) {
    Kernel *kernel = &s->slice->kernel;
    Access *access = &kernel->operands[operand];
    if (access->buffer < 0) return true;
    if (follows_first_axis(kernel, operand) && !dim_is(access->shape.dims[0], 1)) {
        access->shape.dims[0] = kernel->space.dims[0];
        access->offset = dim_add(access->offset, dim_mul(s->start, access->strides[0]));
    }
    Dim axes[MAX_RANK];
    shape_axes(&access->shape, axes);
    access->offset = dim_sub(
        access->offset, note_use(s, access->buffer, access->type, access_place(access, axes).offset, false, false));
    return shape_is_static(&access->shape);
}

static void slice_body(const Slicer *s) {
    Kernel *kernel = &s->slice->kernel;
    Dim axes[MAX_RANK] = {dim_add(s->start, dim_axis(0, kernel->space.dims[0]))};
    kernel->body.items = arena_copy(s->site->arena, kernel->body.items, kernel->body.count * sizeof(Instruction));
    LIST_EACH (instruction, kernel->body) {
        if (instruction->offset) instruction->offset = dim_substitute(instruction->offset, axes);
        if (!instruction_touches_memory(instruction)) continue;
        Dim base = note_use(s, instruction->buffer, instruction->type, instruction->offset,
                            instruction->kind == DO_STORE, instruction->limit != NULL);
        instruction->offset = dim_sub(instruction->offset, base);
    }
}

// A store that the first axis does not move would be made by every block.
static bool is_divisible(const Kernel *kernel) {
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE && !(instruction->offset->axes & 1)) return false;
    return !(kernel->reduced & 1);
}

Slice *slice_kernel(Site *site, const Kernel *kernel, Dim count, const int *resident) {
    bool has_body = kernel->op == OP_POINTWISE || kernel->op == OP_REDUCE || op_takes_epilogue(kernel->op);
    if (!has_body || kernel->live_rows || kernel_counts(kernel) || kernel->masks || kernel->space.rank > AXIS_PASS)
        return NULL;
    int64_t share = fixed_share(kernel->space.dims[0], count);
    if (!share || (!dim_is(count, 1) && !is_divisible(kernel))) return NULL;
    Slice *slice = NEW(site->arena, Slice);
    slice->kernel = *with_dense_weights(site, kernel);
    slice->kernel.operands[1].constant = NULL;
    slice->kernel.space.dims[0] = site_int(site, share);
    if (!shape_is_static(&slice->kernel.space)) return NULL;
    Dim block = dim_axis(AXIS_BLOCK, count);
    Slicer slicer = {site, slice, count, block, dim_muli(block, share), resident};
    for (int operand = 0; operand < kernel->operand_count; operand++)
        if (!slice_operand(&slicer, operand)) return NULL;
    slice_body(&slicer);
    return slice;
}
