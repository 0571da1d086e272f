// Compares lists, such as a detector's boxes with their scores and classes, as sets of rows.
#pragma once
#include "measure/compared.h"

// Each output holds some columns of the same rows. Pairs each float row with the one of `got` that is nearly the same,
// adds the pairs to the outputs' differences, and adds the rows that have no partner, over all rows, to `lost`.
void lists_compare(const Compared *outputs, Difference *const *differences, int count, Ratio *lost);
