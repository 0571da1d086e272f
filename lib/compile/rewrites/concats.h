// What other passes ask about concatenations that grow a part at a time.
#pragma once
#include "compile/pass.h"

// By id, whether a concatenation is one of a long line, each of which holds the one before it.
const bool *find_growing_concats(Graph *g);
