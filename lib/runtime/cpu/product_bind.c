// Works out a product's addresses, operands and tasks.
#include "runtime/cpu/product.h"

#include <math.h>

// Taps that lie side by side then fill the steps that a few 8-bit channels would leave mostly empty.
bool conv_joins_taps(const Kernel *kernel) {
    const Conv *conv = &kernel->attributes.conv;
    const Shape *shape = &kernel->operands[1].shape;
    return kernel->op == OP_CONV && conv->groups == 1 && conv->dilation[shape->rank - 3] == 1 &&
           conv->spread[shape->rank - 3] == 1 &&
           shape->dims[shape->rank - 1]->value % elements_per_step(kernel->operands[1].type) != 0;
}

static void choose_arithmetic(CpuProduct *product, const Kernel *kernel) {
    const DTypeInfo *first = dtype_info(kernel->operands[0].type), *second = dtype_info(kernel->operands[1].type);
    product->arithmetic = (Arithmetic)first->class;
    if (elements_per_step(kernel->operands[0].type) == 1) return;
    product->arithmetic = second->is_signed ? SIGNED_BYTES : UNSIGNED_BYTES;
    product->flip = first->is_signed == second->is_signed && !product->simd->widens_rows ? 0x80808080 : 0;
}

static Phase *phase_numbered(Arena *arena, CpuProduct *product, int64_t number) {
    LIST_EACH (phase, product->phases)
        if (phase->number == number) return phase;
    LIST_PUSH(arena, product->phases, (Phase){.number = number});
    return &product->phases.items[product->phases.count - 1];
}

// Lengthens a stretch by the next, if that goes on from it. Taps of one step each are spaced as they like.
static bool join_stretch(Stretch *last, const Stretch *next, ptrdiff_t panel_step) {
    ptrdiff_t row_step = last->steps == 1 ? next->row_offset - last->row_offset : last->row_step;
    if (last->steps + next->steps > CHUNK_STEPS || (next->steps > 1 && row_step != next->row_step) ||
        last->row_offset + last->steps * row_step != next->row_offset ||
        last->panel_offset + last->steps * panel_step != next->panel_offset)
        return false;
    last->row_step = row_step;
    last->steps += next->steps;
    return true;
}

// Adds a tap's steps, cut to fit a chunk.
static void add_tap(Arena *arena, CpuProduct *product, int64_t phase_number, ptrdiff_t row_offset, int64_t tap) {
    Phase *phase = phase_numbered(arena, product, phase_number);
    const Panels *panels = &product->panels;
    ptrdiff_t panel_step = panels->step_bytes,
              row_step = (ptrdiff_t)dtype_bytes(product->first.at.type) * (product->arithmetic >= SIGNED_BYTES ? 4 : 1);
    for (int64_t step = 0; step < panels->steps; step += CHUNK_STEPS) {
        Stretch next = {row_offset + step * row_step, (tap * panels->steps + step) * panel_step, row_step,
                        (int)MIN(CHUNK_STEPS, panels->steps - step)};
        if (!phase->stretches.count ||
            !join_stretch(&phase->stretches.items[phase->stretches.count - 1], &next, panel_step))
            LIST_PUSH(arena, phase->stretches, next);
    }
}

// A last step of fewer than four elements reads on into the next row, and multiplies that by the panels' zeros.
static Staging staging_for(const CpuProduct *product) {
    const Strided *first = &product->first.at;
    int per_step = elements_per_step(first->type);
    return (Staging){.type = per_step > 1 && product->simd->widens_rows ? TYPE_I16 : multiplied_type(first->type),
                     .read_past_end = first->extents[first->rank - 1] % per_step != 0};
}

// The trailing batch axes along which the second operand repeats count as rows.
static void bind_matmul(Binder *binder, CpuProduct *product, const Kernel *kernel) {
    Strided *a = &product->first.at, b = strided_of(&kernel->operands[1], binder->values);
    Staging staging = staging_for(product);
    operand_require(binder, &product->first, &staging);
    int batch_rank = b.rank - 2, shared = batch_rank;
    while (shared > 0 && !b.strides[shared - 1]) b.extents[--shared] = 1;
    product->batches = strided_count(a, 0, shared);
    product->rows = strided_count(a, shared, a->rank - 1);
    product->panels = panels_bind(binder, &b, batch_rank, kernel->operands[1].packed, product->rows <= FEW_ROWS);
    product->columns = b.extents[batch_rank];
    product->axis_count = a->rank - 1;
    for (int axis = 0; axis < product->axis_count; axis++)
        product->axes[axis] = (RowAxis){a->extents[axis], 1, 0, 1, a->strides[axis] * dtype_bytes(a->type)};
    add_tap(binder->arena, product, 0, 0, 0);
}

// The input gains real zeros wherever a tap falls outside it, so that no inner loop tests for edges.
static void pad_input(Binder *binder, CpuProduct *product, const Conv *conv, const Strided *weights, Staging *staging) {
    for (int axis = 1; axis < product->axis_count; axis++) {
        const RowAxis *rows = &product->axes[axis];
        int64_t reach = (rows->extent - 1) * rows->step + (weights->extents[axis] - 1) * conv->dilation[axis - 1];
        int64_t end = rounded_down(reach + rows->shift, rows->spread) + 1;
        staging->before[axis] = MAX(0, rounded_down(-rows->shift, rows->spread));
        staging->padded[axis] = staging->before[axis] + MAX(end, product->first.at.extents[axis]);
    }
    operand_require(binder, &product->first, staging);
    const Strided *x = &product->first.at;
    for (int axis = 0; axis < product->axis_count; axis++)
        product->axes[axis].stride = x->strides[axis] * dtype_bytes(x->type);
}

// A tap's offset from a row's address, and the phase of the rows that use it.
static ptrdiff_t locate_tap(const CpuProduct *product, const Conv *conv, const Strided *weights, int64_t tap,
                            int64_t *phase) {
    ptrdiff_t offset = 0;
    *phase = 0;
    for (int axis = product->axis_count - 1; axis > 0; tap /= weights->extents[axis--]) {
        const RowAxis *rows = &product->axes[axis];
        int64_t distance = tap % weights->extents[axis] * conv->dilation[axis - 1],
                whole = CEIL_DIV(distance, rows->spread);
        *phase = *phase * rows->spread + whole * rows->spread - distance;
        offset += whole * rows->stride;
    }
    return offset;
}

static void bind_grouped(Binder *binder, CpuProduct *product, const Kernel *kernel, const Strided *weights) {
    const Conv *conv = &kernel->attributes.conv;
    Strided *x = &product->first.at, grouped = *weights;
    product->groups = conv->groups;
    product->columns /= conv->groups;
    strided_split(x, x->rank - 1, conv->groups);
    Staging staging = staging_for(product);
    pad_input(binder, product, conv, weights, &staging);
    product->group_step = x->strides[x->rank - 2] * dtype_bytes(x->type);

    strided_split(&grouped, 0, conv->groups);
    int64_t joined = kernel->operands[1].packed && conv_joins_taps(kernel) ? grouped.extents[grouped.rank - 2] : 1;
    if (joined > 1) {
        grouped.extents[grouped.rank - 2] = 1;
        grouped.extents[grouped.rank - 1] *= joined;
    }
    product->panels = panels_bind(binder, &grouped, 1, kernel->operands[1].packed, false);
    for (int64_t tap = 0; tap < product->panels.tap_count; tap++) {
        int64_t phase;
        ptrdiff_t offset = locate_tap(product, conv, weights, tap * joined, &phase);
        add_tap(binder->arena, product, phase, offset, tap);
    }
}

static void bind_conv(Binder *binder, CpuProduct *product, const Kernel *kernel, const int64_t *sizes) {
    const Conv *conv = &kernel->attributes.conv;
    Strided weights = strided_of(&kernel->operands[1], binder->values);
    product->axis_count = weights.rank - 1;
    product->axes[0] = (RowAxis){sizes[0], 1, 0, 1, 0};
    product->rows = sizes[0];
    for (int axis = 1; axis < product->axis_count; axis++) {
        int64_t before = binder->values[conv->before[axis - 1]->id];
        product->axes[axis] = (RowAxis){sizes[axis], conv->stride[axis - 1], -before, conv->spread[axis - 1], 0};
        product->rows *= sizes[axis];
        product->transposed |= conv->spread[axis - 1] > 1;
    }
    product->columns = weights.extents[0];
    bind_grouped(binder, product, kernel, &weights);
}

// Blocks are tall, so that the panels are read seldom, unless there are few rows, or too few blocks for the threads.
static void choose_block(CpuProduct *product) {
    enum { TILE_ROWS = 6, ROWS_FOR_A_TILE = 4, ROWS_FOR_A_BLOCK = 2 }; // what starting each costs
    double matrices = (double)(product->batches * product->groups), least = INFINITY;
    for (int tiles = 1; tiles * TILE_COLUMNS <= WIDEST_BLOCK; tiles *= 2)
        for (int most = BLOCK_ROWS / tiles; most > 0; most -= TILE_ROWS) {
            int rows = (int)MAX(MIN(most, product->rows), 1),
                columns = (int)MAX(MIN(tiles * TILE_COLUMNS, product->columns), 1);
            double blocks = matrices * ceil((double)product->rows / rows) * ceil((double)product->columns / columns);
            int cost = (rows + ROWS_FOR_A_TILE) * CEIL_DIV(columns, TILE_COLUMNS) + ROWS_FOR_A_BLOCK;
            double time = ceil(blocks / product->threads) * cost;
            if (time < least) {
                least = time;
                product->block_rows = rows;
                product->block_columns = columns;
            }
        }
}

static void plan_tasks(Binder *binder, CpuProduct *product, const Nest *nest) {
    const Panels *panels = &product->panels;
    double vectors =
        (double)(product->batches * product->groups) * (double)(product->rows + 4) * (double)panels->panel_count;
    product->threads =
        threads_for(binder->threads, vectors * (double)(panels->tap_count * panels->steps + 16) / 2, INT64_MAX);
    choose_block(product);
    product->rows_inner = product->columns * panels->tap_count > product->rows;
    product->epilogue = body_for_anchor(binder->arena, nest, NULL, product->block_columns);
    product->thread_bytes = SUMS_BYTES + product->epilogue->state_bytes;
    product->home = binder_reserve(binder, product->threads, product->thread_bytes);
}

void *product_bind(Binder *binder, const Kernel *kernel) {
    CpuProduct *product = NEW(binder->arena, CpuProduct);
    Nest nest = nest_of(binder->arena, kernel, binder->values);
    *product = (CpuProduct){simd_best(), .first.at = strided_of(&kernel->operands[0], binder->values), .batches = 1,
                            .groups = 1};
    choose_arithmetic(product, kernel);
    if (kernel->op == OP_MATMUL)
        bind_matmul(binder, product, kernel);
    else
        bind_conv(binder, product, kernel, nest.extents);
    if (product->panels.reading) product->arithmetic = product->panels.reading;
    plan_tasks(binder, product, &nest);
    return product;
}
