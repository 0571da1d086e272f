// Moves a tile's elements between buffers and registers. Buffers may be at any alignment.
#include "cpu/body.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

// Element [row][lane] is at origin + bases[row * base_step] + table[row * table_step + lane] + lane * stride.
typedef struct Transfer {
    char *origin;
    const int64_t *bases, *table;
    ptrdiff_t base_step, table_step, stride;
    View tile;
    int rows, lanes;
} Transfer;

static Transfer transfer_of(const Frame *frame, const Operation *operation, int rows, int lanes) {
    const View *bases = &frame->slots[operation->operands[0]].view;
    Transfer transfer = {.bases = (const int64_t *)bases->data,
                         .base_step = bases->block_step != 0,
                         .stride = operation->number,
                         .rows = rows,
                         .lanes = lanes};
    transfer.origin =
        (char *)frame->run->buffers[operation->buffer] + frame->first[COLUMNS] * transfer.stride * operation->bytes;
    if (operation->operands[1] < 0) return transfer;
    const View *table = &frame->slots[operation->operands[1]].view;
    transfer.table = (const int64_t *)table->data;
    transfer.table_step = table->row_step / (ptrdiff_t)sizeof(int64_t);
    return transfer;
}

INLINE void exchange(char *in_tile, char *in_buffer, size_t bytes, bool store) {
    memcpy(store ? in_buffer : in_tile, store ? in_tile : in_buffer, bytes);
}

// Moves some lanes that lie side by side, in every row.
INLINE void move_run(const Transfer *t, int lane, int count, ptrdiff_t offset, ptrdiff_t bytes, bool store) {
    for (ptrdiff_t row = 0; row < t->rows; row++)
        exchange(t->tile.data + row * t->tile.row_step + lane * bytes,
                 t->origin + (t->bases[row * t->base_step] + offset) * bytes, count * bytes, store);
}

INLINE void move_lanes(const Transfer *t, int first, int end, ptrdiff_t bytes, bool store) {
    for (ptrdiff_t row = 0; row < t->rows; row++) {
        char *tile = t->tile.data + row * t->tile.row_step;
        ptrdiff_t base = t->bases[row * t->base_step];
        const int64_t *table = t->table ? t->table + row * t->table_step : NULL;
        for (ptrdiff_t lane = first; lane < end; lane++)
            exchange(tile + lane * bytes, t->origin + (base + lane * t->stride + (table ? table[lane] : 0)) * bytes,
                     bytes, store);
    }
}

// Whether a block's lanes lie side by side, the same way in every row.
static bool is_run(const Transfer *t, int first) {
    int64_t differences = t->table_step;
    for (int lane = 1; lane < LANES; lane++)
        differences |= t->table[first + lane] - t->table[first] + lane * (t->stride - 1);
    return !differences;
}

INLINE void move_tile(const Transfer *shared, ptrdiff_t bytes, bool store) {
    const Transfer copy = *shared, *t = &copy; // which stores cannot change
    if (!t->table && t->stride == 1) {
        move_run(t, 0, t->lanes, 0, bytes, store);
        return;
    }
    for (int lane = 0; lane < t->lanes; lane += LANES) {
        if (t->table && lane + LANES <= t->lanes && is_run(t, lane))
            move_run(t, lane, LANES, t->table[lane] + lane * t->stride, bytes, store);
        else
            move_lanes(t, lane, MIN(lane + LANES, t->lanes), bytes, store);
    }
}

INLINE void move_elements(const Transfer *transfer, int bytes, bool store) {
    if (bytes == 4)
        move_tile(transfer, 4, store);
    else if (bytes == 1)
        move_tile(transfer, 1, store);
    else if (bytes == 2)
        move_tile(transfer, 2, store);
    else
        move_tile(transfer, 8, store);
}

// Whole blocks in evenly spaced rows are read where they lie.
static bool view_in_place(const Transfer *t, ptrdiff_t bytes, View *view) {
    if (t->table || t->stride != 1 || t->lanes % LANES || (uintptr_t)t->origin & (bytes - 1)) return false;
    int64_t step = t->rows > 1 ? t->bases[t->base_step] - t->bases[0] : 0, differences = 0;
    for (ptrdiff_t row = 2; row < t->rows; row++)
        differences |= t->bases[row * t->base_step] - t->bases[(row - 1) * t->base_step] - step;
    if (differences) return false;
    *view = (View){t->origin + t->bases[0] * bytes, step * bytes, bytes * LANES};
    return true;
}

void frame_load(Frame *frame, const Operation *operation, View *out, int rows, int lanes) {
    Transfer transfer = transfer_of(frame, operation, rows, lanes);
    if (view_in_place(&transfer, operation->bytes, out)) return;
    *out = operation->view;
    out->data = frame->memory + operation->home;
    transfer.tile = *out;
    move_elements(&transfer, operation->bytes, false);
}

void frame_store(const Frame *frame, const Operation *operation, int rows, int lanes) {
    Transfer transfer = transfer_of(frame, operation, rows, lanes);
    transfer.tile = frame->slots[operation->operands[2]].view;
    move_elements(&transfer, operation->bytes, true);
}
