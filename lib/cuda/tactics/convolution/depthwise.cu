// A depthwise convolution, with the generated body as its epilogue. A thread sums a run of Body::WIDTH channels for
// STRIP outputs along a row, so that each input is loaded and converted once for all the taps that use it.
//
// A row of the filter takes STEPS steps, and the weights are [rows][STEPS][CHANNELS] words. For floats a step is a tap.
// For bytes it is four taps in one dot product, and zeros after the row's last tap fill its last step.
//
// An EAGER kernel, for small images, takes all its weights into registers while the kernel ahead still runs. With
// EARLY_LOADS, so it does with the epilogue's, such as what a zero point owes at each border.
constexpr int WIDTH = Body::WIDTH, SPAN = (STRIP - 1) * STRIDE_0 + (TAPS_0 - 1) * DILATION_0 + 1;
constexpr int ROWS = TAPS_1 * TAPS_2, ROW_UNROLL = EAGER ? ROWS : ROWS * STEPS <= 9 ? 3 : 1;
using Run = Packed<In, WIDTH>;
using Weights = Packed<Word, WIDTH>;
using Sum = Word::Value;

DEVICE Weights load_weights(const Parameters &p, int step, int channel) {
    return Weights::load(p.weights + step * CHANNELS + channel);
}

#if STEP_TAPS == 1
template <class Filter>
DEVICE void add_inputs(Sum (&sums)[STRIP][WIDTH], const Run (&inputs)[SPAN], Filter weights_of) {
    UNROLL for (int t = 0; t < STEPS; t++) {
        const Weights weights = weights_of(t);
        UNROLL for (int i = 0; i < STRIP * WIDTH; i++) {
            Sum &sum = sums[i / WIDTH][i % WIDTH];
            sum = fmaf(inputs[i / WIDTH * STRIDE_0 + t * DILATION_0][i % WIDTH], weights[i % WIDTH], sum);
        }
    }
}
#else
DEVICE int add_dot_product(int sum, u32 inputs, u32 weights) {
    asm("dp4a." SIGNS " %0, %1, %2, %0;" : "+r"(sum) : "r"(inputs), "r"(weights));
    return sum;
}

// A channel's bytes of four inputs that are a tap apart. Windows that start two taps apart share half of this work.
DEVICE u32 window_at(const Run (&inputs)[SPAN], int x, int channel) {
    u32 words[4];
    LANES(4) words[i] = inputs[lesser(x + i * DILATION_0, SPAN - 1)].words[channel / 4];
    const u32 pairs = channel & 2 ? 0x7362 : 0x5140;
    return __byte_perm(__byte_perm(words[0], words[1], pairs), __byte_perm(words[2], words[3], pairs),
                       channel & 1 ? 0x7632 : 0x5410);
}

// Where the last step has room, two outputs share their windows: the second has its weights moved on by a tap.
template <class Filter>
DEVICE void add_inputs(Sum (&sums)[STRIP][WIDTH], const Run (&inputs)[SPAN], Filter weights_of) {
    Weights before = {};
    UNROLL for (int step = 0; step < STEPS; step++) {
        const Weights weights = weights_of(step);
        UNROLL for (int x = 0; x < STRIP; x++) {
            const bool is_second = TAPS_0 % STEP_TAPS && x * STRIDE_0 / DILATION_0 % 2;
            const int start = x * STRIDE_0 + (step * STEP_TAPS - is_second) * DILATION_0;
            LANES(WIDTH) {
                const u32 taps = is_second ? weights.words[i] << 8 | before.words[i] >> 24 : weights.words[i];
                sums[x][i] = add_dot_product(sums[x][i], window_at(inputs, start, i), taps);
            }
        }
        before = weights;
    }
}
#endif

// Adds one row of the filter. A strip's inputs from INSIDE_FROM to below INSIDE_TO are never beyond the row's ends.
template <class Filter>
DEVICE void add_row(const Parameters &p, Sum (&sums)[STRIP][WIDTH], const u8 *row, bool exists, int left,
                    Filter weights_of) {
    Run inputs[SPAN];
    UNROLL for (int x = 0; x < SPAN; x++) {
        const bool inside = exists && ((x >= INSIDE_FROM && x < INSIDE_TO) || (u32)(left + x) < (u32)p.input_0);
        inputs[x] = inside ? Run::load((const In::Stored *)(row + (i64)left * p.bytes_0 + (i64)x * p.bytes_0)) : Run{};
    }
    add_inputs(sums, inputs, weights_of);
}

DEVICE Body::Row body_row(const Parameters &p, int line, int x) {
    return Body::row(p, LINE_PITCH ? line * LINE_PITCH | (x & (LINE_PITCH - 1)) : line * (int)p.output_0.value + x);
}

// Threads go by channel, then down the image, so that a block's threads share rows of the input. With ACROSS_FIRST, for
// strips shorter than a line of the cache, they go along the row before they go down.
extern "C" __global__ __launch_bounds__(THREADS) void depthwise(const __grid_constant__ Parameters p) {
    const u32 index = (p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * THREADS + threadIdx.x;
    const int channel = index % (CHANNELS / WIDTH) * WIDTH, place = index / (CHANNELS / WIDTH);
    const int line = (ACROSS_FIRST ? place / p.strips : place) % p.lines, image = place / p.lines / p.strips;
    const int first = (ACROSS_FIRST ? place : place / p.lines) % p.strips * STRIP;
    Sum sums[STRIP][WIDTH] = {};
    start_next_kernel();
    Weights held[ROWS * STEPS];
    Body::Column terms;
    UNROLL for (int step = 0; EAGER && step < ROWS * STEPS; step++) held[step] = load_weights(p, step, channel);
    if (EAGER) terms = Body::column(p, channel);
    Body::Row rows[STRIP];
    Body::Loads loads[STRIP];
    const auto load_for = [&](int x) {
        rows[x] = body_row(p, image * (int)p.lines.value + line,
                           x < WHOLE_OUTPUTS ? first + x : lesser<int>(first + x, p.output_0.value - 1));
        loads[x] = Body::load(p, rows[x], channel);
    };
    if (EARLY_LOADS && image < p.images) LANES(STRIP) load_for(i);
    wait_for_inputs();
    if (image >= p.images) return;

    _Pragma("unroll ROW_UNROLL") for (int tap = 0; tap < ROWS; tap++) {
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
        add_row(p, sums, row, inside, first * STRIDE_0 - p.before_0,
                [&](int t) { return EAGER ? held[tap * STEPS + t] : load_weights(p, tap * STEPS + t, channel); });
    }

    if (!EAGER) terms = Body::column(p, channel);
    UNROLL for (int x = 0; x < STRIP; x++) {
        if (x >= WHOLE_OUTPUTS && first + x >= p.output_0.value) return;
        if (!EARLY_LOADS && x % LOADED_TOGETHER == 0) LANES(LOADED_TOGETHER) if (x + i < STRIP) load_for(x + i);
        Body::store(p, rows[x], channel, Body::compute(p, rows[x], terms, loads[x], channel, sums[x]));
    }
}
