// The tactic for a few FP16 rows times weights that the model keeps in 4 bits: int4_product.cu.
//
// The graph has an ordinary FP16 product whose constant operand is a dequantization. This packs what that reads, and
// where it is the fastest for few rows, the FP16 weights are never stored: int4_unpack.cu makes them for other tactics.
#include "cuda/tactics/product/int4_product.h"

#include "compile/analyses/dequantized.h"
#include "cuda/tactics/product/product.h"

#include <math.h>
#include <string.h>

enum { UNIT = 128, TILE_COLUMNS = 32, SMALLEST_GROUP = 32, MOST_ROW_TILES = 65535 };

typedef struct Int4Product {
    Product product;
    Value *steps;        // [columns, length]
    Value *scale, *zero; // [columns, groups, 1]
    int group, warps, row_blocks;
} Int4Product;

static int64_t length(const Int4Product *c) { return c->steps->shape.dims[1]->value; }
static int64_t units(const Int4Product *c) { return CEIL_DIV(length(c), UNIT); }
static int64_t column_tiles(const Int4Product *c) { return CEIL_DIV(c->product.columns->value, TILE_COLUMNS); }
static Dim row_tiles(const Int4Product *c) { return dim_ceil_divi(c->product.rows, 8L * c->row_blocks); }

// x[columns, groups, group] with a last size of 1, or NULL unless it is computed from what is the same in each group.
static Value *one_per_group(Graph *g, Value *x) {
    Value *base = value_base(x), *operands[3];
    if (base->op != OP_POINTWISE) return steady_along(g, x, 1U << 2);
    for (int i = 0; i < base->input_count; i++)
        if (!(operands[i] = one_per_group(g, x == base ? base->inputs[i] : view_like(g, base->inputs[i], x))))
            return NULL;
    return pointwise(g, base->attributes.scalar, base->type, operands);
}

// Finds the longest run of the sum over which the scale and the zero point stay the same.
static bool find_groups(Graph *g, Int4Product *c) {
    const Shape *shape = &c->product.weights->shape;
    Dequantized form;
    if (!as_dequantized(g, reshape(g, c->product.weights, SHAPE(shape->dims[0], shape->dims[2])), &form) ||
        (form.steps->type != TYPE_I4 && form.steps->type != TYPE_U4))
        return false;
    c->steps = form.steps;
    for (c->group = UNIT; c->group >= SMALLEST_GROUP; c->group /= 2) {
        if (length(c) % c->group != 0) continue;
        Shape grouped = SHAPE(shape->dims[0], dim(g, length(c) / c->group), dim(g, c->group));
        c->scale = one_per_group(g, reshape(g, form.scale, grouped));
        c->zero = one_per_group(g, reshape(g, form.zero, grouped));
        if (c->scale && c->zero) return true;
    }
    return false;
}

static double microseconds(const Site *site, const Int4Product *c) {
    double weights = (double)c->product.columns->value * (double)length(c),
           tiles = (double)site_size(site, row_tiles(c));
    double idle = fmax(1, site->target->multiprocessors / ((double)column_tiles(c) * tiles));
    double work = tiles * weights * (1 + 0.5 * c->row_blocks) / site->target->scalar_rate * idle;
    double rereading = (double)site_size(site, c->product.rows) * weights / 16 / (4 * site->target->memory_rate);
    double rounds = ceil((double)units(c) / c->warps);
    return site_memory_time(site, weights * (0.5 + 4.0 / c->group) / 2) + work + rereading + 0.2 * rounds;
}

static int round_bytes(const Int4Product *c, bool has_zeros) {
    return (4 + UNIT / c->group * (1 + has_zeros) + 4 * c->row_blocks) * VECTOR_BYTES * 32 * c->warps;
}

// The next launch can fetch its weights during this one if both fit a multiprocessor, which is worth all but two
// rounds.
static int ring_depth(const Site *site, const Int4Product *c, int bytes) {
    int whole = site->target->shared_bytes, half = shared_bytes_each(site->target, 2);
    return (int)MIN(CEIL_DIV(units(c), c->warps), MIN(MAX(half / bytes, 2), whole / bytes));
}

static bool describe(Site *site, const Kernel *kernel, Int4Product *c) {
    const Product *product = &c->product;
    return product_describe(site, kernel, &c->product) && product->a.type == TYPE_F16 && product->weights &&
           !product->spatial && product->groups == 1 && !kernel->attributes.conv.has_gaps &&
           find_groups(site->graph, c);
}

static void offer(Site *site) {
    Int4Product c;
    const Product *product = &c.product;
    if (!describe(site, site->kernel, &c)) return;
    c.row_blocks = site_size(site, product->rows) > 8 ? 2 : 1;
    product_require_range(&c.product, row_tiles(&c), 0, MOST_ROW_TILES);
    for (c.warps = 8; c.warps <= 16; c.warps *= 2) {
        if (round_bytes(&c, true) > site->target->shared_bytes) return;
        site_offer(site, microseconds(site, &c), product->guard, &c, sizeof c, "%d rows %d warps", 8 * c.row_blocks,
                   c.warps);
    }
}

// Stored nibbles count from 0.
static int nibble_offset(const Int4Product *c) { return c->steps->type == TYPE_I4 ? 8 : 0; }

static Value *packed_steps(Graph *g, const Int4Product *c) {
    Value *x = binary(g, SCALAR_ADD, cast(g, c->steps, TYPE_I8), integer(g, TYPE_I8, nibble_offset(c)));
    x = padded_to(g, padded_to(g, cast(g, x, TYPE_U8), 0, column_tiles(c) * TILE_COLUMNS), 1, units(c) * UNIT);
    const int64_t sizes[] = {column_tiles(c), 4, 8, units(c), 4, 4, 2, 2, 2};
    enum { TILE, VECTOR, QUAD, AT_UNIT, WORD, LANE, BYTE, NIBBLE, HALF };
    x = reshape(g, x, static_shape(g, COUNT_OF(sizes), sizes));
    x = permute(g, x, (int[]){NIBBLE, TILE, AT_UNIT, VECTOR, QUAD, LANE, WORD, HALF, BYTE});
    Value *low = slice(g, x, 0, dim(g, 0), dim(g, 1), dim(g, 1)),
          *high = slice(g, x, 0, dim(g, 1), dim(g, 1), dim(g, 1));
    return binary(g, SCALAR_OR, low, binary(g, SCALAR_SHL, high, integer(g, TYPE_U8, 4)));
}

// What has a value for each column and group, in the order that lanes read it.
static Value *packed_by_group(Graph *g, const Int4Product *c, Value *x) {
    int64_t groups = units(c) * UNIT / c->group;
    x = broadcast(g, x, SHAPE(c->product.columns, dim(g, length(c) / c->group), dim(g, 1)));
    x = padded_to(g, padded_to(g, x, 0, column_tiles(c) * TILE_COLUMNS), 1, groups);
    return permute(g, reshape(g, x, static_shape(g, 4, (int64_t[]){column_tiles(c), 4, 8, groups})),
                   (int[]){0, 3, 2, 1});
}

// Returns whether the zero points are a table.
static bool emit_weights(Source *source, const Int4Product *c) {
    Graph *g = source->site->graph;
    Program *program = source->site->program;
    double low, high;
    bool varies = !fixed_range(g, c->zero, &low, &high) || low != high;
    source_pointer(source, "weights", TYPE_U8, program_weight(program, packed_steps(g, c)), NULL);
    source_pointer(source, "scales", TYPE_F32, program_weight(program, packed_by_group(g, c, c->scale)), NULL);
    source_define(source, "GROUP", c->group);
    source_define(source, "UNITS", units(c));
    source_define(source, "LENGTH", length(c));
    source_define(source, "HAS_ZEROS", varies);
    source_real(source, "ZERO", varies ? 0 : low + nibble_offset(c));
    if (!varies) return false;
    Value *zeros = binary(g, SCALAR_ADD, c->zero, real(g, TYPE_F32, nibble_offset(c)));
    source_pointer(source, "zeros", TYPE_F32, program_weight(program, packed_by_group(g, c, zeros)), NULL);
    return true;
}

static void emit(Site *site, const void *choice) {
    const Int4Product *c = choice;
    const Product *product = &c->product;
    Source *source = source_new(site);
    int bytes = round_bytes(c, emit_weights(source, c)), depth = ring_depth(site, c, bytes);
    source_define(source, "WARPS", c->warps);
    source_define(source, "ROW_BLOCKS", c->row_blocks);
    source_define(source, "DEPTH", depth);
    source_pointer(source, "a", TYPE_U8, product->a.buffer, product->a.offset);
    source_size(source, "row_bytes", product->a.row_bytes);
    source_size(source, "columns", product->columns);
    source_int(source, "rows", product->rows);
    body_emit(source, &(BodyOptions){.width = 1});
    source->launch.grid[0] = site_int(site, column_tiles(c));
    source->launch.grid[1] = row_tiles(c);
    source_block(source, 32 * c->warps);
    source_shared(source, "SlotMemory", (int64_t)depth * bytes);
    source_launch(source, "int4_product");
}

const Tactic int4_tactic = {"int4", offer, emit};

// A launch, and the overlap with it that the product loses.
double int4_unpack_time(const Site *site) {
    const Shape *weights = &site->kernel->operands[1].shape;
    int last = weights->rank - 1, first = site->kernel->op == OP_CONV ? 0 : last - 1;
    double count = (double)weights->dims[first]->value * (double)weights->dims[last]->value;
    return site_memory_time(site, count * (0.5 + 2)) + site->target->launch_time;
}

// Moves the variant's arguments from the buffer to that offset in its workspace. False if there are none.
static bool read_from_workspace(Variant *variant, int buffer, Dim offset) {
    bool found = false;
    LIST_EACH (launch, variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            if (!argument_names_buffer(argument) || argument->buffer != buffer) continue;
            argument->buffer = MEMORY_WORKSPACE;
            argument->value = dim_add(argument->value, offset);
            found = true;
        }
    }
    return found;
}

void int4_unpack_first(Site *site, const Kernel *kernel) {
    enum { UNPACKING_THREADS = 128 }; // one for each vector of a unit
    Variant *variant = site->variant;
    Int4Product c;
    if (!describe(site, kernel, &c)) return;
    Value *halves = product_padded_weights(site, &c.product, (int)c.product.channel_bytes->value);
    int buffer = program_weight(site->program, halves);
    Dim offset = dim_muli(dim_ceil_divi(variant->workspace_bytes, BUFFER_ALIGNMENT), BUFFER_ALIGNMENT);
    if (!read_from_workspace(variant, buffer, offset)) return;
    variant->workspace_bytes = dim_add(offset, site->program->buffers.items[buffer].bytes);
    variant->launches.items[0].starts_late = true;

    Source *source = source_new(site);
    emit_weights(source, &c);
    source_define(source, "TILES", column_tiles(&c));
    source_pointer(source, "unpacked", TYPE_F16, MEMORY_WORKSPACE, dim_divi(offset, dtype_bytes(TYPE_F16)));
    source_block(source, UNPACKING_THREADS);
    source->launch.grid[0] = site_int(site, halves->shape.dims[0]->value / TILE_COLUMNS * units(&c));
    source_launch(source, "int4_unpack");
    Launch *launches = variant->launches.items, unpack = launches[variant->launches.count - 1];
    memmove(launches + 1, launches, (variant->launches.count - 1) * sizeof unpack);
    launches[0] = unpack;
}
