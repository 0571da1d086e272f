// What packing needs of the masks that a GPU's attention computes for itself.
#pragma once
#include "compile/pass.h"

Value *map_masks(Graph *g, Value *bias, Value *keep, Attention *how); // NULL when there is nothing to map
// A mask of self-attention whose queries and keys count from `starts`, I32 [sequences, 1]. NULL if it reads a table of
// queries by keys.
Value *shifted_mask(Graph *g, Value *x, Value *starts);
