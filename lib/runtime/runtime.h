// What engines and contexts hold: shared by the files that implement engine.h.
#pragma once
#include "base/file.h"
#include "program/memory.h"
#include "program/uses.h"
#include "runtime/backend.h"
#include "runtime/states.h"

typedef struct StepUses {
    Needs needs;
    int fixed_nodes, fixed_symbols; // how many of the needs a binding is made for; the rest may change under it
    Lifetimes lifetimes;            // of a segment
} StepUses;

struct Engine {
    Arena arena;
    const Program *program;
    const Backend *backend;
    int device_number;
    void *device, *weight_memory;
    Mapping weight_file; // holds them in place of that memory
    void **weights;      // by buffer
    StepUses *steps;     // by step
    int *use_ends;       // by buffer: one past the last kernel that uses it
    Needs output_needs;
    unsigned *data_dependent;    // by output: bit k is set when the inputs' shapes do not settle axis k
    int dim_count, symbol_count; // the pool's, which may grow later
};

// Memory that a context owns, and keeps from run to run.
typedef struct Holding {
    char *address;
    size_t capacity;
} Holding;

// Memory that a context has outgrown, and cannot release before it closes.
typedef struct Retired {
    struct Retired *next;
    void *address;
} Retired;

// An input, or an output. `tensor.data` and `capacity` are the caller's.
typedef struct Attachment {
    Tensor tensor;
    size_t capacity;
    Place place;
    bool is_set;
    const void *last_data; // in the run before
    int steady_runs;       // since that last changed
    bool in_place;         // kernels use the caller's memory itself
    bool copied;           // an input since it was set; an output to the host since the last run
    Holding on_host;       // an output's copy, for a GPU
} Attachment;

// A segment at one set of sizes.
typedef struct Binding {
    Arena arena;
    struct Binding *next; // in its bucket
    uint64_t hash;
    int step;
    int64_t *symbols, *values, *extents;
    uint64_t last_run;
    size_t *offsets;  // by lifetime
    void **addresses; // of its last run: by lifetime, then the workspace
    size_t workspace_offset, bytes;
    void *bound;
} Binding;

enum { MAX_BINDINGS = 2048, MAX_BOUND_KERNELS = 16384 };

// How a symbol has changed from run to run.
typedef struct Trend {
    int64_t last, rise;
    bool grows; // it has risen twice in a row, as a cache's length does. One binding then slides along it.
} Trend;

typedef struct BindingCache {
    Binding *buckets[MAX_BINDINGS], *all[MAX_BINDINGS];
    int count, kernel_count;
    uint64_t evictions, runs;
    Trend *trends;  // by symbol, where bindings may slide; else NULL
    bool slides;    // some symbol has been seen to grow
    int moving_end; // as in a Segment
    int64_t *next_symbols;
} BindingCache;

struct Context {
    Arena arena;
    const Engine *engine;
    const Program *program;
    const Backend *backend;
    void *queue;
    int64_t *symbols, *values;
    void **buffers;
    Holding *holdings; // by buffer
    Holding scratch;
    Attachment *inputs, *outputs;
    Attachment **attachments; // by buffer
    HeldStates states;
    BindingCache cache;
    bool has_run;
    int partition;     // of the stream that the bindings were made for
    bool was_captured; // a caller's graph may use any memory that the context has had since
    Retired *retired;
};

bool engine_load_weights(Engine *engine, const WeightSource *source, Error *err);

bool draws_start(Context *context, Error *err);

// The step's binding for the context's symbols, made if need be.
Binding *binding_find(Context *context, int step, Error *err);
void bindings_clear(Context *context);
// After a run has started: readies the bindings that it used for a next one that goes on in the same way.
void bindings_look_ahead(Context *context);

// Makes buffers[buffer] hold at least `bytes`. A kept buffer keeps its contents.
bool context_reserve(Context *context, int buffer, int64_t bytes, Error *err);
bool context_execute(Context *context, const Timing *timing, Error *err); // the program's steps
bool context_take_shapes(Context *context, Error *err);                   // sets the symbols from the inputs
bool output_fits(const Port *port, size_t bytes, size_t capacity, Error *err);
bool tensor_is_too_large(const Tensor *tensor);
bool input_fits(const Port *port, const Tensor *tensor, Error *err);

// Far above any device's memory, and far below where sums of sizes overflow.
#define LARGEST_BUFFER ((int64_t)1 << 42)
