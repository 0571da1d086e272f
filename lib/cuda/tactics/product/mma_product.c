// The tactics that run matmuls and convolutions by mma.sync: mma_product.cu, and mma_sparse.cu for 2:4 weights.
#include "cuda/tactics/product/product_mix.h"

#include "cuda/tactics/product/sparse_weights.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum { MOST_STAGES = 4, MOST_THREADS = 256, WORKING_REGISTERS = 56, OLDEST_ASYNC_SM = 80 };

static const double SPARSE_GAIN = 1.5; // of the instruction's twofold, what a whole tile keeps

// Named as in the kernel.
typedef struct MmaTiling {
    int row_warps, column_warps, blocks, warp_columns, slice_bytes, blocks_per_sm;
} MmaTiling;

static const MmaTiling tilings[] = {
    {2, 2, 4, 64, 64, 2}, {2, 4, 4, 64, 64, 1},  {4, 2, 2, 64, 64, 2},  {4, 1, 2, 64, 64, 3},
    {2, 2, 2, 64, 64, 3}, {2, 2, 4, 48, 64, 2},  {4, 1, 2, 48, 64, 3},  {4, 1, 2, 32, 64, 4},
    {4, 1, 2, 16, 64, 4}, {2, 2, 2, 32, 128, 2}, {2, 2, 1, 16, 128, 4},
};

static const MmaTiling sparse_tilings[] = {
    {2, 4, 4, 64, 64, 1}, {1, 4, 8, 32, 64, 2}, {1, 4, 4, 64, 64, 2}, {1, 4, 4, 32, 64, 3}, {1, 4, 2, 16, 64, 4},
};

typedef struct MmaChoice {
    Product product;
    MmaTiling tiling;
    int stages, promote;
    bool sparse;
    bool copies_async; // else a stage passes through registers
} MmaChoice;

static int tile_rows(const MmaTiling *t) { return t->row_warps * t->blocks * 16; }
static int tile_columns(const MmaTiling *t) { return t->column_warps * t->warp_columns; }
static int threads(const MmaTiling *t) { return 32 * t->row_warps * t->column_warps; }
static Dim row_tiles(const MmaChoice *c) { return dim_ceil_divi(c->product.rows, tile_rows(&c->tiling)); }
static Dim column_tiles(const MmaChoice *c) { return dim_ceil_divi(c->product.columns, tile_columns(&c->tiling)); }

static int b_rows(const MmaChoice *c) {
    int bytes = tile_columns(&c->tiling) * c->tiling.slice_bytes;
    return (c->sparse ? sparse_bytes(bytes) : bytes) / c->tiling.slice_bytes;
}

static int stage_bytes(const MmaChoice *c) { return (tile_rows(&c->tiling) + b_rows(c)) * c->tiling.slice_bytes; }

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
    const MmaTiling *t = &c->tiling;
    int sums = t->blocks * t->warp_columns / 2 * (c->promote ? 2 : 1), fragments = 8 * t->blocks + t->warp_columns / 2;
    int pieces = c->copies_async ? 0 : stage_bytes(c) / 4 / threads(t);
    return MIN(65536 / (threads(t) * t->blocks_per_sm), 255) - sums - fragments - pieces - WORKING_REGISTERS;
}

// Fitted to timings on an H100, where mma.sync reaches less of the tensor cores' rate than on older cards.
static const double EFFICIENCY = 0.9, EFFICIENCY_ON_HOPPER = 0.6, L2_OVER_MEMORY = 2.5, FRAGMENT_INSTRUCTIONS = 0.4;
static const double TILE_LATENCY = 1.5, STAGE_LATENCY = 0.3, WORK_SHARE = 0.7, LATENCY_SHARE = 0.3;

// A tile's product is bound by the tensor cores, by fragments leaving shared memory, or by L2.
static double microseconds(const Site *site, const MmaChoice *c) {
    const Target *target = site->target;
    const MmaTiling *t = &c->tiling;
    double stages = (double)site_size(site, sum_stages(c)), area = (double)tile_rows(t) * tile_columns(t);
    double tensor = area * t->slice_bytes / (c->sparse ? SPARSE_GAIN * 2 : 2) /
                    (target->tensor_rate * (target->sm >= 90 ? EFFICIENCY_ON_HOPPER : EFFICIENCY));
    double fragments = threads(t) / 32.0 * (16 * t->blocks + t->warp_columns) * t->slice_bytes + stage_bytes(c);
    double stage = fmax(tensor, stage_bytes(c) / (L2_OVER_MEMORY * target->memory_rate)) +
                   FRAGMENT_INSTRUCTIONS * fragments / target->scalar_rate;
    double epilogue = area * (c->product.body.element_operations + 2) / target->scalar_rate;
    double rounds = ceil((double)site_size(site, tiles(c)) / target->multiprocessors);
    double latency = (TILE_LATENCY + STAGE_LATENCY * stages / (c->stages - 1)) * ceil(rounds / t->blocks_per_sm);
    double work = rounds * target->multiprocessors * (stages * stage + epilogue);
    return site_memory_time(site, product_memory_bytes(site, &c->product) / 3) + WORK_SHARE * work +
           LATENCY_SHARE * latency;
}

static void offer_tilings(Site *site, const Product *product, bool sparse) {
    for (int i = 0; i < (sparse ? COUNT_OF(sparse_tilings) : COUNT_OF(tilings)); i++) {
        const MmaTiling *t = sparse ? &sparse_tilings[i] : &tilings[i];
        MmaChoice c = {
            .product = *product, .tiling = *t, .sparse = sparse, .copies_async = site->target->sm >= OLDEST_ASYNC_SM};
        if (!mix_fits(product, t->warp_columns) || !product_join_groups(site, &c.product, tile_columns(t))) continue;
        c.promote = product_promotion_bytes(&c.product, 1) / t->slice_bytes;
        if (c.promote && spare_registers(&c) < 0) continue;
        if (!c.copies_async && threads(t) == MOST_THREADS) c.tiling.blocks_per_sm = 1; // or two would spill the pieces
        int room = shared_bytes_each(site->target, t->blocks_per_sm);
        c.stages = c.copies_async ? MAX(MIN(room / stage_bytes(&c), MOST_STAGES), 2) : 2;
        product_require_range(&c.product, tiles(&c), 0, INT32_MAX);
        site_offer(site, microseconds(site, &c), c.product.guard, &c, sizeof c, "%s%dx%dx%d %dx%d",
                   product->mix ? "+mix " : "", tile_rows(t), tile_columns(t), t->slice_bytes, t->row_warps,
                   t->column_warps);
    }
}

static void offer(Site *site) {
    Product product;
    if (site->target->hopper || !product_describe(site, site->kernel, &product)) return;
    offer_tilings(site, &product, false);
    site->span = 2;
    if (mix_describe(site, &product)) offer_tilings(site, &product, false);
}

static void offer_sparse(Site *site) {
    Product product;
    if (!site->target->hopper && site->target->sm >= OLDEST_ASYNC_SM &&
        product_describe(site, site->kernel, &product) && product_is_sparse(site, &product))
        offer_tilings(site, &product, true);
}

static void emit_operand(Source *source, const char *name, const ProductOperand *operand) {
    Site *site = source->site;
    source_pointer(source, name, TYPE_U8, operand->buffer, operand->offset);
    source_size(source, arena_printf(site->arena, "%s_row_bytes", name), operand->row_bytes);
    for (int i = 0; i < PRODUCT_BATCH; i++)
        source_size(source, arena_printf(site->arena, "%s_batch_%d", name, i),
                    operand->batch_bytes[i] ? operand->batch_bytes[i] : site_int(site, 0));
}

// The taps follow each other within a stage, so they are packed as one.
static Value *packed_weights(Site *site, const MmaChoice *c) {
    Graph *g = site->graph;
    Value *w = product_padded_weights(site, &c->product, (int)tap_bytes(&c->product)->value);
    if (!c->sparse) return w;
    w = reshape(g, w, SHAPE(w->shape.dims[0], dim(g, 1), dim_mul(w->shape.dims[1], w->shape.dims[2])));
    return sparse_packed_weights(g, w, (SparseTile){1, c->tiling.warp_columns / 16, c->tiling.slice_bytes, 1});
}

static void emit_operands(Source *source, const MmaChoice *c) {
    const Product *product = &c->product;
    Site *site = source->site;
    ProductOperand b = product->b;
    if (product->weights) {
        Value *packed = packed_weights(site, c);
        b.buffer = c->sparse ? sparse_weight_buffer(site, packed) : program_weight(site->program, packed);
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
    const MmaTiling *t = &c->tiling;
    Source *source = source_new(site);
    int width = c->sparse ? t->warp_columns / 8 : product_run_width(product, t->warp_columns);
    int run_registers = MAX((c->sparse ? 1 : 2 * t->blocks) * CEIL_DIV(product_load_bytes(product) * width, 4), 1);
    int early_runs = spare_registers(c) / run_registers;
    emit_operands(source, c);
    source_define(source, "ROW_WARPS", t->row_warps);
    source_define(source, "COLUMN_WARPS", t->column_warps);
    source_define(source, "BLOCKS", t->blocks);
    source_define(source, "WARP_COLUMNS", t->warp_columns);
    source_define(source, "SLICE_BYTES", t->slice_bytes);
    source_define(source, "BLOCKS_PER_SM", t->blocks_per_sm);
    source_define(source, "SPARSE", c->sparse);
    source_define(source, "B_ROWS", b_rows(c));
    source_define(source, "STAGES", c->stages);
    source_define(source, "PROMOTE", c->promote);
    source_define(source, "EARLY_LOADS", early_runs > 0);
    source_define(source, "AHEAD", MAX(early_runs, 32 / run_registers));
    source_define(source, "WHOLE_TILES", dim_known_multiple(product->columns, tile_columns(t)));
    source_define(source, "WHOLE_PIECES", dim_known_multiple(product->input_bytes, VECTOR_BYTES));
    source_int(source, "rows", product->rows);
    source_size(source, "stages", sum_stages(c));
    source_divisor(source, "row_tiles", row_tiles(c));
    source_divisor(source, "column_tiles", column_tiles(c));
    source->launch.grid[0] = tiles(c);
    source_block(source, threads(t));
    source_shared(source, "StageMemory", (int64_t)c->stages * stage_bytes(c));
    product_emit_body(source, product, width);
    source_launch(source, c->sparse ? "mma_sparse" : "mma_product");
}

const Tactic mma_tactic = {"mma", offer, emit};
const Tactic sparse_mma_tactic = {"sparse-mma", offer_sparse, emit};
