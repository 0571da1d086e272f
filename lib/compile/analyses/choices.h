// Finds the outputs that follow a discrete choice, which a small error can change altogether.
#pragma once
#include "graph/graph.h"

typedef struct Discreteness {
    int list_axis; // along which it lists what was picked, in an order or a number that data decides; else -1
    bool is_label; // its elements name things, as an ArgMax's or a comparison's do
} Discreteness;

Discreteness *find_choices(Graph *g); // by result
