// A 2-D convolution over a few channels, such as a network's first, on the tensor cores. The same
// launch may make its input (`Input`, the body that converts an image) and max-pool its result.
//
// A block of four warps puts a patch of the input in shared memory, PIXEL_WORDS to a pixel, and walks down it one row
// of outputs at a time. The sum runs over the words of a window, each of its rows padded to a multiple of four words.
//
// With a pool, of POOL x POOL outputs at stride 2, a lane's two rows of A are neighbours in the image, so the maximum
// needs one shuffle. It is taken of the sums themselves: the body, which must not decrease with them, runs after it.
#include "product_epilogue.cuh"
#if HOPPER
#include "wgmma.cuh"
#else
#include "ampere.cuh"
#endif

using Sum = Body::Anchor;
using Sums = Sum[COLUMNS / 2];

constexpr int WEIGHT_BYTES = COLUMNS * STEPS * 32, PATCH_PIXELS = PATCH_HEIGHT * PATCH_WIDTH;
constexpr int WARP_WIDTH = POOL ? 10 - POOL : 16; // in results
constexpr int ROW_QUADS = (TAPS_0 * PIXEL_WORDS + 3) / 4;
constexpr int FILL_ROUNDS = (PATCH_PIXELS - 1) / (THREADS * (BLOCKS_PER_SM > 4 ? 10 : 20)) + 1;
constexpr int LOADS_IN_FLIGHT = (PATCH_PIXELS - 1) / (THREADS * FILL_ROUNDS) + 1;
using Pixel = Words<PIXEL_WORDS>;

// In results, and in the convolution's outputs.
struct Tile {
    int image, y, x;

    METHOD int conv_y() const { return POOL ? 2 * y - POOL_BEFORE : y; }
    METHOD int conv_x() const { return POOL ? 2 * x - POOL_BEFORE : x; }
};

// A pixel of the input, from the moment it is asked for.
struct PendingPixel {
#if HAS_INPUT
    Input::Row row;
    Input::Loads loads;

    METHOD void load(const Parameters &p, int image, int y, int x) {
        row = Input::row(p, (image * p.input_1 + y) * p.input_0 + x);
        loads = Input::load(p, row, 0);
    }
    METHOD u32 word(const Parameters &p, const Input::Column &terms, int i) const {
        return Input::compute(p, row, terms, loads, 0, nullptr).store0.words[i];
    }
#else
    Pixel pixel;

    METHOD void load(const Parameters &p, int image, int y, int x) {
        pixel = *(const Pixel *)(p.a + (i64)image * p.image_bytes + (i64)y * p.bytes_1 + (i64)x * p.bytes_0);
    }
    METHOD u32 word(const Parameters &, int, int i) const { return pixel.at[i]; }
#endif
};

// Keeps the bytes of a pixel's word that are channels.
DEVICE u32 channel_mask(int word) {
    const int bytes = CHANNEL_BYTES - 4 * word;
    return bytes >= 4 ? ~0u : bytes <= 0 ? 0 : (1u << 8 * bytes) - 1;
}

DEVICE void fill_patch(const Parameters &p, const Tile &tile, Pixel *patch) {
    const int top = tile.conv_y() * STRIDE_1 - p.before_1, left = tile.conv_x() * STRIDE_0 - p.before_0;
#if HAS_INPUT
    const Input::Column terms = Input::column(p, 0);
#else
    const int terms = 0;
#endif
    _Pragma("unroll 1") for (u32 first = threadIdx.x; first < PATCH_PIXELS; first += LOADS_IN_FLIGHT * THREADS) {
        PendingPixel pending[LOADS_IN_FLIGHT];
        bool inside[LOADS_IN_FLIGHT];
        UNROLL for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            const u32 at = first + i * THREADS, y = top + at / PATCH_WIDTH, x = left + at % PATCH_WIDTH;
            inside[i] = at < PATCH_PIXELS && y < (u32)p.input_1 && x < (u32)p.input_0;
            pending[i].load(p, tile.image, inside[i] ? y : 0, inside[i] ? x : 0);
        }
        UNROLL for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            Pixel pixel;
            UNROLL for (int w = 0; w < PIXEL_WORDS; w++) pixel.at[w] =
                pending[i].word(p, terms, w) & (inside[i] ? channel_mask(w) : 0);
            if (first + i * THREADS < PATCH_PIXELS) patch[first + i * THREADS] = pixel;
        }
    }
}

// The weights lie in blocks of 8 rows by 16 bytes.
DEVICE void multiply(Sums &sums, const u32 (&a)[STEPS][4]) {
    const u32 weights = WeightMemory::address<WEIGHT_BYTES>();
#if HOPPER
    const u64 b = matrix_descriptor<16>(weights, 8 * STEPS * 32, 128);
    wgmma_fence();
    UNROLL for (int step = 0; step < STEPS; step++) wgmma<LEFT, RIGHT>(sums, a[step], b + 16 * step, step > 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(sums);
#else
    const u32 mine = weights + threadIdx.x % 16 * 16 + threadIdx.x % 32 / 16 * STEPS * 256;
    UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums[i] = 0;
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int j = 0; j < COLUMNS / 8; j += 2) {
            u32 b[4];
            load_matrices(b, mine + (j * STEPS + step) * 256);
            mma<LEFT, RIGHT>(*(Sum(*)[4]) & sums[4 * j], a[step], b[0], b[1]);
            mma<LEFT, RIGHT>(*(Sum(*)[4]) & sums[4 * j + 4], a[step], b[2], b[3]);
        }
    }
#endif
}

// A lane's two columns of outputs, and its part of their windows in the row that it has come to. Columns outside the
// image repeat its edge, which changes no maximum.
struct Walker {
    static constexpr int QUADS = TAPS_1 * ROW_QUADS, STEP = STRIDE_1 * ROW_QUADS;
    const u32 *windows[2];
    u32 words[QUADS][2];
    int y;

    // Past the window's row the weights are zeros, which a float's infinity or NaN must not meet.
    METHOD u32 word(int quad, int half) const {
        if (SAME<Sum, float> && quad % ROW_QUADS * 4 + threadIdx.x % 4 >= TAPS_0 * PIXEL_WORDS) return 0;
        return windows[half][quad / ROW_QUADS * PATCH_WIDTH * PIXEL_WORDS + quad % ROW_QUADS * 4];
    }

    METHOD Walker(const Parameters &p, const Tile &tile, const Pixel *patch) : y(tile.conv_y()) {
        const int result = threadIdx.x / 32 * WARP_WIDTH + threadIdx.x % 32 / 4;
        UNROLL for (int half = 0; half < 2; half++) {
            const int x = tile.conv_x() + (POOL ? 2 * result + half : result + 8 * half);
            windows[half] = patch[(greater(lesser<int>(x, p.output_0.value - 1), 0) - tile.conv_x()) * STRIDE_0].at +
                            threadIdx.x % 4;
            UNROLL for (int quad = STEP; quad < QUADS; quad++) words[quad][half] = word(quad - STEP, half);
        }
    }

    // Gives the next row's sums, loading only the input rows that are new.
    METHOD void convolve(Sums &sums) {
        u32 a[STEPS][4] = {};
        UNROLL for (int i = 0; i < 2 * QUADS; i++) {
            const int quad = i / 2, half = i % 2;
            a[i / 4][i % 4] = words[quad][half] =
                quad + STEP < QUADS ? words[(quad + STEP) % QUADS][half] : word(quad, half);
        }
        UNROLL for (int half = 0; half < 2; half++) windows[half] += STRIDE_1 * PATCH_WIDTH * PIXEL_WORDS;
        multiply(sums, a);
        y++;
    }
};

using Held = HeldColumns<Body, COLUMNS / (4 * Body::WIDTH)>;

// Runs the body on the lane's result of this `half` in the tile's `row`.
DEVICE void finish(const Parameters &p, const Tile &tile, const Held &held, int row, int half, const Sums &sums) {
    const int within = threadIdx.x % 32 / 4 + 8 * half, x = tile.x + threadIdx.x / 32 * WARP_WIDTH + within;
    if (within >= WARP_WIDTH || x >= p.width) return;
    const Body::Row place = Body::row(p, (tile.image * p.height + tile.y + row) * p.width + x);
    UNROLL for (int run = 0; run < COLUMNS / (4 * Body::WIDTH); run++) {
        const int column = (4 * run + threadIdx.x % 4) * Body::WIDTH;
        Sum gathered[Body::WIDTH];
        gather_run(gathered, sums, run, half);
        if (p.columns != COLUMNS && column >= p.columns) return;
        const Body::Column terms = HELD_COLUMNS ? held.at[run] : Body::column(p, column);
        Body::store(p, place, column, Body::compute(p, place, terms, Body::load(p, place, column), column, gathered));
    }
}

DEVICE int larger(int a, int b) { return greater(a, b); }
DEVICE float larger(float a, float b) { return max_or_nan(a, b); }

using Largest = Sum[COLUMNS / 4];

// The largest sums of the lane's window in the next row. A row outside the image has the least that there are.
DEVICE void pool_row(const Parameters &p, Walker &walker, Largest &largest) {
    const bool inside = (u32)walker.y < p.output_1.value;
    Sums sums = {};
    walker.convolve(sums);
    UNROLL for (int i = 0; i < COLUMNS / 4; i++) {
        const Sum first = sums[i / 2 * 4 + i % 2], second = sums[i / 2 * 4 + i % 2 + 2];
        largest[i] = larger(larger(first, second), POOL == 3 ? __shfl_down_sync(~0u, first, 4) : first);
    }
    if (inside) return;
    UNROLL for (int i = 0; i < COLUMNS / 4; i++) largest[i] = bit_cast<Sum>(SAME<Sum, float> ? 0xff800000 : 0x80000000);
}

DEVICE void walk_pooling(const Parameters &p, const Tile &tile, const Held &held, Walker &walker, int rows) {
    Largest best, next;
    if (POOL == 3) pool_row(p, walker, next);
    _Pragma("unroll 1") for (int row = 0; row < rows; row++) {
        if (POOL == 2) pool_row(p, walker, next);
        UNROLL for (int i = 0; i < COLUMNS / 4; i++) best[i] = next[i];
        UNROLL for (int tap = 1; tap < POOL; tap++) {
            pool_row(p, walker, next);
            UNROLL for (int i = 0; i < COLUMNS / 4; i++) best[i] = larger(best[i], next[i]);
        }
        Sums sums = {};
        UNROLL for (int i = 0; i < COLUMNS / 4; i++) sums[i / 2 * 4 + i % 2] = best[i];
        finish(p, tile, held, row, 0, sums);
    }
}

DEVICE void walk(const Parameters &p, const Tile &tile, const Held &held, Walker &walker, int rows) {
    _Pragma("unroll 1") for (int row = 0; row < rows; row++) {
        Sums sums = {};
        walker.convolve(sums);
        UNROLL for (int half = 0; half < 2; half++) finish(p, tile, held, row, half, sums);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS_PER_SM) void stem(const __grid_constant__ Parameters p) {
    const int index = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x, line = index / p.tiles_across;
    const Tile tile = {line / p.tiles_down, line % p.tiles_down * TILE_HEIGHT, index % p.tiles_across * 4 * WARP_WIDTH};
    Pixel *patch = PatchMemory::array<Pixel, PATCH_PIXELS>();
    start_next_kernel();
    for (int at = threadIdx.x * 16; at < WEIGHT_BYTES; at += THREADS * 16)
        copy_async(WeightMemory::address<WEIGHT_BYTES>() + at, p.weights + at, 16);
    copy_async_commit();
    wait_for_inputs();
    fill_patch(p, tile, patch);
    Held held;
    if (HELD_COLUMNS) held.load(p, 0, p.columns);
    copy_async_wait<0>();
#if HOPPER
    async_proxy_fence();
#endif
    __syncthreads();
    Walker walker(p, tile, patch);
    const int rows = lesser<int>(TILE_HEIGHT, p.height - tile.y);
    if constexpr (POOL > 0)
        walk_pooling(p, tile, held, walker, rows);
    else
        walk(p, tile, held, walker, rows);
}
