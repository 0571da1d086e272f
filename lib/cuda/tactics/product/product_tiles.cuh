// Deals a product's tiles to persistent blocks, each with CONSUMERS warpgroups and one thread that feeds their ring.
//
// A cluster is either MULTICAST blocks with neighbouring tiles, which each load a part of their common operand for all,
// or SPLIT blocks that each sum a part of one tile, or the blocks of a NORM_CLUSTER that share a row. These two have no
// second tile.
#pragma once
#include "product_ring.cuh"

constexpr int CONSUMERS = TEAM * TEAMS, CLUSTER = MULTICAST * SPLIT;

DEVICE int tile_count(const Parameters &p) {
#if HAS_LIVE_ROWS
    return (*p.live_rows + TILE_ROWS * SHARING_B - 1) / (TILE_ROWS * SHARING_B) * (int)p.fast_tiles.value;
#else
    return p.tiles;
#endif
}

DEVICE Tile locate_tile(const Parameters &p, int index) {
    if (p.backwards) index = tile_count(p) - 1 - index;
    const int batch = BATCHED ? index / p.batch_tiles : 0, within = BATCHED ? index % p.batch_tiles : index;
    const int fast = within % p.fast_tiles, slow = within / p.fast_tiles;
    const int row = (ROWS_FIRST ? fast : slow) * SHARING_B + (SHARING_B > 1 ? cluster_rank() : 0);
    const int column = (ROWS_FIRST ? slow : fast) * SHARING_A + (SHARING_A > 1 ? cluster_rank() : 0);
    return {row * TILE_ROWS, column * TILE_COLUMNS, batch};
}

// The stages of the sum that this block does.
struct Share {
    int first, count;

    METHOD Share(const Parameters &p) {
        const int rank = SPLIT > 1 ? cluster_rank() : 0;
        first = rank * p.stages / SPLIT;
        count = (rank + 1) * p.stages / SPLIT - first;
    }
};

// A small product is mostly latency. So all that needs no input comes before the wait, and the first loads follow it
// with no loop around them. Gives the number of stages that it has opened and filled.
DEVICE int start_ring(const Parameters &p, const Ring &ring, Share share) {
    constexpr int UNROLLED = STAGES < 6 ? STAGES : 6;
    const Tile tile = locate_tile(p, blockIdx.x / CLUSTER);
    Corner corner(p, tile);
    const int count = CONSTANT_WEIGHTS ? lesser(p.early_stages, share.count) : 0;
    for (int i = 0; i < count; i++) open_stage(p, ring, i, tile, share.first + i);
    prefetch_together(p.weights, p.weight_bytes); // so that the ring finds them in L2
    pin_registers(corner.at);
    wait_for_inputs();
    UNROLL for (int i = 0; i < UNROLLED; i++) if (CONSTANT_WEIGHTS && (i == 0 || i < count))
        fill_stage(p, ring, i, corner, share.first + i);
    _Pragma("unroll 1") for (int i = UNROLLED; i < count; i++) fill_stage(p, ring, i, corner, share.first + i);
    start_next_kernel(); // any sooner, its blocks would crowd onto the first multiprocessors to come free
    return count;
}

DEVICE void produce(const Parameters &p, const Ring &ring) {
    const Share share(p);
    u32 step = start_ring(p, ring, share);
    for (int index = blockIdx.x / CLUSTER, i = step; index < tile_count(p); index += gridDim.x / CLUSTER, i = 0) {
        const Tile tile = locate_tile(p, index);
        const Corner corner(p, tile);
        _Pragma("unroll 1") for (; i < share.count; i++, step++) {
            open_stage(p, ring, step, tile, share.first + i);
            fill_stage(p, ring, step, corner, share.first + i);
        }
    }
    prefetch_together(p.next_weights, p.next_bytes);
    // The block must outlive the other blocks' arrivals at its barriers.
    for (int i = 0; MULTICAST > 1 && i < STAGES; i++, step++) barrier_wait(ring.empty(step), ring.parity(step) ^ 1);
}

DEVICE void consume(const Parameters &p, const Ring &ring, int group); // the kernel's own

DEVICE void run_roles(const Parameters &p) {
    const Ring ring = {shared_address(shared_memory())};
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 128 * CONSUMERS) {
        tensor_map_prefetch(&p.b);
        tensor_map_prefetch(&p.a);
    }
    if (HAS_LIVE_ROWS && (wait_for_inputs(), blockIdx.x / CLUSTER >= tile_count(p))) return;
    if (warp == 0) ring.initialize();
    if (CLUSTER > 1 || NORM_CLUSTER) {
        cluster_arrive();
        cluster_wait();
    } else
        __syncthreads();

    if (warp >= 4 * CONSUMERS) {
        if constexpr (CONSUMER_REGISTERS > 0) registers_release<PRODUCER_REGISTERS>();
        if (warp == 4 * CONSUMERS && elect_one()) produce(p, ring);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) registers_acquire<CONSUMER_REGISTERS>();
        consume(p, ring, CONSUMERS > 1 ? warp / 4 : 0);
    }
}
