// Runs a program. An engine is a program loaded on a device, with its weights, and threads share it; a context holds
// what one thread's runs need. quench.h is this interface for outsiders, and says more of each call.
#pragma once
#include "program/archive.h"
#include "runtime/device.h"

typedef struct Engine Engine;
typedef struct Context Context;

// The program must outlive the engine. `source` is NULL when every weight has its data.
Engine *engine_open(const Program *program, int device, const WeightSource *source, Error *err);
// Opens the plan's best program for a device, which may be DEVICE_ANY. A refusal says how to rebuild the plan.
Engine *plan_open(const Plan *plan, int device, Error *err);
// Makes the engine independent of its plan's file, which may then be changed. A CPU's copies the weights that it would
// read from there. Call it before any context opens, and open no other engine of the plan afterwards.
bool engine_leave_file(Engine *engine, Plan *plan, Error *err);
void engine_close(Engine *engine); // after its contexts; takes NULL
const Program *engine_program(const Engine *engine);
int engine_device(const Engine *engine);
const char *engine_device_name(const Engine *engine); // such as "NVIDIA H100 80GB HBM3"

typedef enum Place { ON_HOST, ON_DEVICE } Place;

Context *context_open(const Engine *engine, Error *err);
// Takes the activation memory of the largest inputs now, if they have a limit and the device has the room.
void context_reserve_largest(Context *context);
void context_close(Context *context); // takes NULL

bool context_set_input(Context *context, int index, const Tensor *tensor, Place place, Error *err);
bool context_output_shape(Context *context, int index, Tensor *tensor, Error *err); // -1 where data decides
bool context_set_output(Context *context, int index, void *data, size_t bytes, Place place, Error *err);
bool context_enqueue(Context *context, void *stream, Error *err);
bool context_wait(Context *context, Error *err);
bool context_output(Context *context, int index, Place place, Tensor *tensor, Error *err); // valid until the next run

bool context_copy_output(Context *context, int index, void *data, size_t bytes, Place place, Error *err);
// A whole run on host tensors, each in the order of the program's ports. The outputs are valid until the next run.
bool context_run(Context *context, const Tensor *inputs, Tensor *outputs, Error *err);

// Makes the next run's random numbers follow from a sample's host tensors alone, so that models can be compared on it.
bool context_pin_draws(Context *context, const Tensor *sample, int count, Error *err);

// States. A tensor that is read or written is on the host, and one that is read is valid until the next of these calls.
enum { ALL_ROWS = -1 };
bool context_state_reset(Context *context, int row, Error *err);
bool context_state_cut(Context *context, int row, int64_t length, Error *err);
int64_t context_state_length(const Context *context, int row);
bool context_state_read(Context *context, int index, int row, Tensor *tensor, Error *err);
bool context_state_write(Context *context, int index, const Tensor *tensor, Error *err);
// For timing, which leaves the states as they are: appended ones begin with so many positions of zeros.
bool context_state_pretend(Context *context, int64_t length, Error *err);

typedef struct Timing {
    // Set by the caller.
    int repeats;            // runs back to back between the two copies, at least 1; `enqueue` and `compute` are means
    bool no_transfers;      // the inputs stay where an earlier run copied them, and the outputs are not fetched
    bool no_graph;          // launch kernel by kernel
    double *kernel_seconds; // or NULL. One for each of the program's kernels: times each alone, and adds to it.
    // Measured, in seconds: the host's time to start a run, and the device's in each phase.
    double enqueue, to_device, compute, to_host;
} Timing;

// Runs on the inputs now set, and waits.
bool context_time(Context *context, Timing *timing, Error *err);
size_t context_memory_bytes(const Context *context);    // on the device now, weights apart
const int64_t *context_symbols(const Context *context); // as of the last run, for cost.h
