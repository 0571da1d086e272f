// Describes matmuls and convolutions for the tensor-core tactics, and packs their weights.
#include "cuda/tactics/product/product.h"

#include "cuda/tactics/join.h"
#include "cuda/tactics/product/product_mix.h"
#include "graph/build.h"
#include "schedule/schedule.h"

enum {
    LONGEST_FP8_SUM = 4096, // whose error in the tensor cores stays a tenth of FP8's own
    PROMOTED_FP8_SUM = 2048,
    MOST_COLUMN_TERMS = 80, // of one run
};

const char *product_element(DType type) {
    switch (type) {
    case TYPE_I8: return "Element::S8";
    case TYPE_U8: return "Element::U8";
    case TYPE_F8E4M3: return "Element::E4M3";
    case TYPE_F8E5M2: return "Element::E5M2";
    case TYPE_F16: return "Element::F16";
    case TYPE_BF16: return "Element::BF16";
    default: return NULL;
    }
}

bool product_types_fit(int sm, DType a, DType b) {
    if (!product_element(a) || !product_element(b)) return false;
    if (!dtype_is_float(a) && !dtype_is_float(b)) return true;
    return a == b && sm >= (a == TYPE_F16 ? 75 : a == TYPE_BF16 ? 80 : 89);
}

void product_require_range(Product *product, Dim value, int64_t low, int64_t high) {
    if (value->low < low) product->guard = dim_min(product->guard, dim_less(dim_int(value->pool, low - 1), value));
    if (value->high > high) product->guard = dim_min(product->guard, dim_less(value, dim_int(value->pool, high + 1)));
}

static Dim aligned(Product *product, Dim bytes) {
    if (!dim_known_multiple(bytes, VECTOR_BYTES))
        product_require_range(product, dim_mod(bytes, dim_int(bytes->pool, VECTOR_BYTES)), 0, 0);
    return bytes;
}

// The bytes between neighbours along an axis, which must be whole vectors.
static Dim axis_bytes(Product *product, const Access *access, int axis) {
    if (dim_is(access->shape.dims[axis], 1)) return dim_int(access->offset->pool, VECTOR_BYTES);
    Dim bytes = aligned(product, dim_muli(access->strides[axis], dtype_bytes(access->type)));
    product_require_range(product, bytes, 1, (1LL << 40) - 1);
    return bytes;
}

static bool start_operand(Product *product, ProductOperand *operand, const Access *access) {
    int last = access->shape.rank - 1;
    operand->buffer = access->buffer;
    operand->offset = aligned(product, dim_muli(access->offset, dtype_bytes(access->type)));
    return dim_is(access->strides[last], 1) || dim_is(access->shape.dims[last], 1);
}

// Whether a step along `outer` is as far as all the steps along `inner`.
static bool continues(const Access *access, int outer, int inner, Dim inner_count) {
    return access->strides[outer] == dim_mul(access->strides[inner], inner_count);
}

// Describes A as a plain matrix, if all its axes but the last make one.
static bool describe_matrix(Product *product, const Access *a) {
    int inner = a->shape.rank - 2;
    while (inner > 0 && dim_is(a->shape.dims[inner], 1)) inner--;
    Dim rows = a->shape.dims[inner];
    for (int axis = inner - 1; axis >= 0; axis--) {
        if (!dim_is(a->shape.dims[axis], 1) && !continues(a, axis, inner, rows)) return false;
        rows = dim_mul(rows, a->shape.dims[axis]);
    }
    product->rows = rows;
    product->a.row_bytes = axis_bytes(product, a, inner);
    return true;
}

// A constant operand as a dense weight whose rows are whole vectors. Other operands are left as they are.
static Access with_aligned_rows(Site *site, const Access *access) {
    if (!access->constant) return *access;
    Graph *g = site->graph;
    Value *x = access->constant;
    int last = x->shape.rank - 1;
    for (int axis = 0; axis < last - 1; axis++)
        if (!access_varies(access, axis)) x = slice(g, x, axis, dim(g, 0), dim(g, 1), dim(g, 1));
    int64_t count = x->shape.dims[last]->value, vector = VECTOR_BYTES / dtype_bytes(x->type);
    x = padded_to(g, x, last, ROUND_UP(count, vector));
    Access packed = *access;
    packed.buffer = program_weight(site->program, x);
    packed.offset = dim(g, 0);
    shape_strides(&x->shape, packed.strides);
    for (int axis = 0; axis < last - 1; axis++)
        if (!access_varies(access, axis)) packed.strides[axis] = dim(g, 0);
    return packed;
}

// Joins the batch axes into at most PRODUCT_BATCH.
static bool describe_batch(Product *product, const Access *a, const Access *b) {
    const Shape *space = &product->kernel->space;
    int count = 0, inner = 0;
    for (int axis = space->rank - 3; axis >= 0; axis--) {
        if (dim_is(space->dims[axis], 1)) continue;
        if (count && continues(a, axis, inner, product->batch[count - 1]) &&
            continues(b, axis, inner, product->batch[count - 1])) {
            product->batch[count - 1] = dim_mul(product->batch[count - 1], space->dims[axis]);
            continue;
        }
        if (count == PRODUCT_BATCH) return false;
        if (access_varies(a, axis)) product->a.batch_bytes[count] = axis_bytes(product, a, axis);
        if (access_varies(b, axis)) product->b.batch_bytes[count] = axis_bytes(product, b, axis);
        product->batch[count++] = space->dims[inner = axis];
    }
    product->batched = true;
    product->rows = a->shape.dims[space->rank - 2];
    product->a.row_bytes = axis_bytes(product, a, space->rank - 2);
    product->b.row_bytes = axis_bytes(product, b, space->rank - 2);
    return start_operand(product, &product->b, b);
}

static bool describe_matmul(Site *site, Product *product) {
    Graph *g = site->graph;
    const Access a = with_aligned_rows(site, &product->kernel->operands[0]), *b = &product->kernel->operands[1];
    int rank = b->shape.rank;
    bool shared = b->constant;
    for (int axis = 0; axis < rank - 2; axis++) shared = shared && !access_varies(b, axis);
    product->input_bytes = product->channel_bytes;
    if (!start_operand(product, &product->a, &a)) return false;
    if (!shared || !describe_matrix(product, &a)) {
        const Access aligned_b = with_aligned_rows(site, b);
        return describe_batch(product, &a, &aligned_b);
    }
    Value *w = b->constant;
    for (int axis = 0; axis < rank - 2; axis++) w = slice(g, w, axis, dim(g, 0), dim(g, 1), dim(g, 1));
    product->weights = reshape(g, w, SHAPE(product->columns, dim(g, 1), b->shape.dims[rank - 1]));
    return true;
}

// Where the pixels along a row lie end to end and no window leaves the row, a window's row is one wide pixel.
// Hopper does better to share one load among a row's taps, where it can and the pixels fill its instructions.
static void join_row_taps(Site *site, Product *product) {
    Graph *g = site->graph;
    ProductAxis *x = &product->axes[0];
    Dim starts = dim_addi(x->input, 1 - x->taps), last = dim_muli(dim_addi(x->output, -1), x->stride);
    if (site->target->hopper && x->stride == 1 && product->channel_bytes->value % STEP_BYTES == 0) return;
    if (product->groups > 1 || x->dilation > 1 || x->bytes != product->channel_bytes || !dim_is(x->before, 0) ||
        product->channel_bytes->value >= 64 || !dim_known_nonnegative(dim_addi(dim_sub(starts, last), -1)))
        return;
    product->taps /= x->taps;
    product->input_bytes = product->channel_bytes = dim_muli(product->channel_bytes, x->taps);
    Dim channels = dim_muli(product->weights->shape.dims[2], x->taps);
    product->weights = reshape(g, product->weights, SHAPE(product->columns, dim(g, product->taps), channels));
    x->input = starts;
    x->taps = 1;
}

static bool describe_conv(Site *site, Product *product) {
    Graph *g = site->graph;
    const Kernel *kernel = product->kernel;
    const Access *x = &kernel->operands[0], *w = &kernel->operands[1];
    const Conv *window = &kernel->attributes.conv;
    int spatial = x->shape.rank - 2;
    if (spatial > PRODUCT_SPATIAL || x->constant || !w->constant || !start_operand(product, &product->a, x))
        return false;
    bool pointwise = true;
    for (int i = 0; i < spatial; i++) {
        int at = spatial - 1 - i;
        if (window->spread[at] > 1) return false;
        ProductAxis *axis = &product->axes[i];
        *axis = (ProductAxis){x->shape.dims[at + 1],
                              kernel->space.dims[at + 1],
                              window->before[at],
                              axis_bytes(product, x, at + 1),
                              (int)w->shape.dims[at + 1]->value,
                              window->stride[at],
                              window->dilation[at]};
        product->taps *= axis->taps;
        product_require_range(product, axis->input, 1, INT32_MAX);
        pointwise &= axis->taps == 1 && axis->stride == 1 && dim_is(axis->before, 0) && axis->input == axis->output;
    }
    product->groups = window->groups;
    product->group_columns = (int)product->columns->value / window->groups;
    product->input_bytes = dim_muli(product->channel_bytes, window->groups);
    product->weights =
        reshape(g, w->constant, SHAPE(product->columns, dim(g, product->taps), w->shape.dims[spatial + 1]));
    if (pointwise && describe_matrix(product, x)) return true;
    product->spatial = spatial;
    product->images = x->shape.dims[0];
    product->rows = product->body.rows;
    product->a.row_bytes = axis_bytes(product, x, 0);
    join_row_taps(site, product);
    return true;
}

bool product_describe_layout(Site *site, const Kernel *kernel, Product *product) {
    const Access *a = &kernel->operands[0], *b = &kernel->operands[1];
    Dim one = site_int(site, 1), channels = b->shape.dims[b->shape.rank - 1];
    *product = (Product){.kernel = kernel, .a.type = a->type, .b.type = b->type, .taps = 1, .groups = 1, .guard = one};
    product->batch[0] = product->batch[1] = one;
    product->body = body_summarize(site, kernel);
    product->columns = product->body.columns;
    product->channel_bytes = dim_muli(channels, dtype_bytes(b->type));
    if (dim_is(channels, 0) || dim_is(product->columns, 0) || dim_is(product->body.rows, 0)) return false;
    product_require_range(product, channels, 1, INT32_MAX / 4);
    product_require_range(product, product->columns, 0, INT32_MAX / 4);
    product_require_range(product, product->body.rows, 0, INT32_MAX / 4);
    bool described = kernel->op == OP_CONV ? describe_conv(site, product) : describe_matmul(site, product);
    return described && site_size(site, product->guard) != 0;
}

bool product_describe(Site *site, const Kernel *kernel, Product *product) {
    return op_is_product(kernel->op) &&
           product_types_fit(site->target->sm, kernel->operands[0].type, kernel->operands[1].type) &&
           product_describe_layout(site, kernel, product);
}

bool product_join_groups(Site *site, Product *product, int tile_columns) {
    if (product->groups == 1) return true;
    Graph *g = site->graph;
    int joined = MAX(tile_columns / product->group_columns, 1);
    Dim bytes = dim_muli(product->channel_bytes, joined);
    if (joined * product->group_columns % tile_columns != 0 || bytes->value % VECTOR_BYTES != 0) return false;
    Value *w = product->weights;
    Shape shape = SHAPE(w->shape.dims[0], w->shape.dims[1], dim_muli(w->shape.dims[2], joined));
    if (joined > 1) product->weights = block_diagonal(g, w, shape, product->group_columns);
    product->channel_bytes = bytes;
    product->group_columns *= joined;
    return true;
}

Value *padded_to(Graph *g, Value *x, int axis, int64_t size) {
    return pad(g, x, axis, dim(g, 0), dim(g, size - x->shape.dims[axis]->value), real(g, x->type, 0));
}

Value *product_padded_weights(Site *site, const Product *product, int tap_bytes) {
    Value *w = padded_to(site->graph, product->weights, 2, tap_bytes / dtype_bytes(product->b.type));
    Value *padded = padded_to(site->graph, w, 0, ROUND_UP(product->columns->value, WEIGHT_ROW_BLOCK));
    Value *shared = copy_that_starts_with(site->program->dims, w); // with a table, and so padded already
    bool is_padded = shared && value_count(site->graph, shared) == value_count(site->graph, padded);
    return is_padded ? reshape(site->graph, shared, padded->shape) : padded;
}

int product_load_bytes(const Product *product) {
    int bytes = 0;
    LIST_EACH (load, product->body.loads) bytes += dtype_bytes(load->type);
    return bytes;
}

int product_run_width(const Product *product, int tile_columns) {
    if (product->mix) return product->mix->width;
    int widest = 1;
    LIST_EACH (load, product->body.loads) widest = MAX(widest, dtype_bytes(load->type));
    LIST_EACH (store, product->body.stores) widest = MAX(widest, dtype_bytes(store->type));
    int width = VECTOR_BYTES / widest;
    while (width > 2 && (tile_columns % (4 * width) != 0 || width * product->body.column_values > MOST_COLUMN_TERMS))
        width /= 2;
    return width;
}

double product_memory_bytes(const Site *site, const Product *product) {
    double rows = (double)site_size(site, product->body.rows), columns = (double)site_size(site, product->columns);
    double weights = columns * product->taps * (double)site_size(site, product->channel_bytes);
    return weights + rows * ((double)site_size(site, product->input_bytes) + columns * product->body.element_bytes);
}

int product_promotion_bytes(const Product *product, int parts) {
    bool fp8 = dtype_is_float(product->a.type) && dtype_bytes(product->a.type) == 1;
    return fp8 && product->channel_bytes->high > (int64_t)LONGEST_FP8_SUM * parts / product->taps ? PROMOTED_FP8_SUM
                                                                                                  : 0;
}

int product_input_store(const Product *product, const BodySummary *writer) {
    int bytes = dtype_bytes(product->a.type);
    if (product->spatial || product->channel_bytes != dim_muli(writer->columns, bytes)) return -1;
    return find_store(writer, (BodyTensor){product->a.buffer, product->a.type, dim_divi(product->a.offset, bytes),
                                           dim_divi(product->a.row_bytes, bytes)});
}

bool product_can_flip(const Product *product) {
    return product->weights && product->groups == 1 && !kernel_gathers(product->kernel) &&
           !product->kernel->attributes.conv.has_gaps && !product_promotion_bytes(product, 1);
}

bool product_is_plain(const Product *product) {
    return product_can_flip(product) && !product->spatial && product->body.column_is_constant;
}

void product_emit_window(Source *source, const Product *product, Dim row_windows) {
    Arena *arena = source->site->arena;
    source_define(source, "SPATIAL", product->spatial);
    Text each = {.arena = arena};
    text_printf(&each, "#define EACH_AXIS(X)");
    for (int i = 0; i < PRODUCT_SPATIAL; i++) {
        const ProductAxis *axis = &product->axes[i];
        source_define(source, arena_printf(arena, "TAPS_%d", i), i < product->spatial ? axis->taps : 1);
        source_define(source, arena_printf(arena, "DILATION_%d", i), i < product->spatial ? axis->dilation : 1);
        if (i >= product->spatial) continue;
        source_define(source, arena_printf(arena, "STRIDE_%d", i), axis->stride);
        source_size(source, arena_printf(arena, "before_%d", i), axis->before);
        source_divisor(source, arena_printf(arena, "output_%d", i), i == 0 ? row_windows : axis->output);
        text_printf(&each, " X(%d)", i);
    }
    text_printf(&source->definitions, "%s\n", each.chars);
}

void product_emit_types(Source *source, const Product *product) {
    text_printf(&source->definitions, "#define LEFT %s\n#define RIGHT %s\n", product_element(product->a.type),
                product_element(product->b.type));
}

void product_emit(Source *source, const Product *product, Dim row_windows) {
    product_emit_types(source, product);
    product_emit_window(source, product, row_windows);
    source_define(source, "BODY_GATHERS", kernel_gathers(product->kernel));
    source_define(source, "GROUP_COLUMNS", product->groups > 1 ? product->group_columns : 1);
    source_define(source, "GROUP_BYTES", product->groups > 1 ? product->channel_bytes->value : 0);
    source_size(source, "columns", product->columns);
    source_divisor(source, "batch_0", product->batch[0]);
    source_direction(source);
}

// A body's few values that vary with nothing come on top of those for each column. A struct of none still takes a byte.
int product_slot_bytes(const Product *product, int width) {
    int bytes = 4 * product->body.column_values * width + 4 * product->body.fixed_values;
    return ROUND_UP(MAX(bytes, 1), VECTOR_BYTES) + VECTOR_BYTES;
}

void product_emit_input_sizes(Source *source, const Product *product) {
    for (int i = 0; i < product->spatial; i++) {
        source_size(source, arena_printf(source->site->arena, "input_%d", i), product->axes[i].input);
        source_size(source, arena_printf(source->site->arena, "bytes_%d", i), product->axes[i].bytes);
    }
}
