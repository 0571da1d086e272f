// Gives a graph whose batch is fixed another number of rows.
#pragma once
#include "graph/graph.h"

// Rebuilds the graph so that the inputs `by_rows`, and the outputs, have `rows` rows; those that are `kept` stay as
// they are. A free `rows` must be older than every symbol of the graph's own. Fails the graph unless its rows are
// proved independent. Returns, by the id of each former value, the one that holds its elements now, or NULL.
Value **rebatch(Graph *g, Dim rows, const bool *kept);
