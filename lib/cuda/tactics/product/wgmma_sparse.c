// The tactic for matmuls and convolutions whose weights have the 2:4 pattern, on Hopper: wgmma_flipped.cu with
// product_sparse.cuh. Only wgmma's first operand may be sparse, so all its tiles are flipped.
#include "cuda/tactics/product/sparse_weights.h"
#include "cuda/tactics/product/wgmma_product.h"

// A warpgroup has 64 columns for each of its blocks.
typedef struct SparseArrangement {
    int team, teams, blocks;
    int fewest_rows, most_rows;
} SparseArrangement;

static const SparseArrangement arrangements[] = {
    {1, 2, 1, 128, 256}, // warpgroups in turn, so that an epilogue runs behind a product
    {1, 2, 2, 96, 192},  //
    {1, 2, 4, 64, 96},   //
    {1, 3, 2, 64, 96},   //
    {1, 3, 4, 48, 48},   //
    {2, 1, 1, 16, 256},  // several on one tile, for long sums
    {2, 1, 2, 96, 192},  //
    {3, 1, 1, 160, 192}, //
    {3, 1, 2, 96, 96},   //
};

static void offer_feeds(Site *site, const WgmmaChoice *base) {
    int sms = site->target->multiprocessors;
    int64_t tiles = site_size(site, wgmma_tiles(base));
    int64_t column_tiles = CEIL_DIV(base->product.columns->value, base->ring.tile_columns);
    WgmmaChoice c = *base, resident = *base;
    resident.ring.resident = true;
    wgmma_offer(site, c);
    if (tiles > sms && column_tiles <= sms / 4) wgmma_offer(site, resident);
    if (tiles <= sms / 2) return;
    c.ring.multicast = 2;
    if (!c.product.spatial && column_tiles % 2 == 0) wgmma_offer(site, c);
    c.ring.shares_weights = true;
    wgmma_offer(site, c);
}

static void offer_tile(Site *site, const Product *product, const SparseArrangement *how, int rows) {
    WgmmaChoice c = {.product = *product, .split = 1, .blocks_per_sm = 1};
    c.ring = (Ring){.team = how->team,
                    .teams = how->teams,
                    .blocks = how->blocks,
                    .tile_columns = 64 * how->team * how->blocks,
                    .slice_bytes = ring_slice_bytes(site, product),
                    .shared_taps = 1,
                    .multicast = 1,
                    .flipped_rows = rows,
                    .sparse = true};
    if (c.ring.tile_columns >= 2 * product->columns->value && c.ring.tile_columns > 64) return;
    offer_feeds(site, &c);
    if (!ring_can_share_taps(product)) return;
    c.ring.shared_taps = product->axes[0].taps;
    offer_feeds(site, &c);
}

static void offer(Site *site) {
    Product product;
    if (!site->target->hopper || !product_describe(site, site->kernel, &product) || !ring_admits(site, &product) ||
        product.channel_bytes->high <= SPARSE_STEP_BYTES / 2 || !product_is_sparse(site, &product))
        return;
    for (const SparseArrangement *how = arrangements; how < arrangements + COUNT_OF(arrangements); how++)
        for (int rows = how->fewest_rows; rows <= how->most_rows; rows += 16) offer_tile(site, &product, how, rows);
}

const Tactic sparse_tactic = {"sparse", offer, wgmma_emit};
