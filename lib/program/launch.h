// A kernel's GPU code as a plan stores it: launches described with Dims, so the runtime knows nothing of any kernel.
//
// Every entry point takes one parameter, a struct that holds the launch's arguments in order, each at its alignment.
#pragma once
#include "program/program.h"

enum { MAX_MAP_RANK = 5, MAX_COUNTERS = 5 << 16, MOST_PASSES = 128 };
enum { OLDEST_SM = 75, NEWEST_NATIVE_SM = 90 }; // code for a newer target is PTX

// Memory that the runtime provides, named in place of one of the program's buffers.
enum {
    MEMORY_WORKSPACE = -1, // the variant's own while it runs; holds anything at first
    MEMORY_COUNTERS = -2,  // MAX_COUNTERS 32-bit words that are 0 when the variant starts, and that it leaves 0
    MEMORY_FAULT = -3,     // a word that a kernel sets, with report_fault, on an index out of range
};

// What TMA of sm_90 needs to know of a tensor. Axis 0 is the innermost.
typedef struct TensorMap {
    int element_bytes, rank;
    Dim sizes[MAX_MAP_RANK];
    Dim strides[MAX_MAP_RANK]; // in bytes; the first is unused
    int box[MAX_MAP_RANK];     // for im2col: channels, then pixels
    int steps[MAX_MAP_RANK];   // between the elements taken; 0 stands for 1
    int swizzle;               // in bytes: 0, 32, 64 or 128
    int promotion;             // L2's fetch size in bytes: 0, 64, 128 or 256
    bool im2col;
    Dim lower[MAX_MAP_RANK - 2], upper[MAX_MAP_RANK - 2]; // im2col: the corners of the box of pixels, innermost first
} TensorMap;

typedef enum ArgumentKind {
    ARGUMENT_I32,        // `value`
    ARGUMENT_I64,        // `value`
    ARGUMENT_DIVISOR,    // `value`, with what it takes to divide by multiplying: a Divisor of common.cuh
    ARGUMENT_F32,        // the float whose bits are `value`
    ARGUMENT_ADDRESS,    // `value` bytes into `buffer`
    ARGUMENT_TENSOR_MAP, // `map`, of the tensor that starts `value` bytes into `buffer`
    ARGUMENT_KIND_COUNT
} ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    Dim value;
    int buffer;
    bool written; // the launch may write the buffer
    TensorMap *map;
} Argument;

static inline bool argument_is_memory(const Argument *argument) {
    return argument->kind == ARGUMENT_ADDRESS || argument->kind == ARGUMENT_TENSOR_MAP;
}

// Whether it points into one of the program's buffers.
static inline bool argument_names_buffer(const Argument *argument) {
    return argument_is_memory(argument) && argument->buffer >= 0;
}

// Skipped when its grid is empty. On sm_90 and later it may start before the launch ahead of it ends, so every kernel
// calls wait_for_inputs before it touches anything but weights.
typedef struct Launch {
    int module;
    Dim grid[3], block[3], cluster[3], shared_bytes;
    // So many neighbours wait for each other, and must all be on the GPU at once; else 0. The runtime may then cut the
    // grid down to any multiple of it.
    int resident_blocks;
    bool starts_late; // only once the launch ahead of it has ended, as that writes what it takes for weights
    LIST(Argument) arguments;
    int direction; // while building: the argument, from 1, that reverses the order of its rows; 0 for none
    // While building: two more such arguments, each an address with its size after it. They are the weights that the
    // launch brings into L2 for itself, and those that it brings for a later one.
    int own_weights, next_weights;
} Launch;

// One way to run a kernel: its launches, one after the other.
typedef struct Variant {
    const char *name; // the tactic and its choices, for people and for the timing cache
    Dim guard;        // it applies unless this is 0
    int span;         // the consecutive kernels that it runs, this one first; their own code is then skipped
    Dim workspace_bytes;
    LIST(Launch) launches;
    const void *trial_map;     // while building: what an attention's map holds when it is timed
    const int *sparse_weights; // while building: NULL, or the buffer of them, which cannot hold noise when it is timed
    bool loads_before_storing; // while building: one thread does all of a point of the body, once, and its loads first
} Variant;

// The two buffers of a value that a loop carries from pass to pass.
typedef struct Carried {
    int read, written;
} Carried;

// Several passes of a loop's body as one segment, and so as one CUDA graph.
typedef struct Repeat {
    Dim passes;            // up to MOST_PASSES; NULL for a segment that runs once
    Dim counter;           // the symbol that goes up by one in each pass
    LIST(Carried) carried; // whose buffers trade places after each pass, so that nothing is copied
} Repeat;

// What won a kernel at one size class.
typedef struct Winner {
    const char *name;
    int span;
} Winner;

// The first variant that applies, and whose resident blocks fit, runs. The last one always applies.
// A kernel that others always span has none.
typedef struct KernelCode {
    LIST(Variant) variants;
    LIST(Winner) winners; // by size class, for a refit
    Repeat repeat;        // of the segment that the kernel starts
} KernelCode;

// One compiled source, with one entry point.
typedef struct Module {
    const char *entry;
    const char *source; // NULL in a loaded plan
    const char *key;    // a hash of the source and its headers, for a refit; may be NULL
    const void *image;  // machine code, or PTX with its final zero
    size_t image_bytes;
    bool is_refused; // while building: it does not compile
} Module;

typedef struct ProgramCode {
    LIST(Module) modules;
    int driver_version;  // the oldest driver that loads them, as CUDA numbers it: 13000
    int multiprocessors; // of the card that the kernels were chosen for, for a refit
    int64_t l2_bytes;    // likewise
} ProgramCode;
