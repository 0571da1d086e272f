// Attention on sm_80 and later: out[b, m, h, :] = body(softmax(masked(SCALE q.k)) v), for 16-bit operands.
//
// A block is one task, with 16 queries in each of WARPS warps' registers. Keys and values come KEYS at a time, and each
// loads while the other is multiplied. Rows in shared memory are padded by 16 bytes, which spreads them over the banks.
#include "attention.cuh"

constexpr int QUERIES = 16 * WARPS, HEAD_STEPS = (HEAD_SIZE + 15) / 16;
constexpr int KEY_PITCH = 2 * HEAD_WIDTH + 16, VALUE_PITCH = 2 * VALUE_WIDTH + 16;

// Starts to copy ROWS rows from `first` on. What is outside `begin` to below `end`, or past SIZE elements, is zeros.
template <int ROWS, int SIZE, int WIDTH>
DEVICE void load_tile(u32 to, const u16 *from, i64 stride, i32 first, i32 begin, i32 end) {
    constexpr int PIECES = WIDTH / 8;
    UNROLL for (int pass = 0; pass < ROWS * PIECES; pass += 32 * WARPS) {
        const int row = (pass + threadIdx.x) / PIECES, column = (pass + threadIdx.x) % PIECES * 8;
        const bool inside = first + row >= begin && first + row < end && column < SIZE;
        copy_async(to + row * (2 * WIDTH + 16) + 2 * column, inside ? from + (first + row) * stride + column : from,
                   16 * inside);
    }
    copy_async_commit();
}

DEVICE void await_tile() { copy_async_wait<0>(), __syncthreads(); }

template <int COUNT> DEVICE float (&columns(float (&sums)[COUNT], int first))[4] {
    return *(float(*)[4]) & sums[first / 2];
}

DEVICE void multiply_keys(const u32 (&queries)[HEAD_STEPS][4], u32 keys, float (&scores)[KEYS / 2]) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < HEAD_STEPS; step++) UNROLL for (int key = 0; key < KEYS; key += 16) {
        u32 k[4];
        load_matrices(k, keys + (key + lane / 16 * 8 + lane % 8) * KEY_PITCH + 32 * step + lane / 8 % 2 * 16);
        mma<ELEMENT, ELEMENT>(columns(scores, key), queries[step], k[0], k[1]);
        mma<ELEMENT, ELEMENT>(columns(scores, key + 8), queries[step], k[2], k[3]);
    }
}

DEVICE void multiply_values(const u32 (&weights)[KEYS / 16][4], u32 values, float (&sums)[VALUE_WIDTH / 2]) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < KEYS / 16; step++) UNROLL for (int column = 0; column < VALUE_SIZE; column += 16) {
        u32 v[4];
        load_matrices_transposed(v, values + (16 * step + lane % 16) * VALUE_PITCH + 2 * column + lane / 16 * 16);
        mma<ELEMENT, ELEMENT>(columns(sums, column), weights[step], v[0], v[1]);
        mma<ELEMENT, ELEMENT>(columns(sums, column + 8), weights[step], v[2], v[3]);
    }
}

#define ROWS_OF(name) HEAD_OF(name, task), p.name##_stride2

extern "C" __global__ __launch_bounds__(32 * WARPS) void attention_ampere(const __grid_constant__ Parameters p) {
    start_next_kernel();
    wait_for_inputs();
    const Task task = find_task(p, blockIdx.x, QUERIES);
    if (task.query >= task.query_end) return;
    const u32 keys = shared_address(shared_memory()), values = keys + KEYS * KEY_PITCH,
              staged = values + KEYS * VALUE_PITCH;
    const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * 16, query = task.query + first_row + lane / 4;
    load_tile<QUERIES, HEAD_SIZE, HEAD_WIDTH>(staged, ROWS_OF(q), task.query, 0, task.query_end);
    load_tile<KEYS, HEAD_SIZE, HEAD_WIDTH>(keys, ROWS_OF(k), task.first_tile_key, task.first_key, task.key_end);
    await_tile();
    u32 queries[HEAD_STEPS][4];
    UNROLL for (int step = 0; step < HEAD_STEPS; step++)
        load_matrices(queries[step], staged + (first_row + lane % 16) * KEY_PITCH + 32 * step + lane / 16 * 16);

    Softmax softmax;
    float sums[VALUE_WIDTH / 2] = {};
    _Pragma("unroll 1") for (i32 tile = 0; tile < task.key_tiles(); tile++) {
        const KeyMarks marks = KeyMarks::load(p, task, tile);
        load_tile<KEYS, VALUE_SIZE, VALUE_WIDTH>(values, ROWS_OF(v), marks.first, task.first_key, task.key_end);
        float scores[KEYS / 2] = {};
        multiply_keys(queries, keys, scores);
        softmax.weigh(p, task, query, marks, scores);
        await_tile();
        if (tile + 1 < task.key_tiles())
            load_tile<KEYS, HEAD_SIZE, HEAD_WIDTH>(keys, ROWS_OF(k), marks.first + KEYS, task.first_key, task.key_end);
        u32 weights[KEYS / 16][4];
        pack_weights(scores, weights);
        softmax.rescale(sums);
        multiply_values(weights, values, sums);
        await_tile();
    }
    softmax.finish(p, task, query, sums, [&](i32 column) { return Body::column(p, column); });
}
