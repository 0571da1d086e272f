// The tactic for 2-D convolutions over a few channels, with the kernels before and after them: stem.cu.
#include "cuda/tactics/convolution/pooled.h"
#include "cuda/tactics/join.h"
#include "cuda/tactics/wgmma_widths.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum { MOST_BLOCKS_PER_SM = 6, MOST_HELD_TERMS = 32 };

typedef struct Stem {
    const Kernel *input; // the kernel that makes the convolution's input, or NULL
    Product conv;
    Pooled pool; // with no taps, there is none
    int tile_height;
} Stem;

static const Kernel *last_kernel(const Stem *s) { return s->pool.taps ? &s->pool.kernel : s->conv.kernel; }
static int pixel_words(const Stem *s) { return (int)CEIL_DIV(s->conv.channel_bytes->value, 4); }
static int row_quads(const Stem *s) { return stem_row_quads(s->conv.axes[0].taps, s->conv.channel_bytes->value); }
static int steps(const Stem *s) {
    return stem_steps(s->conv.axes[1].taps, s->conv.axes[0].taps, s->conv.channel_bytes->value);
}
static int tile_width(const Stem *s) { return 4 * (s->pool.taps ? 10 - s->pool.taps : 16); }
static Dim tiles_across(const Stem *s) { return dim_ceil_divi(last_kernel(s)->space.dims[2], tile_width(s)); }
static Dim tiles_down(const Stem *s) { return dim_ceil_divi(last_kernel(s)->space.dims[1], s->tile_height); }
static Dim tiles(const Stem *s) { return dim_mul(dim_mul(tiles_across(s), tiles_down(s)), s->conv.images); }

static int tile_columns(const Stem *s) {
    int columns = (int)s->conv.columns->value;
    return ROUND_UP(columns, columns > 48 ? 32 : 16);
}

static int conv_rows(const Stem *s) { return s->pool.taps ? 2 * s->tile_height + s->pool.taps - 2 : s->tile_height; }
static int patch_height(const Stem *s) { return (conv_rows(s) - 1) * s->conv.axes[1].stride + s->conv.axes[1].taps; }

static int patch_width(const Stem *s) {
    int outputs = s->pool.taps == 3 ? 2 * tile_width(s) + 2 : 64;
    return (outputs - 1) * s->conv.axes[0].stride + 4 * row_quads(s) / pixel_words(s);
}

static int64_t weight_bytes(const Stem *s) { return (int64_t)tile_columns(s) * steps(s) * STEP_BYTES; }
static int64_t patch_bytes(const Stem *s) { return 4L * patch_height(s) * patch_width(s) * pixel_words(s); }
static int64_t shared_bytes(const Stem *s) { return weight_bytes(s) + patch_bytes(s); }

static int term_registers(const Stem *s) { return tile_columns(s) / 4 * s->conv.body.column_values; }

static bool holds_terms(const Stem *s) { return term_registers(s) <= MOST_HELD_TERMS; }

static int blocks_per_sm(const Site *site, const Stem *s) {
    int registers =
        tile_columns(s) / 2 * (s->pool.taps ? 2 : 1) + 4 * steps(s) + MIN(term_registers(s), MOST_HELD_TERMS) + 36;
    return (int)MIN(
        MIN(512 / MAX(registers, 80), (site->target->multiprocessor_shared_bytes - 1024) / (shared_bytes(s) + 1024)),
        MOST_BLOCKS_PER_SM);
}

static bool describe_conv(Site *site, const Kernel *kernel, Stem *s) {
    const Product *conv = &s->conv;
    if (kernel->op != OP_CONV || !product_describe(site, kernel, &s->conv) || conv->spatial != 2) return false;
    return conv->groups == 1 && !kernel->attributes.conv.has_gaps && conv->channel_bytes->value <= STEM_CHANNEL_BYTES &&
           conv->columns->value <= STEM_COLUMNS && conv->axes[0].dilation == 1 && conv->axes[1].dilation == 1 &&
           steps(s) <= STEM_STEPS;
}

// Whether the kernel's only work is to write the convolution's input, a pixel to a row.
static bool makes_input(Site *site, const Kernel *kernel, const Product *conv) {
    if (kernel->op != OP_POINTWISE || kernel_gathers(kernel) || !site_encloses(site, 2, conv->a.buffer)) return false;
    LIST_EACH (instruction, conv->kernel->body)
        if (instruction->kind == DO_LOAD && instruction->buffer == conv->a.buffer) return false;
    const ProductAxis *x = &conv->axes[0], *y = &conv->axes[1];
    BodySummary body = body_summarize(site, kernel);
    int bytes = dtype_bytes(conv->a.type);
    BodyTensor pixels = {conv->a.buffer, conv->a.type, dim_divi(conv->a.offset, bytes), dim_divi(x->bytes, bytes)};
    return body.stores.count == 1 && find_store(&body, pixels) == 0 &&
           dim_muli(body.columns, bytes) == conv->channel_bytes &&
           body.rows == dim_mul(dim_mul(x->input, y->input), conv->images) && y->bytes == dim_mul(x->bytes, x->input) &&
           (dim_is(conv->images, 1) || conv->a.row_bytes == dim_mul(y->bytes, y->input));
}

static double microseconds(const Site *site, const Stem *s) {
    const Target *target = site->target;
    double count = (double)site_size(site, tiles(s)), patch = (double)patch_height(s) * patch_width(s);
    double results = (double)s->tile_height * tile_width(s) * tile_columns(s),
           sums = 64.0 * conv_rows(s) * tile_columns(s);
    double bytes = patch * (s->input ? 12 : VECTOR_BYTES) + results * s->conv.body.element_bytes;
    double tensor = sums * steps(s) * 16 / target->tensor_rate * (target->hopper ? 1 : MMA_SLOWNESS);
    // Fitted: a pixel's instructions, the microseconds of a row and of a batch of loads, and the waiting that shows.
    const double to_stage = 30, row_time = 0.2, batch_time = 0.6, batch_pixels = 1280, exposed = 0.2;
    double scalar = (patch * to_stage + results * (s->conv.body.element_operations + !holds_terms(s)) + sums * 2) /
                    target->scalar_rate;
    double rounds = ceil(count / target->multiprocessors / blocks_per_sm(site, s));
    double latency = rounds * (row_time * conv_rows(s) + batch_time * ceil(patch / batch_pixels));
    return site_memory_time(site, 0) + fmax(count * fmax(bytes / target->memory_rate, tensor + scalar), latency) +
           exposed * latency;
}

static void offer_heights(Site *site, Stem s) {
    static const int heights[] = {1, 2, 4, 7, 8, 16};
    site->span = 1 + (s.input != NULL) + (s.pool.taps > 0);
    Dim pixels = dim_mul(dim_mul(s.conv.axes[0].input, s.conv.axes[1].input), s.conv.images);
    product_require_range(&s.conv, pixels, 0, INT32_MAX);
    for (int i = 0; i < COUNT_OF(heights); i++) {
        s.tile_height = heights[i];
        if (blocks_per_sm(site, &s) > 0)
            site_offer(site, microseconds(site, &s), s.conv.guard, &s, sizeof s, "%s%dx%d%s", s.input ? "input+" : "",
                       s.tile_height, tile_width(&s), s.pool.taps ? "+pool" : "");
    }
}

static void offer(Site *site) {
    Stem s = {.input = site->kernel->op == OP_POINTWISE && site->following ? site->kernel : NULL};
    const Kernel *conv = site->kernel + (s.input != NULL);
    if (!describe_conv(site, conv, &s) || (s.input && !makes_input(site, s.input, &s.conv))) return;
    offer_heights(site, s);
    if (conv < site->kernel + site->following && pooled_describe(site, &s.conv, conv + 1, &s.pool))
        offer_heights(site, s);
}

// The weights in blocks of 8 rows by 16 bytes, the rows in the order of column_at.
static Value *packed_weights(Graph *g, const Stem *s, int width) {
    const Product *conv = &s->conv;
    int64_t word = 4 / dtype_bytes(conv->b.type), columns = tile_columns(s);
    Value *w = padded_to(g, padded_to(g, conv->weights, 2, pixel_words(s) * word), 0, columns);
    const int64_t rows[] = {columns, conv->axes[1].taps, word * conv->axes[0].taps * pixel_words(s)};
    w = padded_to(g, reshape(g, w, static_shape(g, 3, rows)), 2, 4 * word * row_quads(s));
    w = reshape(g, w, SHAPE(dim(g, columns), dim(g, 4 * word * row_quads(s) * rows[1])));
    const int64_t sizes[] = {columns / 4 / width, 4, width / 2, 2, 2L * steps(s), 4 * word};
    enum { BLOCK, ROW_LANE, PAIR, COLUMN, QUAD, ELEMENT };
    w = reshape(g, padded_to(g, w, 1, 8 * word * steps(s)), static_shape(g, COUNT_OF(sizes), sizes));
    return permute(g, w, (int[]){BLOCK, PAIR, QUAD, ROW_LANE, COLUMN, ELEMENT});
}

static void emit_input(Source *source, const Stem *s) {
    const Product *conv = &s->conv;
    source_define(source, "HAS_INPUT", s->input != NULL);
    source_define(source, "CHANNEL_BYTES", conv->channel_bytes->value);
    source_define(source, "PIXEL_WORDS", pixel_words(s));
    source_define(source, "PATCH_HEIGHT", patch_height(s));
    source_define(source, "PATCH_WIDTH", patch_width(s));
    product_emit_input_sizes(source, conv);
    if (s->input) {
        int width = 4 * pixel_words(s) / dtype_bytes(conv->a.type);
        body_emit(source, &(BodyOptions){.name = "Input", .kernel = s->input, .width = width, .own_stores = 1});
        return;
    }
    source_pointer(source, "a", TYPE_U8, conv->a.buffer, conv->a.offset);
    source_size(source, "image_bytes", conv->a.row_bytes);
}

static void emit(Site *site, const void *choice) {
    const Stem *s = choice;
    Source *source = source_new(site);
    Product last = s->conv;
    last.body = body_summarize(site, last_kernel(s));
    int width = product_run_width(&last, tile_columns(s));
    wgmma_widths_emit(source, (int[]){tile_columns(s)}, 1);
    product_emit(source, &s->conv, s->conv.axes[0].output);
    emit_input(source, s);
    source_define(source, "HOPPER", site->target->hopper);
    source_define(source, "COLUMNS", tile_columns(s));
    source_define(source, "HELD_COLUMNS", holds_terms(s));
    source_define(source, "STEPS", steps(s));
    source_define(source, "POOL", s->pool.taps);
    source_define(source, "POOL_BEFORE", s->pool.before);
    source_define(source, "TILE_HEIGHT", s->tile_height);
    source_define(source, "BLOCKS_PER_SM", blocks_per_sm(site, s));
    source_pointer(source, "weights", TYPE_U8, program_weight(site->program, packed_weights(site->graph, s, width)),
                   NULL);
    source_size(source, "height", last_kernel(s)->space.dims[1]);
    source_size(source, "width", last_kernel(s)->space.dims[2]);
    source_divisor(source, "tiles_across", tiles_across(s));
    source_divisor(source, "tiles_down", tiles_down(s));
    body_emit(source, &(BodyOptions){.kernel = last_kernel(s), .width = width});
    source->launch.grid[0] = tiles(s);
    source_block(source, 128);
    source_shared(source, "WeightMemory", weight_bytes(s));
    source_shared(source, "PatchMemory", patch_bytes(s));
    source_launch(source, "stem");
}

const Tactic stem_tactic = {"stem", offer, emit};
