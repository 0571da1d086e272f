// The general tactic for products and convolutions of any type, in tiles on the ordinary cores.
#include "cuda/emit/body.h"
#include "cuda/emit/contraction.h"

#include <math.h>

enum { MOST_SPLITS = 32, FEWEST_SHARE_STEPS = 2, MOST_SPLIT_TILES = 1024 };

// Named as in tile.cuh and tiled_product.cu.
typedef struct Tiling {
    int team, down, across;
    double efficiency; // of the cores, while they are kept busy
} Tiling;

static const Tiling tilings[] = {{16, 1, 1, 0.52}, {16, 2, 1, 0.6}, {16, 2, 2, 0.7},
                                 {8, 1, 1, 0.48},  {4, 1, 1, 0.36}, {32, 1, 1, 0.46}};

typedef struct TiledChoice {
    const Tiling *tiling;
    int splits;
} TiledChoice;

static int tile_rows(const Tiling *t) { return TILE_THREADS / t->team * TILE_RUN * t->down; }
static int tile_columns(const Tiling *t) { return t->team * TILE_RUN * t->across; }

static Dim tile_count(const Contraction *c, const Tiling *t) {
    return dim_mul(c->layers, dim_mul(dim_ceil_divi(c->m, tile_rows(t)), dim_ceil_divi(c->n, tile_columns(t))));
}

static Dim share_steps(const Contraction *c, int splits) { return dim_ceil_divi(c->k, (int64_t)TILE_DEPTH * splits); }

// A step takes the cores' time for all of a multiprocessor's blocks, or that of a load for each two in turn.
static double estimate(Site *site, const Contraction *c, const TiledChoice *choice) {
    const Target *target = site->target;
    const Tiling *t = choice->tiling;
    double blocks = ceil((double)site_size(site, tile_count(c, t)) * choice->splits / target->multiprocessors);
    double area = (double)tile_rows(t) * tile_columns(t), rate = target->scalar_rate / target->multiprocessors;
    double step = fmax(blocks * area * TILE_DEPTH / (rate * t->efficiency), ceil(blocks / 2) * target->latency);
    double joining = choice->splits > 1 ? 3 * target->latency + choice->splits * area * 8 / rate : 0;
    return target->launch_time + ((double)site_size(site, share_steps(c, choice->splits)) + 2) * step + joining;
}

static void offer(Site *site) {
    if (!op_is_product(site->kernel->op)) return;
    Contraction c = contraction_of(site, with_shared_weights(site, site->kernel));
    bool wide = dtype_bytes(site->kernel->operands[0].type) > 4;
    for (const Tiling *t = tilings; t < tilings + (wide ? 1 : COUNT_OF(tilings)); t++) {
        TiledChoice whole = {t, 1}, best = {t, 2};
        site_offer(site, estimate(site, &c, &whole), NULL, &whole, sizeof whole, "%dx%d", tile_rows(t),
                   tile_columns(t));
        int64_t most = MIN(site_size(site, share_steps(&c, FEWEST_SHARE_STEPS)), MOST_SPLITS);
        for (TiledChoice next = {t, 3}; next.splits <= most; next.splits++)
            if (estimate(site, &c, &next) < estimate(site, &c, &best)) best = next;
        if (most >= 2 && t->across == 1)
            site_offer(site, estimate(site, &c, &best), dim_less(tile_count(&c, t), site_int(site, MOST_SPLIT_TILES)),
                       &best, sizeof best, "%dx%d split-%d", tile_rows(t), tile_columns(t), best.splits);
    }
}

// Runs lie along k, unless only the other way gives vectors.
static void add_loader(Source *source, const Contraction *c, int operand) {
    Dim outer = operand ? c->n : c->m, layer = dim_axis(AXIS_LAYER, c->layers);
    RunPlace along = contraction_place(c, operand, layer, dim_axis(AXIS_ROW, outer), dim_axis(AXIS_COLUMN, c->k));
    RunPlace across = contraction_place(c, operand, layer, dim_axis(AXIS_COLUMN, outer), dim_axis(AXIS_ROW, c->k));
    along.columns = c->k;
    across.columns = outer;
    along.width = across.width = TILE_RUN;
    bool along_k = place_piece(&along) || !place_piece(&across);
    source_type(source, operand ? "B" : "A", along.type);
    source_define(source, operand ? "B_ALONG_K" : "A_ALONG_K", along_k);
    place_loader(source, operand ? "load_b" : "load_a", along_k ? &along : &across, along_k ? outer : c->k, c->layers);
}

// Blocks start while the kernel ahead still holds some multiprocessors, and would crowd onto the others. Shared memory
// that they never use leaves no room for more than their share.
static Dim spreading_bytes(const Site *site, const Contraction *c, const TiledChoice *choice, int sum_bytes) {
    const Tiling *t = choice->tiling;
    int64_t used = 2L * TILE_DEPTH * (tile_rows(t) + tile_columns(t) + 2 * TILE_RUN) * sum_bytes;
    Dim share = dim_ceil_divi(dim_muli(tile_count(c, t), choice->splits), site->target->multiprocessors);
    Dim wanted = dim_div(site_int(site, site->target->multiprocessor_shared_bytes),
                         dim_addi(dim_max(share, site_int(site, 1)), 1));
    return dim_max(dim_addi(wanted, -used), site_int(site, 0));
}

static void emit(Site *site, const void *chosen) {
    const TiledChoice *choice = chosen;
    Contraction c = contraction_of(site, with_shared_weights(site, site->kernel));
    Source *source = source_new(site);
    const Tiling *t = choice->tiling;
    Dim parts = dim_muli(tile_count(&c, t), choice->splits > 1 ? choice->splits : 0);
    int sum_bytes = MAX(dtype_bytes(site->kernel->operands[0].type), 4);
    site->variant->workspace_bytes = dim_muli(parts, (int64_t)tile_rows(t) * tile_columns(t) * sum_bytes);
    source->launch.grid[0] = tile_count(&c, t);
    source->launch.grid[1] = site_int(site, choice->splits);
    source->launch.block[0] = site_int(site, TILE_THREADS);
    if (site->target->sm >= 90) source->launch.shared_bytes = spreading_bytes(site, &c, choice, sum_bytes);
    source_define(source, "TEAM", t->team);
    source_define(source, "DOWN", t->down);
    source_define(source, "ACROSS", t->across);
    source_define(source, "SPLIT", choice->splits > 1);
    source_define(source, "GROUPED", c.grouped);
    source_size(source, "m", c.m);
    source_size(source, "n", c.n);
    source_size(source, "k", c.k);
    source_long(source, "share", dim_muli(share_steps(&c, choice->splits), TILE_DEPTH));
    source_pointer(source, "parts", TYPE_U8, MEMORY_WORKSPACE, NULL);
    source_pointer(source, "counters", TYPE_U32, MEMORY_COUNTERS, NULL);
    source_divisor(source, "row_tiles", dim_ceil_divi(c.m, tile_rows(t)));
    source_divisor(source, "column_tiles", dim_ceil_divi(c.n, tile_columns(t)));
    add_loader(source, &c, 0);
    add_loader(source, &c, 1);
    bool whole_runs = !c.grouped || dim_is(c.layers, 1) || dim_known_multiple(c.n, TILE_RUN);
    body_emit(source, &(BodyOptions){.width = whole_runs ? TILE_RUN : 1});
    source_launch(source, "tiled_product");
}

const Tactic tiled_tactic = {"tiled", offer, emit};
