// A depthwise convolution, with the generated body as its epilogue. A thread sums a run of Body::WIDTH channels for
// STRIP outputs along a row, so that each input is loaded and converted once for all the taps that use it.
// The weights are floats, [taps][CHANNELS], and for integers a last row holds the bits that each sum starts from.
//
// Integers are summed as floats too, which is twice as fast and exact: the bits of a float below 2^-125 count in steps
// of 2^-149, so an unsigned byte is such a float as it stands, and so is a sum that starts from 2^23 steps.
//
// An EAGER kernel, for small images, takes all its weights into registers while the kernel ahead still runs.
constexpr int WIDTH = Body::WIDTH, SPAN = (STRIP - 1) * STRIDE_0 + (TAPS_0 - 1) * DILATION_0 + 1;
constexpr bool INTEGERS = SAME<Body::Anchor, i32>;
constexpr int TAPS = TAPS_0 * TAPS_1 * TAPS_2, ROW_UNROLL = EAGER ? TAPS : TAPS <= 9 ? 3 : 1;
using Run = Packed<In, WIDTH>;
using Weights = Packed<F32, WIDTH>;

// Signed bytes are moved up by 128, which the sums' starting values make up for.
DEVICE float decode(const Run &run, int i) {
    if constexpr (!INTEGERS) return run[i];
    return bit_cast<float>(__byte_perm(run.words[i / 4] ^ (SAME<In, I8> ? 0x80808080 : 0), 0, 0x4440 + i % 4));
}

DEVICE Weights load_weights(const Parameters &p, int tap, int channel) {
    return Weights::load(p.weights + tap * CHANNELS + channel);
}

// Adds one row of the filter. `row` is the input's, or null where that is padding.
template <class Filter>
DEVICE void add_row(const Parameters &p, float (&sums)[STRIP][WIDTH], const u8 *row, int left, Filter weights_of) {
    Run inputs[SPAN];
    UNROLL for (int x = 0; x < SPAN; x++) {
        const bool inside = row && (u32)(left + x) < (u32)p.input_0;
        inputs[x] = inside ? Run::load((const In::Stored *)(row + (i64)left * p.bytes_0 + (i64)x * p.bytes_0)) : Run{};
    }
    UNROLL for (int t = 0; t < TAPS_0; t++) {
        const Weights weights = weights_of(t);
        UNROLL for (int i = 0; i < STRIP * WIDTH; i++) {
            float &sum = sums[i / WIDTH][i % WIDTH];
            sum = fmaf(decode(inputs[i / WIDTH * STRIDE_0 + t * DILATION_0], i % WIDTH), weights[i % WIDTH], sum);
        }
    }
}

// Threads go by channel, then down the image, so that a block's threads share rows of the input.
extern "C" __global__ __launch_bounds__(THREADS) void depthwise(const __grid_constant__ Parameters p) {
    const u32 index = (p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * THREADS + threadIdx.x;
    const int channel = index % (CHANNELS / WIDTH) * WIDTH, place = index / (CHANNELS / WIDTH);
    const int line = place % p.lines, first = place / p.lines % p.strips * STRIP, image = place / p.lines / p.strips;
    float sums[STRIP][WIDTH];
    const Weights start = INTEGERS ? load_weights(p, TAPS, channel) : Weights{};
    UNROLL for (int i = 0; i < STRIP * WIDTH; i++) sums[i / WIDTH][i % WIDTH] = start[i % WIDTH];
    start_next_kernel();
    Weights held[TAPS];
    Body::Column terms;
    UNROLL for (int tap = 0; EAGER && tap < TAPS; tap++) held[tap] = load_weights(p, tap, channel);
    if (EAGER) terms = Body::column(p, channel);
    wait_for_inputs();
    if (image >= p.images) return;

    _Pragma("unroll ROW_UNROLL") for (int tap = 0; tap < TAPS_1 * TAPS_2; tap++) {
        const u8 *row = p.a + (i64)image * p.image_bytes + channel * sizeof(In::Stored);
        int rest = line, rest_tap = tap;
        bool inside = true;
#define PLACE_AXIS(i)                                                                                                  \
    if (i > 0) {                                                                                                       \
        const int at = rest % p.output_##i * STRIDE_##i + rest_tap % TAPS_##i * DILATION_##i - p.before_##i;           \
        inside &= (u32)at < (u32)p.input_##i, row += (i64)at * p.bytes_##i;                                            \
        rest = rest / p.output_##i, rest_tap /= TAPS_##i;                                                              \
    }
        EACH_AXIS(PLACE_AXIS)
        add_row(p, sums, inside ? row : nullptr, first * STRIDE_0 - p.before_0,
                [&](int t) { return EAGER ? held[tap * TAPS_0 + t] : load_weights(p, tap * TAPS_0 + t, channel); });
    }

    if (!EAGER) terms = Body::column(p, channel);
    UNROLL for (int x = 0; x < STRIP; x++) {
        if (first + x >= p.output_0.value) return;
        Body::Anchor totals[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i++) totals[i] =
            INTEGERS ? bit_cast<Body::Anchor>(bit_cast<i32>(sums[x][i]) - (1 << 23))
                     : bit_cast<Body::Anchor>(sums[x][i]);
        const Body::Row row = Body::row(p, (image * (int)p.lines.value + line) * (int)p.output_0.value + first + x);
        Body::store(p, row, channel, Body::compute(p, row, terms, Body::load(p, row, channel), channel, totals));
    }
}
