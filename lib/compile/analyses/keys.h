// What an attention's masks say of its keys. Token skipping and the quantizer both take padding from here.
#pragma once
#include "compile/pass.h"

enum { BOTH_TOKENS = 1 << 2 | 1 << 3 }; // a mask's axes of queries and of keys

bool is_diagonal(const Value *x, Dim index); // over a mask's axes, it depends on only the difference of those two
// The operands of a tree of one operation. Casts between floats do not end it.
void list_mask_parts(Graph *g, Value *x, Scalar op, Values *list);

// Bool [sequences, keys]: those that some query of some head sees. A key is hidden from a query when the masks put a
// score of `limit` or less in its place, or add one to it. NULL when the attention has no mask that could hide one.
// Terms of the bias that come from products are no masks, and are left out.
Value *visible_keys(Graph *g, const Value *attention, double limit);
// Those keys and perhaps more, at less cost: each part of the masks counts alone, and only if sequences differ in it.
Value *unpadded_keys(Graph *g, const Value *attention, double limit);
Value *sees_itself(Graph *g, const Value *attention); // bool [sequences, queries]: in each head, above VISIBLE_SCORE
// Bool [sequences, 1]: whether a sequence has any of these keys.
Value *has_any_key(Graph *g, Value *keys);

Values value_sources(Graph *g, Value *x); // x and all that it is computed from, constants apart
bool comes_from_product(Graph *g, Value *x);
