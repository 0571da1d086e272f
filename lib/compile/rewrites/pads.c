// Leaves zeros around a feature map to convolutions, which read them for nothing: those of an explicit pad before one,
// and those in the windows of an average pool.
#include "compile/rewrites/pads.h"

#include "compile/rewrites/linear.h"

enum { MOST_CONDITIONS = 2 * MAX_SPATIAL, LONGEST_CHAIN = 16, MOST_POOLED_TAPS = 128 };

// A mask that holds where none of these index expressions is negative.
typedef struct Conditions {
    int count;
    Dim margins[MOST_CONDITIONS];
} Conditions;

static bool read_mask(Graph *g, Value *mask, Conditions *found) {
    Value *test = value_base(mask), *sides[2];
    if (test->op != OP_POINTWISE || test->input_count != 2) return false;
    for (int i = 0; i < 2; i++) sides[i] = test == mask ? test->inputs[i] : view_like(g, test->inputs[i], mask);
    if (value_is(test, SCALAR_AND)) return read_mask(g, sides[0], found) && read_mask(g, sides[1], found);
    Dim less = index_expression(g, sides[0]), more = index_expression(g, sides[1]);
    bool strict = value_is(test, SCALAR_LESS);
    if (!less || !more || !(strict || value_is(test, SCALAR_AT_MOST)) || found->count == MOST_CONDITIONS) return false;
    found->margins[found->count++] = dim_addi(dim_sub(more, less), -strict);
    return true;
}

static bool read_pad(Graph *g, Value *x, int axis, Padded *padded) {
    Conditions mask = {0};
    if (!is_fixed(x->inputs[2]) || !read_mask(g, x->inputs[0], &mask)) return false;
    Dim size = x->shape.dims[axis], at = dim_axis(axis, size), first = dim(g, 0), end = size;
    for (int i = 0; i < mask.count; i++) {
        Dim low = dim_sub(at, mask.margins[i]), high = dim_addi(dim_add(at, mask.margins[i]), 1);
        if (low->axes && high->axes) return false;
        if (low->axes)
            end = dim_min(end, high);
        else
            first = dim_max(first, low);
    }
    if (!dim_known_less(first, end)) return false;
    *padded = (Padded){slice(g, x->inputs[1], axis, first, dim_sub(end, first), dim(g, 1)), x->inputs[2], first};
    return true;
}

// An axis that may be empty is padded by joining parts to it.
static bool read_joined_pad(Graph *g, Value *x, int axis, Padded *padded) {
    if (x->attributes.axis != axis || x->input_count > 3) return false;
    int at = is_fixed(x->inputs[0]);
    Value *fill = x->inputs[!at], *last = x->inputs[x->input_count - 1];
    if (x->input_count > at + 2 || !is_fixed(fill) || varying_axes(fill)) return false;
    fill = compact(g, fill, 0);
    if (x->input_count == 3 && (varying_axes(last) || compact(g, last, 0) != fill)) return false;
    *padded = (Padded){x->inputs[at], broadcast(g, fill, x->shape), at ? x->inputs[0]->shape.dims[axis] : dim(g, 0)};
    return true;
}

// The axis of what a view reads that is the view's own axis, whole and in order; or -1.
static int source_axis(const Value *x, int axis) {
    int found = -1;
    for (int i = 0; i < x->inputs[0]->shape.rank; i++) {
        if (!(x->index[i]->axes >> axis & 1)) continue;
        if (found >= 0 || x->index[i] != dim_axis(axis, x->inputs[0]->shape.dims[i])) return -1;
        found = i;
    }
    return found;
}

// Looks for the pad behind permutes and arithmetic with constants, such as Q and DQ, and does those to its two sides.
static bool find_pad(Graph *g, Value *x, int axis, Padded *padded, int depth) {
    if (depth == LONGEST_CHAIN) return false;
    if (value_is(x, SCALAR_WHERE)) return read_pad(g, x, axis, padded);
    if (x->op == OP_CONCAT) return read_joined_pad(g, x, axis, padded);
    if (x->op == OP_VIEW) {
        int inner = source_axis(x, axis);
        if (inner < 0 || !find_pad(g, x->inputs[0], inner, padded, depth + 1)) return false;
        Shape shape = x->shape;
        shape.dims[axis] = padded->inside->shape.dims[inner];
        padded->inside = view(g, padded->inside, shape, x->index);
        padded->fill = view_like(g, padded->fill, x);
        return true;
    }
    int free = free_operand(x);
    if (free < 0 || !find_pad(g, x->inputs[free], axis, padded, depth + 1)) return false;
    Value *insides[3], *fills[3];
    for (int i = 0; i < x->input_count; i++) {
        Dim count = padded->inside->shape.dims[axis];
        insides[i] = i == free ? padded->inside : slice(g, x->inputs[i], axis, padded->before, count, dim(g, 1));
        fills[i] = i == free ? padded->fill : x->inputs[i];
    }
    padded->inside = pointwise(g, x->attributes.scalar, x->type, insides);
    padded->fill = pointwise(g, x->attributes.scalar, x->type, fills);
    return true;
}

bool as_padded(Graph *g, Value *x, int axis, Padded *padded) { return find_pad(g, x, axis, padded, 0); }

static Value *pad_into_convolution(Pass *pass, Value *x) {
    Graph *g = pass->g;
    Conv window = x->attributes.conv;
    for (int i = 0; x->op == OP_CONV && i < x->shape.rank - 2; i++) {
        Padded padded;
        if (window.spread[i] > 1 || !find_pad(g, x->inputs[0], 1 + i, &padded, 0)) continue;
        if (!fixed_is_near(g, padded.fill, 0, 0)) continue;
        window.before[i] = dim_add(window.before[i], padded.before);
        return conv(g, padded.inside, x->inputs[1], &window, x->shape.dims + 1);
    }
    return NULL;
}

void fold_pads(Compiler *compiler) {
    static const Rule rules[] = {pad_into_convolution};
    rewrite(compiler, rules, COUNT_OF(rules), NULL);
}

// A sum over the windows of an image [n, spatial.., c] whose positions outside are masked.
typedef struct Pool {
    const Value *sum, *windows;
    Conditions mask;
    unsigned explained; // those of its conditions that the image's edges account for
    Value *image;
    Conv window;
    Shape filter;
    Dim sizes[MAX_SPATIAL];
} Pool;

// The position before it was clamped, from whichever of its two bounds the mask tests.
static Dim unclamped_position(Pool *pool, Dim clamped, Dim size) {
    Dim last = dim_addi(size, -1), zero = dim_int(size->pool, 0), position = clamped;
    for (int i = 0; i < pool->mask.count; i++) {
        Dim margin = pool->mask.margins[i], guesses[] = {margin, dim_sub(last, margin)};
        for (int side = 0; side < 2; side++) {
            if (dim_clamp(guesses[side], zero, last) != clamped) continue;
            position = guesses[side];
            pool->explained |= 1U << i;
        }
    }
    Dim margins[] = {position, dim_sub(last, position)};
    for (int side = 0; side < 2; side++) {
        bool tested = dim_known_nonnegative(margins[side]);
        for (int i = 0; i < pool->mask.count; i++) tested |= pool->mask.margins[i] == margins[side];
        if (!tested) return NULL;
    }
    return position;
}

// The image's spatial axis number `at` is `source` of what the windows view. It moves with `axis` of the result, and
// with at most one of the summed axes.
static bool read_window(Pool *pool, int at, int axis, int source) {
    const Value *windows = pool->windows;
    Dim position = unclamped_position(pool, windows->index[source], windows->inputs[0]->shape.dims[source]);
    if (!position) return false;
    unsigned taps = position->axes & pool->sum->attributes.axes;
    int tap = taps ? __builtin_ctz(taps) : axis;
    Dim one = dim_int(position->pool, 1), stride = dim_stride(position, axis);
    Dim dilation = taps ? dim_stride(position, tap) : one, count = taps ? windows->shape.dims[tap] : one;
    if (!stride || !dilation || !dim_is_constant(stride) || !dim_is_constant(dilation) || !dim_is_constant(count) ||
        stride->value < 1 || dilation->value < 1 || position->axes != (1U << axis | 1U << tap))
        return false;
    Dim origin[MAX_RANK] = {0};
    origin[axis] = origin[tap] = dim_int(position->pool, 0);
    pool->window.before[at] = dim_muli(dim_substitute(position, origin), -1);
    pool->window.stride[at] = (int)stride->value;
    pool->window.dilation[at] = (int)dilation->value;
    pool->filter.dims[1 + at] = count;
    pool->sizes[at] = windows->shape.dims[axis];
    return true;
}

// What the windows view may have more axes than the image, of size 1, and other images and channels.
static bool read_pool(Graph *g, Pool *pool) {
    const Value *windows = pool->windows;
    Value *source = windows->inputs[0];
    unsigned summed = pool->sum->attributes.axes;
    int kept[MAX_RANK];
    Shape image = {0};
    Dim taps = dim(g, 1), index[MAX_RANK], outer[MAX_RANK] = {0};
    for (int axis = 0; axis < windows->shape.rank; axis++) {
        if (summed >> axis & 1) taps = dim_mul(taps, windows->shape.dims[axis]);
        if (summed >> axis & 1) continue;
        kept[image.rank] = axis;
        image.dims[image.rank++] = windows->shape.dims[axis];
    }
    int last = image.rank - 1, spatial = 0;
    if (last < 2 || last > MAX_SPATIAL || !dim_is_constant(image.dims[last])) return false;
    outer[kept[0]] = dim_axis(0, image.dims[0]);
    outer[kept[last]] = dim_axis(last, image.dims[last]);
    pool->window.groups = (int)image.dims[last]->value;
    pool->filter = (Shape){image.rank, {image.dims[last]}};
    pool->filter.dims[last] = dim(g, 1);
    for (int axis = 0; axis < source->shape.rank; axis++) {
        index[axis] = dim_substitute(windows->index[axis], outer);
        if (!(windows->index[axis]->axes & ~(1U << kept[0] | 1U << kept[last]))) continue;
        if (++spatial == last || !read_window(pool, spatial - 1, kept[spatial], axis)) return false;
        image.dims[spatial] = source->shape.dims[axis];
        index[axis] = dim_axis(spatial, image.dims[spatial]);
    }
    if (spatial != last - 1 || pool->explained != (1U << pool->mask.count) - 1) return false;
    pool->image = view(g, source, image, index);
    return taps->high <= MOST_POOLED_TAPS && shape_count(g->dims, &pool->filter) == dim_mul(taps, image.dims[last]);
}

// On a GPU a depthwise convolution by ones reads each input once for a strip of windows, and tests no mask. The shift
// of an 8-bit map counts once for each tap inside. It meets that count in the kernel, as their product is a large
// table.
Value *window_sum_as_convolution(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!pass->compiler->options->sm || x->op != OP_REDUCE || x->attributes.scalar != SCALAR_ADD) return NULL;
    Value *masked = x->inputs[0], *scale, *shift;
    if (x->type != TYPE_F32 || !value_is(masked, SCALAR_WHERE) || !known_real(masked->inputs[2], 0)) return NULL;
    Pool pool = {.sum = x, .windows = narrow_source(pass, masked->inputs[1], &scale, &shift)};
    unsigned taps = x->attributes.axes;
    if (!pool.windows || pool.windows->op != OP_VIEW || (varying_axes(scale) | varying_axes(shift)) & taps) return NULL;
    DType type = pool.windows->type;
    if ((type != TYPE_I8 && type != TYPE_U8 && type != TYPE_F16) || !read_mask(g, masked->inputs[0], &pool.mask) ||
        !read_pool(g, &pool))
        return NULL;
    Value *ones = broadcast(g, real(g, type == TYPE_F16 ? type : TYPE_I8, 1), pool.filter);
    Value *sums = reshape(g, cast(g, conv(g, pool.image, ones, &pool.window, pool.sizes), x->type), x->shape);
    sums = binary(g, SCALAR_MUL, sums, compact(g, scale, ~taps));
    if (fixed_is_near(g, shift, 0, 0)) return sums;
    Value *inside = cast(g, compact(g, masked->inputs[0], varying_axes(masked->inputs[0]) | taps), x->type);
    Value *count = reduce(g, SCALAR_ADD, inside, taps), *one = real(g, x->type, 1);
    Value *mean = binary(g, SCALAR_MUL, sums, binary(g, SCALAR_DIV, one, binary(g, SCALAR_MAX, count, one)));
    return binary(g, SCALAR_MUL, binary(g, SCALAR_ADD, mean, compact(g, shift, ~taps)), count);
}
