// Brings what the products inside a loop read out of it, for lower_with_branches.
#pragma once
#include "lower/node.h"
#include "lower/repeat.h"

// As `repeat`, for a Loop or a Scan whose `build` runs the node's body once.
Values repeat_body(const Node *n, Dim trips, Values initial, void (*build)(Graph *g, Iteration *iteration),
                   void *context);
