// A model's inputs and outputs as those of a graph.
#pragma once
#include "lower/lower.h"
#include "lower/node.h"

typedef struct InputChoices {
    const InputRequest *request;
    const Map *ties;   // see ties.h; with NULL, all sizes of one name are equal
    bool freezes;      // no input with a default stays an input
    bool names_repeat; // a result, given ties
    const Map *pins;   // see states.h; may be NULL
} InputChoices;

// One for each input that must be given, and then one for each of the graph's `defaults`.
Items add_inputs(Graph *g, const OnnxModel *model, InputChoices *choices);
void add_outputs(Graph *g, const OnnxGraph *graph, Items results);
