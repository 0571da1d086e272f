// Attention by mma.sync: out[b, m, h, :] = body(softmax(masked(SCALE q.k)) v), for 16-bit operands.
//
// A block is one task, with 16 queries for each warp. Keys and values come KEYS at a time, and each
// loads while the other is multiplied. Rows in shared memory are padded by 16 bytes, which spreads them over the banks.
#include "attention.cuh"

constexpr int QUERIES = THREADS / 2, HEAD_STEPS = (HEAD_SIZE + 15) / 16;
constexpr int KEY_PITCH = 2 * HEAD_WIDTH + 16, VALUE_PITCH = 2 * VALUE_WIDTH + 16;
constexpr bool HOLDS_QUERIES = 4 * HEAD_STEPS + VALUE_WIDTH / 2 <= 128; // in registers, beside the sums

// Starts to copy ROWS rows from `first` on. What is outside `begin` to below `end`, or past `size` elements, is zeros.
template <int ROWS, int WIDTH>
DEVICE void load_tile(u32 to, const u16 *from, i64 stride, i32 size, i32 first, i32 begin, i32 end) {
    constexpr int PIECES = WIDTH / 8;
    UNROLL for (int pass = 0; pass < ROWS * PIECES; pass += THREADS) {
        const int row = (pass + threadIdx.x) / PIECES, column = (pass + threadIdx.x) % PIECES * 8;
        const bool inside = first + row >= begin && first + row < end && column < size;
        if (ROWS * PIECES % THREADS == 0 || row < ROWS)
            copy_async(to + row * (2 * WIDTH + 16) + 2 * column, inside ? from + (first + row) * stride + column : from,
                       inside ? (HEAD_SIZE % 8 || VALUE_SIZE % 8 ? lesser(16, 2 * (size - column)) : 16) : 0);
    }
    copy_async_commit();
}

DEVICE void await_tile() {
    copy_async_wait<0>();
    __syncthreads();
}

// A warp's queries, as the left operand of each step of their product with the keys.
struct Queries {
    u32 row; // the lane's, in shared memory
    u32 held[HOLDS_QUERIES ? HEAD_STEPS : 1][4];

    METHOD Queries(u32 tile)
        : row(tile + (threadIdx.x / 32 * 16 + threadIdx.x % 16) * KEY_PITCH + threadIdx.x % 32 / 16 * 16) {
        if constexpr (HOLDS_QUERIES) LANES(HEAD_STEPS) load_matrices(held[i], row + 32 * i);
    }

    METHOD const u32 (&at(int step))[4] {
        if (!HOLDS_QUERIES) load_matrices(held[0], row + 32 * step);
        return held[HOLDS_QUERIES ? step : 0];
    }
};

template <int COUNT> DEVICE float (&columns(float (&sums)[COUNT], int first))[4] {
    return *(float(*)[4]) & sums[first / 2];
}

DEVICE void multiply_keys(Queries &queries, u32 keys, float (&scores)[KEYS / 2]) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < HEAD_STEPS; step++) {
        const u32(&q)[4] = queries.at(step);
        UNROLL for (int key = 0; key < KEYS; key += 16) {
            u32 k[4];
            load_matrices(k, keys + (key + lane / 16 * 8 + lane % 8) * KEY_PITCH + 32 * step + lane / 8 % 2 * 16);
            mma<ELEMENT, ELEMENT>(columns(scores, key), q, k[0], k[1]);
            mma<ELEMENT, ELEMENT>(columns(scores, key + 8), q, k[2], k[3]);
        }
    }
}

DEVICE void multiply_values(const u32 (&weights)[KEYS / 16][4], u32 values, float (&sums)[VALUE_WIDTH / 2]) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < KEYS / 16; step++)
        UNROLL for (int column = 0; column < VALUE_SIZE && column < VALUE_WIDTH; column += 16) {
        u32 v[4];
        load_matrices_transposed(v, values + (16 * step + lane % 16) * VALUE_PITCH + 2 * column + lane / 16 * 16);
        mma<ELEMENT, ELEMENT>(columns(sums, column), weights[step], v[0], v[1]);
        mma<ELEMENT, ELEMENT>(columns(sums, column + 8), weights[step], v[2], v[3]);
    }
}

DEVICE u32 key_tile() { return KeyRoom::address<KEYS * KEY_PITCH>(); }
DEVICE u32 value_tile() { return ValueRoom::address<KEYS * VALUE_PITCH>(); }

DEVICE void load_keys(const Parameters &p, const Task &task, Visit visit) {
    load_tile<KEYS, HEAD_WIDTH>(key_tile(), HEAD_OF(k, task, task.head / p.k_group), p.k_stride2, HEAD_SIZE,
                                task.first_tile_key + visit.tile() * KEYS, task.first_key, task.key_end);
}

DEVICE void load_values(const Parameters &p, const Task &task, Visit visit) {
    const i32 column = PANELS > 1 ? task.first_column : 0;
    load_tile<KEYS, VALUE_WIDTH>(value_tile(), HEAD_OF(v, task, task.head / p.v_group) + column, p.v_stride2,
                                 VALUE_SIZE - column, task.first_tile_key + visit.tile() * KEYS, task.first_key,
                                 task.key_end);
}

extern "C" __global__ __launch_bounds__(THREADS) void attention_ampere(const __grid_constant__ Parameters p) {
    begin_kernel();
    const Task task = find_task(p, blockIdx.x, QUERIES);
    if (task.query >= task.query_end) return;
    const u32 query_tile = QueryRoom::address<QUERIES * KEY_PITCH>();
    const i32 query = task.query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    load_tile<QUERIES, HEAD_WIDTH>(query_tile, HEAD_OF(q, task, task.head), p.q_stride2, HEAD_SIZE, task.query, 0,
                                   task.query_end);
    Visits<QUERIES> visits(p, task);
    Visit visit = visits.next(p, task);
    load_keys(p, task, visit);
    Scorer scorer(p, task, query);
    await_tile();

    Queries queries(query_tile);
    Softmax softmax;
    float sums[VALUE_WIDTH / 2] = {};
    _Pragma("unroll 1") for (bool is_done = false; !is_done;) {
        scorer.look_ahead(p, task, visit);
        load_values(p, task, visit);
        float scores[KEYS / 2] = {};
        multiply_keys(queries, key_tile(), scores);
        softmax.weigh(p, task, scorer, visit, scores);
        await_tile();
        is_done = visit.is_last();
        if (!is_done) load_keys(p, task, visit = visits.next(p, task));
        u32 weights[KEYS / 16][4];
        pack_weights(scores, weights);
        softmax.rescale(sums);
        multiply_values(weights, value_tile(), sums);
        await_tile();
    }
    softmax.finish(p, task, query, sums, [&](i32 column) { return Body::column(p, column); });
}
