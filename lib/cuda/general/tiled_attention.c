// The general tactic for attention of any type and size, in tiles on the ordinary cores.
#include "cuda/body.h"
#include "cuda/general/contraction.h"

#include <math.h>

enum { BATCH, HEAD, ROW, COLUMN }; // the axes of each operand
enum { QUERY, KEY, VALUE, BIAS, KEEP };

static Dim layer_count(const Kernel *kernel) {
    return dim_mul(kernel->operands[QUERY].shape.dims[BATCH], kernel->operands[QUERY].shape.dims[HEAD]);
}

static Dim tile_count(const Kernel *kernel, int operand, int axis) {
    return dim_ceil_divi(axis == ROW ? attention_length(kernel, operand) : kernel->operands[operand].shape.dims[axis],
                         TILE_SIDE);
}

static Dim block_count(const Kernel *kernel) {
    Dim heads = dim_mul(attention_sequences(kernel), kernel->operands[QUERY].shape.dims[HEAD]);
    return dim_mul(heads, dim_mul(tile_count(kernel, QUERY, ROW), tile_count(kernel, VALUE, COLUMN)));
}

static void offer(Site *site) {
    const double efficiency = 0.25;
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_ATTENTION) return;
    double blocks = fmax((double)site_size(site, block_count(kernel)), site->target->multiprocessors);
    double depth = (double)site_size(site, kernel->operands[QUERY].shape.dims[COLUMN]) + TILE_SIDE;
    double work = blocks * (double)site_size(site, tile_count(kernel, KEY, ROW)) * TILE_SIDE * TILE_SIDE * depth;
    int side = TILE_SIDE;
    site_offer(site, 4 * LAUNCH_MICROSECONDS + work / (site->target->scalar_rate * efficiency), NULL, &side,
               sizeof side, "%dx%d", side, side);
}

static void add_loader(Source *source, int operand, const char *type, const char *name, Dim rows, Dim columns) {
    const Kernel *kernel = source->site->kernel;
    Dim layers = layer_count(kernel),
        positions[] = {NULL, NULL, dim_axis(AXIS_ROW, rows), dim_axis(AXIS_COLUMN, columns)};
    split_position(dim_axis(AXIS_LAYER, layers), kernel->operands[QUERY].shape.dims, 2, positions);
    Place place = access_place(&kernel->operands[operand], positions);
    place.columns = columns;
    place.width = TILE_RUN;
    source_type(source, type, place.type);
    place_loader(source, name, &place, rows, layers);
}

static bool has_operand(const Kernel *kernel, int operand) {
    return operand < kernel->operand_count && kernel->operands[operand].buffer >= 0;
}

static void emit(Site *site, const void *choice) {
    (void)choice;
    const Kernel *kernel = site->kernel;
    const Attention *how = &kernel->attributes.attention;
    const Dim *query = kernel->operands[QUERY].shape.dims, *value = kernel->operands[VALUE].shape.dims;
    Source *source = source_new(site);
    source->launch.grid[0] = block_count(kernel);
    source->launch.block[0] = site_int(site, TILE_THREADS);
    source_real(source, "SCALE", how->scale);
    source_real(source, "FILL", how->fill);
    source_define(source, "ZERO_EMPTY_ROWS", how->zero_empty_rows);
    source_define(source, "HAS_BIAS", has_operand(kernel, BIAS));
    source_define(source, "HAS_KEEP", has_operand(kernel, KEEP));
    source_sequences(source);
    source_size(source, "m", query[ROW]);
    source_size(source, "n", value[ROW]);
    source_size(source, "d", query[COLUMN]);
    source_size(source, "e", value[COLUMN]);
    source_divisor(source, "heads", query[HEAD]);
    source_divisor(source, "row_tiles", tile_count(kernel, QUERY, ROW));
    source_divisor(source, "column_tiles", tile_count(kernel, VALUE, COLUMN));
    add_loader(source, QUERY, "Query", "load_query", query[ROW], query[COLUMN]);
    add_loader(source, KEY, "Key", "load_key", value[ROW], query[COLUMN]);
    add_loader(source, VALUE, "Content", "load_value", value[ROW], value[COLUMN]);
    if (has_operand(kernel, BIAS)) add_loader(source, BIAS, "Bias", "load_bias", query[ROW], value[ROW]);
    if (has_operand(kernel, KEEP)) add_loader(source, KEEP, "Keep", "load_keep", query[ROW], value[ROW]);
    body_emit(source, &(BodyOptions){.width = TILE_RUN});
    source_launch(source, "tiled_attention");
}

const Tactic tiled_attention_tactic = {"tiled-attention", offer, emit};
