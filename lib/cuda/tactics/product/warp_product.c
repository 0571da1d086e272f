// The tactic for small products and convolutions of any layout on the tensor cores, one tile to a warp.
#include "cuda/emit/body.h"
#include "cuda/emit/contraction.h"
#include "cuda/tactics/product/product.h"

#include <math.h>

enum { THREADS = 128, TILE_ROWS = 16, BLOCK_COLUMNS = 8, FETCH_BYTES = 64 };

// A warp's tile has `blocks` blocks of columns.
typedef struct WarpChoice {
    int blocks;
} WarpChoice;

static RunPlace operand_place(const Contraction *c, int operand) {
    RunPlace place = contraction_place(c, operand, dim_axis(AXIS_LAYER, c->layers),
                                       dim_axis(AXIS_ROW, operand ? c->n : c->m), dim_axis(AXIS_COLUMN, c->k));
    place.columns = c->k;
    place.width = 16 / dtype_bytes(place.type);
    return place;
}

static Dim warp_count(const Contraction *c, int blocks) {
    return dim_mul(c->layers,
                   dim_mul(dim_ceil_divi(c->m, TILE_ROWS), dim_ceil_divi(c->n, (int64_t)BLOCK_COLUMNS * blocks)));
}

static void offer(Site *site) {
    const Kernel *kernel = site->kernel;
    const Target *target = site->target;
    if (!op_is_product(kernel->op) ||
        !product_types_fit(target->sm, kernel->operands[0].type, kernel->operands[1].type))
        return;
    Contraction c = contraction_of(site, with_shared_weights(site, site->kernel));
    RunPlace a = operand_place(&c, 0), b = operand_place(&c, 1);
    double steps = ceil((double)site_size(site, c.k) * dtype_bytes(a.type) / FETCH_BYTES);
    BodySummary body = body_summarize(site, kernel);
    for (int blocks = 1; blocks <= 4; blocks *= 2) {
        if (c.grouped && !dim_is(c.layers, 1) && !dim_known_multiple(c.n, 2L * blocks)) break;
        double threads = 32.0 * (double)site_size(site, warp_count(&c, blocks));
        double instructions = steps * (2 * place_cost(&a) + blocks * (place_cost(&b) + 2)) +
                              4.0 * blocks * (body.element_operations + body.column_values) + 40;
        double waiting = ceil(threads / target->resident_threads) *
                         ((steps / 4 + 2) * target->latency + instructions * INSTRUCTION_MICROSECONDS);
        double fetched = steps * 16 * (2 * (place_piece(&a) ? 1 : a.width) + blocks * (place_piece(&b) ? 1 : b.width));
        double traffic = threads * (fetched / 2 + 8.0 * blocks * body.element_bytes) / target->memory_rate;
        site_offer(site,
                   target->launch_time + fmax(waiting, fmax(threads * instructions / target->scalar_rate, traffic)),
                   NULL, &(WarpChoice){blocks}, sizeof(WarpChoice), "%dx%d", TILE_ROWS, BLOCK_COLUMNS * blocks);
    }
}

static void emit(Site *site, const void *chosen) {
    int blocks = ((const WarpChoice *)chosen)->blocks;
    Contraction c = contraction_of(site, with_shared_weights(site, site->kernel));
    RunPlace a = operand_place(&c, 0), b = operand_place(&c, 1);
    Source *source = source_new(site);
    source_threads(source, dim_muli(warp_count(&c, blocks), 32), THREADS);
    source_define(source, "BLOCKS", blocks);
    source_define(source, "GROUPED", c.grouped);
    source_define(source, "RUN_WIDTH", a.width);
    text_printf(&source->code, "#include \"ampere.cuh\"\nconstexpr Element LEFT = %s, RIGHT = %s;\n",
                product_element(a.type), product_element(b.type));
    source_size(source, "layers", c.layers);
    source_size(source, "m", c.m);
    source_size(source, "n", c.n);
    source_size(source, "k", c.k);
    source_divisor(source, "row_tiles", dim_ceil_divi(c.m, TILE_ROWS));
    source_divisor(source, "column_tiles", dim_ceil_divi(c.n, (int64_t)BLOCK_COLUMNS * blocks));
    place_loader(source, "load_a", &a, c.m, c.layers);
    place_loader(source, "load_b", &b, c.n, c.layers);
    body_emit(source, &(BodyOptions){.width = 2 * blocks});
    source_launch(source, "warp_product");
}

const Tactic warp_product_tactic = {"warp", offer, emit};
