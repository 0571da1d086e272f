// A matrix product or convolution by mma.sync, with the generated body as its epilogue. A block computes one tile.
#if HAS_MIX
#include "product_mix.cuh" // which defines Body
#endif
#include "mma_stages.cuh"

constexpr int SUMS = WARP_COLUMNS / 2;

// A warp's operands for 32 bytes of the sum.
struct Fragments {
    u32 a[BLOCKS][4], b[WARP_COLUMNS / 16][4];

    METHOD void load(u32 stage, int step) {
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        const int a_row = warp / COLUMN_WARPS * BLOCKS * 16 + lane % 16;
        const int b_row = TILE_ROWS + warp % COLUMN_WARPS * WARP_COLUMNS + lane / 16 * 8 + lane % 8;
        const u32 a_at = stage + swizzled<SLICE_BYTES>(a_row * SLICE_BYTES + step * 32 + lane / 16 * 16);
        const u32 b_at = stage + swizzled<SLICE_BYTES>(b_row * SLICE_BYTES + step * 32 + lane / 8 % 2 * 16);
        UNROLL for (int i = 0; i < BLOCKS; i++) load_matrices(a[i], a_at + i * 16 * SLICE_BYTES);
        UNROLL for (int i = 0; i < WARP_COLUMNS / 16; i++) load_matrices(b[i], b_at + i * 16 * SLICE_BYTES);
    }

    METHOD void multiply(Sum (&sums)[BLOCKS][SUMS], int) const {
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            UNROLL for (int j = 0; j < WARP_COLUMNS / 8; j++) mma<LEFT, RIGHT>(
                *(Sum(*)[4]) & sums[block][4 * j], a[block], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
    }
};

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void mma_product(const __grid_constant__ Parameters p) {
    const Tile tile = own_tile(p);
    const Copier copier(p, tile);
    start_next_kernel();
    wait_for_inputs();

    Epilogue<Body, BLOCKS, WARP_COLUMNS, AHEAD> epilogue;
    auto start_epilogue = [&] {
        const int warp = threadIdx.x / 32, first = tile.row + warp / COLUMN_WARPS * BLOCKS * 16 + threadIdx.x % 32 / 4;
        UNROLL for (int slot = 0; slot < 2 * BLOCKS; slot++)
            epilogue.set_row(p, slot, first + 8 * slot < p.rows ? tile.batch * p.rows + first + 8 * slot : -1);
        epilogue.start<WHOLE_TILES>(p, tile.column + warp % COLUMN_WARPS * WARP_COLUMNS, p.columns);
    };
    Sum sums[BLOCKS][SUMS] = {};
    if (EARLY_LOADS) start_epilogue();
    sum_tile<Fragments>(p, copier, sums);
    if (!EARLY_LOADS) start_epilogue();
    const auto terms = [&](int run) { return Body::column(p, epilogue.column_of(run)); };
#if HAS_MIX
    finish_mixed<WHOLE_TILES>(p, epilogue, sums, terms);
#else
    epilogue.finish<WHOLE_TILES>(p, sums, terms);
#endif
}
