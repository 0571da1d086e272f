// Runs a graph for values of the caller's choice.
#pragma once
#include "builder/build.h"

// Starts as {0}.
typedef struct Runner {
    Graph *graph;
    Values wanted;
    struct OutputPlace *places;
    Values results; // of the engine
    Names names;
    int *device;
    Engine *engine;
    Context *context;
    Tensor *fetched;
    Tensor *outputs; // the wanted values in the last run
} Runner;

// Builds the values to run for, and gives each to runner_want. May fail the graph.
typedef void Wants(Graph *g, void *context);

int runner_want(Graph *g, Value *value); // its place among the outputs
// With no `wants` the outputs are the graph's own.
// What does not fit in the GPU's memory, now or in a run, moves to the CPU and sets `*device` so.
bool runner_open(Runner *runner, Graph *g, Wants *wants, void *context, int *device, Error *err);
// Any random numbers follow from the inputs, so every form of a model draws the same ones for a sample.
bool runner_run(Runner *runner, const Tensor *inputs, Error *err);
// For a graph that has been given more inputs than the sample has.
bool runner_run_extended(Runner *runner, const Tensor *inputs, const Tensor *sample, int sample_count, Error *err);
void runner_close(Runner *runner);

// Takes these inputs' sizes as the typical ones.
void graph_expect(Graph *g, const Tensor *inputs);
