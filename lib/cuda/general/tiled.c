// The general tactic for products and convolutions of any type, in tiles on the ordinary cores.
#include "cuda/emit/body.h"
#include "cuda/general/contraction.h"

#include <math.h>

// A block computes down x across squares of TILE_SIDE.
typedef struct Choice {
    int down, across;
} Choice;

static Dim block_count(const Contraction *c, const Choice *choice) {
    Dim tiles = dim_mul(dim_ceil_divi(c->m, (int64_t)TILE_SIDE * choice->down),
                        dim_ceil_divi(c->n, (int64_t)TILE_SIDE * choice->across));
    return dim_mul(c->layers, tiles);
}

static void offer(Site *site) {
    static const struct {
        Choice choice;
        double efficiency;
    } shapes[] = {{{1, 1}, 0.35}, {{2, 1}, 0.45}, {{2, 2}, 0.55}};
    if (!op_is_product(site->kernel->op)) return;
    const Target *target = site->target;
    Contraction c = contraction_of(site, with_dense_weights(site, site->kernel));
    double steps = ceil((double)site_size(site, c.k) / TILE_DEPTH);
    for (int i = 0; i < (dtype_bytes(site->kernel->operands[0].type) > 4 ? 1 : COUNT_OF(shapes)); i++) {
        const Choice *choice = &shapes[i].choice;
        double rounds = ceil((double)site_size(site, block_count(&c, choice)) / target->multiprocessors);
        double work = (double)TILE_SIDE * TILE_SIDE * TILE_DEPTH * choice->down * choice->across;
        double step = work / (target->scalar_rate / target->multiprocessors * shapes[i].efficiency);
        site_offer(site, LAUNCH_MICROSECONDS + (steps + 2) * fmax(rounds * step, 0.6), NULL, choice, sizeof *choice,
                   "%dx%d", TILE_SIDE * choice->down, TILE_SIDE * choice->across);
    }
}

// Runs lie along k, unless only the other way gives vectors.
static void add_loader(Source *source, const Contraction *c, int operand) {
    Dim outer = operand ? c->n : c->m, layer = dim_axis(AXIS_LAYER, c->layers);
    Place along = contraction_place(c, operand, layer, dim_axis(AXIS_ROW, outer), dim_axis(AXIS_COLUMN, c->k));
    Place across = contraction_place(c, operand, layer, dim_axis(AXIS_COLUMN, outer), dim_axis(AXIS_ROW, c->k));
    along.columns = c->k;
    across.columns = outer;
    along.width = across.width = TILE_RUN;
    bool along_k = place_piece(&along) || !place_piece(&across);
    source_type(source, operand ? "B" : "A", along.type);
    source_define(source, operand ? "B_ALONG_K" : "A_ALONG_K", along_k);
    place_loader(source, operand ? "load_b" : "load_a", along_k ? &along : &across, along_k ? outer : c->k, c->layers);
}

static void emit(Site *site, const void *chosen) {
    const Choice *choice = chosen;
    Contraction c = contraction_of(site, with_dense_weights(site, site->kernel));
    Source *source = source_new(site);
    source->launch.grid[0] = block_count(&c, choice);
    source->launch.block[0] = site_int(site, TILE_THREADS);
    source_define(source, "DOWN", choice->down);
    source_define(source, "ACROSS", choice->across);
    source_define(source, "GROUPED", c.grouped);
    source_size(source, "m", c.m);
    source_size(source, "n", c.n);
    source_size(source, "k", c.k);
    source_divisor(source, "row_tiles", dim_ceil_divi(c.m, (int64_t)TILE_SIDE * choice->down));
    source_divisor(source, "column_tiles", dim_ceil_divi(c.n, (int64_t)TILE_SIDE * choice->across));
    add_loader(source, &c, 0);
    add_loader(source, &c, 1);
    bool whole_runs = !c.grouped || dim_is(c.layers, 1) || dim_known_multiple(c.n, TILE_RUN);
    body_emit(source, &(BodyOptions){.width = whole_runs ? TILE_RUN : 1});
    source_launch(source, "tiled_product");
}

const Tactic tiled_tactic = {"tiled", offer, emit};
