// How large each value of a graph is: the bounds that can be proved, the size to expect, and whether it grows with
// something that no sample can vouch for.
#pragma once
#include "graph/graph.h"

// The largest magnitude that calibration saw in a value.
typedef struct Peak {
    Value *value;
    double magnitude;
} Peak;
typedef LIST(Peak) Peaks;

typedef struct Bounds {
    double low, high;
} Bounds;

typedef struct ValueRange {
    Bounds bounds; // proved, taking an integer input that the model reads as true or false to hold 0 or 1
    // The peak that was measured, or what follows from measured ones. Else an estimate, in which a float input has size
    // 1, as has any layer's result that comes out near that.
    double size;
    bool is_measured;
    // The power by which it grows with an integer (a position, a time step, a class), or with a constant beyond FP16
    // such as a mask's fill. A norm divides one such value by another, which gives 0.
    double degree;
    double reach;      // what that growth can come to
    bool counts;       // the growth is an integer's
    bool is_signal;    // it depends on the model's float inputs, samples or embeddings, and not only on sizes and masks
    bool is_in_layers; // it comes from a product with long sums
    bool is_sum;       // over an axis, perhaps scaled
} ValueRange;

typedef struct ValueRanges ValueRanges;

// Covers the blocks within the graph too. `peaks` may be empty.
ValueRanges *find_ranges(Graph *g, Peaks peaks);
ValueRange value_range(const ValueRanges *ranges, Value *x);

static inline double bounds_peak(Bounds bounds) { return MAX(-bounds.low, bounds.high); }
// A product whose sums are so short that it is arithmetic on coordinates, and no layer of a network.
bool is_outer_product(const Value *x);
