// Attention for few queries or few keys. A warp has one query and 128 of the p.e columns of its result, and its lanes
// share each dot product. The generated loaders give zeros past every edge.
#include "softmax.cuh"

DEVICE void work(const Parameters &p, Index thread) {
    const Index warp = thread / FixedDivisor<32>(), layer = warp / p.spans / p.queries;
    const Position query = warp / p.spans % p.queries;
    const int offset = threadIdx.x % 32 * KEYS, column = warp % p.spans * (32 * KEYS) + offset;
    if (layer >= p.layers) return;

    Sum results[KEYS] = {};
    Softmax<1> softmax;
    _Pragma("unroll 4") for (Position first = 0; first < p.n; first += KEYS) {
        Sum scores[KEYS] = {};
        for (int depth = 0; depth < p.d; depth += 32 * KEYS) {
            const auto asked = load_query(p, query, depth + offset, layer);
            UNROLL for (int key = 0; key < KEYS; key++) {
                const auto offered = load_key(p, first + key, depth + offset, layer);
                LANES(KEYS) scores[key] += asked[i] * offered[i];
            }
        }
        LANES(KEYS) scores[i] = across<32>(scores[i], [](Sum a, Sum b) { return a + b; });
        finish_scores(p, scores, query, p.m, first, 0, p.n, layer, layer);
        softmax.add(scores, results);
        UNROLL for (int key = 0; key < KEYS; key++) {
            const auto value = load_value(p, first + key, column, layer);
            LANES(KEYS) results[i] += scores[key] * value[i];
        }
    }
    softmax.finish(p, results);
    const auto row = ((Body::RowIndex)(layer / p.heads) * p.m + query) * p.heads.value + layer % p.heads;
    if (column < p.e) finish_run<Body>(p, row, column, results);
}

THREAD_KERNEL(warp_attention)
