// Sequences of tensors: lists while the graph is built, or packed in two tensors where only the run knows the length.
#pragma once
#include "lower/node.h"

struct Sequence {
    DType type;
    Values list;  // when there is no stack
    Value *stack; // [length, largest sizes..], padded with zeros
    Value *sizes; // I64 [length, rank]
};

Item listed_sequence(Graph *g, DType type, Values list);
Item packed_sequence(Graph *g, Value *stack, Value *sizes);
int element_rank(const Sequence *sequence); // -1 for an empty list
Sequence pack_sequence(Graph *g, const Sequence *sequence, int rank_if_empty);

// Items cross a block's edge as tensors: one, two for a sequence, or none. An empty list takes its twin's rank.
void push_item(Graph *g, Values *values, Item item, Item twin);
Items items_like(Graph *g, Items pattern, Value *const *values);
