// Writes one launch: its CUDA source and its arguments together, so that the two cannot disagree.
//
// The source is, in order: common.cuh, the definitions, `struct Parameters`, the generated code, and a tactic's
// template, whose entry point is named after its file and takes `const __grid_constant__ Parameters p`.
// Nothing of a model but numbers may reach it. Equal sources are compiled once.
#pragma once
#include "cuda/tactics/tactic.h"

typedef struct Source {
    Site *site;
    Text definitions, fields;
    Text checks; // that the fields lie where the runtime puts the arguments
    size_t parameter_bytes;
    Text code;     // anything else that the template expects: add to it with text_printf
    Launch launch; // sizes left NULL are 1, and shared_bytes 0
    Map names;
    Text undefinitions; // of its macros
    Dim threads;        // as given to source_threads
    // In a bundle: where each buffer starts in the block's shared memory, or -1, and its stages' calls.
    const int *resident;
    Text stages;
} Source;

// In a bundle an index may mention these: the pass of its loop, and the block's number.
enum { AXIS_PASS = MAX_RANK - 2, AXIS_BLOCK };

Source *source_new(Site *site);
// Adds the launch to the site's variant. `template` is the name of a file without its ".cu".
void source_launch(Source *source, const char *template);

// Gives a block that many threads, and defines THREADS.
void source_block(Source *source, int threads);
// Adds a region to the launch's shared memory, after those so far, as `using NAME = SharedRegion<AT, BYTES>`. A
// template says what it keeps there each time that it asks for the region's place, and does not compile if that is too
// much.
void source_shared(Source *source, const char *name, int64_t bytes);
// Launches enough blocks of THREADS, which it defines, for `items` threads, and defines `Index` to number them.
void source_threads(Source *source, Dim items, int threads);
const char *source_symbolic(Source *source, Dim value, bool divisor); // p.NAME for a Dim over symbols alone
void source_define(Source *source, const char *name, int64_t value);  // #define NAME value
void source_real(Source *source, const char *name, double value);     // #define NAME, as an exact float
void source_type(Source *source, const char *name, DType type);       // using NAME = an element type of types.cuh

// Each of these adds the field p.NAME.
// An i32 where its bounds allow and else an i64; a compile-time constant when the Dim is constant.
void source_size(Source *source, const char *name, Dim value);
// An i32 that is always passed at run time, so that layers that differ only in it share their code.
void source_int(Source *source, const char *name, Dim value);
void source_long(Source *source, const char *name, Dim value); // the same, as an i64
// p.backwards: whether to go from the last rows to the first. It is decided once the kernels around it are chosen.
void source_direction(Source *source);
// p.weights and p.weight_bytes, to bring into L2: none if `weights` is NULL. And p.next_weights and p.next_bytes for a
// later launch, which are decided as p.backwards is.
void source_prefetches(Source *source, Value *weights);
// Lets a template stop at the kernel's live rows, if it has them and `wanted` is set: defines HAS_LIVE_ROWS, and
// *p.live_rows, which may be read once the inputs are ready.
void source_live_rows(Source *source, bool wanted);
// For an attention: defines PACKED and, if it is, what sequence_span of packed.cuh needs.
void source_sequences(Source *source);
// For `x / p.NAME` and `x % p.NAME` with x >= 0, at the cost of a multiplication; p.NAME.value is the number.
void source_divisor(Source *source, const char *name, Dim value);
void source_any_divisor(Source *source, const char *name, Dim value); // the same, always passed at run time
// A `TYPE::Stored *` to `offset` elements (NULL for 0) into a buffer, or into MEMORY_WORKSPACE or MEMORY_COUNTERS.
void source_pointer(Source *source, const char *name, DType type, int buffer, Dim offset);
// A TensorMap of the tensor that starts `offset` bytes (NULL for 0) into the buffer. Copies `map`.
void source_tensor_map(Source *source, const char *name, int buffer, Dim offset, const TensorMap *map);

// A CUDA expression for a Dim. `axes` names the variable that holds each axis that it mentions; whatever depends on
// symbols alone becomes a field of `p`.
const char *source_dim(Source *source, Dim value, const char *const *axes);
const char *source_index_type(Dim value); // "i32" where the bounds allow, else "i64"
bool source_is_narrow(Dim value);         // whether that is i32

// For several expressions in one block, or deeply nested ones: their shared parts are declared in `statements`.
typedef struct IndexScope {
    Source *source;
    const char *const *axes;
    Text *statements;
    Map known;
} IndexScope;

const char *source_index(IndexScope *scope, Dim value);

const char *source_type_name(DType type);                             // its element type in types.cuh
const char *source_class_name(DType type);                            // the C type that its arithmetic runs in
const char *source_number(Source *source, DType type, Number number); // a literal of that C type
// The same, but a float with many digits, such as a scale, is a field of `p`: layers that differ only in it share code.
const char *source_constant(Source *source, DType type, Number number);
// A field too, unless it is 0 or 1, for a number that may be a weight, a scale or a zero point. A refit can change
// those.
const char *source_term(Source *source, DType type, Number number);
// As source_pointer, but gives an expression such as `p.tensor3`, and adds each pointer once.
const char *source_buffer(Source *source, DType type, int buffer, Dim offset);
// An identifier that stands for the formatted key. It is numbered by order of first use, so equal code stays equal.
const char *source_once(Source *source, bool *is_new, const char *prefix, const char *format, ...) PRINTF_LIKE(4);
