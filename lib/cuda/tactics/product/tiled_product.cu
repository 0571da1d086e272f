// A product or convolution of any type and layout: for each layer, sums[p.m, p.n] over p.k, then the body.
// The generated load_a and load_b hide the layout and give zeros past every edge. A tile has DOWN by ACROSS patches.
//
// With SPLIT, the blocks along y each sum p.share steps of a tile into the workspace, and the last of them to finish
// adds up those parts, in order.
#include "tile.cuh"

using Sum = A::Value;
constexpr int QUADS = DOWN * RUN * ACROSS;

DEVICE bool is_last_part(const Parameters &p) {
    __threadfence();
    __syncthreads();
    const bool last = threadIdx.x == 0 && atomicInc(p.counters + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    if (last) __threadfence();
    return __syncthreads_or(last);
}

DEVICE bool join_parts(const Parameters &p, Sum (&sums)[DOWN * RUN][ACROSS * RUN]) {
    auto *parts = (Quad<Sum> *)p.parts + (i64)blockIdx.x * gridDim.y * QUADS * TILE_THREADS + threadIdx.x;
    UNROLL for (int at = 0; at < QUADS; at++) {
        Sum *run = &sums[at / ACROSS][at % ACROSS * RUN];
        parts[(blockIdx.y * QUADS + at) * TILE_THREADS] = {run[0], run[1], run[2], run[3]};
        LANES(RUN) run[i] = 0;
    }
    if (!is_last_part(p)) return false;
    _Pragma("unroll 4") for (int part = 0; part < gridDim.y; part++) UNROLL for (int at = 0; at < QUADS; at++) {
        const Quad<Sum> quad = parts[(part * QUADS + at) * TILE_THREADS];
        LANES(RUN) sums[at / ACROSS][at % ACROSS * RUN + i] += quad.at[i];
    }
    return true;
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS, sizeof(Sum) > 4 ? 1 : 2)
    tiled_product(const __grid_constant__ Parameters p) {
    using Step = decltype(+p.k);
    const int tile = blockIdx.x, layer = tile / p.column_tiles / p.row_tiles;
    const auto first_row = (Body::RowIndex)(tile / p.column_tiles % p.row_tiles) * (DOWN * PATCH_ROWS);
    const auto first_column = (Body::ColumnIndex)(tile % p.column_tiles) * (ACROSS * PATCH_COLUMNS);
    const Step first = SPLIT ? blockIdx.y * (Step)p.share : 0, end = SPLIT ? lesser<Step>(first + p.share, p.k) : p.k;
    begin_kernel();

    Sum sums[DOWN * RUN][ACROSS * RUN] = {};
    multiply_tiles<A, A_ALONG_K, B, B_ALONG_K>(
        sums, [&](auto row, auto column) { return load_a(p, row, column, layer); },
        [&](auto row, auto column) { return load_b(p, row, column, layer); }, first_row, first_column, first, end);
    if (SPLIT && !join_parts(p, sums)) return;

    // Going through local memory lets one copy of the body serve every run, which keeps compilation short.
    Body::Anchor finished[QUADS * RUN];
    LANES(QUADS * RUN) finished[i] = sums[i / (ACROSS * RUN)][i % (ACROSS * RUN)];
    _Pragma("unroll 1") for (int at = 0; at < QUADS * RUN; at += Body::WIDTH) {
        const int down = at / (ACROSS * RUN), across = at % (ACROSS * RUN);
        const auto row = first_row + down / RUN * PATCH_ROWS + tile_row() + down % RUN;
        const auto column = first_column + across / RUN * PATCH_COLUMNS + tile_column() + across % RUN;
        if (row < p.m && column < p.n)
            finish_run<Body>(p, GROUPED ? row : (Body::RowIndex)layer * p.m + row,
                             GROUPED ? layer * p.n + column : column, finished + at);
    }
}
