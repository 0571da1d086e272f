// What an attention's masks say of its keys. Token skipping and the quantizer both take padding from here.
#pragma once
#include "compile/pass.h"

// Bool [sequences, keys]: those that some query of some head sees. A key is hidden from a query when the masks put a
// score of `limit` or less in its place, or add one to it. NULL when the attention has no mask that could hide one.
// Terms of the bias that come from products are no masks, and are left out.
Value *visible_keys(Graph *g, const Value *attention, double limit);
// Bool [sequences, 1]: whether a sequence has any of these keys.
Value *has_any_key(Graph *g, Value *keys);

Values value_sources(Graph *g, Value *x); // x and all that it is computed from, constants apart
bool comes_from_product(Graph *g, Value *x);
