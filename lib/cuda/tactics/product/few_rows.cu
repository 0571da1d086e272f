// A product of a few rows with constant weights, which is bound by reading the weights: a decoder's step.
//
// The weights are mma's A and the rows its B. A block takes every gridDim.x-th tile of SLABS slabs of 16 columns. A
// slab's sum is cut into UNITS of 128 bytes a column, which PARTS warps share; the other warps have other slabs. Each
// warp copies its units to slots of its own, DEPTH rounds ahead, and the first of them while the kernels ahead still
// run. Blocks are small enough for several launches to share a multiprocessor, which keeps the memory busy.
//
// With HOLDS_INPUT the block keeps its ROWS rows whole, and may make them itself. Otherwise they come with each unit.
#include "few_rows_epilogue.cuh"
#include "few_rows_leader.cuh"
#if HAS_NIBBLES
#include "int4.cuh"
#endif

// A unit's bytes are in vectors of 16, which are shuffled within each column to spread them over the banks.
constexpr int WEIGHTS_BYTES = SLAB * UNIT_BYTES, INPUT_AT = WEIGHTS_BYTES + FACTOR_BYTES;
constexpr int SLOT_BYTES = INPUT_AT + (HOLDS_INPUT ? 0 : ROWS * INPUT_PITCH);
constexpr int SLABS_AT_ONCE = WARPS / PARTS, PASSES = (SLABS + SLABS_AT_ONCE - 1) / SLABS_AT_ONCE;
constexpr int STEPS = (UNITS + PARTS - 1) / PARTS, ROUNDS = PASSES * STEPS; // of a slab, and of a tile
constexpr bool REFILLS = TILES_EACH * ROUNDS > DEPTH;
constexpr int HALF_SLABS_APART = SLABS == 1 ? APART : SLAB / 2;

// A warp's place in the block's work.
struct Turn {
    int tile = blockIdx.x, slab = threadIdx.x / 32 / PARTS, unit = threadIdx.x / 32 % PARTS;
    int offset = threadIdx.x / 32 * SLOT_BYTES; // of its slot

    METHOD bool has_slab() const { return tile < TILES && (SLABS % SLABS_AT_ONCE == 0 || slab < SLABS); }
    METHOD bool exists() const { return has_slab() && (UNITS % PARTS == 0 || unit < UNITS); }
    METHOD u32 address() const { return SlotRoom::address<DEPTH * WARPS * SLOT_BYTES>() + offset; }

    // Returns whether it starts another slab.
    METHOD bool advance() {
        offset += offset < (DEPTH - 1) * WARPS * SLOT_BYTES ? WARPS * SLOT_BYTES : (1 - DEPTH) * WARPS * SLOT_BYTES;
        if ((unit += PARTS) < STEPS * PARTS) return false;
        unit -= STEPS * PARTS;
        if ((slab += SLABS_AT_ONCE) < PASSES * SLABS_AT_ONCE) return true;
        slab -= PASSES * SLABS_AT_ONCE;
        tile += gridDim.x;
        return true;
    }
};

DEVICE int swizzled(int column, int vector) { return column * UNIT_BYTES + (vector ^ column % 8) * 16; }

// The turn whose weights are copied next. A lane has one vector of every fourth column.
struct Fetcher : Turn {
    int first_column;
    const u8 *from;

    METHOD Fetcher(const Parameters &p) { start_slab(p); }

    METHOD void start_slab(const Parameters &p) {
        first_column = product_column(tile, slab * SLAB);
        from = p.weights + (i64)(first_column + threadIdx.x % 32 / 8) * COLUMN_BYTES + threadIdx.x % 8 * 16;
    }

    // What does not exist comes as zeros.
    METHOD void fetch(const Parameters &p) const {
        const int lane = threadIdx.x % 32;
        LANES(SLAB / 4) {
            const int further = i / 2 * HALF_SLABS_APART + i % 2 * 4;
            const bool is_inside = (COLUMNS % TILE == 0 || first_column + further + lane / 8 < COLUMNS) &&
                                   (COLUMN_BYTES % UNIT_BYTES == 0 || unit * UNIT_BYTES + lane % 8 * 16 < COLUMN_BYTES);
            copy_async_once(address() + swizzled(i % 2 * 4 + lane / 8, lane % 8) + i / 2 * 8 * UNIT_BYTES,
                            is_inside ? from + (u32)unit * UNIT_BYTES + (i64)further * COLUMN_BYTES : p.weights,
                            is_inside * 16);
        }
#if HAS_NIBBLES
        fetch_factors(p, address() + WEIGHTS_BYTES, first_column + lane / 16 * HALF_SLABS_APART, unit);
#endif
    }

    METHOD void fetch_and_advance(const Parameters &p) {
        if (exists()) fetch(p);
        if (advance()) start_slab(p);
    }
};

// COUNT threads, of which this is `member`, copy BYTES of each row from `first` on.
template <int COUNT, int BYTES> DEVICE void fetch_rows(const Parameters &p, u32 to, int first, u32 member) {
    _Pragma("unroll 4") for (u32 at = member; at < ROWS * BYTES / 16; at += COUNT) {
        const int row = at / (BYTES / 16), byte = at % (BYTES / 16) * 16;
        const int bytes = first_row() + row < p.rows ? lesser(greater(INPUT_BYTES - first - byte, 0), 16) : 0;
        copy_async(to + row * INPUT_PITCH + byte,
                   p.input + (bytes ? (i64)(first_row() + row) * p.row_bytes + first + byte : 0), bytes);
    }
}

DEVICE void fetch_input(const Parameters &p, const Turn &turn) {
    if (!HOLDS_INPUT && turn.exists())
        fetch_rows<32, INPUT_UNIT>(p, turn.address() + INPUT_AT, turn.unit * INPUT_UNIT, threadIdx.x % 32);
}

// The rows' 64 bytes from `byte` of the unit on, as the B of two mma.
struct Input {
    u32 words[ROW_BLOCKS][4];

    METHOD Input(const Turn &turn, int byte) {
        const u32 unit =
            HOLDS_INPUT ? shared_address(held_input()) + turn.unit * INPUT_UNIT : turn.address() + INPUT_AT;
        LANES(ROW_BLOCKS)
        load_matrices(words[i],
                      unit + (8 * i + threadIdx.x % 8) % ROWS * INPUT_PITCH + byte + threadIdx.x % 32 / 8 * 16);
    }
};

DEVICE void load_weights(u32 (&words)[4], const Turn &turn, int first_vector) {
    load_matrices(words, turn.address() + swizzled(threadIdx.x % 16, first_vector + threadIdx.x % 32 / 16));
}

#if HAS_NIBBLES
DEVICE void add_unit(Sums &sums, const Turn &turn) {
    const Factors factors(SlotRoom::array<char, DEPTH * WARPS * SLOT_BYTES>() + turn.offset + WEIGHTS_BYTES);
    u32 words[4];
    Sums group_sums = {};
    UNROLL for (int vector = 0; vector < UNIT_BYTES / 16; vector++) {
        const int group = 32 * vector / GROUP;
        const Input input(turn, 64 * vector);
        u32 pairs[2][4];
        if (vector % 2 == 0) load_weights(words, turn, vector);
        LANES(2) expand_nibbles(pairs[i], words[vector % 2 * 2 + i], factors.zeros[i][group]);
        UNROLL for (int step = 0; step < 4; step += 2) {
            const u32 a[] = {pairs[0][step], pairs[1][step], pairs[0][step + 1], pairs[1][step + 1]};
            LANES(ROW_BLOCKS) mma<LEFT, LEFT>(group_sums[i], a, input.words[i][step], input.words[i][step + 1]);
        }
        if (32 * (vector + 1) % GROUP) continue;
        LANES(4 * ROW_BLOCKS) {
            sums[i / 4][i % 4] = fmaf(group_sums[i / 4][i % 4], factors.scales[i % 4 / 2][group], sums[i / 4][i % 4]);
            group_sums[i / 4][i % 4] = 0;
        }
    }
}
#else
DEVICE void add_unit(Sums &sums, const Turn &turn) {
    UNROLL for (int half = 0; half < 2; half++) {
        const Input input(turn, 64 * half);
        UNROLL for (int step = 0; step < 4; step += 2) {
            u32 a[4];
            load_weights(a, turn, 4 * half + step);
            LANES(ROW_BLOCKS) mma<RIGHT, LEFT>(sums[i], a, input.words[i][step], input.words[i][step + 1]);
        }
    }
}
#endif

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void few_rows(const __grid_constant__ Parameters p) {
    start_next_kernel();
    Turn now;
    Fetcher ahead(p);
    _Pragma("unroll 1") for (int round = 0; round < DEPTH; round++) ahead.fetch_and_advance(p);
    Leader leader(p);
    Epilogue epilogue;
    epilogue.choose(p, now.tile);
    epilogue.await_terms(p);

    if (HOLDS_INPUT && !HAS_LEADER)
        fetch_rows<THREADS, UNITS * INPUT_UNIT>(p, shared_address(held_input()), 0, threadIdx.x);
    if (!HOLDS_INPUT) {
        Turn turn;
        _Pragma("unroll 1") for (int round = 0; round < DEPTH; round++, turn.advance()) fetch_input(p, turn);
    }
    copy_async_commit();
    epilogue.load(p);
    leader.make_rows(p);
    copy_async_wait<0>();
    __syncthreads();

    _Pragma("unroll 1") for (;;) {
        _Pragma("unroll 1") for (int pass = 0; pass < PASSES; pass++) {
            const int slab = now.slab;
            const bool has_slab = SLABS % SLABS_AT_ONCE == 0 || slab < SLABS;
            Sums sums = {};
            _Pragma("unroll 1") for (int step = 0; step < STEPS; step++, now.advance()) {
                if (REFILLS) {
                    copy_async_wait<DEPTH - 1>();
                    __syncwarp();
                }
                if (has_slab && (UNITS % PARTS == 0 || now.unit < UNITS)) add_unit(sums, now);
                if (!REFILLS) continue;
                __syncwarp();
                fetch_input(p, ahead);
                ahead.fetch_and_advance(p);
                copy_async_commit();
            }
            if (has_slab) leave_part(sums, slab, threadIdx.x / 32 % PARTS);
        }
        epilogue.finish(p);
        if (TILES_EACH == 1 || now.tile >= TILES) return;
        epilogue.choose(p, now.tile);
        epilogue.await_terms(p);
        epilogue.load(p);
    }
}
