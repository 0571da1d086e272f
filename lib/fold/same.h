// Whether two constant matrices of one type and shape hold the same bytes. Fails the graph.
#pragma once
#include "graph/graph.h"

bool have_same_data(Graph *g, Value *a, Value *b);
