// The steps that attention operators share. Heads are [batch, heads, length, size], and scores [batch, heads, m, n].
#pragma once
#include "lower/node.h"

Value *split_heads(Graph *g, Value *x, int heads); // from [batch, length, heads * size]
Value *join_heads(Graph *g, Value *x);
// By the node's scale. Each key head serves a group of the query heads.
Value *scaled_scores(Graph *g, const Node *n, Value *q, Value *k);
Value *soft_capped(Graph *g, const Node *n, Value *scores); // by the node's softcap, if it has one
Value *weigh_values(Graph *g, Value *weights, Value *v);
// Turns pairs on the last axis of heads by angles [batch, length, pairs].
Value *rotate(Graph *g, Value *x, Value *cosines, Value *sines, bool interleaved);
