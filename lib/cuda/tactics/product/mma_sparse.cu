// As mma_product.cu, for weights with two zeros in every four along the sum: sm_80 and later.
//
// Only the instruction's first operand may be sparse, so that is the weights. They are packed as in product_sparse.cuh,
// with the four warps across the tile in the place of a warpgroup. A stage is one instruction deep.
#include "mma_stages.cuh"

#include "flipped_epilogue.cuh"

constexpr int COLUMN_BLOCKS = WARP_COLUMNS / 16, WARP_ROWS = 16 * BLOCKS;
constexpr int VALUE_BYTES = 64 * 32, BLOCK_BYTES = VALUE_BYTES + 128 * 4;
static_assert(COLUMN_WARPS == 4 && SLICE_BYTES == 64 && B_ROWS * SLICE_BYTES == COLUMN_BLOCKS * BLOCK_BYTES,
              "the tactic packs the weights in another way");

// A warp's operands for half of its rows.
struct Fragments {
    u32 inputs[BLOCKS][4], weights[COLUMN_BLOCKS][4], places[COLUMN_BLOCKS];

    METHOD void load(u32 stage, int half) {
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        const int row = warp / COLUMN_WARPS * WARP_ROWS + half * WARP_ROWS / 2 + lane % 8;
        const u32 input_at = stage + swizzled<SLICE_BYTES>(row * SLICE_BYTES + lane / 8 * 16);
        const int core = warp % COLUMN_WARPS * 4 + lane / 8 % 2 * 2 + lane / 16;
        const u32 weight_at = stage + A_BYTES + swizzled<SLICE_BYTES>(core * 128 + lane % 8 * 16);
        const u32 place_at = stage + A_BYTES + VALUE_BYTES + swizzled<SLICE_BYTES>(threadIdx.x % 128 * 4);
        LANES(BLOCKS) load_matrices(inputs[i], input_at + i * 8 * SLICE_BYTES);
        LANES(COLUMN_BLOCKS) {
            load_matrices(weights[i], weight_at + i * BLOCK_BYTES);
            places[i] = *(const u32 *)__cvta_shared_to_generic(place_at + i * BLOCK_BYTES);
        }
    }

    METHOD void multiply(Sum (&sums)[COLUMN_BLOCKS][WARP_ROWS / 2], int half) const {
        UNROLL for (int block = 0; block < COLUMN_BLOCKS; block++) {
            LANES(BLOCKS)
            sparse_mma<RIGHT, LEFT>(*(Sum(*)[4]) & sums[block][4 * (half * BLOCKS + i)], weights[block], places[block],
                                    inputs[i]);
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void mma_sparse(const __grid_constant__ Parameters p) {
    Tile tile = own_tile(p);
    const Copier copier(p, tile);
    begin_kernel();
    Sum sums[COLUMN_BLOCKS][WARP_ROWS / 2] = {};
    sum_tile<Fragments>(p, copier, sums);
    tile.row += threadIdx.x / 128 * WARP_ROWS;
    FlippedEpilogue<WARP_ROWS>(p, tile, threadIdx.x % 128).finish(p, sums);
}
