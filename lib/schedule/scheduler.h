// What the files of the scheduler share.
//
// It walks each block once, in order. A value is either placed, which means computed in exactly one kernel, or inline,
// which means computed afresh by each kernel that reads it. A placed value is stored only once another kernel asks.
#pragma once
#include "graph/build.h"
#include "schedule/schedule.h"

// Where a value's elements are, or will be.
typedef struct Storage {
    int buffer;
    Dim offset; // over the value's axes
} Storage;

// A position in a value, for each point of a kernel's space.
typedef struct Position {
    Dim at[MAX_RANK];
} Position;

// A kernel that is still open to more values.
typedef struct Group {
    Kernel kernel;
    int order; // groups run in this order
    int segment;
    bool was_read;   // another group depends on it, so its order can no longer grow
    bool row_wise;   // a reduction with rows short enough to be worked on again after it
    bool feeds_sums; // it began with a value that is only summed or squared, and so has nothing of its own to store
    Map emitted;     // instructions, by value and position
    LIST(struct Sighting {
        const Value *value;
        Position position;
    })
    reduced; // what it reduces, and where
} Group;

// What the scheduler knows of a value.
typedef struct ValueState {
    int uses, phase;     // the phase counts the host steps before it that change symbols
    int summed_uses;     // those by reductions and squares
    int size;            // of the expression that computes it inline
    bool cheap;          // to be computed by each reader: a widening, a dequantizing, or arithmetic on positions
    bool deferred;       // a part of an attention's masks, which each kernel that reads it computes
    Value *cheap_source; // the one tensor that a cheap value reads, if any
    bool padded;         // a tensor-core kernel reads it, so its rows should start at multiples of 16 bytes
    Group *group;        // where it is placed
    Position *position;
    int instruction;
    bool per_row; // in a reduction, it has one element a row
    Storage storage;
    bool has_storage, stored;
    int ready;      // once stored: the order of the last group that writes it
    Group *reducer; // the last group to reduce it
    Storage *parts; // CONCAT: each part's place; IF, LOOP: each result's
    Storage source; // GATHER: where it reads at position 0
    Dim source_stride;
    const State *appended; // the state whose buffer it extends
    State **arms_append;   // IF: the same for each result, or NULL
} ValueState;

typedef struct Scheduler {
    Graph *g;
    const ScheduleOptions *options;
    Arena *arena;
    Program *program;
    bool folding; // constants are what is to be computed, and only those with data are given
    Map states, copies;
    LIST(Group *) groups; // the open segment's are those from segment_start on
    int next_order, segment, segment_start;
    bool has_products;
} Scheduler;

// states.c
// Adds the state to the program. Gives its input's storage, and sets its output's place.
Storage plan_state(Scheduler *s, const Values *values, const GraphState *planned, Storage *place);
Storage appended_place(Scheduler *s, const State *state, const Value *x); // of a value that the state becomes
Step state_check(Scheduler *s, const State *state, const Value *x);       // that there is room for it

// Has the kernel that makes a scatter's updates write them straight into a state. False if it cannot.
bool scatter_into_state(Scheduler *s, Value *x);

// order.c
void hasten_side_outputs(Graph *g, Values *values);

// fuse.c
ValueState *state_of(Scheduler *s, const Value *x);
bool is_inline(Scheduler *s, const Value *x);
void schedule_value(Scheduler *s, Value *x);
Storage stored(Scheduler *s, Value *x); // computes and stores x, or what it views, if that is still to do
void write_value(Scheduler *s, Value *x, Storage to, int *ready); // raises *ready to the writer's order
// The same, but that each element goes `stride` further for each of its position, which must be below `limit`.
void write_scattered(Scheduler *s, Value *x, Storage to, Value *positions, Dim stride, Dim limit, int *ready);

// storage.c
typedef enum Need { NEED_STRIDES, NEED_ROWS, NEED_ALIGNED_ROWS, NEED_DENSE } Need;
bool is_weight(const Scheduler *s, const Value *x);
Storage new_storage(Scheduler *s, DType type, const Shape *shape, bool padded);
int kept_buffer(Scheduler *s, DType type, const Shape *shape);
Storage storage_of(Scheduler *s, Value *x); // allocates, but computes nothing
Storage weight_storage(Scheduler *s, Value *x, bool any_order);
static inline Storage storage_through(Storage storage, const Dim *index) {
    return (Storage){storage.buffer, dim_substitute(storage.offset, index)};
}
// Counts a block's uses, and gives places to the parts of its concatenations and, if `places` is set, to its results.
void plan_storage(Scheduler *s, const Values *values, const Values *results, const Storage *places);
bool is_in_place(Scheduler *s, Value *x, Storage place);
Access operand_access(Scheduler *s, Value *x, Need need, int *ready);
Access dense_access(const Value *x, Storage storage);
Need operand_need(const Scheduler *s, const Value *anchor, int operand);

// attention.c
Value *distinct_heads(Scheduler *s, Value *x); // keys or values, without the heads that repeat their neighbours
void defer_masks(Scheduler *s, const Values *values);
const Masks *schedule_masks(Scheduler *s, const Value *x);

// body.c
Position position_through(const Dim *index, int count, const Position *position);
int emit(Scheduler *s, Group *group, Value *x, const Position *position);
int emit_instruction(Scheduler *s, Group *group, Instruction instruction, const char *origin);
void note_emitted(Scheduler *s, Group *group, const Value *x, const Position *position, int instruction);
void note_varying_axes(Kernel *kernel); // sets each instruction's
void emit_store(Scheduler *s, Group *group, int instruction, DType type, Storage to, const Position *position);
void finish_kernel(Scheduler *s, Kernel *kernel);
