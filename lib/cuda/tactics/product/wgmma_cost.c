// Estimates the time of a wgmma choice, in cycles of one multiprocessor.
//
// The constants are fitted to timings on an H100, of layers from seven networks. A typical estimate is off by an
// eighth, and the fastest of the three best candidates is on average within 2% of the fastest of all.
#include "cuda/tactics/product/wgmma_product.h"

#include <math.h>

static const double CYCLES_A_MICROSECOND = 2100;
// Paid once.
static const double LAUNCH_CYCLES = 2500, CLUSTER_CYCLES = 400, WHOLE_SM_CYCLES = 850, SPLIT_CYCLES = 160;
// Paid for each tile or stage.
static const double TILE_CYCLES = 420, STAGE_CYCLES = 54, LOAD_LATENCY = 870, NORM_MEETING_CYCLES = 1800;
static const double CLUSTER_MEETING_CYCLES = 500, NORM_CYCLES_AN_ELEMENT = 0.1;
static const double SM_BYTES_A_CYCLE = 107, L2_BYTES_A_CYCLE = 5560, RESIDENT_BYTES_A_CYCLE = 68;
// Blocks with one tile each ask for the same lines together, so L2 is no limit. A part of their first stages is early.
static const double IN_STEP_BYTES_A_CYCLE = 58, IN_STEP_EARLY_SHARE = 0.4;
static const double CYCLES_A_ROW = 1.1, CYCLES_A_PARTIAL_SUM = 0.35;
static const double MULTICAST_TRAFFIC = 0.8, MULTICAST_DELAY = 1.1;
// Of the epilogue.
static const double CYCLES_A_TERM = 1.1, CYCLES_AN_ACCESS = 66, LONE_WARPGROUP = 0.6, HANDOVER_CYCLES = 75;
// Times over that at the memory's rate, and the powers with which `overlapped` joins limits.
static const double MEMORY_SLOWNESS = 1.05, L2_SLOWNESS = 0.5, UNITS_POWER = 2.8, MEMORY_POWER = 3.8;
// From 250 timings of sparse tiles on an H200: for 32 bytes of a sum, and for each of a thread's rows in the epilogue.
static const double SPARSE_STEP_CYCLES = 16, SPARSE_CYCLES_A_ROW = 0.19;
static const double SPARSE_ACCESS_CYCLES = 26, SHARED_TAPS_ROW_CYCLES = 70;

// Of units that work side by side: near the longest time, and more when others come close to it.
static double overlapped(double a, double b, double power) { return pow(pow(a, power) + pow(b, power), 1 / power); }

static double tile_slices(const Site *site, const WgmmaChoice *c) {
    return ceil((double)site_size(site, ring_slice_count(&c->product, &c->ring)) / c->split);
}

// The results of a tile that exist, on average.
static double tile_elements(const Site *site, const WgmmaChoice *c) {
    double columns = fmax((double)site_size(site, c->product.columns), 1);
    return ring_tile_rows(&c->ring) * columns / ceil(columns / c->ring.tile_columns) / c->split;
}

static double product_cycles(const Site *site, const WgmmaChoice *c) {
    const Ring *ring = &c->ring;
    double slices = tile_slices(site, c);
    double each = ring->sparse ? SPARSE_STEP_CYCLES + SPARSE_CYCLES_A_ROW * ring->flipped_rows
                               : wgmma_step_cycles(ring_instruction_width(ring));
    double steps = slices * ring->shared_taps * ring_used_bytes(&c->product, ring) / STEP_BYTES;
    return (steps * ring->blocks * ring->team * each + slices / ring->slices * STAGE_CYCLES) *
           (ring->multicast > 1 ? MULTICAST_DELAY : 1);
}

// Bound by L2, by TMA's rate of rows, or by what the ring can have in flight.
static double load_cycles(const Site *site, const WgmmaChoice *c, double active_sms) {
    const Product *product = &c->product;
    const Ring *ring = &c->ring;
    double slices = tile_slices(site, c), a_rows = slices * ring_loaded_rows(product, ring);
    double b_rows = ring->resident ? 0 : slices * ring->shared_taps * ring_weight_bytes(ring) / ring->slice_bytes;
    if (ring->multicast > 1) *(ring_sharing_a(ring) > 1 ? &a_rows : &b_rows) *= MULTICAST_TRAFFIC;
    double bytes = (a_rows + b_rows) * ring->slice_bytes, rate = fmin(SM_BYTES_A_CYCLE, L2_BYTES_A_CYCLE / active_sms);
    double in_flight = (double)(ring->stages - 1) * ring_stage_bytes(product, ring) * c->blocks_per_sm;
    double copying = a_rows * (product->spatial ? CYCLES_A_PIXEL : CYCLES_A_ROW) + b_rows * CYCLES_A_ROW;
    double moving = (bytes + tile_elements(site, c) * product->body.element_bytes) / rate;
    if (site_size(site, wgmma_tiles(c)) * ring->multicast * c->split <= site->target->multiprocessors)
        moving = (bytes - IN_STEP_EARLY_SHARE * fmin(bytes, in_flight / c->blocks_per_sm)) / IN_STEP_BYTES_A_CYCLE;
    return fmax(moving, fmax(copying, bytes / in_flight * LOAD_LATENCY));
}

// Arithmetic, column terms from shared memory, and accesses that cost the same however short their runs.
static double epilogue_cycles(const Site *site, const WgmmaChoice *c) {
    const BodySummary *body = &c->product.body;
    double terms = wgmma_holds_columns(c) ? 0 : CYCLES_A_TERM * body->column_values / c->ring.blocks;
    double accesses =
        CYCLES_AN_ACCESS * (body->loads.count + body->stores.count) / (c->ring.flipped_rows ? 8 : c->ring.width);
    if (c->ring.sparse)
        accesses = SPARSE_ACCESS_CYCLES * (body->loads.count + body->stores.count) / MIN(c->ring.width, 4) +
                   SHARED_TAPS_ROW_CYCLES * (c->ring.shared_taps > 1) / c->ring.width;
    return tile_elements(site, c) / 128 * (body->element_operations + 1 + terms + accesses) + TILE_CYCLES;
}

static double fixed_cycles(const WgmmaChoice *c) {
    double partial_sums = (double)ring_tile_rows(&c->ring) * c->ring.tile_columns * (c->split - 1) / c->split;
    return LAUNCH_CYCLES + (c->ring.multicast * c->split > 1) * CLUSTER_CYCLES +
           (c->blocks_per_sm == 1) * WHOLE_SM_CYCLES + (c->split > 1) * SPLIT_CYCLES +
           partial_sums * CYCLES_A_PARTIAL_SUM;
}

double wgmma_microseconds(const Site *site, const WgmmaChoice *c) {
    const Ring *ring = &c->ring;
    int cluster = ring->multicast * c->split;
    double tiles = fmax((double)site_size(site, wgmma_tiles(c)), 1) * cluster;
    double sms = fmin(fmax((double)site_size(site, wgmma_clusters(c)), 1) * cluster, site->target->multiprocessors);
    double product = product_cycles(site, c), load = load_cycles(site, c, sms), epilogue = epilogue_cycles(site, c);
    double lone_epilogue = epilogue * (ring->team == 1 ? LONE_WARPGROUP : 1) + HANDOVER_CYCLES;
    if (c->norm && c->product.columns->value > ring->tile_columns)
        lone_epilogue += c->norm_cluster ? CLUSTER_MEETING_CYCLES : NORM_MEETING_CYCLES;
    if (c->norm) lone_epilogue += tile_elements(site, c) * NORM_CYCLES_AN_ELEMENT;
    double in_turn = (product + lone_epilogue) / (ring->teams * c->blocks_per_sm);
    double steady = fmax(overlapped(overlapped(product, load, UNITS_POWER), epilogue, UNITS_POWER), in_turn);
    double first =
        fmax(product, load) + lone_epilogue + (double)ring_resident_bytes(&c->product, ring) / RESIDENT_BYTES_A_CYCLE;
    double bytes = product_memory_bytes(site, &c->product);
    double memory = bytes / site->target->memory_rate *
                    (2 * bytes > (double)site->target->l2_bytes ? MEMORY_SLOWNESS : L2_SLOWNESS);
    double work = (first + (ceil(tiles / sms) - 1) * steady) / CYCLES_A_MICROSECOND;
    return fixed_cycles(c) / CYCLES_A_MICROSECOND + overlapped(work, memory, MEMORY_POWER);
}
