// Packs the second operand of a product into panels.
#include "cpu/panels.h"

#include <string.h>

// A matrix that repeats along an axis is packed once.
static void number_matrices(Panels *panels, const Strided *source) {
    panels->matrices = *source;
    panels->matrix_count = 1;
    for (int axis = panels->column_axis - 1; axis >= 0; axis--) {
        bool repeats = !source->strides[axis];
        panels->matrices.strides[axis] = repeats ? 0 : panels->matrix_count;
        if (repeats) panels->source.at.extents[axis] = MIN(source->extents[axis], 1);
        panels->matrix_count *= panels->source.at.extents[axis];
    }
}

Panels panels_bind(Binder *binder, const Strided *source, int column_axis, bool stored_packed) {
    DType type = multiplied_type(source->type);
    Panels panels = {simd_best(), {.at = *source}, stored_packed, column_axis, .threads = 1};
    panels.halves = stored_packed && source->type == TYPE_F16 && panels.simd->multiply[HALF_PANELS];
    if (panels.halves) type = TYPE_F16;
    number_matrices(&panels, source);
    panels.panel_count = CEIL_DIV(source->extents[column_axis], LANES);
    panels.tap_count = strided_count(source, column_axis + 1, source->rank - 1);
    panels.steps = CEIL_DIV(source->extents[source->rank - 1], elements_per_step(type));
    panels.step_bytes = (ptrdiff_t)LANES * elements_per_step(type) * dtype_bytes(type);
    panels.panel_bytes = panels.tap_count * panels.steps * panels.step_bytes;

    int64_t count = panels.matrix_count * panels.panel_count, elements = count * panels.panel_bytes / dtype_bytes(type);
    if (stored_packed) panels.source.at = (Strided){source->buffer, source->type, 1, NULL, {elements}, {1}};
    if (source->type != type) operand_stage(binder, &panels.source, &(Staging){.type = type});
    if (stored_packed) return panels;
    panels.home = binder_reserve(binder, count, panels.panel_bytes);
    panels.threads = threads_for(binder->threads, (double)elements / 2, count);
    return panels;
}

// One tap of one panel.
typedef struct Block {
    const char *from;
    char *to;
    ptrdiff_t column_step, depth_step; // bytes
    int64_t columns, depth;
} Block;

// Moves `bytes` at a time, of which `per_step` make a column's share of a step.
static inline __attribute__((always_inline)) void pack_block(Block block, ptrdiff_t bytes, int per_step) {
    for (int64_t k = 0; k < block.depth; k++) {
        char *to = block.to + (k / per_step * LANES * per_step + k % per_step) * bytes;
        const char *from = block.from + k * block.depth_step;
        for (int64_t column = 0; column < block.columns; column++)
            memcpy(to + column * per_step * bytes, from + column * block.column_step, bytes);
    }
}

static void pack_tap(const Simd *simd, Block block, int bytes) {
    if (bytes == 1 && block.depth_step == 1 && block.depth % 4 == 0) bytes = 4, block.depth /= 4, block.depth_step = 4;
    if (bytes == 4 && block.depth_step == 4 && block.columns == LANES && block.depth >= LANES)
        simd->transpose(block.to, (ptrdiff_t)4 * LANES, block.from, block.column_step, LANES, (int)block.depth);
    else if (bytes == 4 && block.column_step == 4)
        simd->copy_rows(block.to, (ptrdiff_t)4 * LANES, block.from, block.depth_step, (int)block.depth,
                        4 * block.columns);
    else if (bytes == 4)
        pack_block(block, 4, 1);
    else if (bytes == 8)
        pack_block(block, 8, 1);
    else
        pack_block(block, 1, 4);
}

static void pack(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Panels *panels = kernel;
    const Strided *source = &panels->source.at;
    int axis = panels->column_axis, last = source->rank - 1, bytes = dtype_bytes(source->type);
    for (int64_t task = first; task < end; task++) {
        int64_t column = task % panels->panel_count * LANES;
        int64_t offset = strided_offset(source, 0, axis, task / panels->panel_count) + column * source->strides[axis];
        Block block = {NULL,
                       run->workspace + panels->home + task * panels->panel_bytes,
                       source->strides[axis] * bytes,
                       source->strides[last] * bytes,
                       MIN(LANES, source->extents[axis] - column),
                       source->extents[last]};
        if (block.columns < LANES || block.depth % elements_per_step(source->type))
            memset(block.to, 0, panels->panel_bytes);
        for (int64_t tap = 0; tap < panels->tap_count; tap++, block.to += panels->steps * panels->step_bytes) {
            block.from =
                operand_data(&panels->source, run) + (offset + strided_offset(source, axis + 1, last, tap)) * bytes;
            pack_tap(panels->simd, block, bytes);
        }
    }
    (void)thread;
}

void panels_prepare(const Panels *panels, const Run *run) {
    operand_prepare(&panels->source, run);
    if (!panels->stored_packed)
        run_tasks(pack, panels, run, panels->threads, panels->matrix_count * panels->panel_count);
}

const char *panels_data(const Panels *panels, const Run *run, int64_t matrix, int64_t first_column) {
    const char *start = panels->stored_packed ? operand_data(&panels->source, run) : run->workspace + panels->home;
    int64_t packed = strided_offset(&panels->matrices, 0, panels->column_axis, matrix);
    return start + (packed * panels->panel_count + first_column / LANES) * panels->panel_bytes;
}
