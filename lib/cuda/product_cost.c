// Estimates the time of a wgmma choice, in clock cycles of one multiprocessor. The constants are fitted to an H100.
#include "cuda/product_wgmma.h"

#include <math.h>

static const double CYCLES_A_MICROSECOND = 1900;
static const double LAUNCH_CYCLES = 1800, CLUSTER_CYCLES = 1000, SPLIT_CYCLES = 700, LOAD_LATENCY = 1200;
static const double SM_BYTES_A_CYCLE = 70, L2_BYTES_A_CYCLE = 6500, CYCLES_A_COPIED_ROW = 1.2;
static const double NORM_MEETING_CYCLES = 1800;

// What one tile asks of each unit.
typedef struct TileCycles {
    double product, load, epilogue;
} TileCycles;

static TileCycles tile_cycles(const Site *site, const WgmmaChoice *c, double active_sms) {
    const Product *product = &c->product;
    const Ring *ring = &c->ring;
    double slices = ceil((double)site_size(site, ring_slice_count(product, ring)) / c->split);
    double instructions = slices * ring->shared_taps * ring_used_bytes(product, ring) / STEP_BYTES * ring->blocks;
    // An instruction waits for the tensor cores or, when it is narrow, for A and B to leave shared memory.
    double each = fmax(ring->tile_columns / 2.0, 20 + ring->tile_columns / 4.0);
    double b_rows = ring->resident ? 0 : (double)ring->shared_taps * ring->tile_columns / ring->multicast;
    double rows = slices * (ring_loaded_rows(product, ring) + b_rows);
    double elements = (double)ring_tile_rows(ring) * ring->tile_columns / c->split;
    double rate = fmin(SM_BYTES_A_CYCLE, L2_BYTES_A_CYCLE / active_sms);
    double in_flight = (double)(ring->stages - 1) * ring_stage_bytes(product, ring) * c->blocks_per_sm;
    double bytes = rows * ring->slice_bytes;
    return (TileCycles){
        .product = instructions * each * ring->team + slices / ring->slices * 20,
        .load = fmax(fmax((bytes + elements * product->body.element_bytes) / rate, rows * CYCLES_A_COPIED_ROW),
                     bytes / in_flight * LOAD_LATENCY),
        .epilogue = elements / 128 * (product->body.element_operations + 2) * 1.3,
    };
}

double wgmma_microseconds(const Site *site, const WgmmaChoice *c) {
    const Ring *ring = &c->ring;
    int cluster = ring->multicast * c->split;
    double tiles = fmax((double)site_size(site, wgmma_tiles(c)), 1) * cluster;
    double sms =
        fmin(fmax((double)site_size(site, wgmma_clusters(site, c)), 1) * cluster, site->target->multiprocessors);
    TileCycles tile = tile_cycles(site, c, sms);
    double lone_epilogue = tile.epilogue * (ring->team == 1 ? 1.3 : 1) + 400;
    if (c->norm && c->product.columns->value > ring->tile_columns) lone_epilogue += NORM_MEETING_CYCLES;
    double overlapped = (tile.product + lone_epilogue) / (ring->teams * c->blocks_per_sm);
    double steady = fmax(fmax(tile.product, tile.load), fmax(tile.epilogue, overlapped));
    steady += 0.1 * (tile.product + tile.load);
    double first = fmax(tile.product, tile.load) + lone_epilogue + (double)ring_resident_bytes(&c->product, ring) / 100;
    double work = first + (ceil(tiles / sms) - 1) * steady;
    double memory = product_memory_bytes(site, &c->product) / site->target->memory_rate * CYCLES_A_MICROSECOND;
    double cycles = LAUNCH_CYCLES + fmax(work, memory) + 0.15 * fmin(work, memory);
    cycles += (cluster > 1) * CLUSTER_CYCLES + (c->split > 1) * SPLIT_CYCLES + (c->blocks_per_sm == 1) * 200;
    return cycles / CYCLES_A_MICROSECOND;
}
