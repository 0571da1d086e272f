// A matrix product or convolution on Hopper's tensor cores, with the generated body as its epilogue.
//
// TEAMS teams of TEAM warpgroups take the block's tiles in turn, so that one team's epilogue runs behind another's
// product; a warpgroup has BLOCKS x 64 rows. With RESIDENT weights or a norm (product_norm.cuh), the grid is such that
// all tiles of a block have the same columns.
#include "product_epilogue.cuh"
#if HAS_MIX
#include "product_mix.cuh"
#endif
#include "product_tiles.cuh"
#if HAS_NORM
#include "product_norm.cuh"
#endif

constexpr int TILE_RUNS = TILE_COLUMNS / Body::WIDTH;
constexpr bool STAGED_COLUMNS = !HELD_COLUMNS && sizeof(ColumnSlot<Body>) * TILE_RUNS <= COLUMN_TABLE_BYTES;

// FP8 sums keep only about 14 bits, so long ones move to FP32 every PROMOTE stages. Leaves the last part running.
DEVICE void start_promoted_sums(Sum (&sums)[BLOCKS][SUMS], Sum (&totals)[BLOCKS][SUMS], const Ring &ring, u32 step,
                                Share share, int member) {
    UNROLL for (int i = 0; i < BLOCKS * SUMS; i++) totals[i / SUMS][i % SUMS] = 0;
    for (; share.count > PROMOTE; step += PROMOTE, share.first += PROMOTE, share.count -= PROMOTE) {
        start_sums(sums, ring, step, share.first, PROMOTE, member);
        finish_sums(sums, ring, step + PROMOTE - 1);
        UNROLL for (int i = 0; i < BLOCKS * SUMS; i++) totals[i / SUMS][i % SUMS] += sums[i / SUMS][i % SUMS];
    }
    start_sums(sums, ring, step, share.first, share.count, member);
}

// Warp w's sums meet in block w % SPLIT, and are added in a fixed order. Returns whether this warp has the totals.
DEVICE bool join_split_sums(Sum (&sums)[BLOCKS][SUMS], const Ring &ring) {
    constexpr int VECTORS = BLOCKS * SUMS / 4, WARP_BYTES = VECTORS * 512, BLOCK_BYTES = 4 * TEAM / SPLIT * WARP_BYTES;
    const u32 warp = threadIdx.x / 32, rank = cluster_rank(), owner = warp % SPLIT;
    const u32 mine =
        PartialMemory::offset<(SPLIT - 1) * BLOCK_BYTES>() + warp / SPLIT * WARP_BYTES + threadIdx.x % 32 * 16;
    auto sum = [&](int vector, int i) -> Sum & { return sums[4 * vector / SUMS][4 * vector % SUMS + i]; };
    if (owner != rank) {
        const u32 to = cluster_address(ring.base + mine + (rank - (rank > owner)) * BLOCK_BYTES, owner);
        UNROLL for (int v = 0; v < VECTORS; v++)
            cluster_store(to + v * 512, bit_cast<u32>(sum(v, 0)), bit_cast<u32>(sum(v, 1)), bit_cast<u32>(sum(v, 2)),
                          bit_cast<u32>(sum(v, 3)), cluster_address(ring.spare(), owner));
        return false;
    }
    if (threadIdx.x == 32 * rank) barrier_expect(ring.spare(), (SPLIT - 1) * BLOCK_BYTES);
    barrier_wait(ring.spare(), 0);
    UNROLL for (int other = 0; other < SPLIT - 1; other++) {
        UNROLL for (int v = 0; v < VECTORS; v++) {
            const Words<4> words = *(const Words<4> *)(shared_memory() + mine + other * BLOCK_BYTES + v * 512);
            UNROLL for (int i = 0; i < 4; i++) sum(v, i) += bit_cast<Sum>(words.at[i]);
        }
    }
    return true;
}

// A warpgroup's table of what the body needs of each run of its tile. It is fetched before the product and published
// behind the last stage, so that nothing waits for it.
struct ColumnTable {
    ColumnSlot<Body> *slots;
    Body::Column fetched;
    int column;

    METHOD bool is_stale(const Tile &tile) const { return STAGED_COLUMNS && !FIXED_COLUMNS && tile.column != column; }

    METHOD void fetch(const Parameters &p, const Tile &tile) {
        const int mine = tile.column + threadIdx.x % 128 % TILE_RUNS * Body::WIDTH;
        if (threadIdx.x % 128 < (TILE_RUNS + 31) / 32 * 32) fetched = Body::column(p, mine < p.columns ? mine : 0);
    }

    METHOD void publish(const Tile &tile, int group) {
        named_barrier_sync(1 + group, 128);
        if (threadIdx.x % 128 < TILE_RUNS) slots[threadIdx.x % 128].column = fetched;
        named_barrier_sync(1 + group, 128);
        column = tile.column;
    }
};

#if HAS_NORM
DEVICE ColumnSlot<Norm> *norm_table() { return NormMemory::array<ColumnSlot<Norm>, TILE_RUNS>(); }

DEVICE Meeting<2 * BLOCKS> meeting(const Parameters &p, int round) {
    const int tile_row = blockIdx.x / (CLUSTER * NORM_PARTS) * CLUSTER + blockIdx.x % CLUSTER;
    return {p.meetings + (tile_row * 4 * CONSUMERS + threadIdx.x / 32) * Meeting<2 * BLOCKS>::ROOM, round};
}

DEVICE void fill_norm_table(const Parameters &p) {
    const int first = locate_tile(p, blockIdx.x / CLUSTER).column;
    if (threadIdx.x < TILE_RUNS) norm_table()[threadIdx.x].column = Norm::column(p, first + threadIdx.x * Norm::WIDTH);
    named_barrier_sync(1 + CONSUMERS, 128 * CONSUMERS);
}
#endif

DEVICE void consume(const Parameters &p, const Ring &ring, int group) {
    const int team = group / TEAM, member = group % TEAM, stride = gridDim.x / CLUSTER;
    const Share share(p);
    int index = blockIdx.x / CLUSTER + team * stride;
#if HAS_NORM
    fill_norm_table(p);
#endif
    if (index >= tile_count(p)) return;
    ColumnTable table = {
        (ColumnSlot<Body> *)(ColumnMemory::array<char, CONSUMERS * COLUMN_TABLE_BYTES>() + group * COLUMN_TABLE_BYTES)};
    if (!CONSTANT_COLUMNS) wait_for_inputs();
    if (STAGED_COLUMNS) {
        table.fetch(p, locate_tile(p, index));
        table.publish(locate_tile(p, index), group);
    }
    HeldColumns<Body, TILE_RUNS / 4> held;
    if (HELD_COLUMNS) held.load(p, locate_tile(p, index).column, p.columns);
    if (CONSTANT_COLUMNS) wait_for_inputs();
    if (RESIDENT) barrier_wait(ring.weights_full(), 0);

    for (int round = 0; index < tile_count(p); round++, index += TEAMS * stride) {
        const Tile tile = locate_tile(p, index);
        const u32 step = (round * TEAMS + team) * share.count;
        const int first_row = member * BLOCKS * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
        Epilogue<Body, BLOCKS, TILE_COLUMNS, AHEAD> epilogue;
        UNROLL for (int slot = 0; slot < 2 * BLOCKS; slot++)
            epilogue.set_row(p, slot, result_row(p, tile, first_row + slot / 2 * 64 + slot % 2 * 8));
        epilogue.start<WHOLE_TILES>(p, tile.column, p.columns);
        table.fetched = {};
        if (table.is_stale(tile)) table.fetch(p, tile);

        Sum sums[BLOCKS][SUMS], totals[BLOCKS][SUMS];
        // Unwritten, the sums would count as live all around the loop, and leave a second body no registers.
        UNROLL for (int i = 0; (HAS_NORM || HAS_MIX) && i < BLOCKS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0;
        ring.await_turn(team, round);
        if constexpr (PROMOTE > 0)
            start_promoted_sums(sums, totals, ring, step, share, member);
        else
            start_sums(sums, ring, step, share.first, share.count, member);
        ring.pass_turn(team);
        if (table.is_stale(tile)) table.publish(tile, group);
        finish_sums(sums, ring, step + share.count - 1);
        UNROLL for (int i = 0; PROMOTE && i < BLOCKS * SUMS; i++) sums[i / SUMS][i % SUMS] +=
            totals[i / SUMS][i % SUMS];

        if (SPLIT > 1 && !join_split_sums(sums, ring)) return;
        const auto terms = [&](int run) -> Body::Column {
            if constexpr (HELD_COLUMNS)
                return held.at[run];
            else
                return STAGED_COLUMNS ? table.slots[4 * run + threadIdx.x % 4].column
                                      : Body::column(p, epilogue.column_of(run));
        };
#if HAS_NORM
        NormedRows<BLOCKS, TILE_COLUMNS> normed;
        epilogue.finish<true>(p, sums, terms,
                              [&](int slot, int run, const auto &results) { normed.keep(slot, run, results); });
        normed.finish(p, epilogue, norm_table(), meeting(p, round));
        if (NORM_PARTS > 1 && index + TEAMS * stride >= tile_count(p)) meeting(p, round).leave();
#elif HAS_MIX
        finish_mixed<WHOLE_TILES>(p, epilogue, sums, terms);
#else
        epilogue.finish<WHOLE_TILES>(p, sums, terms);
#endif
        if (SPLIT > 1) return;
    }
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void wgmma_product(const __grid_constant__ Parameters p) {
    run_roles(p);
}
