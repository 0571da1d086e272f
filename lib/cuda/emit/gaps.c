// Generates the slow sum of one element of a convolution.
#include "cuda/emit/gaps.h"
#include "cuda/emit/contraction.h"

const char *gaps_members(Source *source, const Kernel *kernel, bool joins_groups) {
    Site *site = source->site;
    bool marked = kernel->attributes.conv.has_gaps;
    if (!(marked || joins_groups) || !dtype_is_float(kernel->operands[0].type))
        return "static constexpr bool HAS_GAPS = false;\n";
    Contraction c = contraction_of(site, with_shared_weights(site, kernel));
    Dim columns = dim_mul(c.layers, c.n), split[2];
    split_position(dim_axis(AXIS_LAYER, columns), (Dim[]){c.layers, c.n}, 2, split);
    for (int operand = 0; operand < 2; operand++) {
        Dim outer = operand ? split[1] : dim_axis(AXIS_ROW, c.m);
        RunPlace place = contraction_place(&c, operand, split[0], outer, dim_axis(AXIS_COLUMN, c.k));
        place.columns = c.k;
        place.width = 1;
        place_loader(source, operand ? "tap_weight" : "tap_input", &place, c.m, columns);
    }
    return arena_printf(site->arena, "TRUE_SUM(%s, %s, %d)\n", source_dim(source, columns, NULL),
                        source_dim(source, c.k, NULL), marked);
}
