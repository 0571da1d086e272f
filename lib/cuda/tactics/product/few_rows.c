// The tactic for a few rows times constant weights: few_rows.cu. Other tactics' launches share its weights of 8 and 16
// bits.
#include "cuda/tactics/product/few_rows_join.h"
#include "cuda/tactics/product/int4_weights.h"
#include "schedule/schedule.h"

#include <math.h>

enum {
    UNIT_BYTES = 128,
    WARPS = 8,
    MOST_ROW_TILES = 65535,
    USUAL_TILE = 128,      // the widest, unless followers need more
    MOST_TILE_SUMS = 4096, // rows times columns times parts
    FEWEST_PARTS = 2,      // so that neighbouring warps read whole lines of memory
    LEADER_WIDTH = 8,
    MOST_LEADER_RUNS = 8, // that a thread holds of all its rows
    SHARING_LAUNCHES = 2, // that fit a multiprocessor's shared memory together, at the least
    STEADY_DEPTH = 4,     // rounds on their way, with which an H100's memory stays busy
};

typedef struct FewRows {
    Product product;
    Int4Weights nibbles; // with no steps for weights of other types
    const Leader *leader;
    const Followers *followers;
    ColumnTile tile;
    int rows, depth;
    int parts; // of a sum, each a warp's
    bool holds_input;
} FewRows;

static int64_t length(const FewRows *c) { return c->product.channel_bytes->value / dtype_bytes(c->product.a.type); }
static int64_t tiles(const FewRows *c) { return CEIL_DIV(c->product.columns->value, c->tile.width); }
static Dim row_tiles(const FewRows *c) { return dim_ceil_divi(c->product.rows, c->rows); }
static int input_unit(const FewRows *c) { return c->nibbles.form.steps ? 4 * UNIT_BYTES : UNIT_BYTES; }
static int64_t units(const FewRows *c) { return CEIL_DIV(c->product.channel_bytes->value, input_unit(c)); }
static int64_t tile_rounds(const FewRows *c) {
    return CEIL_DIV(c->tile.width / SLAB, WARPS / c->parts) * CEIL_DIV(units(c), c->parts);
}
static int64_t tiles_each(const Site *site, const FewRows *c) {
    return CEIL_DIV(tiles(c), site->target->multiprocessors);
}
static int64_t rounds(const Site *site, const FewRows *c) { return tiles_each(site, c) * tile_rounds(c); }
static int factor_bytes(const FewRows *c) {
    return c->nibbles.form.steps ? SLAB * int4_unit_factor_bytes(&c->nibbles) : 0;
}

static int64_t column_bytes(const FewRows *c) {
    return c->nibbles.form.steps ? length(c) / 2 : ROUND_UP(c->product.channel_bytes->value, VECTOR_BYTES);
}

static int round_bytes(const FewRows *c) {
    return WARPS *
           (SLAB * UNIT_BYTES + factor_bytes(c) + (c->holds_input ? 0 : c->rows * (input_unit(c) + VECTOR_BYTES)));
}

// Gives the block's shared memory, and declares it if there is a source.
static int64_t declare_rooms(const FewRows *c, Source *source) {
    int64_t sums = (int64_t)c->rows * c->tile.width * (int)sizeof(float), bytes = 0;
    const struct {
        const char *name;
        int64_t bytes;
    } rooms[] = {{"SlotRoom", (int64_t)c->depth * round_bytes(c)},
                 {"InputRoom", c->holds_input ? c->rows * (units(c) * input_unit(c) + VECTOR_BYTES) : 0},
                 {"PartRoom", c->parts * sums},
                 {"MixedRoom", c->followers ? sums : 0},
                 {"LeaderRoom", c->leader ? 2L * c->rows * WARPS * (int)sizeof(float) : 0}};
    for (int i = 0; i < COUNT_OF(rooms); i++) {
        bytes += rooms[i].bytes;
        if (source) source_shared(source, rooms[i].name, rooms[i].bytes);
    }
    return bytes;
}

// The deepest ring within so much shared memory. False if it could not copy one round during another.
static bool fit_ring(const Site *site, FewRows *c, bool holds_input, int room) {
    c->holds_input = holds_input;
    c->depth = 0;
    c->depth = (int)MIN(rounds(site, c), (room - declare_rooms(c, NULL)) / round_bytes(c));
    return c->depth >= MIN(rounds(site, c), 2);
}

// A third more than a launch's share still leaves room for a small neighbour. That pays where it holds all the weights,
// or where the ring would be too short to keep the memory busy.
static void deepen_ring(const Site *site, FewRows *c, int share) {
    FewRows deep = *c;
    fit_ring(site, &deep, c->holds_input, MIN(share + share / 3, site->target->shared_bytes));
    bool is_one_wave = site_size(site, row_tiles(c)) == 1;
    if (is_one_wave && (deep.depth == rounds(site, c) || c->depth < STEADY_DEPTH)) *c = deep;
}

static bool fit_memory(const Site *site, FewRows *c) {
    int share = shared_bytes_each(site->target, SHARING_LAUNCHES), whole = site->target->shared_bytes;
    if (!fit_ring(site, c, true, share) && (c->leader || !fit_ring(site, c, false, share)))
        return fit_ring(site, c, c->leader != NULL, whole);
    deepen_ring(site, c, share);
    return true;
}

// Widens the tile while that leaves every multiprocessor one, since each ends with two barriers.
static void widen_tile(const Site *site, FewRows *c) {
    ColumnTile *tile = &c->tile;
    while (tiles_each(site, c) > 1 && 2 * tile->width <= USUAL_TILE &&
           2 * tile->width * c->rows * c->parts <= MOST_TILE_SUMS) {
        bool is_whole = 2 * tile->apart == tile->width;
        if (!is_whole && tile->apart % tile->width) return;
        tile->apart *= is_whole ? 2 : 1;
        tile->width *= 2;
    }
}

static double microseconds(const Site *site, const FewRows *c) {
    const Target *target = site->target;
    const double round_time = c->nibbles.form.steps ? 0.25 : 0.12, tile_time = 0.3, part_time = 0.01, leader_time = 0.3;
    double weights = (double)c->product.columns->value * (double)column_bytes(c);
    double blocks = (double)(tiles(c) * site_size(site, row_tiles(c)));
    const double second_block = 1.3; // of rows slows a round so, fitted
    double turns = ceil(blocks / target->multiprocessors);
    double inputs =
        (double)c->rows * (double)c->product.channel_bytes->value * (c->holds_input ? 1 : turns * c->tile.width / SLAB);
    double working = turns * ((double)tile_rounds(c) * round_time * (c->rows > 8 ? second_block : 1) + tile_time +
                              c->parts * part_time) +
                     inputs * target->multiprocessors / (2 * target->memory_rate);
    // Half of the weights come while the kernels ahead run.
    return target->launch_time + fmax(weights / 2 / target->memory_rate, working) +
           (c->leader ? leader_time * c->rows : 0);
}

// Fewer parts leave less to add up, and room for wider tiles, as long as no warp is idle.
static void offer_joined(Site *site, FewRows c, const Followers *followers) {
    const ColumnTile narrowest = followers ? followers_tile(&c.product, followers) : (ColumnTile){SLAB, SLAB / 2};
    const char *before = !c.leader ? "" : c.leader->reductions ? " norm+" : " input+";
    int64_t leader_runs = c.rows * CEIL_DIV(length(&c), LEADER_WIDTH * 32L * WARPS), fewest_rounds = INT64_MAX;
    if (!narrowest.width || (c.leader && leader_runs > MOST_LEADER_RUNS)) return;
    c.followers = followers;
    site->span = 1 + (c.leader != NULL) + (followers ? followers->count : 0);
    for (c.parts = WARPS; c.parts >= FEWEST_PARTS; c.parts /= 2) {
        c.tile = narrowest;
        widen_tile(site, &c);
        if (rounds(site, &c) > fewest_rounds || !fit_memory(site, &c)) continue;
        fewest_rounds = rounds(site, &c);
        site_offer(site, microseconds(site, &c), c.product.guard, &c, sizeof c, "%s%dx%d/%d%s%s",
                   c.nibbles.form.steps ? "int4 " : "", c.rows, c.tile.width, c.parts, before,
                   followers ? " +mix" : "");
    }
}

static bool describe(Site *site, const Kernel *kernel, FewRows *c) {
    Product *product = &c->product;
    if (site->target->sm < 80 || !product_describe(site, kernel, product) || !product->weights || product->spatial ||
        product->groups > 1 || kernel->attributes.conv.has_gaps)
        return false;
    if (!int4_describe(site->graph, product, &c->nibbles)) c->nibbles.form.steps = NULL;
    int64_t rows = site_size(site, product->rows);
    c->rows = power_of_two_above(rows, MOST_FEW_ROWS);
    // Other tactics must first unpack weights of 4 bits, so this one serves for more rows then.
    bool takes_more = c->nibbles.form.steps && kernel == site->kernel && c->rows == MOST_FEW_ROWS;
    product_require_range(product, row_tiles(c), 0, takes_more ? MOST_ROW_TILES : 1);
    return site_size(site, product->guard) != 0;
}

static void offer(Site *site) {
    FewRows c = {0};
    bool leads = !op_is_product(site->kernel->op);
    if ((leads && !site->following) || !describe(site, site->kernel + leads, &c) ||
        (leads && !(c.leader = leader_describe(site, site->kernel, &c.product))))
        return;
    offer_joined(site, c, NULL);
    const Followers *followers = followers_describe(site, &c.product);
    if (followers) offer_joined(site, c, followers);
}

static void emit_weights(Source *source, const FewRows *c) {
    Site *site = source->site;
    source_define(source, "HAS_NIBBLES", c->nibbles.form.steps != NULL);
    if (c->nibbles.form.steps) return int4_emit(source, &c->product, &c->nibbles);
    Value *weights = product_padded_weights(site, &c->product, (int)column_bytes(c));
    source_pointer(source, "weights", TYPE_U8, program_weight(site->program, weights), NULL);
    text_printf(&source->definitions, "#define LEFT %s\n#define RIGHT %s\n", product_element(c->product.a.type),
                product_element(c->product.b.type));
    source_define(source, "COLUMNS", c->product.columns->value);
    source_define(source, "LENGTH", length(c));
    source_define(source, "UNITS", units(c));
    source_define(source, "FACTOR_BYTES", 0);
}

static void emit(Site *site, const void *choice) {
    const FewRows *c = choice;
    const Product *product = &c->product;
    Source *source = source_new(site);
    int64_t blocks = CEIL_DIV(tiles(c), tiles_each(site, c));
    emit_weights(source, c);
    source_define(source, "COLUMN_BYTES", column_bytes(c));
    source_define(source, "INPUT_BYTES", product->channel_bytes->value);
    source_define(source, "INPUT_UNIT", input_unit(c));
    source_define(source, "HOLDS_INPUT", c->holds_input);
    source_define(source, "ROWS", c->rows);
    source_define(source, "SLABS", c->tile.width / SLAB);
    source_define(source, "APART", c->tile.apart);
    source_define(source, "TILES", tiles(c));
    source_define(source, "DEPTH", c->depth);
    source_define(source, "PARTS", c->parts);
    source_define(source, "BLOCKS", SHARING_LAUNCHES + (c->rows <= 2));
    source_define(source, "TILES_EACH", tiles_each(site, c));
    if (c->leader)
        text_printf(&source->fields, "    static constexpr const u8 *input = nullptr;\n");
    else
        source_pointer(source, "input", TYPE_U8, product->a.buffer, product->a.offset);
    source_size(source, "row_bytes", product->a.row_bytes);
    source_int(source, "rows", product->rows);
    leader_emit(source, c->leader, LEADER_WIDTH);
    followers_emit(source, product, c->followers, c->tile);
    source->launch.grid[0] = site_int(site, blocks);
    source->launch.grid[1] = row_tiles(c);
    source_block(source, 32 * WARPS);
    declare_rooms(c, source);
    source_launch(source, "few_rows");
}

const Tactic few_rows_tactic = {"few-rows", offer, emit};
