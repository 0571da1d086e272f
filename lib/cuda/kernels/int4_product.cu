// A product of a few FP16 rows with 4-bit weights that have a scale, and perhaps a zero point, for each GROUP of a sum.
//
// It is bound by reading the weights, so a block takes just 32 columns and its warps share out the sum in units of
// 128 elements. The weights are mma's A and the rows its B. A unit's weights are four vectors for each lane: vector v
// is column 8 v + lane / 4, its word c has elements 32 c + 8 (lane % 4) on, and elements 2 i and 2 i + 1 of those are
// nibbles i and i + 4. Scales and zero points are floats, [tile][group][lane / 4][v].
// Each lane copies what it will use to slots of its own, DEPTH units ahead and before the inputs are ready.
//
// Every block reading all the rows would be bound by L2. So the CLUSTER blocks of a cluster swap warps: each works on a
// part of the sum for all their tiles, and sends its results to the block whose tile they are.
#include "ampere.cuh"
#if CLUSTER > 1
#include "hopper.cuh"
#endif

constexpr int UNIT = 128, TILE_COLUMNS = 32, TILE_ROWS = 8 * ROW_BLOCKS, GROUPS = UNIT / GROUP;
constexpr int SLOTS = 4 + GROUPS * (1 + HAS_ZEROS), THREADS = 32 * WARPS;
using Vector = Words<4>;
using Sums = float[2][ROW_BLOCKS][4];

constexpr int PARTIALS_AT = DEPTH * SLOTS * THREADS * sizeof(Vector), WARP_VECTORS = 2 * ROW_BLOCKS * 32;

constexpr int PARTIAL_BYTES = WARPS * WARP_VECTORS * sizeof(Vector);

// The tile that this warp works on, and its number among that tile's warps.
DEVICE int warp_tile() { return blockIdx.x - blockIdx.x % CLUSTER + threadIdx.x / 32 % CLUSTER; }
DEVICE int warp_number() { return blockIdx.x % CLUSTER * (WARPS / CLUSTER) + threadIdx.x / 32 / CLUSTER; }

DEVICE Vector *slot(int round, int number) {
    return (Vector *)shared_memory() + (round % DEPTH * SLOTS + number) * THREADS + threadIdx.x;
}

DEVICE void fetch_unit(const Parameters &p, int round) {
    const int unit = round * WARPS + warp_number(), lane = threadIdx.x % 32;
    const i64 place = (i64)warp_tile() * UNITS + unit;
    if (unit < UNITS) {
        UNROLL for (int v = 0; v < 4; v++)
            copy_async(shared_address(slot(round, v)), p.weights + (place * 4 + v) * 512 + lane * 16, 16);
        UNROLL for (int group = 0; group < GROUPS; group++) {
            const i64 at = (place * GROUPS + group) * TILE_COLUMNS + lane / 4 * 4;
            copy_async(shared_address(slot(round, 4 + group)), p.scales + at, 16);
#if HAS_ZEROS
            copy_async(shared_address(slot(round, 4 + GROUPS + group)), p.zeros + at, 16);
#endif
        }
    }
    copy_async_commit();
}

// A lane's part of the rows for one unit.
struct Rows {
    Packed<F16, 8> at[ROW_BLOCKS][4];

    METHOD void load(const Parameters &p, int round) {
        UNROLL for (int i = 0; i < ROW_BLOCKS * 4; i++) {
            const int row = blockIdx.y * TILE_ROWS + i / 4 * 8 + threadIdx.x % 32 / 4;
            const int k = (round * WARPS + warp_number()) * UNIT + i % 4 * 32 + threadIdx.x % 4 * 8;
            at[i / 4][i % 4] = Packed<F16, 8>::load((const u16 *)(p.a + (i64)row * p.row_bytes) + k,
                                                    row < p.rows && k < LENGTH ? 8 : 0);
        }
    }
};

// Eight nibbles less their zero point, as four pairs of halves. A nibble in the mantissa of 1024 counts in ones, and
// the one above it, in that of 64, does too.
DEVICE void expand(u32 (&pairs)[4], u32 word, float zero) {
    UNROLL for (int i = 0; i < 4; i++) {
        const u32 halves =
            mask_and_merge(word >> i / 2 * 8, i % 2 ? 0x00f000f0 : 0x000f000f, i % 2 ? 0x54005400 : 0x64006400);
        const float base = (i % 2 ? 64 : 1024) + zero;
        pairs[i] = subtract_f16_pairs(halves, pack_f16(base, base));
    }
}

// Adds one group's products for two of the four vectors.
DEVICE void add_group(float (&sums)[ROW_BLOCKS][4], const Rows &rows, int round, int group, int first) {
    const Vector weights[] = {*slot(round, first), *slot(round, first + 1)}, scales = *slot(round, 4 + group);
    float parts[ROW_BLOCKS][4] = {};
    UNROLL for (int part = 0; part < GROUP / 32; part++) {
        const int c = group * GROUP / 32 + part;
        u32 pairs[2][4];
        UNROLL for (int v = 0; v < 2; v++)
            expand(pairs[v], weights[v].at[c],
                   HAS_ZEROS ? bit_cast<float>(slot(round, 4 + GROUPS + group)->at[first + v]) : ZERO);
        UNROLL for (int i = 0; i < 4; i += 2) {
            const u32 a[] = {pairs[0][i], pairs[1][i], pairs[0][i + 1], pairs[1][i + 1]};
            UNROLL for (int block = 0; block < ROW_BLOCKS; block++) mma<Element::F16, Element::F16>(
                parts[block], a, rows.at[block][c].words[i], rows.at[block][c].words[i + 1]);
        }
    }
    UNROLL for (int i = 0; i < ROW_BLOCKS * 4; i++) sums[i / 4][i % 4] =
        fmaf(parts[i / 4][i % 4], bit_cast<float>(scales.at[first + i % 4 / 2]), sums[i / 4][i % 4]);
}

#if CLUSTER > 1
DEVICE u32 partials_full() { return shared_address(shared_memory()) + PARTIALS_AT + PARTIAL_BYTES; }

DEVICE void expect_partials() {
    if (threadIdx.x == 0)
        barrier_init(partials_full(), 1), barrier_expect(partials_full(), PARTIAL_BYTES), barrier_init_fence();
    __syncthreads();
    cluster_arrive(), cluster_wait();
}

DEVICE void send_partial(Vector *to, const Vector &words) {
    const u32 owner = warp_tile() % CLUSTER;
    cluster_store(cluster_address(shared_address(to), owner), words.at[0], words.at[1], words.at[2], words.at[3],
                  cluster_address(partials_full(), owner));
}

DEVICE void await_partials() { barrier_wait(partials_full(), 0); }
#else
DEVICE void expect_partials() {}
DEVICE void send_partial(Vector *to, const Vector &words) { *to = words; }
DEVICE void await_partials() { __syncthreads(); }
#endif

DEVICE void publish(const Sums &sums) {
    Vector *mine = (Vector *)(shared_memory() + PARTIALS_AT) + warp_number() * WARP_VECTORS + threadIdx.x % 32;
    UNROLL for (int i = 0; i < 2 * ROW_BLOCKS; i++) {
        Vector words;
        UNROLL for (int k = 0; k < 4; k++) words.at[k] = bit_cast<u32>(sums[i / ROW_BLOCKS][i % ROW_BLOCKS][k]);
        send_partial(mine + 32 * i, words);
    }
    await_partials();
}

// Adds the warps' sums, in order, and runs the body.
DEVICE void finish(const Parameters &p) {
    for (int at = threadIdx.x; at < 4 * WARP_VECTORS; at += THREADS) {
        const int lane = at / 4 % 32, vector = at / 128;
        const int row = blockIdx.y * TILE_ROWS + vector % ROW_BLOCKS * 8 + lane % 4 * 2 + at % 2;
        const int column = blockIdx.x * TILE_COLUMNS + vector / ROW_BLOCKS * 16 + at % 4 / 2 * 8 + lane / 4;
        float total = 0;
        UNROLL for (int part = 0; part < WARPS; part++) total +=
            ((const float *)(shared_memory() + PARTIALS_AT))[4 * part * WARP_VECTORS + at];
        if (row < p.rows && column < p.columns) finish_run<Body>(p, row, column, &total);
    }
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        512 / THREADS) void int4_product(const __grid_constant__ Parameters p) {
    UNROLL for (int round = 0; round < DEPTH; round++) fetch_unit(p, round);
    start_next_kernel();
    expect_partials();
    wait_for_inputs();
    Sums sums = {};
    Rows next;
    next.load(p, 0);
    _Pragma("unroll 1") for (int round = 0; round * WARPS + warp_number() < UNITS; round++) {
        const Rows rows = next;
        next.load(p, round + 1);
        copy_async_wait<DEPTH - 1>();
        UNROLL for (int i = 0; i < 2 * GROUPS; i++) add_group(sums[i % 2], rows, round, i / 2, i % 2 * 2);
        fetch_unit(p, round + DEPTH);
    }
    publish(sums);
    finish(p);
}
