// Depthwise convolutions. The input is read in place, and the taps that fall outside it are left out.
#include "runtime/cpu/anchors.h"
#include "runtime/cpu/panels.h"
#include "runtime/cpu/subnormals.h"

enum { MOST_CHANNELS = 256, BLOCK_ELEMENTS = 6144, MOST_PIXELS = 96, SUMS_BYTES = 4 * BLOCK_ELEMENTS };

// Output position p reads the input at p * stride - before + tap * dilation.
typedef struct WindowAxis {
    int64_t outputs, inputs, taps, stride, dilation, before;
    ptrdiff_t input_step, weight_step; // bytes
} WindowAxis;

// A line is the pixels along the last axis, and a task is a block of pixels by channels.
typedef struct Channels {
    const Simd *simd;
    Arithmetic arithmetic;
    Operand input, weights; // [batch, spatial.., channels] and [taps.., 1, channels]
    int rank;
    WindowAxis windows[MAX_SPATIAL];
    int64_t first_inner, end_inner; // the pixels of a line that have all their taps along it
    int64_t pixels, count;
    int block_pixels, block_channels;
    Body *epilogue;
    size_t home, thread_bytes;
    int threads;
} Channels;

bool conv_is_depthwise(const Kernel *kernel) {
    const Access *weights = &kernel->operands[1];
    const Conv *conv = &kernel->attributes.conv;
    if (kernel->op != OP_CONV || !dim_is(weights->shape.dims[0], conv->groups)) return false;
    for (int axis = 0; axis < weights->shape.rank - 2; axis++)
        if (conv->spread[axis] > 1) return false;
    DType type = multiplied_type(weights->type);
    return conv->groups > 1 && dim_is(weights->shape.dims[weights->shape.rank - 1], 1) &&
           (type == TYPE_F32 || dtype_bytes(type) == 1);
}

// How many steps from `start` on stay below `end`.
static int64_t steps_below(int64_t start, int64_t end, int64_t step) {
    return start >= end ? 0 : step == 1 ? end - start : CEIL_DIV(end - start, step);
}

static void bind_operands(Binder *binder, Channels *channels, const Kernel *kernel) {
    int64_t last_block = (channels->count - 1) % channels->block_channels + 1;
    Staging staging = {.read_past_end = last_block < LANES};
    channels->input.at = strided_of(&kernel->operands[0], binder->values);
    channels->weights.at = strided_of(&kernel->operands[1], binder->values);
    strided_move_last(&channels->weights.at, 0);
    staging.type = multiplied_type(channels->input.at.type);
    operand_require(binder, &channels->input, &staging);
    staging.type = multiplied_type(channels->weights.at.type);
    operand_require(binder, &channels->weights, &staging);
    DType type = channels->input.at.type;
    channels->arithmetic = type == TYPE_F32              ? (Arithmetic)CLASS_F32
                           : dtype_info(type)->is_signed ? SIGNED_BYTES
                                                         : UNSIGNED_BYTES;
}

static void bind_windows(Channels *channels, const Conv *conv, const Nest *nest) {
    const Strided *x = &channels->input.at, *weights = &channels->weights.at;
    for (int axis = 0; axis < channels->rank; axis++)
        channels->windows[axis] = (WindowAxis){nest->extents[axis + 1],
                                               x->extents[axis + 1],
                                               weights->extents[axis],
                                               conv->stride[axis],
                                               conv->dilation[axis],
                                               nest->values[conv->before[axis]->id],
                                               x->strides[axis + 1] * dtype_bytes(x->type),
                                               weights->strides[axis] * dtype_bytes(weights->type)};
    const WindowAxis *line = &channels->windows[channels->rank - 1];
    channels->first_inner = steps_below(-line->before, 0, line->stride);
    channels->end_inner = steps_below((line->taps - 1) * line->dilation - line->before, line->inputs, line->stride);
}

static int64_t task_count(const Channels *channels) {
    return CEIL_DIV(channels->pixels, channels->block_pixels) * CEIL_DIV(channels->count, channels->block_channels);
}

// Whole lines keep the runs of pixels long.
static void choose_block_pixels(Channels *channels) {
    int64_t line = MAX(channels->windows[channels->rank - 1].outputs, 1);
    int64_t shares = CEIL_DIV(channels->threads, CEIL_DIV(channels->count, channels->block_channels));
    int64_t most = MIN(MIN(MOST_PIXELS, BLOCK_ELEMENTS / ROUND_UP(channels->block_channels, LANES)),
                       MAX(channels->pixels / shares, 1));
    channels->block_pixels = (int)(most >= line ? most / line * line : most);
}

void *depthwise_bind(Binder *binder, const Kernel *kernel) {
    Channels *channels = NEW(binder->arena, Channels);
    Nest nest = nest_of(binder->arena, kernel, binder->values);
    *channels = (Channels){simd_best(), .rank = nest.rank - 2, .pixels = 1, .count = kernel->attributes.conv.groups};
    for (int axis = 0; axis <= channels->rank; axis++) channels->pixels *= nest.extents[axis];
    int64_t even = CEIL_DIV(channels->count, CEIL_DIV(channels->count, MOST_CHANNELS));
    channels->block_channels = (int)MIN(ROUND_UP(even, LANES), channels->count);
    bind_operands(binder, channels, kernel);
    bind_windows(channels, &kernel->attributes.conv, &nest);

    const Strided *weights = &channels->weights.at;
    double vectors = (double)channels->pixels * (double)MAX(channels->count, LANES) / LANES,
           taps = (double)strided_count(weights, 0, channels->rank);
    channels->threads = threads_for(binder->threads, vectors * (taps + 8) / 2, INT64_MAX);
    choose_block_pixels(channels);
    channels->epilogue = body_for_anchor(binder->arena, &nest, NULL, channels->block_channels);
    channels->thread_bytes = SUMS_BYTES + channels->epilogue->state_bytes +
                             ROUND_UP((strided_count(weights, 0, channels->rank - 1) + 1) * sizeof(TapLine), 64);
    channels->home = binder_reserve(binder, channels->threads, channels->thread_bytes);
    return channels;
}

typedef struct TapRun {
    int64_t count;
    ptrdiff_t input_offset, weight_offset; // of the first
} TapRun;

static TapRun taps_inside(const WindowAxis *window, int64_t position) {
    int64_t start = position * window->stride - window->before, first = steps_below(start, 0, window->dilation),
            end = steps_below(start, window->inputs, window->dilation);
    return (TapRun){MAX(MIN(end, window->taps) - first, 0), (start + first * window->dilation) * window->input_step,
                    first * window->weight_step};
}

// Lists the lines of the input that an output line reads, and returns how many there are.
static int64_t list_lines(const Channels *channels, int64_t line, TapLine *lines) {
    int64_t count = 1;
    TapLine corner = {0};
    lines[0] = corner;
    for (const WindowAxis *window = channels->windows + channels->rank - 1; window-- > channels->windows;
         line /= window->outputs) {
        TapRun taps = taps_inside(window, line % window->outputs);
        for (int64_t i = count; i < taps.count * count; i++)
            lines[i] = (TapLine){lines[i - count].input_offset + window->dilation * window->input_step,
                                 lines[i - count].weight_offset + window->weight_step};
        count *= taps.count;
        corner.input_offset += taps.input_offset;
        corner.weight_offset += taps.weight_offset;
    }
    corner.input_offset += line * channels->input.at.strides[0] * dtype_bytes(channels->input.at.type);
    for (int64_t i = 0; i < count; i++) {
        lines[i].input_offset += corner.input_offset;
        lines[i].weight_offset += corner.weight_offset;
    }
    return count;
}

// The pixels at the ends go one by one, and those between together.
static void sum_line(const Channels *channels, const Depthwise *line, int64_t first, int64_t end) {
    const WindowAxis *window = &channels->windows[channels->rank - 1];
    Depthwise job = *line;
    for (int64_t x = first; x < end; x += job.pixels, job.sums.data += job.pixels * job.sums.row_step) {
        TapRun taps = taps_inside(window, x);
        job.pixels =
            x >= channels->first_inner && x < channels->end_inner ? (int)(MIN(end, channels->end_inner) - x) : 1;
        job.input = line->input + taps.input_offset;
        job.weights = line->weights + taps.weight_offset;
        job.taps = taps.count;
        channels->simd->depthwise[channels->arithmetic](&job);
    }
}

static void run_blocks(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Channels *channels = kernel;
    const WindowAxis *window = &channels->windows[channels->rank - 1];
    char *memory = run->workspace + channels->home + thread * channels->thread_bytes;
    TapLine *lines = (TapLine *)(memory + SUMS_BYTES + channels->epilogue->state_bytes);
    const View sums = {memory, 4L * ROUND_UP(channels->block_channels, LANES), 4L * LANES};
    Depthwise job = {.lines = lines,
                     .pixel_step = window->stride * window->input_step,
                     .tap_step = window->dilation * window->input_step,
                     .weight_step = window->weight_step,
                     .signed_weights = dtype_info(channels->weights.at.type)->is_signed};
    ThreadState state;
    state_open(&state, channels->epilogue, run, memory + SUMS_BYTES);
    for (int64_t task = first, across = CEIL_DIV(channels->count, channels->block_channels); task < end; task++) {
        int64_t channel = task % across * channels->block_channels, start = task / across * channels->block_pixels,
                stop = MIN(start + channels->block_pixels, channels->pixels);
        job.input = operand_data(&channels->input, run) + channel * dtype_bytes(channels->input.at.type);
        job.weights = operand_data(&channels->weights, run) + channel * dtype_bytes(channels->weights.at.type);
        job.channels = (int)MIN(channels->block_channels, channels->count - channel);
        job.sums = sums;
        unsigned mode = flush_subnormals(run);
        for (int64_t line = start / window->outputs; line * window->outputs < stop; line++) {
            int64_t from = MAX(start - line * window->outputs, 0),
                    to = MIN(stop - line * window->outputs, window->outputs);
            job.line_count = list_lines(channels, line, lines);
            sum_line(channels, &job, from, to);
            job.sums.data += (to - from) * sums.row_step;
        }
        restore_subnormals(run, mode);
        state_finish(&state, sums, start, (int)(stop - start), channel, job.channels);
    }
}

void depthwise_run(const void *kernel, const Run *run) {
    const Channels *channels = kernel;
    operand_prepare(&channels->input, run);
    operand_prepare(&channels->weights, run);
    run_tasks(run_blocks, channels, run, channels->threads, task_count(channels));
}
