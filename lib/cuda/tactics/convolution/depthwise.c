// The tactic for depthwise convolutions: depthwise.cu.
#include "cuda/tactics/product/product.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum {
    THREADS = 128,
    MOST_TAPS = 128,
    DOT_TAPS = 4, // the bytes in one dot product
    MOST_HELD_WEIGHTS = 100,
    EAGER_THREADS_AN_SM = 512,
    MOST_LOAD_BYTES = 128, // that a thread asks for at once for its epilogue, as no load passes a store
    CACHE_LINE_BYTES = 128,
    MOST_ROW_TAPS = 33, // which are unrolled
};

typedef struct DepthwiseChoice {
    Product conv;
    int width, strip;
    bool eager, across_first;
} DepthwiseChoice;

static Dim strips(const DepthwiseChoice *d) { return dim_ceil_divi(d->conv.axes[0].output, d->strip); }
static int channels(const DepthwiseChoice *d) { return ROUND_UP(d->conv.groups, d->width); }

static int step_taps(const Product *conv) { return dtype_is_float(conv->a.type) ? 1 : DOT_TAPS; }
static int row_steps(const Product *conv) { return CEIL_DIV(conv->axes[0].taps, step_taps(conv)); }
static int filter_rows(const Product *conv) { return conv->taps / conv->axes[0].taps; }

// The rows of one image's result.
static Dim lines(const Product *conv) {
    Dim count = dim_int(conv->images->pool, 1);
    for (int i = 1; i < conv->spatial; i++) count = dim_mul(count, conv->axes[i].output);
    return count;
}

static Dim threads(const DepthwiseChoice *d) {
    return dim_muli(dim_mul(dim_mul(strips(d), lines(&d->conv)), d->conv.images), channels(d) / d->width);
}

// From one strip's input to the next along the row.
static int64_t strip_bytes(const Site *site, const DepthwiseChoice *d) {
    return site_size(site, d->conv.axes[0].bytes) * d->strip * d->conv.axes[0].stride;
}

// The cache takes a cycle for each line that a warp's access touches, which is what thin pixels wait for.
static double cache_time(const Site *site, const DepthwiseChoice *d, double accesses) {
    enum { WARP = 32, INSTRUCTIONS_A_CYCLE = 128 };
    double pixels = fmax((double)WARP * d->width / channels(d), 1);
    double touched = pixels * fmin((double)strip_bytes(site, d) / CACHE_LINE_BYTES, 1);
    return (double)site_size(site, threads(d)) / WARP * accesses * touched * INSTRUCTIONS_A_CYCLE /
           site->target->scalar_rate;
}

static double microseconds(const Site *site, const DepthwiseChoice *d) {
    const Product *conv = &d->conv;
    const ProductAxis *x = &conv->axes[0];
    double loads = fmin((d->strip - 1) * x->stride + (x->taps - 1) * x->dilation + 1, d->strip * x->taps);
    double rows = filter_rows(conv), outputs = (double)d->strip * d->width;
    // Fitted, in instructions.
    const double to_start = 80, to_load = 3, to_convert = 1.25, in_a_microsecond = d->eager ? 2500 : 1500;
    const double share = step_taps(conv) > 1 ? 0.75 : 1; // dot products and shifts of bytes run side by side
    double step = outputs + 2.0 * d->width;
    double instructions = to_start +
                          share * rows * (loads * (to_load + to_convert * d->width) + row_steps(conv) * step) +
                          outputs * (conv->body.element_operations + 2);
    double work = (double)site_size(site, threads(d)) * instructions / site->target->scalar_rate;
    work = fmax(work, cache_time(site, d, rows * loads + d->strip));
    return site_memory_time(site, product_memory_bytes(site, conv) / 3) + work + instructions / in_a_microsecond;
}

static void offer(Site *site) {
    static const int shapes[][2] = {{4, 8}, {4, 7}, {8, 4}, {4, 4}, {8, 2}, {4, 2}, {4, 1}};
    DepthwiseChoice d;
    const Product *conv = &d.conv;
    if (site->kernel->op != OP_CONV || !product_describe_layout(site, site->kernel, &d.conv) || !conv->spatial) return;
    int bytes = dtype_bytes(conv->a.type);
    if (conv->groups == 1 || conv->group_columns != 1 || !dim_is(conv->channel_bytes, bytes) ||
        conv->taps > MOST_TAPS || conv->axes[0].taps > MOST_ROW_TAPS || conv->axes[0].dilation > MOST_TAPS ||
        conv->axes[0].stride > MOST_TAPS ||
        (dtype_is_float(conv->a.type) ? bytes > 4 : bytes > 1 || dtype_bytes(conv->b.type) > 1))
        return;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        d.width = shapes[i][0];
        d.strip = shapes[i][1];
        Product guarded = d.conv;
        product_require_range(&guarded, threads(&d), 0, INT32_MAX);
        d.eager = conv->body.column_is_constant && filter_rows(conv) * row_steps(conv) * d.width <= MOST_HELD_WEIGHTS &&
                  site_size(site, threads(&d)) <= (int64_t)EAGER_THREADS_AN_SM * site->target->multiprocessors;
        d.across_first = strip_bytes(site, &d) < CACHE_LINE_BYTES;
        bool is_for_thin_pixels = d.width == 8 && d.strip == 2;
        if (d.width * bytes <= VECTOR_BYTES && (!is_for_thin_pixels || (d.across_first && !d.eager)))
            site_offer(site, microseconds(site, &d), guarded.guard, &d, sizeof d, "%dx%d%s%s", d.strip, d.width,
                       d.eager ? " eager" : "", d.across_first ? " across" : "");
    }
}

static Value *packed_weights(Graph *g, const DepthwiseChoice *d) {
    const Product *conv = &d->conv;
    int taps = conv->axes[0].taps, step = step_taps(conv);
    Value *w = reshape(g, conv->weights, SHAPE(conv->columns, dim(g, filter_rows(conv)), dim(g, taps)));
    w = pad(g, w, 2, dim(g, 0), dim(g, row_steps(conv) * step - taps), real(g, w->type, 0));
    w = reshape(g, w, SHAPE(conv->columns, dim(g, (int64_t)filter_rows(conv) * row_steps(conv)), dim(g, step)));
    w = padded_to(g, move_axis(g, w, 0, 1), 1, channels(d));
    return step == 1 ? cast(g, w, TYPE_F32) : w;
}

// What holds for every strip of a row of known length, and so needs no test.
static void emit_known_bounds(Source *source, const DepthwiseChoice *d) {
    const ProductAxis *x = &d->conv.axes[0];
    bool known = dim_is_constant(x->input) && dim_is_constant(x->output) && dim_is_constant(x->before);
    int64_t last = known ? (strips(d)->value - 1) * d->strip : 0;
    source_define(source, "INSIDE_FROM", known ? x->before->value : 0);
    source_define(source, "INSIDE_TO", known ? x->input->value + x->before->value - last * x->stride : 0);
    source_define(source, "WHOLE_OUTPUTS", known ? x->output->value - last : 1);
}

// A body that reads a table by position, as zero points need, would divide each row's number to find its line. Where
// lines are numbered a power of two apart, the compiler sees that a strip has one line. Gives that pitch, or 0.
static int line_pitch(const Product *conv) {
    enum { LONGEST_LINE = 1 << 16 };
    Dim length = conv->axes[0].output;
    bool has_table = false;
    LIST_EACH (load, conv->body.loads) has_table |= !load->offset;
    if (!has_table || conv->kernel->attributes.conv.has_gaps || !dim_is_constant(length) ||
        length->value > LONGEST_LINE)
        return 0;
    return power_of_two_above(length->value, LONGEST_LINE);
}

static void emit_body(Source *source, const DepthwiseChoice *d) {
    Shape space = d->conv.kernel->space;
    int pitch = line_pitch(&d->conv);
    if (pitch) space.dims[space.rank - 2] = site_int(source->site, pitch);
    Plane plane = plane_make(source->site->program->dims, &space, 1U << (space.rank - 1), -1);
    source_define(source, "LINE_PITCH", pitch);
    body_emit(source, &(BodyOptions){.width = d->width, .plane = &plane});
}

static void emit(Site *site, const void *choice) {
    const DepthwiseChoice *d = choice;
    const Product *conv = &d->conv;
    Source *source = source_new(site);
    product_emit_window(source, conv, conv->axes[0].output);
    product_emit_input_sizes(source, conv);
    source_type(source, "In", conv->a.type);
    DType word = step_taps(conv) == 1 ? TYPE_F32 : TYPE_I32;
    source_type(source, "Word", word);
    source_define(source, "STEP_TAPS", step_taps(conv));
    source_define(source, "STEPS", row_steps(conv));
    text_printf(&source->definitions, "#define SIGNS \"%c32.%c32\"\n", conv->a.type == TYPE_U8 ? 'u' : 's',
                conv->b.type == TYPE_U8 ? 'u' : 's');
    source_block(source, THREADS);
    source_define(source, "STRIP", d->strip);
    emit_known_bounds(source, d);
    source_define(source, "ACROSS_FIRST", d->across_first);
    source_define(source, "EAGER", d->eager);
    source_define(source, "EARLY_LOADS", d->eager && conv->body.reads_only_weights);
    source_define(source, "LOADED_TOGETHER",
                  MAX(MIN(MOST_LOAD_BYTES / MAX(product_load_bytes(conv) * d->width, 1), d->strip), 1));
    source_define(source, "CHANNELS", channels(d));
    source_pointer(source, "a", TYPE_U8, conv->a.buffer, conv->a.offset);
    source_pointer(source, "weights", word, program_weight(site->program, packed_weights(site->graph, d)), NULL);
    source_size(source, "image_bytes", conv->a.row_bytes);
    source_direction(source);
    source_int(source, "images", conv->images);
    source_divisor(source, "lines", lines(conv));
    source_divisor(source, "strips", strips(d));
    emit_body(source, d);
    source->launch.grid[0] = dim_ceil_divi(threads(d), THREADS);
    source_launch(source, "depthwise");
}

const Tactic depthwise_tactic = {"depthwise", offer, emit};
