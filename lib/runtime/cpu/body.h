// A body, translated to operations on whole tiles. Each operation is a vectorized loop over a register that holds a
// tile, a row of it, a value for each row, or one value; it runs again only when a group that it varies along moves.
#pragma once
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/tiling.h"

typedef enum OperationKind {
    TILE_CONSTANT,   // `number` in every lane
    TILE_ANCHOR,     // the caller's tile
    TILE_SIZE,       // the value of the Dim whose id is `number`, as it is now
    TILE_COORDINATE, // the position along `axis`
    TILE_LOOP,       // `loop` of the operands
    TILE_SATURATE,   // (F32, low, high): clamped and rounded, as an I32
    TILE_SPREAD,     // a value for each row, repeated across a block, for operations on whole tiles to read
    TILE_CHECK,      // (positions): fails the run unless each is from 0 to below `number`
    TILE_LOAD,       // (base, table?, check?): undecoded elements at base[row] + table[row][column] +
                     // row * `row_stride` + column * `number`
    TILE_STORE,      // (base, table?, elements): the same addresses
    TILE_ACCUMULATE, // (values, identity): by `fold` along reduced columns, and else by `loop`
    TILE_FOLD_ROWS,  // (accumulator, identity)
    TILE_WINDOWS,    // (base, inside?): lists a load's offsets for each row, at the steps where `inside` holds
    TILE_POOL,       // (windows, identity): `pool` of the elements that are listed
} OperationKind;

typedef struct Operation {
    OperationKind kind;
    unsigned varies; // bit g for group g
    int bytes;       // of an element
    int operands[3]; // earlier operations, or -1
    int buffer, axis;
    int64_t number, row_stride;
    Loop *loop;
    Fold *fold;
    Pool *pool;
    const Affine *affine;
    Loop *copy; // of its class: sets an accumulator to the identity

    LIST(Link) links; // a chain that does its work, in place of `loop`
    int joined_to;    // the operation that runs that chain, if another does; else 0
    View view;        // its register; `data` is set for a constant only
    size_t home;      // the register's place in a state
    bool temporary;   // shares its register, so it runs on every tile
} Operation;

// Whether it runs at every step of one traversal, and is complete only for the next.
static inline bool accumulates(const Operation *operation) {
    return operation->kind == TILE_ACCUMULATE || operation->kind == TILE_WINDOWS;
}

enum { MAX_LINKS = 24 };

typedef LIST(int) Traversal;

typedef struct Body {
    const Simd *simd;
    CpuTiling tiling;
    const int64_t *values;
    LIST(Operation) operations;
    // Each pass but the last runs on every tile of the reduced groups, and finishes its reductions for the next.
    Traversal *passes;
    int pass_count;
    int anchor; // its operation, or -1
    size_t state_bytes;
    int64_t tiles[GROUP_COUNT]; // with no anchor: the tasks along each group
    int threads;
} Body;

Body *body_translate(Arena *arena, const Nest *nest, const CpuTiling *tiling);
void body_schedule(Arena *arena, Body *body);                 // the end of the translation: passes and registers
void body_link(Arena *arena, Body *body, const int *readers); // makes the chains, given how many read each operation

// A body with no anchor, which body_run takes over the whole space.
Body *body_for_nest(Arena *arena, const Nest *nest, int most_threads);
Body *body_for_anchor(Arena *arena, const Nest *nest, const int *order, int width); // as tiling_for_anchor
static inline size_t body_workspace_bytes(const Body *body) { return body->state_bytes * body->threads; }
void body_run(const Body *body, const Run *run);

typedef struct Slot {
    View view;
    int64_t stamp; // the state's clock when the operation last ran
} Slot;

// One thread's state.
typedef struct ThreadState {
    const Body *body;
    const Run *run;
    char *memory;
    Slot *slots;
    int64_t first[GROUP_COUNT];
    int count[GROUP_COUNT];
    int64_t clock, moved[1 << GROUP_COUNT]; // when any of a set of groups last moved
} ThreadState;

void state_open(ThreadState *state, const Body *body, const Run *run, char *memory); // `memory` has state_bytes
// Runs an epilogue on a block of its anchor's result, no wider than the tiling's width.
void state_finish(ThreadState *state, View sums, int64_t first_row, int rows, int64_t first_column, int columns);

void state_chain(const ThreadState *state, const Operation *operation, const View *out, int rows, int lanes);
// Moves undecoded elements between a register and a buffer.
void state_load(ThreadState *state, const Operation *operation, View *out, int rows, int lanes);
void state_store(const ThreadState *state, const Operation *operation, int rows, int lanes);
void state_note_taps(const ThreadState *state, const Operation *operation, const View *windows);
void state_pool(const ThreadState *state, const Operation *operation, const View *out);
