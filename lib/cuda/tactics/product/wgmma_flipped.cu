// A matrix product with constant weights as wgmma's first operand, so that a tile may have any multiple of 16 rows.
// Rows that are just over a multiple of 64, such as a vision transformer's tokens, then fill the card evenly.
//
// Each of a team's TEAM warpgroups has 64 BLOCKS of a tile's columns, and TEAMS teams take tiles in turn.
#include "product_tiles.cuh"

#include "flipped_epilogue.cuh"
#if SPARSE
#include "product_sparse.cuh"
#endif

DEVICE void consume(const Parameters &p, const Ring &ring, int group) {
    const int team = group / TEAM, member = group % TEAM, stride = gridDim.x / CLUSTER;
    wait_for_inputs();
    for (int round = 0, index = blockIdx.x / CLUSTER + team * stride; index < tile_count(p);
         round++, index += TEAMS * stride) {
        const u32 step = (round * TEAMS + team) * p.stages;
        FlippedEpilogue<TILE_ROWS> epilogue(p, locate_tile(p, index), threadIdx.x % (128 * TEAM));
        Sum sums[BLOCKS][SUMS];
        ring.await_turn(team, round);
#if SPARSE
        start_sparse_sums(sums, ring, step, p.stages, member);
#else
        start_sums(sums, ring, step, 0, p.stages, member);
#endif
        ring.pass_turn(team);
        finish_sums(sums, ring, step + p.stages - 1);
        epilogue.finish(p, sums);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void wgmma_flipped(const __grid_constant__ Parameters p) {
    run_roles(p);
}
