// The general tactics for attention of any type and size, on the ordinary cores: in tiles, or with a warp to a query.
#include "cuda/emit/body.h"
#include "cuda/emit/contraction.h"
#include "cuda/tactics/attention/masks.h"
#include "cuda/tactics/attention/roundings.h"

#include <math.h>

enum { BATCH, HEAD, ROW, COLUMN }; // the axes of each operand
enum { TILE_SIDE = 64 };

static Dim layer_count(const Kernel *kernel) {
    return dim_mul(kernel->operands[ATTENTION_Q].shape.dims[BATCH], kernel->operands[ATTENTION_Q].shape.dims[HEAD]);
}

static Dim tile_count(const Kernel *kernel, int operand, int axis) {
    return dim_ceil_divi(axis == ROW ? attention_length(kernel, operand) : kernel->operands[operand].shape.dims[axis],
                         TILE_SIDE);
}

static Dim block_count(const Kernel *kernel) {
    Dim heads = dim_mul(attention_sequences(kernel), kernel->operands[ATTENTION_Q].shape.dims[HEAD]);
    return dim_mul(heads, dim_mul(tile_count(kernel, ATTENTION_Q, ROW), tile_count(kernel, ATTENTION_V, COLUMN)));
}

static void offer_tiled(Site *site) {
    const double efficiency = 0.42, lone_block = 1.3;
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_ATTENTION) return;
    double blocks = fmax((double)site_size(site, block_count(kernel)), lone_block * site->target->multiprocessors);
    double depth = (double)site_size(site, kernel->operands[ATTENTION_Q].shape.dims[COLUMN]) + TILE_SIDE;
    double work =
        blocks * (double)site_size(site, tile_count(kernel, ATTENTION_K, ROW)) * TILE_SIDE * TILE_SIDE * depth;
    int side = TILE_SIDE;
    site_offer(site, 2 * LAUNCH_MICROSECONDS + work / (site->target->scalar_rate * efficiency), NULL, &side,
               sizeof side, "%dx%d", side, side);
}

static void add_loader(Source *source, int operand, const char *type, const char *name, Dim rows, Dim columns) {
    const Kernel *kernel = source->site->kernel;
    Dim layers = layer_count(kernel),
        positions[] = {NULL, NULL, dim_axis(AXIS_ROW, rows), dim_axis(AXIS_COLUMN, columns)};
    split_position(dim_axis(AXIS_LAYER, layers), kernel->operands[ATTENTION_Q].shape.dims, 2, positions);
    if (operand == ATTENTION_K || operand == ATTENTION_V)
        positions[HEAD] = dim_divi(positions[HEAD], attention_group(kernel, operand));
    RunPlace place = access_place(&kernel->operands[operand], positions);
    place.columns = columns;
    place.width = TILE_RUN;
    source_type(source, type, place.type);
    place_loader(source, name, &place, rows, layers);
}

// What both kernels need.
static Source *attention_source(Site *site) {
    const Kernel *kernel = site->kernel;
    const Attention *how = &kernel->attributes.attention;
    const Dim *query = kernel->operands[ATTENTION_Q].shape.dims, *value = kernel->operands[ATTENTION_V].shape.dims;
    Source *source = source_new(site);
    source_define(source, "APPROXIMATE", kernel->approximate);
    roundings_emit(source);
    source_real(source, "CAP", how->cap);
    source_real(source, "FILL", how->fill);
    source_define(source, "ZERO_EMPTY_ROWS", how->zero_empty_rows);
    source_define(source, "HAS_BIAS", kernel_operand(kernel, ATTENTION_BIAS) != NULL);
    source_define(source, "HAS_KEEP", kernel_operand(kernel, ATTENTION_KEEP) != NULL);

    source_size(source, "m", query[ROW]);
    source_size(source, "n", value[ROW]);
    source_size(source, "d", query[COLUMN]);
    source_size(source, "e", value[COLUMN]);
    source_divisor(source, "heads", query[HEAD]);

    add_loader(source, ATTENTION_Q, "Query", "load_query", query[ROW], query[COLUMN]);
    add_loader(source, ATTENTION_K, "Key", "load_key", value[ROW], query[COLUMN]);
    add_loader(source, ATTENTION_V, "Content", "load_value", value[ROW], value[COLUMN]);
    if (kernel_operand(kernel, ATTENTION_BIAS))
        add_loader(source, ATTENTION_BIAS, "Bias", "load_bias", query[ROW], value[ROW]);
    if (kernel_operand(kernel, ATTENTION_KEEP))
        add_loader(source, ATTENTION_KEEP, "Keep", "load_keep", query[ROW], value[ROW]);
    masks_emit_points(source);
    body_emit(source, &(BodyOptions){.width = TILE_RUN});
    return source;
}

static void emit_tiled(Site *site, const void *choice) {
    (void)choice;
    const Kernel *kernel = site->kernel;
    Source *source = attention_source(site);
    source->launch.grid[0] = block_count(kernel);
    source->launch.block[0] = site_int(site, TILE_THREADS);
    source_sequences(source);
    source_divisor(source, "row_tiles", tile_count(kernel, ATTENTION_Q, ROW));
    source_divisor(source, "column_tiles", tile_count(kernel, ATTENTION_V, COLUMN));
    source_launch(source, "tiled_attention");
}

static Dim warp_spans(const Kernel *kernel, int operand) {
    return dim_ceil_divi(kernel->operands[operand].shape.dims[COLUMN], 32L * TILE_RUN);
}

static Dim warp_count(const Kernel *kernel) {
    return dim_mul(dim_mul(layer_count(kernel), kernel->operands[ATTENTION_Q].shape.dims[ROW]),
                   warp_spans(kernel, ATTENTION_V));
}

static void offer_warp(Site *site) {
    const Kernel *kernel = site->kernel;
    const Target *target = site->target;
    if (kernel->op != OP_ATTENTION || kernel_counts(kernel) || kernel->attributes.attention.is_quantized) return;
    double threads = 32.0 * (double)site_size(site, warp_count(kernel));
    double steps = ceil((double)site_size(site, kernel->operands[ATTENTION_K].shape.dims[ROW]) / TILE_RUN);
    const double step_instructions = 150, span_instructions = 60, step_microseconds = 0.1,
                 late_step_loads = 1.6; // fitted
    double instructions =
        steps * (step_instructions + span_instructions * (double)site_size(site, warp_spans(kernel, ATTENTION_Q)));
    // The loads of the first steps are in flight together, and later ones each wait for their own.
    double thread =
        fmax((steps + 1) * (target->latency / 2 + step_microseconds), (steps - 2) * late_step_loads * target->latency);
    double waiting = ceil(threads / target->resident_threads) * thread;
    int warp = 32;
    site_offer(site, target->launch_time + fmax(waiting, threads * instructions / target->scalar_rate), NULL, &warp,
               sizeof warp, "%d threads a query", warp);
}

static void emit_warp(Site *site, const void *choice) {
    const Kernel *kernel = site->kernel;
    Source *source = attention_source(site);
    source_threads(source, dim_muli(warp_count(kernel), *(const int *)choice), 128);
    source_size(source, "layers", layer_count(kernel));
    source_divisor(source, "queries", kernel->operands[ATTENTION_Q].shape.dims[ROW]);
    source_divisor(source, "spans", warp_spans(kernel, ATTENTION_V));
    source_launch(source, "warp_attention");
}

const Tactic tiled_attention_tactic = {"tiled-attention", offer_tiled, emit_tiled};
const Tactic warp_attention_tactic = {"warp-attention", offer_warp, emit_warp};
