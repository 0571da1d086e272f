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

#if HAS_NORM
DEVICE auto meeting(const Parameters &p, const Ring &ring, int round, bool is_last) {
#if NORM_CLUSTER
    return MeetingInCluster<2 * BLOCKS, NORM_PARTS, 4 * CONSUMERS, MeetingMemory>(ring.spare());
#else
    using Meeting = MeetingInL2<2 * BLOCKS, NORM_PARTS>;
    const int tile_row = blockIdx.x / (CLUSTER * NORM_PARTS) * CLUSTER + blockIdx.x % CLUSTER;
    return Meeting(p.meetings + (tile_row * 4 * CONSUMERS + threadIdx.x / 32) * Meeting::ROOM, round, is_last);
#endif
}
#endif

DEVICE void consume(const Parameters &p, const Ring &ring, int group) {
    const int team = group / TEAM, member = group % TEAM, stride = gridDim.x / CLUSTER;
    const Share share(p);
    int index = blockIdx.x / CLUSTER + team * stride;
    if (index >= tile_count(p)) return;
    ColumnTable<Body, TILE_RUNS> table = {
        (ColumnSlot<Body> *)(ColumnMemory::array<char, CONSUMERS * COLUMN_TABLE_BYTES>() + group * COLUMN_TABLE_BYTES)};
    int table_column = locate_tile(p, index).column;
    if (!CONSTANT_COLUMNS) wait_for_inputs();
    if (STAGED_COLUMNS) table.fetch(p, table_column, p.columns);
    HeldColumns<Body, TILE_RUNS / 4> held;
    if (HELD_COLUMNS) held.load(p, table_column, p.columns);
#if HAS_NORM
    ColumnTable<Norm, TILE_RUNS> norm_table = {NormMemory::array<ColumnSlot<Norm>, CONSUMERS * TILE_RUNS>() +
                                               group * TILE_RUNS};
    norm_table.fetch(p, table_column, p.columns);
    norm_table.put();
#endif
    if (STAGED_COLUMNS) table.put();
    if (STAGED_COLUMNS || HAS_NORM) named_barrier_sync(1 + group, 128);
    if (CONSTANT_COLUMNS) wait_for_inputs();

    for (int round = 0; index < tile_count(p); round++, index += TEAMS * stride) {
        const Tile tile = locate_tile(p, index);
        const u32 step = (round * TEAMS + team) * share.count;
        const int first_row = member * BLOCKS * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
        Epilogue<Body, BLOCKS, TILE_COLUMNS, AHEAD> epilogue;
        UNROLL for (int slot = 0; slot < 2 * BLOCKS; slot++)
            epilogue.set_row(p, slot, result_row(p, tile, first_row + slot / 2 * 64 + slot % 2 * 8));
        epilogue.start<WHOLE_TILES>(p, tile.column, p.columns);
        table.fetched = {};
        const bool is_table_stale = STAGED_COLUMNS && !FIXED_COLUMNS && tile.column != table_column;
        if (is_table_stale) table.fetch(p, table_column = tile.column, p.columns);

        Sum sums[BLOCKS][SUMS], totals[BLOCKS][SUMS];
        // Unwritten, the sums would count as live all around the loop, and leave a second body no registers.
        UNROLL for (int i = 0; (HAS_NORM || HAS_MIX) && i < BLOCKS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0;
        ring.await_turn(team, round);
        if constexpr (PROMOTE > 0)
            start_promoted_sums(sums, totals, ring, step, share, member);
        else
            start_sums(sums, ring, step, share.first, share.count, member);
        ring.pass_turn(team);
        if (is_table_stale) table.publish(1 + group);
        finish_sums(sums, ring, step + share.count - 1);
        UNROLL for (int i = 0; PROMOTE && i < BLOCKS * SUMS; i++) sums[i / SUMS][i % SUMS] +=
            totals[i / SUMS][i % SUMS];

        if (SPLIT > 1 && !join_split_sums(sums, ring)) return;
        const auto terms = [&](int run) -> Body::Column {
            if constexpr (HELD_COLUMNS)
                return held.at[run];
            else
                return STAGED_COLUMNS ? table.of_run(run) : Body::column(p, epilogue.column_of(run));
        };
#if HAS_NORM
        NormedRows<Norm, BLOCKS, TILE_COLUMNS, NORM_PARTS> normed;
        epilogue.finish<true>(p, sums, terms,
                              [&](int slot, int run, const auto &results) { normed.keep(slot, run, results); });
        const bool is_last = index + TEAMS * stride >= tile_count(p);
        normed.finish(p, epilogue, norm_table.slots, meeting(p, ring, round, is_last));
#elif HAS_MIX
        finish_mixed<WHOLE_TILES>(p, epilogue, sums, terms);
#else
        epilogue.finish<WHOLE_TILES>(p, sums, terms);
#endif
        if (SPLIT > 1 || NORM_CLUSTER) return;
    }
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void wgmma_product(const __grid_constant__ Parameters p) {
    run_roles(p);
}
