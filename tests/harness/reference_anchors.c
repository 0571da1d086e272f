// The reference's reductions, scans, sorts, scatters, products and attention.
#include "reference.h"

#include "base/minifloat.h"

#include <math.h>
#include <stdlib.h>

// A sum of products in any order. The terms' errors are taken to be independent, with a margin.
typedef struct Sum {
    uint64_t integer;
    double real, size, error, error_squares;
    int64_t terms;
} Sum;

static void add_error(Sum *sum, double error) {
    sum->error += error;
    sum->error_squares += error * error;
}

static void sum_add(Sum *sum, const Expected *a, int64_t i, const Expected *b, int64_t j) {
    bool is_float = dtype_is_float(a->shape.type);
    Number left = a->numbers[i], right = b ? b->numbers[j] : is_float ? (Number){.real = 1} : (Number){.integer = 1};
    double x = is_float ? left.real : (double)left.integer, y = is_float ? right.real : (double)right.integer;
    sum->integer += (uint64_t)left.integer * (uint64_t)right.integer;
    sum->real += x * y;
    sum->size += fabs(x * y);
    sum->terms++;
    if (a->errors[i] > 0) add_error(sum, a->errors[i] * (fabs(y) + (b ? b->errors[j] : 0)));
    if (b && b->errors[j] > 0) add_error(sum, b->errors[j] * fabs(x));
}

static double sum_error(const Reference *r, const Sum *sum, DType type) {
    double passed = isnan(sum->error) ? INFINITY : fmin(sum->error, 4 * sqrt(sum->error_squares));
    if (!dtype_is_float(type)) return ceil(passed);
    double unit = type == TYPE_F64 ? 0x1p-52 : 0x1p-23, terms = (double)sum->terms;
    double own =
        sum->size * (unit * (2 + sqrt(terms) / 4) + r->leeway.sums + r->leeway.floats * fmin(1, 4 / sqrt(terms + 1)));
    return passed + (isfinite(own) ? own + rounding_error(r, type, sum->real) : 0);
}

static void sum_store(const Reference *r, const Sum *sum, Expected *out, int64_t at) {
    DType type = out->shape.type;
    Number integer = {.integer = (int64_t)sum->integer};
    out->numbers[at] =
        dtype_is_float(type) ? (Number){.real = sum->real} : scalar_apply(SCALAR_CAST, TYPE_I64, type, &integer);
    out->errors[at] = sum_error(r, sum, type);
}

// out[at] = op(out[at], x[index])
static void combine(const Reference *r, Scalar op, Expected *out, int64_t at, const Expected *x, int64_t index) {
    reference_apply(r, op, (const Expected *[]){out, x}, (int64_t[]){at, index}, out, at);
}

static void reduce(const Reference *r, const Value *x, const Expected *source, Expected *out) {
    Scalar op = x->attributes.scalar;
    Sum *sums = NEW_ARRAY(r->arena, Sum, out->count);
    for (int64_t i = 0; i < out->count; i++) out->numbers[i] = scalar_identity(op, x->type);
    for (int64_t i = 0, position[MAX_RANK]; i < source->count; i++) {
        position_of(&source->shape, i, position);
        for (int axis = 0; axis < out->shape.rank; axis++) position[axis] *= !(x->attributes.axes >> axis & 1);
        int64_t at = index_of(&out->shape, position);
        if (op == SCALAR_ADD)
            sum_add(&sums[at], source, i, NULL, 0);
        else
            combine(r, op, out, at, source, i);
    }
    for (int64_t i = 0; op == SCALAR_ADD && i < out->count; i++) sum_store(r, &sums[i], out, i);
}

static void scan(const Reference *r, Scalar op, const Expected *x, Expected *out) {
    int64_t length = x->shape.dims[1], inner = x->shape.dims[2];
    for (int64_t line = 0; line < x->shape.dims[0] * inner; line++) {
        Sum sum = {0};
        for (int64_t i = 0, at = line / inner * length * inner + line % inner; i < length; i++, at += inner) {
            out->numbers[at] = x->numbers[at];
            out->errors[at] = x->errors[at];
            sum_add(&sum, x, at, NULL, 0);
            if (op == SCALAR_ADD)
                sum_store(r, &sum, out, at);
            else if (i)
                combine(r, op, out, at, out, at - inner);
        }
    }
}

typedef struct Order {
    DType type;
    const Number *row;
    bool descending;
} Order;

static bool sorts_before(DType type, Number a, Number b) {
    if (dtype_is_float(type) && (isnan(a.real) || isnan(b.real))) return !isnan(a.real);
    return scalar_apply(SCALAR_LESS, type, TYPE_BOOL, (Number[]){a, b}).integer;
}

static int compare_positions(const void *left, const void *right, void *context) {
    const Order *order = context;
    int64_t i = *(const int64_t *)left, j = *(const int64_t *)right;
    int sign = sorts_before(order->type, order->row[j], order->row[i]) -
               sorts_before(order->type, order->row[i], order->row[j]);
    return sign ? order->descending ? -sign : sign : (i > j) - (i < j);
}

static void sort(const Reference *r, bool descending, const Expected *x, Expected *out) {
    int64_t length = x->shape.dims[1], kept = out->shape.dims[1], *positions = NEW_ARRAY(r->arena, int64_t, length);
    for (int64_t row = 0; row < x->shape.dims[0]; row++) {
        bool exact = true;
        for (int64_t i = 0; i < length; i++) {
            positions[i] = i;
            exact &= x->errors[row * length + i] == 0;
        }
        qsort_r(positions, length, sizeof *positions, compare_positions,
                &(Order){x->shape.type, x->numbers + row * length, descending});
        for (int64_t i = 0; i < kept; i++) {
            out->numbers[row * kept + i].integer = positions[i];
            out->errors[row * kept + i] = exact ? 0 : INFINITY;
        }
    }
}

static void scatter(const Reference *r, Scalar op, const Expected *const *operands, Expected *out) {
    const Expected *positions = operands[1], *updates = operands[2];
    for (int64_t i = 0; i < out->count; i++) {
        out->numbers[i] = operands[0]->numbers[i];
        out->errors[i] = operands[0]->errors[i];
    }
    for (int64_t i = 0, position[MAX_RANK]; i < updates->count; i++) {
        position_of(&updates->shape, i, position);
        position[1] = positions->numbers[i].integer;
        if (position[1] < 0 || position[1] >= out->shape.dims[1])
            graph_fail(r->g, "an index of a scatter is out of range");
        int64_t at = index_of(&out->shape, position);
        if (op == SCALAR_CAST) {
            out->numbers[at] = updates->numbers[i];
            out->errors[at] = updates->errors[i];
        } else
            combine(r, op, out, at, updates, i);
    }
}

static void matmul(const Reference *r, const Expected *a, const Expected *b, Expected *out) {
    int last = out->shape.rank - 1;
    int64_t rows = out->shape.dims[last - 1], columns = out->shape.dims[last], depth = a->shape.dims[last];
    for (int64_t at = 0; at < out->count; at++) {
        Sum sum = {0};
        int64_t row = at / columns, column = row / rows * columns + at % columns;
        for (int64_t k = 0; k < depth; k++) sum_add(&sum, a, row * depth + k, b, column * depth + k);
        sum_store(r, &sum, out, at);
    }
}

// Sets the spatial part of the position that an output's tap reads, unless it reads padding.
static bool locate_tap(const Conv *window, const int64_t *before, const Tensor *x, const int64_t *output,
                       const int64_t *tap, int64_t *input) {
    for (int axis = 1; axis < x->rank - 1; axis++) {
        int64_t spread =
            output[axis] * window->stride[axis - 1] + tap[axis] * window->dilation[axis - 1] - before[axis];
        input[axis] = spread / window->spread[axis - 1];
        if (spread < 0 || spread % window->spread[axis - 1] || input[axis] >= x->dims[axis]) return false;
    }
    return true;
}

static void conv(Reference *r, const Conv *window, const Expected *x, const Expected *w, Expected *out) {
    int last = out->shape.rank - 1;
    int64_t before[MAX_RANK], output[MAX_RANK], tap[MAX_RANK], input[MAX_RANK];
    for (int axis = 1; axis < last; axis++) before[axis] = reference_size(r, window->before[axis - 1]);
    int64_t channels = w->shape.dims[last], filters = w->shape.dims[0], filter = w->count / MAX(filters, 1);
    for (int64_t at = 0; at < out->count; at++) {
        Sum sum = {0};
        position_of(&out->shape, at, output);
        input[0] = output[0];
        input[last] = output[last] / (filters / window->groups) * channels;
        for (int64_t start = output[last] * filter; start < (output[last] + 1) * filter; start += channels) {
            position_of(&w->shape, start, tap);
            if (!locate_tap(window, before, &x->shape, output, tap, input)) continue;
            for (int64_t c = 0, first = index_of(&x->shape, input); c < channels; c++)
                sum_add(&sum, x, first + c, w, start + c);
        }
        sum_store(r, &sum, out, at);
    }
}

// One query's weights over the keys from `first` to below `end`, each with its error.
static void weigh_keys(const Reference *r, const Attention *how, const Expected *const *operands, int64_t query,
                       int64_t first, int64_t end, Expected *weights) {
    const Expected *q = operands[ATTENTION_Q], *k = operands[ATTENTION_K], *bias = operands[ATTENTION_BIAS],
                   *keep = operands[ATTENTION_KEEP];
    int64_t depth = q->shape.dims[3], keys = k->shape.dims[2], head = query / q->shape.dims[2];
    double largest = -INFINITY, total = 0, mean_error = 0;
    for (int64_t key = first; key < end; key++) {
        Sum sum = {0};
        for (int64_t i = 0; i < depth; i++) sum_add(&sum, q, query * depth + i, k, (head * keys + key) * depth + i);
        bool kept = !keep || keep->numbers[query * keys + key].integer;
        double scaled = how->cap ? how->cap * tanh(how->scale * sum.real / how->cap) : how->scale * sum.real;
        // Kernels for 16-bit operands take the hardware's tanh.
        double cap_error = how->cap ? fabs(scaled) * (dtype_bytes(q->shape.type) == 2 ? 0x1p-11 : 0x1p-20) : 0;
        double score = kept ? scaled + (bias ? bias->numbers[query * keys + key].real : 0) : how->fill;
        weights->numbers[key].real = score = (float)score;
        weights->errors[key] = !kept || isinf(score) ? 0
                                                     : fabsf(how->scale) * sum_error(r, &sum, TYPE_F32) +
                                                           fmin(fabs(score), 1e4) * 0x1p-21 + cap_error +
                                                           (bias ? bias->errors[query * keys + key] : 0);
        largest = fmax(largest, score);
    }
    for (int64_t key = first; key < end; key++) total += exp(weights->numbers[key].real - largest);
    for (int64_t key = first; key < end; key++) {
        weights->numbers[key].real =
            largest == -INFINITY && how->zero_empty_rows ? 0 : exp(weights->numbers[key].real - largest) / total;
        mean_error += weights->numbers[key].real * weights->errors[key];
    }
    for (int64_t key = first; key < end; key++) {
        double weight = weights->numbers[key].real;
        weights->errors[key] = isnan(weight) ? 0
                                             : weight * (weights->errors[key] + mean_error + 0x1p-20) +
                                                   2 * rounding_error(r, q->shape.type, weight);
    }
}

// The rows of the packed sequence that a row is in. False for a row after the last.
static bool find_sequence(const Expected *counts, int64_t row, int64_t *first, int64_t *end) {
    *end = 0;
    for (int64_t longest = counts->shape.dims[1], last = longest - 1; last < counts->count && *end <= row;
         last += longest) {
        *first = *end;
        *end = counts->numbers[last].integer;
    }
    return row < *end;
}

static void attention(const Reference *r, const Attention *how, const Expected *const *operands, Expected *out) {
    const Expected *v = operands[ATTENTION_V], *counts = operands[ATTENTION_COUNTS];
    const int64_t *sizes = out->shape.dims, rows = sizes[1], heads = sizes[2], width = sizes[3],
                  keys = v->shape.dims[2];
    Expected weights = {{.type = TYPE_F32}, keys, NEW_ARRAY(r->arena, Number, keys), NEW_ARRAY(r->arena, double, keys)};
    for (int64_t query = 0; query < sizes[0] * heads * rows; query++) {
        int64_t head = query / rows, first = 0, end = keys,
                at = ((head / heads * rows + query % rows) * heads + head % heads) * width;
        bool defined = !counts || find_sequence(counts, query % rows, &first, &end);
        weigh_keys(r, how, operands, query, first, end, &weights);
        for (int64_t column = 0; column < width; column++) {
            Sum sum = {0};
            for (int64_t key = first; key < end; key++)
                sum_add(&sum, &weights, key, v, (head * keys + key) * width + column);
            sum_store(r, &sum, out, at + column);
            if (!defined) out->errors[at + column] = INFINITY;
        }
    }
}

void reference_anchor(Reference *r, const Value *x, Expected *out) {
    const Expected *operands[ATTENTION_COUNTS + 1] = {reference_value(r, x->inputs[0])};
    for (int i = 1; i < x->input_count; i++) operands[i] = reference_value(r, x->inputs[i]);
    switch (x->op) {
    case OP_REDUCE: reduce(r, x, operands[0], out); break;
    case OP_SCAN: scan(r, x->attributes.scalar, operands[0], out); break;
    case OP_SORT: sort(r, x->attributes.descending, operands[0], out); break;
    case OP_SCATTER: scatter(r, x->attributes.scalar, operands, out); break;
    case OP_HISTOGRAM:
        for (int64_t i = 0; i < operands[0]->count; i++)
            out->numbers[float_to_bits((float)operands[0]->numbers[i].real) >> 16].integer++;
        break;
    case OP_MATMUL: matmul(r, operands[0], operands[1], out); break;
    case OP_CONV: conv(r, &x->attributes.conv, operands[0], operands[1], out); break;
    case OP_ATTENTION: attention(r, &x->attributes.attention, operands, out); break;
    default: graph_fail(r->g, "the reference has no %s", op_name(x->op));
    }
}
