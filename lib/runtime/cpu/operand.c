// Describes strided operands, and copies them with a body made for the purpose.
#include "runtime/cpu/operand.h"

#include <string.h>

Strided strided_of(const Access *access, const int64_t *values) {
    Strided x = {access->buffer, access->type, access->shape.rank, &values[access->offset->id], {0}, {0}};
    for (int axis = 0; axis < x.rank; axis++) {
        x.extents[axis] = values[access->shape.dims[axis]->id];
        x.strides[axis] = x.extents[axis] == 1 ? 0 : values[access->strides[axis]->id];
    }
    return x;
}

char *strided_data(const Strided *x, const Run *run) {
    return (char *)run->buffers[x->buffer] + (x->offset ? *x->offset * dtype_bytes(x->type) : 0);
}

void strided_split(Strided *x, int axis, int64_t outer) {
    for (int later = x->rank++; later > axis; later--) {
        x->extents[later] = x->extents[later - 1];
        x->strides[later] = x->strides[later - 1];
    }
    x->extents[axis] = outer;
    x->extents[axis + 1] /= outer;
    x->strides[axis] *= x->extents[axis + 1];
}

void strided_move_last(Strided *x, int axis) {
    int64_t extent = x->extents[axis], stride = x->strides[axis];
    for (; axis < x->rank - 1; axis++) {
        x->extents[axis] = x->extents[axis + 1];
        x->strides[axis] = x->strides[axis + 1];
    }
    x->extents[axis] = extent;
    x->strides[axis] = stride;
}

int64_t strided_count(const Strided *x, int first_axis, int end_axis) {
    int64_t count = 1;
    for (int axis = first_axis; axis < end_axis; axis++) count *= x->extents[axis];
    return count;
}

int64_t strided_offset(const Strided *x, int first_axis, int end_axis, int64_t index) {
    int64_t offset = 0;
    for (int axis = end_axis - 1; axis >= first_axis && index; index /= x->extents[axis--])
        offset += index % x->extents[axis] * x->strides[axis];
    return offset;
}

// Sizes stop at one that no machine can allocate, so that they never wrap.
static int64_t capped_product(int64_t a, int64_t b) {
    const int64_t cap = (int64_t)1 << 56;
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) || product > cap ? cap : product;
}

size_t binder_reserve(Binder *binder, int64_t count, size_t item_bytes) {
    size_t place = binder->workspace_bytes;
    binder->workspace_bytes += ROUND_UP(capped_product(count, (int64_t)item_bytes), 64);
    return place;
}

static Body *bind_copy(Binder *binder, const Strided *from, const Strided *to) {
    Instruction body[] = {{DO_LOAD, from->type, .buffer = 0},
                          {DO_SCALAR, to->type, SCALAR_CAST, .operands = {0}},
                          {DO_STORE, to->type, .operands = {1}, .buffer = 1}};
    Offset offsets[COUNT_OF(body)] = {0};
    Nest nest = {.rank = from->rank, .body = body, .offsets = offsets, .count = COUNT_OF(body)};
    for (int axis = 0; axis < from->rank; axis++) {
        nest.extents[axis] = to->strides[axis] ? from->extents[axis] : MIN(from->extents[axis], 1);
        offsets[0].strides[axis] = from->strides[axis];
        offsets[2].strides[axis] = to->strides[axis];
    }
    return body_for_nest(binder->arena, &nest, binder->threads);
}

static int last_padded(const Strided *x, const Staging *staging) {
    int axis = x->rank - 1;
    while (axis >= 0 && staging->padded[axis] <= x->extents[axis]) axis--;
    return axis;
}

void operand_stage(Binder *binder, Operand *operand, const Staging *staging) {
    Strided from = operand->at, *to = &operand->at;
    int64_t count = 1, skipped = 0;
    *to = (Strided){IN_WORKSPACE, staging->type, from.rank, NULL, {0}, {0}};
    for (int axis = from.rank - 1; axis >= 0; axis--) {
        int64_t extent = MAX(from.extents[axis], staging->padded[axis]);
        bool repeats = !from.strides[axis] && !staging->padded[axis] && extent > 1 && axis < from.rank - 1;
        to->extents[axis] = from.extents[axis];
        to->strides[axis] = repeats ? 0 : count;
        skipped += capped_product(staging->before[axis], count);
        count = capped_product(count, repeats ? 1 : extent);
    }
    operand->source = from;
    operand->copy = bind_copy(binder, &from, to);
    operand->states = binder_reserve(binder, 1, body_workspace_bytes(operand->copy));
    operand->home = binder_reserve(binder, count + LANES, dtype_bytes(to->type));
    operand->origin = operand->home + skipped * dtype_bytes(to->type);
    operand->staging = *staging;
    operand->last_padded = last_padded(&from, staging);
}

void operand_require(Binder *binder, Operand *operand, const Staging *staging) {
    const Strided *x = &operand->at;
    bool contiguous = x->extents[x->rank - 1] <= 1 || x->strides[x->rank - 1] == 1;
    if (x->type != staging->type || !contiguous || last_padded(x, staging) >= 0 || staging->read_past_end)
        operand_stage(binder, operand, staging);
}

// Zeroes what lies before and after the operand along this axis, and along the later ones within it.
static void clear_padding(const Operand *operand, char *start, int axis) {
    const Strided *at = &operand->at;
    ptrdiff_t step = at->strides[axis] * dtype_bytes(at->type);
    int64_t first = operand->staging.before[axis], end = first + (step ? at->extents[axis] : 1),
            padded = operand->staging.padded[axis];
    if (first) memset(start, 0, first * step);
    if (padded > end) memset(start + end * step, 0, (padded - end) * step);
    for (int64_t i = first; axis < operand->last_padded && i < end; i++)
        clear_padding(operand, start + i * step, axis + 1);
}

void operand_prepare(const Operand *operand, const Run *run) {
    if (!operand->copy) return;
    if (operand->last_padded >= 0) clear_padding(operand, run->workspace + operand->home, 0);
    void *buffers[] = {strided_data(&operand->source, run), run->workspace + operand->origin};
    body_run(operand->copy, &(Run){buffers, run->workspace + operand->states, run->fault, .team = run->team});
}

const char *operand_data(const Operand *operand, const Run *run) {
    return operand->copy ? run->workspace + operand->origin : strided_data(&operand->at, run);
}
