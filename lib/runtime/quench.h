// The Quench runtime: loads a plan and runs it on the CPU or an NVIDIA GPU.
//
// A plan never changes once loaded, whatever happens to its file, and any number of threads may share it. Each thread
// runs it through a context of its own.
// A function that fails returns false or NULL and fills in `error`, which may be NULL.
#ifndef QUENCH_H
#define QUENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { QUENCH_MAX_RANK = 12 };

// Devices. A number from 0 up is that GPU.
enum {
    QUENCH_CPU = -1,
    QUENCH_ANY_DEVICE = -2, // the first GPU if the plan has code for it, else the CPU
};

// Element types, numbered as in ONNX. The other ONNX numbers may appear too; no element is narrower than a byte.
enum {
    QUENCH_FLOAT32 = 1,
    QUENCH_UINT8 = 2,
    QUENCH_INT8 = 3,
    QUENCH_INT32 = 6,
    QUENCH_INT64 = 7,
    QUENCH_BOOL = 9,
    QUENCH_FLOAT16 = 10,
    QUENCH_FLOAT64 = 11,
    QUENCH_BFLOAT16 = 16,
};

typedef enum QuenchMemory { QUENCH_HOST, QUENCH_DEVICE } QuenchMemory;

typedef struct QuenchPlan QuenchPlan;
typedef struct QuenchContext QuenchContext;

typedef struct QuenchError {
    char message[2048];
    char hint[512]; // what to try, or empty
} QuenchError;

// Dense and row-major. Does not own its data.
typedef struct QuenchTensor {
    int type;
    int rank;
    int64_t dims[QUENCH_MAX_RANK];
    void *data;
} QuenchTensor;

typedef struct QuenchPort {
    const char *name;
    int type;
    int rank;
    int64_t dims[QUENCH_MAX_RANK]; // -1 for a size that varies
} QuenchPort;

const char *quench_type_name(int type); // as NumPy spells it; NULL for an unknown number
size_t quench_tensor_bytes(const QuenchTensor *tensor);

QuenchPlan *quench_plan_load(const char *path, int device, QuenchError *error);
void quench_plan_free(QuenchPlan *plan); // after its contexts
int quench_plan_device(const QuenchPlan *plan);
const QuenchPort *quench_plan_input(const QuenchPlan *plan, int index); // NULL past the last
// The inputs that have a default value, and so need not be set. For quench_set_input their numbers follow the others'.
const QuenchPort *quench_plan_optional_input(const QuenchPlan *plan, int index); // NULL past the last
const QuenchPort *quench_plan_output(const QuenchPlan *plan, int index);         // NULL past the last
// The most rows that one run takes, if the first axis of every input and output is a free batch whose rows are proved
// independent. Callers may then join requests into one run. Else 0. INT32_MAX when nothing bounds the batch.
int quench_plan_batch(const QuenchPlan *plan);

QuenchContext *quench_context_new(const QuenchPlan *plan, QuenchError *error);
void quench_context_free(QuenchContext *context);

// Gives an input its shape and data, for every run until it is set again. Each run reads the data anew, so it must
// stay valid until the run has finished. A NULL tensor gives an optional input its default again.
bool quench_set_input(QuenchContext *context, int index, const QuenchTensor *tensor, QuenchMemory memory,
                      QuenchError *error);
// The type and shape that an output will have for the inputs now set. A size that depends on their values is -1.
bool quench_output_shape(QuenchContext *context, int index, QuenchTensor *tensor, QuenchError *error);
// Optional: runs write this output to `data`, and fail if it needs more than `bytes`. NULL undoes this.
bool quench_set_output(QuenchContext *context, int index, void *data, size_t bytes, QuenchMemory memory,
                       QuenchError *error);

// Starts a run on `stream`, a cudaStream_t or CUstream; with NULL, on the context's own. (CUDA's default stream is
// cudaStreamLegacy.) On the CPU the run is over on return. A shape seen recently allocates nothing.
// The stream may be under capture. The graph is then valid until the context is freed, and its replays count as runs.
bool quench_enqueue(QuenchContext *context, void *stream, QuenchError *error);
// Waits for the runs started so far, and reports what failed in them, such as an index out of range.
bool quench_wait(QuenchContext *context, QuenchError *error);
// quench_enqueue on the context's own stream, then quench_wait.
bool quench_run(QuenchContext *context, QuenchError *error);

// An output of the last run, valid until the next. Asking for host memory waits for the run; device memory is ready
// in the order of the run's stream.
bool quench_get_output(QuenchContext *context, int index, QuenchMemory memory, QuenchTensor *tensor,
                       QuenchError *error);
// Starts a copy of an output of the last run to `data`, and fails if it needs more than `bytes`. The copy follows the
// run on its stream, and quench_wait waits for it.
bool quench_copy_output(QuenchContext *context, int index, void *data, size_t bytes, QuenchMemory memory,
                        QuenchError *error);

// A plan built with --state keeps some tensors in each context, from one run to the next. They are not among its inputs
// and outputs. A state starts as zeros, or empty. `row` is a row of the batch, or QUENCH_ALL_ROWS.
enum { QUENCH_ALL_ROWS = -1 };

const QuenchPort *quench_plan_state(const QuenchPlan *plan,
                                    int index); // named as the model's input; NULL past the last
// Starts a row again while the others go on. After all rows are reset, the batch may have another size.
bool quench_state_reset(QuenchContext *context, int row, QuenchError *error);
// How many positions a row has in the states that runs append to; for all rows, the most. -1 if there is no such row.
// The rows end together, so a shorter one starts with positions that the caller's mask must hide.
int64_t quench_state_length(const QuenchContext *context, int row);
// Keeps at most the first `length` of those positions.
bool quench_state_cut(QuenchContext *context, int row, int64_t length, QuenchError *error);
// A copy in host memory, valid until the next call on the context's states. Waits for the runs so far.
bool quench_state_read(QuenchContext *context, int index, int row, QuenchTensor *tensor, QuenchError *error);
// Gives a state new sizes and contents for all rows, from host memory.
bool quench_state_write(QuenchContext *context, int index, const QuenchTensor *tensor, QuenchError *error);

#ifdef __cplusplus
}
#endif
#endif
