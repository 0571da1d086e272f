// Runs a body's operations, tile by tile.
#include "runtime/cpu/body.h"

#include <string.h>

void state_open(ThreadState *state, const Body *body, const Run *run, char *memory) {
    *state = (ThreadState){.body = body, .run = run, .memory = memory, .slots = (Slot *)memory};
    for (int i = 0; i < body->operations.count; i++) {
        const Operation *operation = &body->operations.items[i];
        state->slots[i] = (Slot){operation->view, -1};
        if (!operation->view.data) state->slots[i].view.data = memory + operation->home;
    }
}

static void move(ThreadState *state, AxisGroup group, int64_t first, int count) {
    if (state->first[group] == first && state->count[group] == count) return;
    state->first[group] = first;
    state->count[group] = count;
    state->clock++;
    for (unsigned set = 0; set < 1 << GROUP_COUNT; set++)
        state->moved[set] = set >> group & 1 ? state->clock : state->moved[set];
}

// Whether only some of a group's positions are needed. The others hold anything, so a gather must not look at them.
static bool has_dead_rows(const CpuTiling *tiling, const Run *run, AxisGroup group) {
    return run->live_rows && tiling->groups[0] == group && !(tiling->reduced >> group & 1);
}

static void move_to_tile(ThreadState *state, AxisGroup group, int64_t first) {
    const CpuTiling *tiling = &state->body->tiling;
    int64_t count = tiling->counts[group];
    if (has_dead_rows(tiling, state->run, group)) count = rows_needed(state->run, count);
    move(state, group, first, (int)MIN(tiling->tile[group], count - first));
}

static void fill_coordinates(const ThreadState *state, int axis, int64_t *out, int lanes) {
    const CpuTiling *tiling = &state->body->tiling;
    AxisGroup group = tiling->groups[axis];
    int64_t divisor = tiling->divisors[axis], extent = tiling->extents[axis], first = state->first[group];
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

static bool check_positions(const ThreadState *state, const View *positions, int64_t limit, int rows, int lanes) {
    for (ptrdiff_t row = 0; row < rows; row++) {
        const int64_t *position = (const int64_t *)(positions->data + row * positions->row_step);
        for (int lane = 0; lane < lanes; lane++)
            if (position[lane] < 0 || position[lane] >= limit)
                return fault_note(state->run->fault, position[lane], limit);
    }
    return true;
}

static void reset(const ThreadState *state, const Operation *operation, const View *out) {
    const int *tile = state->body->tiling.tile;
    if (operation->kind == TILE_WINDOWS) {
        for (ptrdiff_t row = 0; row < tile[ROWS]; row++) *(int64_t *)(out->data + row * out->row_step) = 0;
        return;
    }
    const View *identity = &state->slots[operation->operands[1]].view;
    unsigned shape = operation->varies & BY_BOTH;
    int lanes = shape & BY_COLUMN ? tile[COLUMNS] : shape ? tile[ROWS] : LANES;
    operation->copy(out, identity, identity, identity, shape == BY_BOTH ? tile[ROWS] : 1, CEIL_DIV(lanes, LANES));
}

static void accumulate(const ThreadState *state, const Operation *operation, const View *totals) {
    const View *values = &state->slots[operation->operands[0]].view;
    int rows = state->count[ROWS], columns = state->count[COLUMNS];
    if (state->body->tiling.reduced & BY_COLUMN)
        operation->fold(totals->data, values, rows, columns);
    else
        operation->loop(totals, totals, values, totals, rows, CEIL_DIV(columns, LANES));
}

static void fold_rows(const ThreadState *state, const Operation *operation, const View *out) {
    const View *totals = &state->slots[operation->operands[0]].view;
    int rows = state->body->tiling.tile[ROWS];
    reset(state, operation, out);
    if (operation->varies & BY_COLUMN) {
        operation->loop(out, out, totals, out, rows, CEIL_DIV(state->count[COLUMNS], LANES));
        return;
    }
    operation->fold(out->data, totals, 1, rows);
    for (ptrdiff_t lane = 1; lane < LANES; lane++)
        memcpy(out->data + lane * operation->bytes, out->data, operation->bytes);
}

static bool operate(ThreadState *state, const Operation *operation, View *out) {
    unsigned shape = operation->varies & BY_BOTH;
    int rows = shape == BY_BOTH ? state->count[ROWS] : 1;
    int lanes = shape & BY_COLUMN ? state->count[COLUMNS] : shape ? state->count[ROWS] : LANES;
    const Slot *slots = state->slots;
    const int *x = operation->operands;
    switch (operation->kind) {
    case TILE_SATURATE:
    case TILE_LOOP:
        if (operation->links.count)
            state_chain(state, operation, out, rows, lanes);
        else
            operation->loop(out, &slots[x[0]].view, &slots[x[1]].view, &slots[x[2]].view, rows, CEIL_DIV(lanes, LANES));
        break;
    case TILE_SIZE: spread(out->data, (const char *)&state->body->values[operation->number], 8, 1); break;
    case TILE_COORDINATE: fill_coordinates(state, operation->axis, (int64_t *)out->data, lanes); break;
    case TILE_SPREAD: spread(out->data, slots[x[0]].view.data, operation->bytes, lanes); break;
    case TILE_CHECK: return check_positions(state, &slots[x[0]].view, operation->number, rows, lanes);
    case TILE_LOAD: state_load(state, operation, out, rows, lanes); break;
    case TILE_STORE: state_store(state, operation, rows, lanes); break;
    case TILE_ACCUMULATE: accumulate(state, operation, out); break;
    case TILE_FOLD_ROWS: fold_rows(state, operation, out); break;
    case TILE_WINDOWS: state_note_taps(state, operation, out); break;
    case TILE_POOL: state_pool(state, operation, out); break;
    case TILE_CONSTANT:
    case TILE_ANCHOR: break;
    }
    return true;
}

static bool run_tile(ThreadState *state, const Traversal *traversal) {
    LIST_EACH (number, *traversal) {
        const Operation *operation = &state->body->operations.items[*number];
        Slot *slot = &state->slots[*number];
        bool fresh = slot->stamp >= state->moved[operation->varies];
        if (fresh && !operation->temporary && !accumulates(operation)) continue;
        if (!operate(state, operation, &slot->view)) return false;
        slot->stamp = state->clock;
    }
    return true;
}

// Runs a pass on every tile of the reduced groups from `group` down.
static bool sweep(ThreadState *state, const Traversal *traversal, int group) {
    const CpuTiling *tiling = &state->body->tiling;
    while (group >= 0 && !(tiling->reduced >> group & 1)) group--;
    if (group < 0) return run_tile(state, traversal);
    for (int64_t first = 0; first < tiling->counts[group]; first += tiling->tile[group]) {
        move_to_tile(state, group, first);
        if (!sweep(state, traversal, group - 1)) return false;
    }
    return true;
}

// Whether nothing that it depends on has moved since it ran, as when a pool's windows serve each tile of columns.
static bool is_current(const ThreadState *state, const Traversal *traversal) {
    const Body *body = state->body;
    LIST_EACH (number, *traversal) {
        unsigned kept = body->operations.items[*number].varies & ~body->tiling.reduced;
        if (state->slots[traversal->items[traversal->count - 1]].stamp < state->moved[kept]) return false;
    }
    return true;
}

static bool run_passes(ThreadState *state) {
    const Body *body = state->body;
    const Traversal *last = &body->passes[body->pass_count - 1];
    for (const Traversal *traversal = body->passes; traversal < last; traversal++) {
        if (is_current(state, traversal)) continue;
        LIST_EACH (number, *traversal) {
            const Operation *operation = &body->operations.items[*number];
            if (accumulates(operation)) reset(state, operation, &state->slots[*number].view);
        }
        if (!sweep(state, traversal, STEPS)) return false;
    }
    return run_tile(state, last);
}

static void run_tiles(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Body *body = kernel;
    const CpuTiling *tiling = &body->tiling;
    ThreadState state;
    state_open(&state, body, run, run->workspace + thread * body->state_bytes);
    int64_t across = body->tiles[COLUMNS], down = body->tiles[ROWS];
    int64_t column = 0, row = 0, outer = 0;
    if (first) {
        column = first % across;
        row = first / across % down;
        outer = first / across / down;
    }
    for (int64_t task = first; task < end; task++) {
        move_to_tile(&state, COLUMNS, column * tiling->tile[COLUMNS]);
        move_to_tile(&state, ROWS, row * tiling->tile[ROWS]);
        move_to_tile(&state, OUTER, outer);
        bool is_dead = has_dead_rows(tiling, run, COLUMNS) && state.count[COLUMNS] <= 0;
        if (!is_dead && !run_passes(&state)) return;
        if (++column == across) {
            column = 0;
            row++;
        }
        if (row == down) {
            row = 0;
            outer++;
        }
    }
}

static int64_t task_count(const Body *body) { return body->tiles[OUTER] * body->tiles[ROWS] * body->tiles[COLUMNS]; }

Body *body_for_nest(Arena *arena, const Nest *nest, int most_threads) {
    CpuTiling tiling = tiling_choose(nest);
    Body *body = body_translate(arena, nest, &tiling);
    double cycles = body->operations.count / 8.0;
    for (AxisGroup group = 0; group < GROUP_COUNT; group++) {
        cycles *= (double)tiling.counts[group];
        body->tiles[group] = tiling.reduced >> group & 1 ? 1 : CEIL_DIV(tiling.counts[group], body->tiling.tile[group]);
    }
    body->threads = threads_for(most_threads, cycles, task_count(body));
    return body;
}

Body *body_for_anchor(Arena *arena, const Nest *nest, const int *order, int width) {
    CpuTiling tiling = tiling_for_anchor(nest, order, width);
    return body_translate(arena, nest, &tiling);
}

// Where the tasks go in the order of a space's rows, those past the live ones are left out.
void body_run(const Body *body, const Run *run) {
    const CpuTiling *tiling = &body->tiling;
    int64_t tasks = task_count(body);
    if (has_dead_rows(tiling, run, ROWS))
        tasks = CEIL_DIV(rows_needed(run, tiling->counts[ROWS]), tiling->tile[ROWS]) * body->tiles[COLUMNS];
    run_tasks(run_tiles, body, run, body->threads, tasks);
}

void state_finish(ThreadState *state, View sums, int64_t first_row, int rows, int64_t first_column, int columns) {
    const Body *body = state->body;
    move(state, COLUMNS, first_column, columns);
    for (int row = 0, step = body->tiling.tile[ROWS]; row < rows; row += step, sums.data += step * sums.row_step) {
        move(state, ROWS, first_row + row, MIN(step, rows - row));
        if (body->anchor >= 0) state->slots[body->anchor].view = sums;
        if (!run_tile(state, &body->passes[body->pass_count - 1])) return;
    }
}
