// The tactic that runs matmuls and convolutions on Hopper's tensor cores: wgmma_product.cu and
// wgmma_flipped.cu.
#include "cuda/tactics/product/wgmma_product.h"

#include "cuda/tactics/join.h"
#include "cuda/tactics/product/product_mix.h"
#include "cuda/tactics/product/sparse_weights.h"
#include "cuda/tactics/wgmma_widths.h"
#include "graph/build.h"
#include "schedule/schedule.h"

enum {
    WORKING_REGISTERS = 32, // what a consumer needs besides sums, column terms and loads
    ADDRESS_REGISTERS = 4,  // and for its loads' addresses
    LIVE_COLUMN_TERMS = 32, // of a run's, as the compiler loads the others just before their use
    FEWEST_ROWS_AHEAD = 8,  // with fewer loads in flight, a flipped epilogue mostly waits
    CACHE_LINE_BYTES = 128,
    SMALL_WEIGHT_BYTES = 40 << 10,
    MOST_COLUMN_TABLE_BYTES = 6144,
    LARGEST_CLUSTER = 8,   // that every card can place
    LATE_START_STAGES = 2, // whose weights a block asks for ahead of its inputs, if those are about to be ready
};

typedef struct Arrangement {
    int team, teams, blocks, blocks_per_sm;
    int fewest_columns, most_columns;
    bool is_tight; // it has no registers for loads or for a second body
} Arrangement;

static const Arrangement arrangements[] = {
    {1, 2, 2, 1, 48, 160, false},  // two warpgroups in turn, with 128 rows each
    {1, 2, 1, 1, 160, 256, false}, // and with 64
    {1, 3, 2, 1, 16, 64, false},   // three in turn, for epilogues that outlast their products
    {1, 3, 1, 1, 64, 128, false},  //
    {1, 3, 1, 1, 192, 192, true},  //
    {1, 2, 4, 1, 16, 64, false},   // tall tiles for few columns
    {2, 1, 1, 1, 64, 256, false},  // two warpgroups on one tile
    {2, 1, 2, 1, 96, 128, false},  //
    {3, 1, 1, 1, 128, 192, false}, //
    {1, 1, 1, 2, 16, 128, false},  // small blocks, which start beside those of the kernel before
};

static const int tile_widths[] = {16, 32, 48, 64, 80, 96, 128, 160, 192, 256};

static const int flipped_heights[] = {144, 160, 176, 208, 224, 240}; // that no other arrangement has

static int consumers(const Ring *ring) { return ring->team * ring->teams; }

static Dim column_tiles(const WgmmaChoice *c) {
    return dim_ceil_divi(c->product.columns, (int64_t)c->ring.tile_columns * ring_sharing_a(&c->ring));
}

static Dim row_tiles(const WgmmaChoice *c) {
    return dim_ceil_divi(ring_rows(&c->product, &c->ring),
                         (int64_t)ring_tile_rows(&c->ring) * ring_sharing_b(&c->ring));
}

Dim wgmma_tiles(const WgmmaChoice *c) {
    return dim_mul(dim_mul(row_tiles(c), column_tiles(c)), dim_mul(c->product.batch[0], c->product.batch[1]));
}

static int64_t most_clusters(const WgmmaChoice *c) {
    int64_t most = c->target->multiprocessors * c->blocks_per_sm / c->ring.multicast;
    return c->ring.resident || c->norm ? most - most % column_tiles(c)->value : most;
}

Dim wgmma_clusters(const WgmmaChoice *c) {
    Dim tiles = wgmma_tiles(c);
    return c->split > 1 || c->norm_cluster ? tiles : dim_min(tiles, dim_int(tiles->pool, most_clusters(c)));
}

// A launch that takes over half of the card finds room only as the one before it ends.
static Dim starts_early(const WgmmaChoice *c) {
    Dim blocks = dim_muli(wgmma_clusters(c), (int64_t)c->ring.multicast * c->split);
    return dim_less(blocks, dim_int(blocks->pool, c->target->multiprocessors * c->blocks_per_sm / 2 + 1));
}

// Whether all of a block's tiles have the same columns.
static bool has_fixed_columns(const WgmmaChoice *c) {
    return c->ring.resident || c->norm || c->split > 1 || dim_is(column_tiles(c), 1) ||
           wgmma_tiles(c)->high <= most_clusters(c);
}

// Those left for column terms and loads.
static int spare_registers(const WgmmaChoice *c) {
    int sums = c->ring.blocks * ring_instruction_width(&c->ring) / 2 * (c->promote ? 2 : 1);
    int steps = c->ring.slices * c->ring.shared_taps * c->ring.slice_bytes / SPARSE_STEP_BYTES;
    int places = c->ring.sparse ? 2 * steps * c->ring.blocks : 0;
    int working = WORKING_REGISTERS + (c->product.body.loads.count ? ADDRESS_REGISTERS : 0);
    return consumer_registers(consumers(&c->ring)) - sums - places - working;
}

static int run_registers(const WgmmaChoice *c) {
    int rows = c->ring.flipped_rows ? 1 : 2 * c->ring.blocks;
    return rows * CEIL_DIV(product_load_bytes(&c->product) * c->ring.width, 4);
}

bool wgmma_holds_columns(const WgmmaChoice *c) {
    if (c->ring.flipped_rows) return true;
    int per_lane = c->ring.tile_columns / 4;
    return has_fixed_columns(c) &&
           per_lane * c->product.body.column_values + per_lane / c->ring.width * run_registers(c) <= spare_registers(c);
}

// For how many runs there are registers to load ahead; negative when even one run does not fit.
static int runs_ahead(const WgmmaChoice *c) {
    int spare =
        spare_registers(c) - (c->promote ? 0 : MIN(c->product.body.column_values * c->ring.width, LIVE_COLUMN_TERMS));
    return spare < 0 ? -1 : run_registers(c) ? spare / run_registers(c) : 0;
}

static int column_table_bytes(const WgmmaChoice *c) {
    if (wgmma_holds_columns(c)) return 0;
    int bytes = product_slot_bytes(&c->product, c->ring.width) * c->ring.tile_columns / c->ring.width;
    return bytes <= MOST_COLUMN_TABLE_BYTES ? bytes : 0;
}

static int partial_bytes(const WgmmaChoice *c) {
    return 4 * ring_tile_rows(&c->ring) * c->ring.tile_columns / c->split * (c->split - 1);
}

static int norm_tables_bytes(const WgmmaChoice *c) {
    return consumers(&c->ring) * norm_table_bytes(c->norm, c->ring.tile_columns, c->ring.width);
}

static int meeting_bytes(const WgmmaChoice *c) {
    return c->norm_cluster ? norm_meeting_bytes(ring_tile_rows(&c->ring), (int)column_tiles(c)->value) : 0;
}

// Fills what shared memory is left with stages, but no more than the work can use.
static bool fit_stages(const Site *site, WgmmaChoice *c) {
    Ring *ring = &c->ring;
    int64_t room = shared_bytes_each(site->target, c->blocks_per_sm);
    room -= ring_resident_bytes(&c->product, ring) + partial_bytes(c) + BARRIER_BYTES;
    room -= (int64_t)consumers(ring) * column_table_bytes(c) + norm_tables_bytes(c) + meeting_bytes(c);
    ring->stages = (int)MIN(room / ring_stage_bytes(&c->product, ring), MAX_STAGES);
    if (ring->stages < 3) return false;
    Dim stages = dim_divi(ring_slice_count(&c->product, ring), ring->slices);
    if (c->blocks_per_sm > 1 && dim_is_constant(stages))
        ring->stages = (int)MIN(ring->stages, MAX(CEIL_DIV(stages->value, c->split), 4));
    return stages->low >= c->split || c->split == 1;
}

static const char *grid_name(const WgmmaChoice *c) {
    if (c->ring.multicast > 1) return c->ring.shares_weights ? " multicast-weights" : " multicast";
    if (c->split > 1) return c->split == 4 ? " split-4" : " split-2";
    return c->norm_cluster ? " cluster" : "";
}

void wgmma_offer(Site *site, WgmmaChoice c) {
    Ring *ring = &c.ring;
    c.target = site->target;
    ring->width =
        ring->flipped_rows ? 2 * ring->blocks : product_run_width(&c.product, ring->tile_columns / ring->multicast);
    while (ring->width > 2 && !c.product.weights && !ring_can_reorder_batches(&c.product, ring->width))
        ring->width /= 2;
    ring->slices = ring_slices_per_stage(&c.product, ring);
    c.promote = product_promotion_bytes(&c.product, c.split) / (ring->slices * ring->shared_taps * ring->slice_bytes);
    if (ring->tile_columns / ring->multicast % (4 * ring->width) && c.product.mix) return;
    int half_run_terms = c.product.body.column_values * ring->width / 2; // registers
    if (ring->width == 16 && (runs_ahead(&c) < 0 || half_run_terms >= spare_registers(&c))) ring->width /= 2;
    if (ring->sparse && run_registers(&c) && runs_ahead(&c) < FEWEST_ROWS_AHEAD) return;
    if (runs_ahead(&c) < 0 || !fit_stages(site, &c)) return;
    product_require_range(&c.product, wgmma_tiles(&c), 0, INT32_MAX / 8);
    site_offer(site, wgmma_microseconds(site, &c), c.product.guard, &c, sizeof c, "%s%dx%dx%d %dx%d%s%s%s",
               c.norm                                ? "+norm "
               : c.product.mix                       ? "+mix "
               : ring->flipped_rows && !ring->sparse ? "flipped "
                                                     : "",
               ring_tile_rows(ring), ring->tile_columns, ring->slice_bytes, ring->teams, ring->team,
               ring->resident ? " resident" : "", ring->shared_taps > 1 ? " shared-taps" : "", grid_name(&c));
}

// Where there are few tiles, small blocks can work in clusters.
static void offer_small_grids(Site *site, const WgmmaChoice *base) {
    int64_t sms = site->target->multiprocessors, tiles = site_size(site, wgmma_tiles(base));
    WgmmaChoice cluster = *base, split = *base;
    cluster.norm_cluster = true;
    if (base->norm) {
        int64_t parts = column_tiles(base)->value;
        if (parts > 1 && parts <= LARGEST_CLUSTER && tiles <= sms) wgmma_offer(site, cluster);
        return;
    }
    for (split.split = 2; split.split <= 4; split.split *= 2)
        if (tiles * split.split <= 2 * sms) wgmma_offer(site, split);
}

// Offers the tile with each way of getting its weights. Small ones stay resident wherever blocks have several tiles:
// the whole card asking for the same few lines again and again would queue at L2.
static void offer_feeds(Site *site, const WgmmaChoice *base) {
    int sms = site->target->multiprocessors, columns = base->ring.tile_columns;
    int64_t tiles = site_size(site, wgmma_tiles(base));
    WgmmaChoice resident = *base, multicast = *base;
    resident.ring.resident = true;
    multicast.ring.multicast = 2;
    if (base->product.weights && tiles > sms && column_tiles(base)->value <= sms / 4) {
        wgmma_offer(site, resident);
        if (ring_resident_bytes(&base->product, &resident.ring) * column_tiles(base)->value <= SMALL_WEIGHT_BYTES)
            return;
    }
    wgmma_offer(site, *base);
    if (base->product.weights && consumers(&base->ring) > 1 && tiles > sms / 2 && columns >= 96 && columns % 32 == 0)
        wgmma_offer(site, multicast);
    if (consumers(&base->ring) == 1) offer_small_grids(site, base);
}

static void offer_tile(Site *site, const Product *product, const ProductNorm *norm, const Arrangement *how,
                       int tile_columns) {
    WgmmaChoice c = {.product = *product, .split = 1, .blocks_per_sm = how->blocks_per_sm, .norm = norm};
    if ((norm && !norm_fits(site, product, tile_columns)) || !mix_fits(product, tile_columns)) return;
    if (how->is_tight && (norm || product->mix || product->body.loads.count)) return;
    if (!product_join_groups(site, &c.product, tile_columns)) return;
    c.ring = (Ring){.team = how->team,
                    .teams = how->teams,
                    .blocks = how->blocks,
                    .tile_columns = tile_columns,
                    .slice_bytes = ring_slice_bytes(site, &c.product),
                    .shared_taps = 1,
                    .multicast = 1};
    offer_feeds(site, &c);
    if (!ring_can_share_taps(product)) return;
    c.ring.shared_taps = product->axes[0].taps;
    offer_feeds(site, &c);
    if (c.ring.slice_bytes < 128 || tile_columns < 128) return;
    c.ring.slice_bytes = 64; // several taps' weights make a stage too large for a deep ring
    offer_feeds(site, &c);
}

// Whether tiles of this width cover the columns with little waste. Widths that are no power of two must earn a place.
static bool suits(const Site *site, const Product *product, int width) {
    if (product->groups > 1) return width <= 128;
    int64_t columns = site_size(site, product->columns), covered = ROUND_UP(columns, width);
    if (width == 48 || width == 80 || width == 160) return covered - columns < 16 && (covered == width || columns % 64);
    return (covered - columns) * 4 <= columns || (covered == width && columns > width / 2) || width == 16;
}

static void offer_tiles(Site *site, const Product *product, const ProductNorm *norm) {
    for (const int *width = tile_widths; width < tile_widths + COUNT_OF(tile_widths); width++)
        for (const Arrangement *how = arrangements; how < arrangements + COUNT_OF(arrangements); how++)
            if (*width >= how->fewest_columns && *width <= how->most_columns && suits(site, product, *width))
                offer_tile(site, product, norm, how, *width);
}

// Two warpgroups with the weights as wgmma's first operand, in tiles of the height that fills the card best.
static void offer_flipped(Site *site, const Product *product) {
    if (!product_can_flip(product) || product->spatial) return;
    WgmmaChoice c = {.product = *product, .split = 1, .blocks_per_sm = 1};
    c.ring = (Ring){.team = 2,
                    .teams = 1,
                    .blocks = 1,
                    .tile_columns = 128,
                    .slice_bytes = ring_slice_bytes(site, product),
                    .shared_taps = 1,
                    .multicast = 1};
    int64_t least = INT64_MAX;
    int best = 0;
    for (int *rows = &c.ring.flipped_rows, step = 0; step < COUNT_OF(flipped_heights); step++) {
        *rows = flipped_heights[step];
        int64_t waves = CEIL_DIV(site_size(site, wgmma_tiles(&c)), site->target->multiprocessors);
        if (waves * *rows <= least) {
            least = waves * *rows;
            best = *rows;
        }
    }
    c.ring.flipped_rows = best;
    for (; c.ring.multicast <= 2; c.ring.multicast++) wgmma_offer(site, c);
}

static void offer(Site *site) {
    Product product;
    if (!site->target->hopper || !product_describe(site, site->kernel, &product) || !ring_admits(site, &product))
        return;
    offer_tiles(site, &product, NULL);
    offer_flipped(site, &product);
    const ProductNorm *norm = norm_describe(site, &product);
    site->span = 2;
    if (norm || mix_describe(site, &product)) offer_tiles(site, &product, norm);
}

static void emit_schedule(Source *source, const WgmmaChoice *c) {
    Site *site = source->site;
    const Product *product = &c->product;
    // Blocks that run together should share the larger operand, which may not stay in L2.
    int64_t columns = site_size(site, product->columns);
    bool rows_first = !c->ring.resident && !c->norm && columns > site_size(site, product->rows) &&
                      columns * product->taps * site_size(site, product->channel_bytes) > site->target->l2_bytes / 4;
    source_define(source, "ROWS_FIRST", rows_first);
    source_define(source, "FIXED_COLUMNS", has_fixed_columns(c));
    source_define(source, "HELD_COLUMNS", wgmma_holds_columns(c));
    source_define(source, "WHOLE_TILES", dim_known_multiple(product->columns, c->ring.tile_columns));
    source_define(source, "SPLIT", c->split);
    source_int(source, "tiles", wgmma_tiles(c));
    source_live_rows(source, !rows_first);
    source_divisor(source, "fast_tiles", rows_first ? row_tiles(c) : column_tiles(c));
    source_divisor(source, "batch_tiles",
                   product->batched ? dim_mul(row_tiles(c), column_tiles(c)) : site_int(site, 1));
    source->launch.cluster[0] = site_int(site, (int64_t)c->ring.multicast * c->split);
    source->launch.grid[0] = dim_mul(wgmma_clusters(c), source->launch.cluster[0]);
}

// In a block that starts late, a whole ring of weights would only hold up the first inputs.
static void emit_start(Source *source, const WgmmaChoice *c) {
    source_int(source, "early_stages",
               dim_addi(dim_muli(starts_early(c), c->ring.stages - LATE_START_STAGES), LATE_START_STAGES));
}

// The grid is a multiple of the tiles in a row.
static void emit_meeting(Source *source, const WgmmaChoice *c) {
    Launch *launch = &source->launch;
    if (c->norm_cluster) {
        launch->cluster[0] = column_tiles(c);
        return;
    }
    if (!dim_is(column_tiles(c), 1)) launch->resident_blocks = (int)(column_tiles(c)->value * c->ring.multicast);
    source_pointer(source, "meetings", TYPE_U64, MEMORY_COUNTERS, NULL);
}

static void emit_resources(Source *source, const WgmmaChoice *c) {
    const Ring *ring = &c->ring;
    int threads = 128 * consumers(ring) + (consumers(ring) > 1 ? 128 : 32);
    source_block(source, threads);
    source_define(source, "BLOCKS_PER_SM", c->blocks_per_sm);
    source_define(source, "PRODUCER_REGISTERS", producer_registers(consumers(ring)));
    source_define(source, "CONSUMER_REGISTERS", consumers(ring) > 1 ? consumer_registers(consumers(ring)) : 0);
    source_define(source, "COLUMN_TABLE_BYTES", column_table_bytes(c));
    source_shared(source, "PartialMemory", partial_bytes(c));
    source_shared(source, "ColumnMemory", (int64_t)consumers(ring) * column_table_bytes(c));
    source_shared(source, "NormMemory", norm_tables_bytes(c));
    source_shared(source, "MeetingMemory", meeting_bytes(c));
    source_shared(source, "BarrierMemory", BARRIER_BYTES);
}

// A load that follows a store to the same line of cache is slow, which would undo the gain of storing in place.
static bool loads_whole_lines_first(const WgmmaChoice *c) {
    int columns = c->ring.tile_columns, bytes = product_load_bytes(&c->product);
    int runs = c->ring.flipped_rows ? c->ring.flipped_rows / 4 : columns / (4 * c->ring.width);
    return runs_ahead(c) >= runs && columns * bytes % CACHE_LINE_BYTES == 0 &&
           dim_known_multiple(dim_muli(c->product.columns, bytes), CACHE_LINE_BYTES);
}

void wgmma_emit(Site *site, const void *choice) {
    const WgmmaChoice *c = choice;
    Source *source = source_new(site);
    wgmma_widths_emit(source, (int[]){ring_instruction_width(&c->ring)}, 1);
    emit_schedule(source, c); // its parameters are read first, and so go ahead of the tensor maps, in one line of cache
    emit_start(source, c);
    Value *weights = ring_emit(source, &c->product, &c->ring);
    source_prefetches(source, weights);
    if (c->norm) emit_meeting(source, c);
    emit_resources(source, c);
    source_define(source, "CONSTANT_WEIGHTS", weights != NULL);
    source_define(source, "CONSTANT_COLUMNS", c->product.body.column_is_constant);
    source_define(source, "PROMOTE", c->promote);
    source_define(source, "AHEAD", MIN(runs_ahead(c), c->ring.tile_columns));
    source_define(source, "HAS_NORM", c->norm != NULL);
    source_define(source, "NORM_CLUSTER", c->norm_cluster);
    if (c->norm)
        norm_emit(source, &c->product, c->norm, c->ring.tile_columns, c->ring.width);
    else
        product_emit_body(source, &c->product, c->ring.width);
    site->variant->loads_before_storing = !c->product.mix && loads_whole_lines_first(c);
    source_launch(source, c->ring.flipped_rows ? "wgmma_flipped" : "wgmma_product");
}

const Tactic wgmma_tactic = {"wgmma", offer, wgmma_emit};
