// Attention of any type and size, with a running softmax. A block has 64 queries of one head and 64 of the p.e columns
// of their results, and goes through the p.n keys 64 at a time. The generated loaders give zeros past every edge.
#include "packed.cuh"
#include "softmax.cuh"

constexpr int TEAM = 16, SIDE = 64;
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(TILE_THREADS) tiled_attention(const __grid_constant__ Parameters p) {
    __shared__ Panel<Sum, SIDE> weights, values;
    const int tile = blockIdx.x, pair = tile / p.column_tiles / p.row_tiles,
              first_column = tile % p.column_tiles * SIDE;
    begin_kernel();
    const Span<Position> span = sequence_span<Position>(p, pair / p.heads, p.m, p.n);
    const int layer = PACKED ? pair % p.heads : pair;
    const Position first_query = span.first + (Position)(tile / p.column_tiles % p.row_tiles) * SIDE,
                   query = first_query + tile_row();
    if (first_query >= span.query_end) return;

    Sum results[RUN][RUN] = {};
    Softmax<16> softmax[RUN]; // the threads that share a row are every other one of a warp
    const auto score = [&](Sum(&scores)[RUN][RUN], Position first_key) {
        multiply_tiles<Query, true, Key, true>(
            scores, [&](auto row, auto column) { return load_query(p, row, column, layer); },
            [&](auto row, auto column) { return load_key(p, row, column, layer); }, first_query, first_key, 0 * p.d,
            +p.d);
        LANES(RUN) {
            finish_scores(p, scores[i], query + i, span.query_end, first_key + tile_column(), span.first, span.key_end,
                          layer, pair);
        }
    };
    for (Position first_key = span.first / RUN * RUN; ROUNDS_WEIGHTS && first_key < span.key_end; first_key += SIDE) {
        Sum scores[RUN][RUN] = {}, none[RUN] = {};
        score(scores, first_key);
        LANES(RUN) softmax[i].add(scores[i], none);
    }
    for (Position first_key = span.first / RUN * RUN; first_key < span.key_end; first_key += SIDE) {
        Sum scores[RUN][RUN] = {};
        score(scores, first_key);
#if ROUNDS_WEIGHTS
        LANES(RUN) softmax[i].round(p, scores[i]);
#else
        LANES(RUN) softmax[i].add(scores[i], results[i]);
#endif
        _Pragma("unroll 1") for (int part = 0; part < SIDE && first_key + part < span.key_end; part += DEPTH) {
            Fetch<Content, SIDE, false> fetch;
            fetch.load(
                [&](auto row, auto column) {
                    return load_value(p, row >= span.first && row < span.key_end ? row : p.n, column, layer);
                },
                first_column, first_key + part);
            __syncthreads();
            fetch.put(values);
            if (tile_column() / DEPTH == part / DEPTH) LANES(RUN)
            weights.quads[tile_column() % DEPTH + i][tile_row() / RUN] = {scores[0][i], scores[1][i], scores[2][i],
                                                                          scores[3][i]};
            __syncthreads();
            multiply(results, weights, values);
        }
    }

    UNROLL for (int row = 0; row < RUN; row++) {
        softmax[row].finish(p, results[row]);
        const auto flat = ((Body::RowIndex)(layer / p.heads) * p.m + query + row) * p.heads.value + layer % p.heads;
        if (query + row < span.query_end && first_column + tile_column() < p.e)
            finish_run<Body>(p, flat, first_column + tile_column(), results[row]);
    }
}
