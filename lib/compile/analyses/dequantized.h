// Recognises floats that are only a reading of 8-bit (or narrower) values.
#pragma once
#include "compile/pass.h"

// (steps - zero) * scale. All three have the float's shape; `zero` and `scale` are F32, and `zero` is whole.
typedef struct Dequantized {
    Value *steps, *zero, *scale;
} Dequantized;

bool is_widened_byte(const Value *x);     // a cast to float of a type of one byte
bool is_reading_of_bytes(const Value *x); // the same, or arithmetic with constants on that
// Looks through views, casts between floats and constant factors.
bool as_dequantized(Graph *g, Value *x, Dequantized *form);
Value *from_dequantized(Graph *g, Dequantized form, DType type);
// x with size 1 along the axes, when it is the same all along them; else NULL.
Value *steady_along(Graph *g, Value *x, unsigned axes);
// Whether weights [columns, length] have 4 bits, and factors for each group of at least 32 along a sum. The form's
// `zero` and `scale` are then [columns, groups, 1].
bool as_nibbles(Graph *g, Value *x, Dequantized *form);
