// A product of a few FP16 rows with 4-bit weights that have a scale, and perhaps a zero point, for each GROUP of a sum.
//
// It is bound by reading the weights, so a block takes just 32 columns and its warps share out the sum in units of
// 128 elements. The weights are mma's A and the rows its B. A unit's weights are four vectors for each lane: vector v
// is column 8 v + lane / 4, its word c has elements 32 c + 8 (lane % 4) on, and elements 2 i and 2 i + 1 of those are
// nibbles i and i + 4. Scales and zero points are floats, [tile][group][lane / 4][v].
//
// Each warp copies what it will use to slots of its own, DEPTH units ahead, and its weights before the inputs are
// ready. The rows come that way too: every block reads all of them, and L1 could keep too few of them in flight.
#include "ampere.cuh"

constexpr int UNIT = 128, TILE_COLUMNS = 32, TILE_ROWS = 8 * ROW_BLOCKS, GROUPS = UNIT / GROUP;
constexpr int ROWS_AT = 4 + GROUPS * (1 + HAS_ZEROS), SLOTS = ROWS_AT + TILE_ROWS / 2;
constexpr int RESULTS = TILE_ROWS * TILE_COLUMNS;
using Vector = Words<4>;
using Sums = float[2][ROW_BLOCKS][4];

DEVICE Vector *slot(int round, int number, int lane = threadIdx.x % 32) {
    return SlotMemory::array<Vector, DEPTH * SLOTS * THREADS>() + (round % DEPTH * SLOTS + number) * THREADS +
           threadIdx.x / 32 * 32 + lane;
}

DEVICE int unit_of(int round) { return round * WARPS + threadIdx.x / 32; }
DEVICE i64 place_of(int round) { return (i64)blockIdx.x * UNITS + unit_of(round); }

DEVICE void fetch_weights(const Parameters &p, int round) {
    const int lane = threadIdx.x % 32;
    if (unit_of(round) >= UNITS) return;
    UNROLL for (int v = 0; v < 4; v++)
        copy_async(shared_address(slot(round, v)), p.weights + (place_of(round) * 4 + v) * 512 + lane * 16, 16);
    UNROLL for (int group = 0; group < GROUPS; group++) {
        const i64 at = (place_of(round) * GROUPS + group) * TILE_COLUMNS + lane / 4 * 4;
        copy_async(shared_address(slot(round, 4 + group)), p.scales + at, 16);
#if HAS_ZEROS
        copy_async(shared_address(slot(round, 4 + GROUPS + group)), p.zeros + at, 16);
#endif
    }
}

// Brings the weights that the slots have no room for into L2.
DEVICE void prefetch_weights(const Parameters &p) {
    for (int round = DEPTH; unit_of(round) < UNITS; round++) {
        prefetch_to_l2(p.weights + place_of(round) * 2048 + threadIdx.x % 32 * 64);
        prefetch_to_l2(p.scales + (place_of(round) * TILE_COLUMNS + threadIdx.x % 32) * GROUPS);
    }
}

// Where vector `number` of a unit's 16 in a row is kept. Two rows share a slot, in different banks.
DEVICE Vector *row_slot(int round, int row, int number) {
    return slot(round, ROWS_AT + row / 2, row % 2 * 16 + (number ^ row % 2 * 4));
}

// Rows and elements that do not exist come as zeros.
DEVICE void fetch_rows(const Parameters &p, int round) {
    const int number = threadIdx.x % 16, k = unit_of(round) * UNIT + number * 8, odd = threadIdx.x / 16 % 2;
    const int first = blockIdx.y * TILE_ROWS + odd, count = LENGTH % UNIT == 0 || k < LENGTH ? p.rows - first : 0;
    const u8 *from = p.a + (count > 0 ? (i64)first * p.row_bytes + 2 * k : 0);
    const u32 to = shared_address(row_slot(round, odd, number));
    if (unit_of(round) < UNITS) {
        UNROLL for (int i = 0; i < TILE_ROWS / 2; i++) {
            const bool exists = 2 * i < count;
            copy_async(to + i * THREADS * sizeof(Vector), from + (i64)(exists * 2 * i) * p.row_bytes, exists * 16);
        }
    }
    copy_async_commit();
}

// A lane's part of the rows for one unit.
struct Rows {
    Vector at[ROW_BLOCKS][4];

    METHOD Rows(int round) {
        UNROLL for (int i = 0; i < ROW_BLOCKS * 4; i++) at[i / 4][i % 4] =
            *row_slot(round, i / 4 * 8 + threadIdx.x % 32 / 4, i % 4 * 4 + threadIdx.x % 4);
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
            UNROLL for (int block = 0; block < ROW_BLOCKS; block++)
                mma<Element::F16, Element::F16>(parts[block], a, rows.at[block][c].at[i], rows.at[block][c].at[i + 1]);
        }
    }
    UNROLL for (int i = 0; i < ROW_BLOCKS * 4; i++) sums[i / 4][i % 4] =
        fmaf(parts[i / 4][i % 4], bit_cast<float>(scales.at[first + i % 4 / 2]), sums[i / 4][i % 4]);
}

// Leaves the sums in the warp's first slots.
DEVICE void publish(const Sums &sums) {
    UNROLL for (int i = 0; i < 2 * ROW_BLOCKS; i++) {
        Vector words;
        UNROLL for (int k = 0; k < 4; k++) words.at[k] = bit_cast<u32>(sums[i / ROW_BLOCKS][i % ROW_BLOCKS][k]);
        *slot(0, i) = words;
    }
    __syncthreads();
}

// One of the tile's results. What its body reads is fetched before the product.
struct Result {
    int at, column;
    bool exists;
    Body::Row by_row;
    Body::Column terms;
    Body::Loads loads;

    METHOD void start(const Parameters &p, int number) {
        const int lane = number / 4 % 32, vector = number / 128;
        at = vector * WARPS * 128 + number % 128;
        const int row = blockIdx.y * TILE_ROWS + vector % ROW_BLOCKS * 8 + lane % 4 * 2 + number % 2;
        column = blockIdx.x * TILE_COLUMNS + vector / ROW_BLOCKS * 16 + number % 4 / 2 * 8 + lane / 4;
        exists = number < RESULTS && row < p.rows && column < p.columns;
        if (exists) by_row = Body::row(p, row), terms = Body::column(p, column), loads = Body::load(p, by_row, column);
    }

    // Adds the warps' sums, in order.
    METHOD void finish(const Parameters &p) const {
        if (!exists) return;
        float total = 0;
        UNROLL for (int part = 0; part < WARPS; part++) total +=
            SlotMemory::array<float, WARPS * RESULTS>()[at + part * 128];
        Body::store(p, by_row, column, Body::compute(p, by_row, terms, loads, column, &total));
    }
};

extern "C" __global__ __launch_bounds__(THREADS,
                                        512 / THREADS) void int4_product(const __grid_constant__ Parameters p) {
    start_next_kernel();
    UNROLL for (int round = 0; round < DEPTH; round++) fetch_weights(p, round);
    prefetch_weights(p);
    wait_for_inputs();
    UNROLL for (int round = 0; round < DEPTH; round++) fetch_rows(p, round);
    Result results[(RESULTS + THREADS - 1) / THREADS];
    UNROLL for (int i = 0; i * THREADS < RESULTS; i++) results[i].start(p, i * THREADS + threadIdx.x);
    Sums sums = {};
    _Pragma("unroll 1") for (int round = 0; unit_of(round) < UNITS; round++) {
        copy_async_wait<DEPTH - 1>();
        __syncwarp();
        const Rows rows(round);
        UNROLL for (int i = 0; i < 2 * GROUPS; i++) add_group(sums[i % 2], rows, round, i / 2, i % 2 * 2);
        __syncwarp();
        fetch_weights(p, round + DEPTH), fetch_rows(p, round + DEPTH);
    }
    publish(sums);
    UNROLL for (const Result &result : results) result.finish(p);
}
