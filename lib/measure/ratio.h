// A ratio of two sums over samples, such as errors over values, and how far from it that of all inputs may lie.
#pragma once

// Starts as {0}.
typedef struct Ratio {
    double samples, above, below;
    double above_squares, products, below_squares;
} Ratio;

void ratio_add(Ratio *ratio, double above, double below); // one sample's
double ratio_value(const Ratio *ratio);                   // 0 while nothing is below
// The standard error, as a share of the value. NaN with one sample, which cannot tell.
double ratio_uncertainty(const Ratio *ratio);
// The factor by which the ratio over all inputs exceeds this one, no more than about one time in ten.
double ratio_margin(const Ratio *ratio);
