// Sorts a body's operations into passes, and gives each a register.
#include "runtime/cpu/body.h"

#include "base/attempt.h"

#include <string.h>

typedef struct Usage {
    int depth;  // the passes that must finish before it can be read
    int seen;   // the last traversal found to need it, plus 1
    int passes; // how many need it
    int runs_at, last_reader;
} Usage;

static int count_passes(const Body *body, Usage *usage) {
    int deepest = 0;
    for (int i = 0; i < body->operations.count; i++) {
        const Operation *operation = &body->operations.items[i];
        for (int k = 0; k < 3; k++)
            if (operation->operands[k] >= 0) usage[i].depth = MAX(usage[i].depth, usage[operation->operands[k]].depth);
        usage[i].depth += accumulates(operation);
        deepest = MAX(deepest, usage[i].depth);
    }
    return deepest + 2;
}

// The pass that a store or a reduction belongs to. The others, -1, run wherever they are needed.
static int own_pass(const Body *body, const Operation *operation, int depth) {
    if (accumulates(operation)) return depth - 1;
    if (operation->kind != TILE_STORE) return -1;
    return operation->varies & body->tiling.reduced ? depth : body->pass_count - 1;
}

static void fill_pass(Arena *arena, Body *body, Usage *usage, int traversal) {
    const Operation *operations = body->operations.items;
    for (int i = body->operations.count - 1; i >= 0; i--) {
        int own = own_pass(body, &operations[i], usage[i].depth);
        if (own >= 0) usage[i].seen = own == traversal ? traversal + 1 : 0;
        for (int k = 0; k < 3 && usage[i].seen == traversal + 1; k++)
            if (operations[i].operands[k] >= 0) usage[operations[i].operands[k]].seen = traversal + 1;
    }
    for (int i = 0; i < body->operations.count; i++) {
        if (usage[i].seen != traversal + 1 || operations[i].kind == TILE_CONSTANT || operations[i].kind == TILE_ANCHOR)
            continue;
        usage[i].passes++;
        LIST_PUSH(arena, body->passes[traversal], i);
    }
}

static int *count_readers(Arena *arena, const Body *body, const Usage *usage) {
    int *readers = NEW_ARRAY(arena, int, body->operations.count);
    for (int i = 0; i < body->operations.count; i++) {
        const int *x = body->operations.items[i].operands;
        for (int k = 0; k < 3 && usage[i].passes; k++)
            if (x[k] >= 0 && (k == 0 || x[k] != x[0])) readers[x[k]]++;
    }
    return readers;
}

// An operation that has joined a chain leaves the passes, and reads its operands when the chain runs.
static void settle_chains(Body *body, Usage *usage) {
    const Operation *operations = body->operations.items;
    for (int i = body->operations.count - 1; i >= 0; i--) {
        usage[i].runs_at = operations[i].joined_to ? usage[operations[i].joined_to].runs_at : i;
        for (const int *x = operations[i].operands; x < operations[i].operands + 3; x++)
            if (*x >= 0) usage[*x].last_reader = MAX(usage[*x].last_reader, usage[i].runs_at);
    }
    for (Traversal *traversal = body->passes; traversal < body->passes + body->pass_count; traversal++) {
        int kept = 0;
        LIST_EACH (number, *traversal)
            if (!operations[*number].joined_to) traversal->items[kept++] = *number;
        traversal->count = kept;
    }
}

// Sets the view's steps, and returns the register's size.
static size_t shape_register(const CpuTiling *tiling, Operation *operation) {
    ptrdiff_t block = (ptrdiff_t)operation->bytes * LANES, row = block * CEIL_DIV(tiling->tile[COLUMNS], LANES);
    unsigned shape = operation->varies & BY_BOTH;
    if (operation->kind == TILE_STORE) return 0;
    if (operation->kind == TILE_SPREAD || operation->kind == TILE_WINDOWS) {
        operation->view.row_step = operation->kind == TILE_SPREAD ? block : 8 * (1 + tiling->counts[STEPS]);
        return operation->view.row_step * tiling->tile[ROWS];
    }
    operation->view = (View){NULL, shape == BY_BOTH ? row : 0, shape ? block : 0};
    if (shape == BY_BOTH) return row * tiling->tile[ROWS];
    return shape == BY_COLUMN ? row : shape == BY_ROW ? block * CEIL_DIV(tiling->tile[ROWS], LANES) : block;
}

static void fill_constant(Arena *arena, Operation *operation) {
    operation->view.data = arena_alloc(arena, sizeof(int64_t) * LANES);
    for (ptrdiff_t lane = 0; lane < LANES; lane++)
        memcpy(operation->view.data + lane * operation->bytes, &operation->number, operation->bytes);
}

typedef struct Register {
    size_t home, bytes;
    int busy_until;
} Register;

static bool is_part_of_reduction(OperationKind kind) {
    return kind == TILE_ACCUMULATE || kind == TILE_FOLD_ROWS || kind == TILE_WINDOWS || kind == TILE_POOL;
}

// An operation that one pass needs anew on every tile gives its register back after its last reader.
static void assign_registers(Arena *arena, Body *body, const Usage *usage) {
    unsigned moving = 0;
    for (AxisGroup group = 0; group < GROUP_COUNT; group++) moving |= (body->tiling.counts[group] != 1) << group;
    LIST(Register) shared = {0};
    size_t used = ROUND_UP(sizeof(Slot) * body->operations.count, 64);
    for (int i = 0; i < body->operations.count; i++) {
        Operation *operation = &body->operations.items[i];
        size_t bytes = shape_register(&body->tiling, operation);
        if (operation->kind == TILE_CONSTANT) fill_constant(arena, operation);
        bool in_registers = operation->joined_to && body->operations.items[operation->joined_to].kind != TILE_STORE;
        if (!usage[i].passes || !bytes || in_registers) continue;
        operation->temporary =
            usage[i].passes == 1 && !is_part_of_reduction(operation->kind) && (operation->varies & moving) == moving;
        Register *spare = NULL;
        LIST_EACH (candidate, shared)
            if (!spare && operation->temporary && candidate->bytes == bytes && candidate->busy_until < i)
                spare = candidate;
        operation->home = spare ? spare->home : used;
        if (spare)
            spare->busy_until = usage[i].last_reader;
        else if (operation->temporary)
            LIST_PUSH(arena, shared, (Register){used, bytes, usage[i].last_reader});
        if (!spare) used += ROUND_UP(bytes, 64) + 64; // the gap keeps registers from aliasing in the cache
    }
    body->state_bytes = used;
}

void body_schedule(Arena *arena, Body *body) {
    Arena scratch;
    temporary_open(&scratch, arena);
    Usage *usage = NEW_ARRAY(&scratch, Usage, body->operations.count);
    body->pass_count = count_passes(body, usage);
    body->passes = NEW_ARRAY(arena, Traversal, body->pass_count);
    for (int traversal = 0; traversal < body->pass_count; traversal++) fill_pass(arena, body, usage, traversal);
    body_link(arena, body, count_readers(&scratch, body, usage));
    settle_chains(body, usage);
    assign_registers(arena, body, usage);
    temporary_close(&scratch);
}
