// Runs a body's operations, tile by tile.
#include "runtime/cpu/body.h"

#include <string.h>

void frame_open(Frame *frame, const Body *body, const Run *run, char *memory) {
    *frame = (Frame){.body = body, .run = run, .memory = memory, .slots = (Slot *)memory};
    for (int i = 0; i < body->operations.count; i++) {
        const Operation *operation = &body->operations.items[i];
        frame->slots[i] = (Slot){operation->view, -1};
        if (!operation->view.data) frame->slots[i].view.data = memory + operation->home;
    }
}

static void move(Frame *frame, Group group, int64_t first, int count) {
    if (frame->first[group] == first && frame->count[group] == count) return;
    frame->first[group] = first;
    frame->count[group] = count;
    frame->clock++;
    for (unsigned set = 0; set < 1 << GROUP_COUNT; set++)
        frame->moved[set] = set >> group & 1 ? frame->clock : frame->moved[set];
}

// Whether only some of a group's positions are needed. The others hold anything, so a gather must not look at them.
static bool has_dead_rows(const Tiling *tiling, const Run *run, Group group) {
    return run->live_rows && tiling->groups[0] == group && !(tiling->reduced >> group & 1);
}

static void move_to_tile(Frame *frame, Group group, int64_t first) {
    const Tiling *tiling = &frame->body->tiling;
    int64_t count = tiling->counts[group];
    if (has_dead_rows(tiling, frame->run, group)) count = rows_needed(frame->run, count);
    move(frame, group, first, (int)MIN(tiling->tile[group], count - first));
}

static void fill_coordinates(const Frame *frame, int axis, int64_t *out, int lanes) {
    const Tiling *tiling = &frame->body->tiling;
    Group group = tiling->groups[axis];
    int64_t divisor = tiling->divisors[axis], extent = tiling->extents[axis], first = frame->first[group];
    if (divisor == 1 && group <= COLUMNS && first + lanes <= extent) {
        for (int lane = 0; lane < lanes; lane++) out[lane] = first + lane;
        return;
    }
    int64_t position = first / divisor % extent;
    if (group > COLUMNS) {
        for (int lane = 0; lane < LANES; lane++) out[lane] = position;
        return;
    }
    int64_t left = divisor - first % divisor;
    for (int lane = 0; lane < lanes; lane++) {
        out[lane] = position;
        if (--left) continue;
        left = divisor;
        position = position + 1 < extent ? position + 1 : 0;
    }
}

#define SPREAD(Type)                                                                                                   \
    for (int row = 0; row < rows; row++)                                                                               \
        _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)((Type *)to)[row * LANES + lane] =                 \
            ((const Type *)from)[row];

static void spread(char *restrict to, const char *restrict from, int bytes, int rows) {
    if (bytes == 4)
        SPREAD(uint32_t)
    else
        SPREAD(uint64_t)
}

static bool check_positions(const Frame *frame, const View *positions, int64_t limit, int rows, int lanes) {
    for (ptrdiff_t row = 0; row < rows; row++) {
        const int64_t *position = (const int64_t *)(positions->data + row * positions->row_step);
        for (int lane = 0; lane < lanes; lane++)
            if (position[lane] < 0 || position[lane] >= limit)
                return fault_note(frame->run->fault, position[lane], limit);
    }
    return true;
}

static void reset(const Frame *frame, const Operation *operation, const View *out) {
    const int *tile = frame->body->tiling.tile;
    if (operation->kind == TILE_WINDOWS) {
        for (ptrdiff_t row = 0; row < tile[ROWS]; row++) *(int64_t *)(out->data + row * out->row_step) = 0;
        return;
    }
    const View *identity = &frame->slots[operation->operands[1]].view;
    unsigned shape = operation->varies & BY_BOTH;
    int lanes = shape & BY_COLUMN ? tile[COLUMNS] : shape ? tile[ROWS] : LANES;
    operation->copy(out, identity, identity, identity, shape == BY_BOTH ? tile[ROWS] : 1, CEIL_DIV(lanes, LANES));
}

static void accumulate(const Frame *frame, const Operation *operation, const View *totals) {
    const View *values = &frame->slots[operation->operands[0]].view;
    int rows = frame->count[ROWS], columns = frame->count[COLUMNS];
    if (frame->body->tiling.reduced & BY_COLUMN)
        operation->fold(totals->data, values, rows, columns);
    else
        operation->loop(totals, totals, values, totals, rows, CEIL_DIV(columns, LANES));
}

static void fold_rows(const Frame *frame, const Operation *operation, const View *out) {
    const View *totals = &frame->slots[operation->operands[0]].view;
    int rows = frame->body->tiling.tile[ROWS];
    reset(frame, operation, out);
    if (operation->varies & BY_COLUMN) {
        operation->loop(out, out, totals, out, rows, CEIL_DIV(frame->count[COLUMNS], LANES));
        return;
    }
    operation->fold(out->data, totals, 1, rows);
    for (ptrdiff_t lane = 1; lane < LANES; lane++)
        memcpy(out->data + lane * operation->bytes, out->data, operation->bytes);
}

static bool operate(Frame *frame, const Operation *operation, View *out) {
    unsigned shape = operation->varies & BY_BOTH;
    int rows = shape == BY_BOTH ? frame->count[ROWS] : 1;
    int lanes = shape & BY_COLUMN ? frame->count[COLUMNS] : shape ? frame->count[ROWS] : LANES;
    const Slot *slots = frame->slots;
    const int *x = operation->operands;
    switch (operation->kind) {
    case TILE_SATURATE:
    case TILE_LOOP:
        if (operation->links.count)
            frame_chain(frame, operation, out, rows, lanes);
        else
            operation->loop(out, &slots[x[0]].view, &slots[x[1]].view, &slots[x[2]].view, rows, CEIL_DIV(lanes, LANES));
        break;
    case TILE_SIZE: spread(out->data, (const char *)&frame->body->values[operation->number], 8, 1); break;
    case TILE_COORDINATE: fill_coordinates(frame, operation->axis, (int64_t *)out->data, lanes); break;
    case TILE_SPREAD: spread(out->data, slots[x[0]].view.data, operation->bytes, lanes); break;
    case TILE_CHECK: return check_positions(frame, &slots[x[0]].view, operation->number, rows, lanes);
    case TILE_LOAD: frame_load(frame, operation, out, rows, lanes); break;
    case TILE_STORE: frame_store(frame, operation, rows, lanes); break;
    case TILE_ACCUMULATE: accumulate(frame, operation, out); break;
    case TILE_FOLD_ROWS: fold_rows(frame, operation, out); break;
    case TILE_WINDOWS: frame_note_taps(frame, operation, out); break;
    case TILE_POOL: frame_pool(frame, operation, out); break;
    case TILE_CONSTANT:
    case TILE_ANCHOR: break;
    }
    return true;
}

static bool run_tile(Frame *frame, const Pass *pass) {
    LIST_EACH (number, *pass) {
        const Operation *operation = &frame->body->operations.items[*number];
        Slot *slot = &frame->slots[*number];
        bool fresh = slot->stamp >= frame->moved[operation->varies];
        if (fresh && !operation->temporary && !accumulates(operation)) continue;
        if (!operate(frame, operation, &slot->view)) return false;
        slot->stamp = frame->clock;
    }
    return true;
}

// Runs a pass on every tile of the reduced groups from `group` down.
static bool sweep(Frame *frame, const Pass *pass, int group) {
    const Tiling *tiling = &frame->body->tiling;
    while (group >= 0 && !(tiling->reduced >> group & 1)) group--;
    if (group < 0) return run_tile(frame, pass);
    for (int64_t first = 0; first < tiling->counts[group]; first += tiling->tile[group]) {
        move_to_tile(frame, group, first);
        if (!sweep(frame, pass, group - 1)) return false;
    }
    return true;
}

// Whether nothing that it depends on has moved since it ran, as when a pool's windows serve each tile of columns.
static bool is_current(const Frame *frame, const Pass *pass) {
    const Body *body = frame->body;
    LIST_EACH (number, *pass) {
        unsigned kept = body->operations.items[*number].varies & ~body->tiling.reduced;
        if (frame->slots[pass->items[pass->count - 1]].stamp < frame->moved[kept]) return false;
    }
    return true;
}

static bool run_passes(Frame *frame) {
    const Body *body = frame->body;
    const Pass *last = &body->passes[body->pass_count - 1];
    for (const Pass *pass = body->passes; pass < last; pass++) {
        if (is_current(frame, pass)) continue;
        LIST_EACH (number, *pass) {
            const Operation *operation = &body->operations.items[*number];
            if (accumulates(operation)) reset(frame, operation, &frame->slots[*number].view);
        }
        if (!sweep(frame, pass, STEPS)) return false;
    }
    return run_tile(frame, last);
}

static void run_tiles(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Body *body = kernel;
    const Tiling *tiling = &body->tiling;
    Frame frame;
    frame_open(&frame, body, run, run->workspace + thread * body->frame_bytes);
    int64_t across = body->tiles[COLUMNS], down = body->tiles[ROWS];
    int64_t column = 0, row = 0, outer = 0;
    if (first) column = first % across, row = first / across % down, outer = first / across / down;
    for (int64_t task = first; task < end; task++) {
        move_to_tile(&frame, COLUMNS, column * tiling->tile[COLUMNS]);
        move_to_tile(&frame, ROWS, row * tiling->tile[ROWS]);
        move_to_tile(&frame, OUTER, outer);
        bool is_dead = has_dead_rows(tiling, run, COLUMNS) && frame.count[COLUMNS] <= 0;
        if (!is_dead && !run_passes(&frame)) return;
        if (++column == across) column = 0, row++;
        if (row == down) row = 0, outer++;
    }
}

static int64_t task_count(const Body *body) { return body->tiles[OUTER] * body->tiles[ROWS] * body->tiles[COLUMNS]; }

Body *body_for_nest(Arena *arena, const Nest *nest, int most_threads) {
    Tiling tiling = tiling_choose(nest);
    Body *body = body_translate(arena, nest, &tiling);
    double cycles = body->operations.count / 8.0;
    for (Group group = 0; group < GROUP_COUNT; group++) {
        cycles *= (double)tiling.counts[group];
        body->tiles[group] = tiling.reduced >> group & 1 ? 1 : CEIL_DIV(tiling.counts[group], body->tiling.tile[group]);
    }
    body->threads = threads_for(most_threads, cycles, task_count(body));
    return body;
}

Body *body_for_anchor(Arena *arena, const Nest *nest, const int *order, int width) {
    Tiling tiling = tiling_for_anchor(nest, order, width);
    return body_translate(arena, nest, &tiling);
}

// Where the tasks go in the order of a space's rows, those past the live ones are left out.
void body_run(const Body *body, const Run *run) {
    const Tiling *tiling = &body->tiling;
    int64_t tasks = task_count(body);
    if (has_dead_rows(tiling, run, ROWS))
        tasks = CEIL_DIV(rows_needed(run, tiling->counts[ROWS]), tiling->tile[ROWS]) * body->tiles[COLUMNS];
    run_tasks(run_tiles, body, run, body->threads, tasks);
}

void frame_finish(Frame *frame, View sums, int64_t first_row, int rows, int64_t first_column, int columns) {
    const Body *body = frame->body;
    move(frame, COLUMNS, first_column, columns);
    for (int row = 0, step = body->tiling.tile[ROWS]; row < rows; row += step, sums.data += step * sums.row_step) {
        move(frame, ROWS, first_row + row, MIN(step, rows - row));
        if (body->anchor >= 0) frame->slots[body->anchor].view = sums;
        if (!run_tile(frame, &body->passes[body->pass_count - 1])) return;
    }
}
