// Finds weights of 4 bits, packs them, and unpacks them for the tactics that need 16.
#include "cuda/tactics/product/int4_weights.h"

#include "compile/rewrites/nibbles.h"

#include <string.h>

enum { UNIT = 256, BAND_COLUMNS = 8, VECTOR = 32 };

static int64_t columns(const Int4Weights *w) { return w->form.steps->shape.dims[0]->value; }
static int64_t length(const Int4Weights *w) { return w->form.steps->shape.dims[1]->value; }
static int64_t units(const Int4Weights *w) { return CEIL_DIV(length(w), UNIT); }

bool int4_describe(Graph *g, const Product *product, Int4Weights *w) {
    if (dtype_bytes(product->a.type) != 2 || !product->weights || product->spatial || product->groups > 1) return false;
    const Shape *shape = &product->weights->shape;
    if (!as_nibbles(g, reshape(g, product->weights, SHAPE(shape->dims[0], shape->dims[2])), &w->form)) return false;
    w->group = (int)(length(w) / w->form.scale->shape.dims[1]->value);
    double highest;
    w->has_zeros = !fixed_range(g, w->form.zero, &w->fixed_zero, &highest) || w->fixed_zero != highest;
    return true;
}

int int4_unit_factor_bytes(const Int4Weights *w) { return UNIT / w->group * (1 + w->has_zeros) * (int)sizeof(float); }

static void pass_factors(Source *source, const char *name, const Int4Weights *w, Value *x) {
    Graph *g = source->site->graph;
    const int64_t sizes[] = {CEIL_DIV(columns(w), BAND_COLUMNS), BAND_COLUMNS, units(w), UNIT / w->group};
    x = padded_to(g, padded_to(g, x, 0, sizes[0] * sizes[1]), 1, sizes[2] * sizes[3]);
    x = permute(g, reshape(g, x, static_shape(g, COUNT_OF(sizes), sizes)), (int[]){0, 2, 1, 3});
    source_pointer(source, name, TYPE_F32, program_weight(source->site->program, x), NULL);
}

void int4_emit(Source *source, const Product *product, const Int4Weights *w) {
    Graph *g = source->site->graph;
    source_pointer(source, "weights", TYPE_U8, program_weight(source->site->program, stored_nibbles(g, w->form.steps)),
                   NULL);
    pass_factors(source, "scales", w, w->form.scale);
    if (w->has_zeros)
        pass_factors(source, "zeros", w,
                     binary(g, SCALAR_ADD, w->form.zero, real(g, TYPE_F32, nibble_offset(w->form.steps->type))));
    text_printf(&source->definitions, "#define LEFT %s\n", product_element(product->a.type));
    source_define(source, "COLUMNS", columns(w));
    source_define(source, "LENGTH", length(w));
    source_define(source, "UNITS", units(w));
    source_define(source, "GROUP", w->group);
    source_define(source, "FACTOR_BYTES", 2L * BAND_COLUMNS * int4_unit_factor_bytes(w));
    source_define(source, "HAS_ZEROS", w->has_zeros);
    source_real(source, "ZERO", w->has_zeros ? 0 : w->fixed_zero + nibble_offset(w->form.steps->type));
}

bool int4_is_kept(Site *site, const Kernel *kernel) {
    Product product;
    return product_describe(site, kernel, &product) && int4_describe(site->graph, &product, &(Int4Weights){0});
}

// A launch, and the overlap with it that the product loses.
double int4_unpack_time(const Site *site) {
    const Shape *weights = &site->kernel->operands[1].shape;
    int last = weights->rank - 1, first = site->kernel->op == OP_CONV ? 0 : last - 1;
    double count = (double)weights->dims[first]->value * (double)weights->dims[last]->value;
    const double bytes_read = 0.5, bytes_written = 2;
    return site_memory_time(site, count * (bytes_read + bytes_written)) + site->target->launch_time;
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
    enum { UNPACKING_THREADS = 128 };
    Variant *variant = site->variant;
    Product product;
    Int4Weights w;
    if (!product_describe(site, kernel, &product) || !int4_describe(site->graph, &product, &w)) return;
    Value *halves = product_padded_weights(site, &product, (int)product.channel_bytes->value);
    int buffer = program_weight(site->program, halves);
    Dim offset = dim_muli(dim_ceil_divi(variant->workspace_bytes, BUFFER_ALIGNMENT), BUFFER_ALIGNMENT);
    if (!read_from_workspace(variant, buffer, offset)) return;
    variant->workspace_bytes = dim_add(offset, site->program->buffers.items[buffer].bytes);
    variant->launches.items[0].starts_late = true;

    Source *source = source_new(site);
    int4_emit(source, &product, &w);
    source_define(source, "PADDED_COLUMNS", halves->shape.dims[0]->value);
    source_pointer(source, "unpacked", TYPE_U16, MEMORY_WORKSPACE, dim_divi(offset, dtype_bytes(TYPE_U16)));
    source_threads(source, dim_muli(halves->shape.dims[0], length(&w) / VECTOR), UNPACKING_THREADS);
    source_launch(source, "int4_unpack");
    Launch *launches = variant->launches.items, unpack = launches[variant->launches.count - 1];
    memmove(launches + 1, launches, (variant->launches.count - 1) * sizeof unpack);
    launches[0] = unpack;
}
