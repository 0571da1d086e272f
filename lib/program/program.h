// A program: what the compiler makes of a graph for one target, and what a plan stores and the runtime runs.
#pragma once
#include "graph/primitive.h"
#include "graph/state.h"

enum { MAX_OPERANDS = 7, BUFFER_ALIGNMENT = 256 };

struct Value; // of the graph that a program is being built from; NULL in a loaded one

typedef enum BufferKind {
    BUFFER_INPUT,
    BUFFER_OUTPUT,
    BUFFER_WEIGHT,
    BUFFER_SCRATCH, // used within one segment, whose scratch buffers share an arena by their lifetimes
    BUFFER_KEPT,    // outlives a segment. It is sized when a step writes it, and keeps its contents as it grows.
} BufferKind;

// Starts at a multiple of BUFFER_ALIGNMENT, or of 16 for a caller's inputs and outputs.
typedef struct Buffer {
    BufferKind kind;
    Dim bytes;
    const void *data;       // a weight's bytes on the host, once it is folded or mapped
    struct Value *constant; // what a weight is folded from
    // A scratch buffer whose kernel writes it over one that is then dead lies where `home` does, which is no alias.
    bool is_alias;
    int home;
} Buffer;

// A strided tensor in a buffer. Offsets and strides count elements, and a stride may be 0 or negative.
typedef struct Access {
    int buffer; // -1 for an absent operand
    DType type;
    Shape shape;
    Dim offset, strides[MAX_RANK];
    bool packed;            // a CPU product's weights, stored as cpu/panels.h lays them out
    struct Value *constant; // the operand itself when it is constant, for a back end to repack with views
} Access;

static inline bool access_varies(const Access *access, int axis) {
    return !dim_is(access->shape.dims[axis], 1) && !dim_is(access->strides[axis], 0);
}

typedef enum InstructionKind {
    DO_NUMBER, // `number`
    DO_INDEX,  // `offset`, as an I64
    DO_ANCHOR, // the element of the anchor's result
    DO_LOAD,   // buffer[offset]
    DO_GATHER, // buffer[offset + operand * stride]; an operand outside 0 to below `limit` fails the run and reads
               // nothing
    DO_SCALAR, // `scalar` of the operands
    DO_REDUCE, // `scalar` of the operand over the kernel's reduced axes
    DO_STORE,  // buffer[offset] = operand, rounded to `type`, which is of the operand's class. For a GPU it may
               // scatter: it then has a `limit`, and a second operand that moves it as a gather's does.
} InstructionKind;

// One step of a kernel's body, which computes one point of the kernel's space.
typedef struct Instruction {
    InstructionKind kind;
    DType type;
    Scalar scalar;
    int operands[3]; // earlier instructions
    int buffer;
    Dim offset; // over the axes of the space
    Dim stride, limit;
    Number number;
    unsigned axes; // the axes of the space that it varies along. One with no reduced axis runs once a row.
} Instruction;

static inline bool instruction_is(const Instruction *instruction, Scalar op) {
    return instruction->kind == DO_SCALAR && instruction->scalar == op;
}

static inline bool instruction_scatters(const Instruction *instruction) {
    return instruction->kind == DO_STORE && instruction->limit;
}

static inline int instruction_arity(const Instruction *instruction) {
    InstructionKind kind = instruction->kind;
    if (instruction_scatters(instruction)) return 2;
    return kind == DO_SCALAR ? scalar_info(instruction->scalar)->arity
                             : kind == DO_GATHER || kind == DO_REDUCE || kind == DO_STORE;
}

static inline bool instruction_touches_memory(const Instruction *instruction) {
    return instruction->kind == DO_LOAD || instruction->kind == DO_GATHER || instruction->kind == DO_STORE;
}

// The bias and the keep of an attention whose GPU kernel computes them: instructions over (batch, head, query, key).
typedef struct Masks {
    const struct Kernel *kernel;
    int bias, keep; // the instructions that give them, or -1
} Masks;

// A kernel is an anchor, a body, or both:
//   OP_POINTWISE               the body at every point of the space
//   OP_REDUCE                  the same, with reductions over the `reduced` axes; later instructions may use their
//                              results, so a norm or a softmax is one kernel. The other axes number the rows.
//   MATMUL, CONV, ATTENTION    the anchor over `operands`, then the body at every point of its result, the space
//   SCAN, SORT, SCATTER, ..    the anchor over `operands`, into `result`; no body
// A kernel never writes an element that it reads, but through an alias.
// Once a kernel has GPU code, its body keeps only its traffic: the kind, type, buffer and axes of what touches memory.
typedef struct Kernel {
    Op op;
    Attributes attributes;
    int operand_count;
    Access operands[MAX_OPERANDS], result;
    Shape space; // of rank 1 or more; the last axis is the one to vectorize
    unsigned reduced;
    LIST(Instruction) body;
    bool approximate;           // all that it stores is of 16 bits or fewer, so fast transcendentals will do
    bool has_int4_weights;      // a 16-bit product's, as the model gave them
    LIST(const char *) origins; // the model's nodes, the anchor's first
    const char *note;           // why it does not run in the precision that the model asks for, or NULL
    // An I32 [1] on the device, or NULL. The space then has two axes, and only that many rows are needed. A GPU's plan
    // keeps it among its launches' arguments.
    const Access *live_rows;
    const Masks *masks;      // or NULL; until it has GPU code
    struct KernelCode *code; // a GPU's launches: see cuda/
} Kernel;

static inline const char *kernel_origin(const Kernel *kernel) {
    return kernel->origins.count ? kernel->origins.items[0] : "";
}

static inline const Access *kernel_operand(const Kernel *kernel, int number) { // NULL when it is absent
    return number < kernel->operand_count && kernel->operands[number].buffer >= 0 ? &kernel->operands[number] : NULL;
}

// The counts of an attention whose sequences are packed; else NULL.
static inline const Access *kernel_counts(const Kernel *kernel) { return kernel_operand(kernel, ATTENTION_COUNTS); }

// How many neighbouring heads of an attention's queries share each head of its keys, or of its values.
static inline int64_t attention_group(const Kernel *kernel, int operand) {
    Dim heads = kernel->operands[ATTENTION_Q].shape.dims[1], own = kernel->operands[operand].shape.dims[1];
    return heads != own && dim_is_constant(heads) && dim_is_constant(own) && own->value > 0 ? heads->value / own->value
                                                                                            : 1;
}

// An attention's number of sequences, and the most rows that one has in an operand.
static inline Dim attention_sequences(const Kernel *kernel) {
    return (kernel_counts(kernel) ?: kernel->operands)->shape.dims[0];
}
static inline Dim attention_length(const Kernel *kernel, int operand) {
    return kernel_counts(kernel) ? kernel_counts(kernel)->shape.dims[1] : kernel->operands[operand].shape.dims[2];
}

typedef enum StepKind {
    STEP_SEGMENT, // runs `count` kernels from `first`, with no symbol changing in between
    STEP_READ,    // sets `count` symbols from `first` to the I64 elements of `buffer`; one out of its range fails
    STEP_SET,     // sets symbol `first` to `value`
    STEP_CHECK,   // fails with `message` when `value` is 0
    STEP_JUMP,    // goes to step `first` when `value` is 0
    STEP_COPY,    // copies `value` bytes from the start of `buffer` to `offset` in `target`, a kept buffer
} StepKind;

typedef struct Step {
    StepKind kind;
    int first, count;
    int buffer, target;
    Dim value, offset;
    const char *message;
} Step;

// An input or output: dense, and alone in its buffer. Each size of an input is a constant or a bare symbol.
typedef struct Port {
    const char *name;
    DType type;
    Shape shape;
    int buffer;
    int64_t index_limit;    // in a GPU's program: the length of the shortest table that an input indexes, or 0
    bool by_rows;           // an input whose first axis is a batch of rows that are proved independent
    const Tensor *fallback; // an input's default value, or NULL. The inputs that have one come last.
} Port;

// An input and an output that a context keeps, in kept buffers. Where the two have one buffer, a run changes it in
// place.
typedef struct State {
    Port before, after;
    StateForm form;
} State;

typedef struct Program {
    Arena *arena;
    DimPool *dims;
    int sm;                 // the GPU's compute capability, such as 90; 0 for the CPU
    const char *model_file; // that it was built from, without its folder, for plan-diff to find; may be NULL
    const char *settings;   // those that it was built with, as JSON, for a refit; may be NULL
    LIST(Port) inputs, outputs;
    LIST(State) states;
    bool draws;           // random numbers
    int counters;         // then the kept buffer of OP_COUNTERS, which the last step moves on
    Strings frozen;       // the model's inputs whose defaults have become constants
    LIST(Buffer) buffers; // one that nothing uses is neither stored nor allocated
    Map weights;          // while it is built: each constant's buffer
    LIST(Kernel) kernels;
    LIST(Step) steps;
    struct ProgramCode *code; // a GPU's compiled modules: see cuda/
} Program;

// Supplies the weights that have no data yet, one at a time.
typedef struct WeightSource {
    bool (*write)(void *context, const Buffer *weight, void *out, Error *err);
    void *context;
} WeightSource;
