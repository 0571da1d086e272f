// The tactic that runs matmuls and convolutions by mma.sync, from sm_80 on: mma_product.cu.
#include "cuda/tactics/product/product_mix.h"

#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum { MOST_STAGES = 4, WORKING_REGISTERS = 56 };

// Named as in the kernel.
typedef struct Tiling {
    int row_warps, column_warps, blocks, warp_columns, slice_bytes, blocks_per_sm;
} Tiling;

static const Tiling tilings[] = {
    {2, 2, 4, 64, 64, 2}, {2, 4, 4, 64, 64, 1},  {4, 2, 2, 64, 64, 2},  {4, 1, 2, 64, 64, 3},
    {2, 2, 2, 64, 64, 3}, {2, 2, 4, 48, 64, 2},  {4, 1, 2, 48, 64, 3},  {4, 1, 2, 32, 64, 4},
    {4, 1, 2, 16, 64, 4}, {2, 2, 2, 32, 128, 2}, {2, 2, 1, 16, 128, 4},
};

typedef struct MmaChoice {
    Product product;
    Tiling tiling;
    int stages, promote;
} MmaChoice;

static int tile_rows(const Tiling *t) { return t->row_warps * t->blocks * 16; }
static int tile_columns(const Tiling *t) { return t->column_warps * t->warp_columns; }
static int threads(const Tiling *t) { return 32 * t->row_warps * t->column_warps; }
static int stage_bytes(const Tiling *t) { return (tile_rows(t) + tile_columns(t)) * t->slice_bytes; }
static Dim row_tiles(const MmaChoice *c) { return dim_ceil_divi(c->product.rows, tile_rows(&c->tiling)); }
static Dim column_tiles(const MmaChoice *c) { return dim_ceil_divi(c->product.columns, tile_columns(&c->tiling)); }

static Dim tiles(const MmaChoice *c) {
    return dim_mul(dim_mul(row_tiles(c), column_tiles(c)), dim_mul(c->product.batch[0], c->product.batch[1]));
}

static Dim tap_bytes(const Product *product) {
    return dim_muli(dim_ceil_divi(product->channel_bytes, VECTOR_BYTES), VECTOR_BYTES);
}

static Dim sum_stages(const MmaChoice *c) {
    return dim_ceil_divi(dim_muli(tap_bytes(&c->product), c->product.taps), c->tiling.slice_bytes);
}

// The registers that the main loop leaves free.
static int spare_registers(const MmaChoice *c) {
    const Tiling *t = &c->tiling;
    int sums = t->blocks * t->warp_columns / 2 * (c->promote ? 2 : 1), fragments = 8 * t->blocks + t->warp_columns / 2;
    return MIN(65536 / (threads(t) * t->blocks_per_sm), 255) - sums - fragments - WORKING_REGISTERS;
}

// A tile's product is bound by the tensor cores, by fragments leaving shared memory, or by L2.
static double microseconds(const Site *site, const MmaChoice *c) {
    const Target *target = site->target;
    const Tiling *t = &c->tiling;
    double stages = (double)site_size(site, sum_stages(c)), area = (double)tile_rows(t) * tile_columns(t);
    double tensor = area * t->slice_bytes / 2 / (target->tensor_rate * (target->sm >= 90 ? 0.6 : 0.9));
    double fragments = threads(t) / 32.0 * (16 * t->blocks + t->warp_columns) * t->slice_bytes + stage_bytes(t);
    double stage = fmax(tensor, stage_bytes(t) / (2.5 * target->memory_rate)) + 0.4 * fragments / target->scalar_rate;
    double epilogue = area * (c->product.body.element_operations + 2) / target->scalar_rate;
    double rounds = ceil((double)site_size(site, tiles(c)) / target->multiprocessors);
    double latency = (1.5 + 0.3 * stages / (c->stages - 1)) * ceil(rounds / t->blocks_per_sm);
    double work = rounds * target->multiprocessors * (stages * stage + epilogue);
    return site_memory_time(site, product_memory_bytes(site, &c->product) / 3) + 0.7 * work + 0.3 * latency;
}

static void offer_tilings(Site *site, const Product *product) {
    for (const Tiling *t = tilings; t < tilings + COUNT_OF(tilings); t++) {
        MmaChoice c = {.product = *product, .tiling = *t};
        if (!mix_fits(product, t->warp_columns) || !product_join_groups(site, &c.product, tile_columns(t))) continue;
        c.promote = product_promotion_bytes(&c.product, 1) / t->slice_bytes;
        if (c.promote && spare_registers(&c) < 0) continue;
        int room = shared_bytes_each(site->target, t->blocks_per_sm);
        c.stages = MAX(MIN(room / stage_bytes(t), MOST_STAGES), 2);
        product_require_range(&c.product, tiles(&c), 0, INT32_MAX);
        site_offer(site, microseconds(site, &c), c.product.guard, &c, sizeof c, "%s%dx%dx%d %dx%d",
                   product->mix ? "+mix " : "", tile_rows(t), tile_columns(t), t->slice_bytes, t->row_warps,
                   t->column_warps);
    }
}

static void offer(Site *site) {
    Product product;
    if (site->target->hopper || !product_describe(site, site->kernel, &product)) return;
    offer_tilings(site, &product);
    site->span = 2;
    if (mix_describe(site, &product)) offer_tilings(site, &product);
}

static void emit_operand(Source *source, const char *name, const ProductOperand *operand) {
    Site *site = source->site;
    source_pointer(source, name, TYPE_U8, operand->buffer, operand->offset);
    source_size(source, arena_printf(site->arena, "%s_row_bytes", name), operand->row_bytes);
    for (int i = 0; i < PRODUCT_BATCH; i++)
        source_size(source, arena_printf(site->arena, "%s_batch_%d", name, i),
                    operand->batch_bytes[i] ? operand->batch_bytes[i] : site_int(site, 0));
}

static void emit_operands(Source *source, const Product *product) {
    Site *site = source->site;
    ProductOperand b = product->b;
    if (product->weights) {
        b.buffer = program_weight(site->program, product_padded_weights(site, product, (int)tap_bytes(product)->value));
        b.row_bytes = dim_muli(tap_bytes(product), product->taps);
    }
    emit_operand(source, "a", &product->a);
    emit_operand(source, "b", &b);
    product_emit(source, product, product->axes[0].output);
    source_size(source, "pixel_bytes", product->input_bytes);
    source_divisor(source, "tap_bytes", tap_bytes(product));
    product_emit_input_sizes(source, product);
}

static void emit(Site *site, const void *choice) {
    const MmaChoice *c = choice;
    const Product *product = &c->product;
    const Tiling *t = &c->tiling;
    Source *source = source_new(site);
    int width = product_run_width(product, t->warp_columns);
    int run_registers = MAX(2 * t->blocks * CEIL_DIV(product_load_bytes(product) * width, 4), 1);
    int early_runs = spare_registers(c) / run_registers;
    emit_operands(source, product);
    source_define(source, "ROW_WARPS", t->row_warps);
    source_define(source, "COLUMN_WARPS", t->column_warps);
    source_define(source, "BLOCKS", t->blocks);
    source_define(source, "WARP_COLUMNS", t->warp_columns);
    source_define(source, "SLICE_BYTES", t->slice_bytes);
    source_define(source, "BLOCKS_PER_SM", t->blocks_per_sm);
    source_define(source, "STAGES", c->stages);
    source_define(source, "PROMOTE", c->promote);
    source_define(source, "EARLY_LOADS", early_runs > 0);
    source_define(source, "AHEAD", MAX(early_runs, 32 / run_registers));
    source_define(source, "WHOLE_TILES", dim_known_multiple(product->columns, tile_columns(t)));
    source_int(source, "rows", product->rows);
    source_size(source, "stages", sum_stages(c));
    source_divisor(source, "row_tiles", row_tiles(c));
    source_divisor(source, "column_tiles", column_tiles(c));
    source->launch.grid[0] = tiles(c);
    source_block(source, threads(t));
    source_shared(source, "StageMemory", (int64_t)c->stages * stage_bytes(t));
    product_emit_body(source, product, width);
    source_launch(source, "mma_product");
}

const Tactic mma_tactic = {"mma", offer, emit};
