// Moves a tile's elements between buffers and registers. Buffers may be at any alignment.
#include "runtime/cpu/body.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

// Element [row][lane] is at origin + row * row_stride + bases[row] + table[row * table_step + lane] + lane * stride.
// Either array may be NULL.
typedef struct Transfer {
    const Simd *simd;
    char *origin;
    const int64_t *bases, *table;
    ptrdiff_t row_stride, table_step, stride;
    View tile;
    int rows, lanes;
} Transfer;

// How many of the first rows are.
static int evenly_spaced(const int64_t *bases, int rows) {
    int count = MIN(rows, 2);
    while (count < rows && bases[count] - bases[count - 1] == bases[1] - bases[0]) count++;
    return count;
}

static Transfer transfer_of(const ThreadState *state, const Operation *operation, int rows, int lanes) {
    const View *bases = &state->slots[operation->operands[0]].view;
    const int64_t *base = (const int64_t *)bases->data;
    Transfer t = {state->body->simd, .row_stride = operation->row_stride, .stride = operation->number, .rows = rows,
                  .lanes = lanes};
    int64_t start = state->first[ROWS] * t.row_stride + state->first[COLUMNS] * t.stride;
    if (!(operation->varies & BY_COLUMN)) t.stride = t.row_stride;
    if (bases->block_step && evenly_spaced(base, rows) < rows) {
        t.bases = base;
    } else {
        start += base[0];
        t.row_stride += bases->block_step && rows > 1 ? base[1] - base[0] : 0;
    }
    t.origin = (char *)state->run->buffers[operation->buffer] + start * operation->bytes;
    if (operation->operands[1] < 0) return t;
    const View *table = &state->slots[operation->operands[1]].view;
    t.table = (const int64_t *)table->data;
    t.table_step = table->row_step / (ptrdiff_t)sizeof(int64_t);
    return t;
}

INLINE ptrdiff_t row_offset(const Transfer *t, ptrdiff_t row) {
    return row * t->row_stride + (t->bases ? t->bases[row] : 0);
}

// Moves some lanes that lie side by side, in every row: as many rows at a time as are evenly spaced.
INLINE void move_run(const Transfer *t, int lane, int count, ptrdiff_t offset, ptrdiff_t bytes, bool store) {
    for (int row = 0, rows; row < t->rows; row += rows) {
        rows = t->bases ? evenly_spaced(t->bases + row, t->rows - row) : t->rows;
        ptrdiff_t step = rows > 1 ? (row_offset(t, row + 1) - row_offset(t, row)) * bytes : 0;
        char *tile = t->tile.data + row * t->tile.row_step + lane * bytes,
             *buffer = t->origin + (row_offset(t, row) + offset) * bytes;
        if (store)
            t->simd->copy_rows(buffer, step, tile, t->tile.row_step, rows, count * bytes);
        else
            t->simd->copy_rows(tile, t->tile.row_step, buffer, step, rows, count * bytes);
    }
}

INLINE void move_lanes(const Transfer *t, int first, int end, ptrdiff_t bytes, bool store) {
    for (ptrdiff_t row = 0; row < t->rows; row++) {
        char *tile = t->tile.data + row * t->tile.row_step, *start = t->origin + row_offset(t, row) * bytes;
        const int64_t *table = t->table ? t->table + row * t->table_step : NULL;
#pragma GCC unroll 4
        for (ptrdiff_t lane = first; lane < end; lane++) {
            char *element = start + (lane * t->stride + (table ? table[lane] : 0)) * bytes;
            memcpy(store ? element : tile + lane * bytes, store ? tile + lane * bytes : element, bytes);
        }
    }
}

// For evenly spaced elements. The inner loop goes the longer way.
INLINE void move_strided(const Transfer *t, ptrdiff_t bytes, bool store) {
    const struct Way {
        ptrdiff_t count, tile_step, buffer_step;
    } across = {t->lanes, bytes, t->stride * bytes}, down = {t->rows, t->tile.row_step, t->row_stride * bytes};
    const struct Way inner = t->lanes < t->rows ? down : across, outer = t->lanes < t->rows ? across : down;
    for (ptrdiff_t line = 0; line < outer.count; line++) {
        char *tile = t->tile.data + line * outer.tile_step, *element = t->origin + line * outer.buffer_step;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < inner.count; i++, tile += inner.tile_step, element += inner.buffer_step)
            memcpy(store ? element : tile, store ? tile : element, bytes);
    }
}

// Where the lanes that lie side by side from `first` on end, the same way in every row.
static int end_of_run(const Transfer *t, int first) {
    int end = first + 1;
    while (end < t->lanes && t->table[end] - t->table[end - 1] == 1 - t->stride) end++;
    return end;
}

// Long runs move whole. With few rows, the search for them skips ahead, so that it costs less than the moving.
INLINE void move_scattered(const Transfer *t, ptrdiff_t bytes, bool store) {
    int moved = 0, skip = LANES / MAX(t->rows, 1);
    for (int lane = 0, end; t->table && !t->table_step && lane < t->lanes; lane = MAX(end, lane + skip)) {
        end = end_of_run(t, lane);
        if (end - lane < LANES / 2) continue;
        if (moved < lane) move_lanes(t, moved, lane, bytes, store);
        move_run(t, lane, end - lane, t->table[lane] + lane * t->stride, bytes, store);
        moved = end;
    }
    if (moved < t->lanes) move_lanes(t, moved, t->lanes, bytes, store);
}

static bool is_transpose(const Transfer *t) {
    return !t->table && !t->bases && t->row_stride == 1 && t->rows >= LANES && t->lanes >= LANES;
}

INLINE void move_tile(const Transfer *shared, ptrdiff_t bytes, bool store) {
    const Transfer copy = *shared, *t = &copy; // which stores cannot change
    if (!t->table && t->stride == 1) {
        move_run(t, 0, t->lanes, 0, bytes, store);
    } else if (bytes == 4 && is_transpose(t)) {
        if (store)
            t->simd->transpose(t->origin, t->stride * bytes, t->tile.data, t->tile.row_step, t->rows, t->lanes);
        else
            t->simd->transpose(t->tile.data, t->tile.row_step, t->origin, t->stride * bytes, t->lanes, t->rows);
    } else if (!t->table && !t->bases) {
        move_strided(t, bytes, store);
    } else {
        move_scattered(t, bytes, store);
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

// Whole blocks in evenly spaced rows are used where they lie.
static bool view_in_place(const Transfer *t, ptrdiff_t bytes, View *view) {
    if (t->table || t->bases || t->stride != 1 || t->lanes % LANES || (uintptr_t)t->origin & (bytes - 1)) return false;
    *view = (View){t->origin, t->row_stride * bytes, bytes * LANES};
    return true;
}

void state_load(ThreadState *state, const Operation *operation, View *out, int rows, int lanes) {
    Transfer transfer = transfer_of(state, operation, rows, lanes);
    if (view_in_place(&transfer, operation->bytes, out)) return;
    *out = operation->view;
    out->data = state->memory + operation->home;
    transfer.tile = *out;
    move_elements(&transfer, operation->bytes, false);
}

void state_store(const ThreadState *state, const Operation *operation, int rows, int lanes) {
    const Operation *source = &state->body->operations.items[operation->operands[2]];
    Transfer transfer = transfer_of(state, operation, rows, lanes);
    transfer.tile = state->slots[operation->operands[2]].view;
    bool in_place = source->joined_to && view_in_place(&transfer, operation->bytes, &transfer.tile);
    if (source->joined_to) state_chain(state, source, &transfer.tile, rows, lanes);
    if (!in_place) move_elements(&transfer, operation->bytes, true);
}

void state_note_taps(const ThreadState *state, const Operation *operation, const View *windows) {
    static const int32_t always = true;
    const View bases = state->slots[operation->operands[0]].view,
               inside = operation->operands[1] < 0 ? (View){.data = (char *)&always}
                                                   : state->slots[operation->operands[1]].view;
    ptrdiff_t row_stride = operation->row_stride, start = state->first[ROWS] * row_stride;
    for (ptrdiff_t row = 0, rows = state->count[ROWS]; row < rows; row++) {
        int64_t *window = (int64_t *)(windows->data + row * windows->row_step);
        if (!((const int32_t *)inside.data)[inside.block_step ? row : 0]) continue;
        window[++window[0]] = start + row * row_stride + ((const int64_t *)bases.data)[bases.block_step ? row : 0];
    }
}

void state_pool(const ThreadState *state, const Operation *operation, const View *out) {
    const Operation *load = &state->body->operations.items[operation->operands[0]];
    const View *windows = &state->slots[operation->operands[0]].view;
    operation->pool(&(Pooling){operation->affine,
                               (const char *)state->run->buffers[load->buffer] + state->first[COLUMNS] * load->bytes,
                               (const int64_t *)windows->data, windows->row_step / (ptrdiff_t)sizeof(int64_t),
                               *(const uint32_t *)state->slots[operation->operands[1]].view.data, state->count[ROWS],
                               state->count[COLUMNS], *out});
}
