// The scale methods on known distributions, and sums that do not depend on their order.
#include "quant/calibrate/statistics.h"
#include "base/minifloat.h"
#include "quant/scales/clip.h"

#include <math.h>

enum { VALUES = 1000000 };

static int check(const char *what, double got, double low, double high) {
    if (got >= low && got <= high) return 0;
    fprintf(stderr, "%s is %.9g, not from %g to %g\n", what, got, low, high);
    return 1;
}

// Evenly spaced quantiles of the Laplace distribution, whose largest is ln(2 * VALUES) = 14.5.
static int check_methods(void) {
    static int64_t counts[HISTOGRAM_BINS], none[HISTOGRAM_BINS];
    for (int i = 0; i < VALUES; i++)
        counts[float_to_bits(logf(((float)i + 0.5F) / VALUES) * (i % 2 ? 1.0F : -1.0F)) >> 16]++;
    // The least of r^2 / (12 * 127^2) + 2 exp(-r) is at r = 9.88.
    return check("max", clip_range(counts, METHOD_MAX), 14.5, 14.6) +
           check("percentile", clip_range(counts, METHOD_PERCENTILE), 11.4, 11.7) +
           check("mse", clip_range(counts, METHOD_MSE), 9.8, 10) +
           check("entropy", clip_range(counts, METHOD_ENTROPY), 7, 13) +
           check("the range of nothing", clip_range(none, METHOD_MSE), 0, 0);
}

static int check_sums(void) {
    static const float terms[] = {1e12F, 0x1p-40F, -1e12F, 3, -0x1p-41F};
    Sum forwards = 0, backwards = 0;
    for (int i = 0; i < COUNT_OF(terms); i++) {
        sum_add(&forwards, terms[i]);
        sum_add(&backwards, terms[COUNT_OF(terms) - 1 - i]);
    }
    double exact = 3 + 0x1p-41;
    return check("the sum", sum_value(forwards), exact, exact) +
           check("the sum backwards", sum_value(backwards), exact, exact);
}

int main(void) { return check_methods() + check_sums() > 0; }
