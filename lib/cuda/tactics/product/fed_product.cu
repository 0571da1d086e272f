// A matrix product whose left operand is never stored: `Input`, the body of the kernel before it, makes it in
// registers. That may be a norm and an activation, a gate, or a choice of channels. For the tensor cores of sm_80 and
// later.
//
// A block keeps the weights of COLUMNS columns in shared memory, and each of its TEAMS warpgroups takes tiles of 64
// rows. A lane makes runs of adjacent channels in its two rows. The weights' channels are reordered to match, so that a
// run is the lane's part of A as it stands. The loads of BATCH runs are in flight while those before them are
// multiplied.
#include "product_epilogue.cuh"
#if HOPPER
#include "wgmma.cuh"
#else
#include "ampere.cuh"
#endif

using Sum = Body::Anchor;
using Sums = Sum[COLUMNS / 2];

constexpr int RUN_STEPS = sizeof(Input::Results) / 8, STEPS = BATCH * RUN_STEPS, STEP_WEIGHTS = COLUMNS * 32;
constexpr int BATCH_CHANNELS = 4 * BATCH * Input::WIDTH, BODY_RUNS = COLUMNS / Body::WIDTH;

DEVICE u32 weight_address() { return WeightMemory::address<MOST_BATCHES * STEPS * STEP_WEIGHTS, 128>(); }
DEVICE ColumnSlot<Input> *input_terms() { return InputMemory::array<ColumnSlot<Input>, MOST_BATCHES * BATCH * 4>(); }
DEVICE ColumnSlot<Body> *body_terms() { return BodyMemory::array<ColumnSlot<Body>, BODY_RUNS>(); }

// A step's weights lie in blocks of 8 rows by 16 bytes: two for each 8 columns.
DEVICE void multiply(Sums &sums, const u32 (&a)[STEPS][4], int batch) {
    const u32 weights = weight_address() + batch * STEPS * STEP_WEIGHTS;
#if HOPPER
    const u64 b = matrix_descriptor<16>(weights, 256, 128);
    pin_registers(sums);
    wgmma_fence();
    UNROLL for (int step = 0; step < STEPS; step++)
        wgmma<LEFT, RIGHT>(sums, a[step], b + STEP_WEIGHTS / 16 * step, true);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(sums);
#else
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int j = 0; j < COLUMNS / 8; j += 2) {
            u32 b[4];
            load_matrices(b, weights + step * STEP_WEIGHTS + j * 256 + threadIdx.x % 32 * 16);
            mma<LEFT, RIGHT>(*(Sum(*)[4]) & sums[4 * j], a[step], b[0], b[1]);
            mma<LEFT, RIGHT>(*(Sum(*)[4]) & sums[4 * j + 4], a[step], b[2], b[3]);
        }
    }
#endif
}

// The first of a lane's two rows in a tile. The other is 8 below.
DEVICE int first_row(const Parameters &p, int tile) {
    return (p.backwards ? p.tiles - 1 - tile : tile) * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
}

// What a lane has asked for of the input. Rows past the last repeat it, and channels past the last are zeros.
struct Feeder {
    Input::Row rows[2];
    Input::Loads loads[BATCH][2];

    DEVICE int slot_of(int batch, int run) { return 4 * (batch * BATCH + run) + threadIdx.x % 4; }

    METHOD void move_to(const Parameters &p, int tile) {
        LANES(2) rows[i] = Input::row(p, lesser(first_row(p, tile) + 8 * i, p.rows - 1));
    }

    METHOD void load(const Parameters &p, int batch, int run) {
        const int channel = slot_of(batch, run) * Input::WIDTH;
        if (channel < p.channels) LANES(2) loads[run][i] = Input::load(p, rows[i], channel);
    }

    METHOD void make(const Parameters &p, int batch, int run, u32 (&a)[STEPS][4]) const {
        const int slot = slot_of(batch, run), channel = slot * Input::WIDTH;
        Input::Results made[2] = {};
        if (channel < p.channels) {
            const Input::Column terms = input_terms()[slot].column;
            LANES(2) made[i] = Input::compute(p, rows[i], terms, loads[run][i], channel, nullptr);
        }
        LANES(4 * RUN_STEPS) a[run * RUN_STEPS + i / 4][i % 4] = made[i % 2].store0.words[i / 2];
    }
};

DEVICE void fill_terms(const Parameters &p) {
    for (int slot = threadIdx.x; slot * Input::WIDTH < p.channels; slot += THREADS)
        input_terms()[slot].column = Input::column(p, slot * Input::WIDTH);
    const int slot = THREADS - 1 - threadIdx.x, column = blockIdx.y * COLUMNS + slot * Body::WIDTH;
    if (slot < BODY_RUNS && column < p.columns) body_terms()[slot].column = Body::column(p, column);
}

DEVICE void finish(const Parameters &p, int tile, const Sums (&sums)[1]) {
    Epilogue<Body, 1, COLUMNS, AHEAD> epilogue;
    LANES(2) epilogue.set_row(p, i, first_row(p, tile) + 8 * i < p.rows ? first_row(p, tile) + 8 * i : -1);
    epilogue.start<WHOLE_TILES>(p, blockIdx.y * COLUMNS, p.columns);
    epilogue.finish<WHOLE_TILES>(p, sums, [](int run) { return body_terms()[4 * run + threadIdx.x % 4].column; });
}

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void fed_product(const __grid_constant__ Parameters p) {
    const int batches = (p.channels + BATCH_CHANNELS - 1) / BATCH_CHANNELS, bytes = batches * STEPS * STEP_WEIGHTS;
    for (int at = threadIdx.x * 16; at < bytes; at += THREADS * 16)
        copy_async(weight_address() + at, p.weights + (i64)blockIdx.y * bytes + at, 16);
    copy_async_commit();
    if (CONSTANT_COLUMNS) fill_terms(p);
    wait_for_inputs();
    start_next_kernel();
    int tile = blockIdx.x + __shfl_sync(~0u, threadIdx.x / 128, 0) * gridDim.x;
    Feeder feeder;
    feeder.move_to(p, lesser(tile, p.tiles - 1));
    LANES(BATCH) feeder.load(p, 0, i);
    if (!CONSTANT_COLUMNS) fill_terms(p);
    copy_async_wait<0>();
#if HOPPER
    async_proxy_fence();
#endif
    __syncthreads();

    _Pragma("unroll 1") for (; tile < p.tiles; tile += TEAMS * gridDim.x) {
        Sums sums[1] = {};
        _Pragma("unroll 1") for (int batch = 0; batch < batches; batch++) {
            u32 a[STEPS][4];
            LANES(BATCH) feeder.make(p, batch, i, a);
            const bool is_last = batch + 1 == batches;
            if (is_last) feeder.move_to(p, lesser<int>(tile + TEAMS * gridDim.x, p.tiles - 1));
            if (!is_last || tile + TEAMS * gridDim.x < p.tiles) LANES(BATCH) feeder.load(p, is_last ? 0 : batch + 1, i);
            multiply(sums[0], a, batch);
        }
        finish(p, tile, sums);
    }
}
