// Projections: products of rows with constant weights, and the operations with a constant for each column that follow.
// Their columns can be had in any order at no cost, by ordering the constants.
#pragma once
#include "compile/pass.h"

bool constants_vary_by_column(const Value *x); // of a pointwise value with one free operand
Value *projection_product(Value *x);           // NULL unless x is a projection
// The projection with `count` columns, of which number j is x's number `column`, an expression over axis 0.
Value *projection_columns(Graph *g, Value *x, Dim count, Dim column);
// Whether a product is to be fast at as few rows as a decoder's step has.
bool has_few_rows(const Graph *g, const Value *product);
