// A product or convolution of any type and layout: for each layer, sums[p.m, p.n] over p.k, then the body.
// The generated load_a and load_b hide the layout and give zeros past every edge. A block has DOWN by ACROSS squares.
#include "tile.cuh"

using Sum = A::Value;

extern "C" __global__ void __launch_bounds__(TILE_THREADS, sizeof(Sum) > 4 ? 1 : 2)
    tiled_product(const __grid_constant__ Parameters p) {
    const int tile = blockIdx.x, layer = tile / p.column_tiles / p.row_tiles;
    const auto first_row = (Body::RowIndex)(tile / p.column_tiles % p.row_tiles) * (DOWN * SIDE);
    const auto first_column = (Body::ColumnIndex)(tile % p.column_tiles) * (ACROSS * SIDE);
    begin_kernel();

    Sum sums[DOWN * RUN][ACROSS * RUN] = {};
    multiply_tiles<Fetch<A, DOWN, A_ALONG_K>, Fetch<B, ACROSS, B_ALONG_K>>(
        sums, [&](auto row, auto column) { return load_a(p, row, column, layer); },
        [&](auto row, auto column) { return load_b(p, row, column, layer); }, first_row, first_column, p.k);

    // Going through local memory lets one copy of the body serve every run, which keeps compilation short.
    Body::Anchor finished[DOWN * RUN * ACROSS * RUN];
    LANES(DOWN * RUN * ACROSS * RUN) finished[i] = sums[i / (ACROSS * RUN)][i % (ACROSS * RUN)];
    _Pragma("unroll 1") for (int at = 0; at < DOWN * RUN * ACROSS * RUN; at += Body::WIDTH) {
        const int down = at / (ACROSS * RUN), across = at % (ACROSS * RUN);
        const auto row = first_row + down / RUN * SIDE + tile_row() + down % RUN;
        const auto column = first_column + across / RUN * SIDE + tile_column() + across % RUN;
        if (row < p.m && column < p.n)
            finish_run<Body>(p, GROUPED ? row : (Body::RowIndex)layer * p.m + row,
                             GROUPED ? layer * p.n + column : column, finished + at);
    }
}
