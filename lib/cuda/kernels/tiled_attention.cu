// Attention of any type and size, with a running softmax. A block has 64 queries of one head and 64 of the p.e columns
// of their results, and goes through the p.n keys 64 at a time. The generated loaders give zeros past every edge.
#include "packed.cuh"
#include "tile.cuh"

using Sum = Query::Value;
using Position = decltype(Parameters::m + Parameters::n);

DEVICE Sum minus_infinity() { return float_from_bits(0xff800000); }

// The 16 threads that share a row are half a warp.
template <class Combine> DEVICE Sum across_row(Sum x, Combine combine) {
    UNROLL for (int distance = 1; distance < 16; distance *= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
    return x;
}

DEVICE void finish_scores(const Parameters &p, Sum (&scores)[RUN], Position query, Position key, Position key_end,
                          int layer) {
    LANES(RUN) scores[i] *= SCALE;
#if HAS_BIAS
    const auto bias = load_bias(p, query, key, layer);
    LANES(RUN) scores[i] += bias[i];
#endif
#if HAS_KEEP
    const auto keep = load_keep(p, query, key, layer);
    LANES(RUN) scores[i] = keep[i] ? scores[i] : FILL;
#endif
    LANES(RUN) scores[i] = key + i < key_end ? scores[i] : minus_infinity();
}

// One query's softmax so far. Each of the row's threads has the total of its own keys.
struct Softmax {
    Sum highest = minus_infinity(), total = 0;

    // Turns scores into weights, and rescales the results to match.
    METHOD void add(Sum (&scores)[RUN], Sum (&results)[RUN]) {
        const Sum before = highest;
        LANES(RUN) highest = fmax(highest, scores[i]);
        highest = across_row(highest, [](Sum a, Sum b) { return fmax(a, b); });
        const Sum base = highest == minus_infinity() ? 0 : highest, shrink = exp(before - base);
        total *= shrink;
        LANES(RUN) {
            total += scores[i] = exp(scores[i] - base);
            results[i] *= shrink;
        }
    }
};

extern "C" __global__ void __launch_bounds__(TILE_THREADS) tiled_attention(const __grid_constant__ Parameters p) {
    __shared__ Panel<Sum, 1> weights, values;
    const int tile = blockIdx.x, pair = tile / p.column_tiles / p.row_tiles,
              first_column = tile % p.column_tiles * SIDE;
    begin_kernel();
    const Span<Position> span = sequence_span<Position>(p, pair / p.heads, p.m, p.n);
    const int layer = PACKED ? pair % p.heads : pair;
    const Position first_query = span.first + (Position)(tile / p.column_tiles % p.row_tiles) * SIDE,
                   query = first_query + tile_row();
    if (first_query >= span.query_end) return;

    Sum results[RUN][RUN] = {};
    Softmax softmax[RUN];
    for (Position first_key = span.first; first_key < span.key_end; first_key += SIDE) {
        Sum scores[RUN][RUN] = {};
        multiply_tiles<Fetch<Query, 1, true>, Fetch<Key, 1, true>>(
            scores, [&](auto row, auto column) { return load_query(p, row, column, layer); },
            [&](auto row, auto column) { return load_key(p, row, column, layer); }, first_query, first_key, p.d);
        LANES(RUN) {
            finish_scores(p, scores[i], query + i, first_key + tile_column(), span.key_end, layer);
            softmax[i].add(scores[i], results[i]);
        }
        _Pragma("unroll 1") for (int part = 0; part < SIDE && first_key + part < span.key_end; part += DEPTH) {
            Fetch<Content, 1, false> fetch;
            fetch.load(
                [&](auto row, auto column) { return load_value(p, row < span.key_end ? row : p.n, column, layer); },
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
        const Sum total = across_row(softmax[row].total, [](Sum a, Sum b) { return a + b; });
        LANES(RUN) results[row][i] = total == 0 && (ZERO_EMPTY_ROWS || p.n == 0) ? 0 : results[row][i] / total;
        const auto flat = ((Body::RowIndex)(layer / p.heads) * p.m + query + row) * p.heads.value + layer % p.heads;
        if (query + row < span.query_end && first_column + tile_column() < p.e)
            Body::finish(p, flat, first_column + tile_column(), results[row]);
    }
}
