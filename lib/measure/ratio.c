// The usual estimate of a ratio's standard error, and Student's bound from it.
#include "measure/ratio.h"

#include <math.h>

void ratio_add(Ratio *ratio, double above, double below) {
    ratio->samples++;
    ratio->above += above;
    ratio->below += below;
    ratio->above_squares += above * above;
    ratio->products += above * below;
    ratio->below_squares += below * below;
}

double ratio_value(const Ratio *ratio) { return ratio->below > 0 ? ratio->above / ratio->below : 0; }

double ratio_uncertainty(const Ratio *ratio) {
    double value = ratio_value(ratio), count = ratio->samples;
    if (count < 2) return NAN;
    if (!(value > 0) || isinf(value)) return 0;
    double residue = ratio->above_squares - 2 * value * ratio->products + value * value * ratio->below_squares;
    return sqrt(fmax(0, residue) * count / (count - 1)) / ratio->above;
}

// Student's t at 90%, within 4% for any degrees of freedom.
static double student(double freedom) { return 1.28 + 0.8 / freedom + 1 / pow(freedom, 2.3); }

// A few samples may agree by chance, so their own spread is not all that counts: one sample has a margin of 2.
double ratio_margin(const Ratio *ratio) {
    double count = fmax(ratio->samples, 1), least = 1 / (count * sqrt(count));
    return 1 + (count < 2 ? least : fmax(least, student(count - 1) * ratio_uncertainty(ratio)));
}
