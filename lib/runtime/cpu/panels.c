// Packs the second operand of a product into panels.
#include "runtime/cpu/panels.h"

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

// Returns the bytes of a panel.
static ptrdiff_t size_steps(Panels *panels, DType type) {
    panels->step_bytes = (ptrdiff_t)LANES * elements_per_step(type) * dtype_bytes(type);
    panels->panel_bytes = panels->tap_count * panels->steps * panels->step_bytes;
    panels->matrix_bytes = panels->panel_count * panels->panel_bytes;
    return panels->panel_bytes;
}

// Converts the elements, and keeps contiguous columns so, since transposing narrow elements is slow.
static void widen_source(Binder *binder, Panels *panels, DType type) {
    Strided *at = &panels->source.at;
    int axis = panels->column_axis;
    bool columns_last = at->rank == axis + 2 && at->strides[axis] == 1;
    if (columns_last) strided_move_last(at, axis);
    operand_stage(binder, &panels->source, &(Staging){.type = type});
    if (columns_last) strided_move_last(at, axis);
}

static void bind_stored(Binder *binder, Panels *panels, bool few_rows) {
    Strided *at = &panels->source.at;
    Arithmetic reading = at->type == TYPE_F16 ? HALF_PANELS : at->type == TYPE_F8E4M3 && few_rows ? E4M3_PANELS : 0;
    if (panels->simd->multiply[reading]) panels->reading = reading;
    DType type = panels->reading ? at->type : multiplied_type(at->type);
    int64_t elements = panels->matrix_count * panels->panel_count * size_steps(panels, type) / dtype_bytes(type);
    *at = (Strided){at->buffer, at->type, 1, NULL, {elements}, {1}};
    if (at->type != type) operand_stage(binder, &panels->source, &(Staging){.type = type});
}

// Takes the rows of plain matrices as the steps, if they are whole blocks of floats.
static bool bind_in_place(Panels *panels) {
    const Strided *at = &panels->source.at;
    int axis = panels->column_axis;
    if (at->type != TYPE_F32 || at->strides[axis] != 1 || at->extents[axis] % LANES || at->strides[axis + 1] <= 0)
        return false;
    panels->reading = PLAIN_PANELS;
    for (int i = 0; i < axis; i++) panels->matrices.strides[i] = panels->matrices.strides[i] ? at->strides[i] : 0;
    panels->matrix_bytes = sizeof(float);
    panels->panel_bytes = LANES * sizeof(float);
    panels->step_bytes = at->strides[axis + 1] * (ptrdiff_t)sizeof(float);
    return true;
}

static void bind_unpacked(Binder *binder, Panels *panels, bool few_rows) {
    DType type = multiplied_type(panels->source.at.type);
    if (panels->source.at.type != type) widen_source(binder, panels, type);
    if (few_rows && bind_in_place(panels)) return;
    int64_t count = panels->matrix_count * panels->panel_count, elements = size_steps(panels, type) / dtype_bytes(type);
    panels->needs_packing = true;
    panels->home = binder_reserve(binder, count, panels->panel_bytes);
    panels->threads = threads_for(binder->threads, (double)count * (double)elements / 2, count);
}

Panels panels_bind(Binder *binder, const Strided *source, int column_axis, bool stored_packed, bool few_rows) {
    Panels panels = {simd_best(), {.at = *source}, .column_axis = column_axis};
    number_matrices(&panels, source);
    panels.panel_count = CEIL_DIV(source->extents[column_axis], LANES);
    panels.tap_count = strided_count(source, column_axis + 1, source->rank - 1);
    panels.steps = CEIL_DIV(source->extents[source->rank - 1], elements_per_step(source->type));
    (stored_packed ? bind_stored : bind_unpacked)(binder, &panels, few_rows);
    return panels;
}

// One tap of one panel.
typedef struct PanelTap {
    const char *from;
    char *to;
    ptrdiff_t column_step, depth_step; // bytes
    int64_t columns, depth;
} PanelTap;

// Moves `bytes` at a time, of which `per_step` make a column's share of a step.
static inline __attribute__((always_inline)) void pack_block(PanelTap block, ptrdiff_t bytes, int per_step) {
    for (int64_t k = 0; k < block.depth; k++) {
        char *to = block.to + (k / per_step * LANES * per_step + k % per_step) * bytes;
        const char *from = block.from + k * block.depth_step;
        for (int64_t column = 0; column < block.columns; column++)
            memcpy(to + column * per_step * bytes, from + column * block.column_step, bytes);
    }
}

static void pack_tap(const Simd *simd, PanelTap block, int bytes) {
    if (bytes == 1 && block.depth_step == 1 && block.depth % 4 == 0) {
        bytes = 4;
        block.depth /= 4;
        block.depth_step = 4;
    }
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
        PanelTap block = {NULL,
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
    if (panels->needs_packing)
        run_tasks(pack, panels, run, panels->threads, panels->matrix_count * panels->panel_count);
}

const char *panels_data(const Panels *panels, const Run *run, int64_t matrix, int64_t first_column) {
    const char *start = panels->needs_packing ? run->workspace + panels->home : operand_data(&panels->source, run);
    int64_t packed = strided_offset(&panels->matrices, 0, panels->column_axis, matrix);
    return start + packed * panels->matrix_bytes + first_column / LANES * panels->panel_bytes;
}
