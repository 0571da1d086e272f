// Operators on codes packed into words. Unpacking constant weights is an expression that is folded with them.
#include "lower/families.h"

static Value *bit_field(Graph *g, Value *x, Value *shift, int bits) {
    Value *mask = literal(g, x->type, (Number){.integer = (int64_t)(UINT64_MAX >> (64 - bits))});
    return both(g, binary(g, SCALAR_SHR, x, shift), mask);
}

// Splits each word on the last axis into fields, the lowest first.
static Value *split_words(Graph *g, Value *words, int word_bits, int bits) {
    int axis = last_axis(words);
    Value *shifts = times(g, count_up(g, dim(g, word_bits / bits), words->type), bits);
    return merge_axes(g, bit_field(g, insert_axis(g, words, axis + 1), shifts, bits), axis, axis + 2);
}

// Cuts or pads the last axis to `count` groups, which become an axis of their own.
static Value *in_groups(Graph *g, Value *x, Dim count, int size) {
    int axis = last_axis(x);
    x = pad(g, x, axis, dim(g, 0), dim_sub(dim_muli(count, size), last_size(x)), like(g, x, 0));
    return replace_axes(g, x, axis, axis + 1, SHAPE(count, dim(g, size)));
}

static Value *sum_last(Graph *g, Value *x) { return drop_axes(g, sum(g, x, 1U << last_axis(x)), 1U << last_axis(x)); }

// Reads the last axis as a stream of bits, and gives `count` U64 words of another width.
static Value *regroup_bits(Graph *g, Value *x, int from_bits, int to_bits, Dim count) {
    Value *bits = in_groups(g, split_words(g, cast(g, x, TYPE_U64), from_bits, 1), count, to_bits);
    return sum_last(g, binary(g, SCALAR_SHL, bits, count_up(g, dim(g, to_bits), TYPE_U64)));
}

// Codes are the digits of groups. With the attribute `bits`, a group is one digit.
typedef struct DigitCode {
    int radix, digits, bits;
    Value *place_values;
} DigitCode;

static DigitCode read_packing(Graph *g, const Node *n) {
    bool plain = has_attr(n, "bits");
    DigitCode packing = {.radix = plain ? 1 << MIN(attr_count(n, "bits", 0), 9) : attr_count(n, "radix", 0),
                         .digits = plain ? 1 : attr_count(n, "group_size", 0)};
    if (packing.radix < 2 || packing.radix > 256) graph_fail(g, "a code must have from 2 to 256 values");
    int64_t *places = NEW_ARRAY(&g->arena, int64_t, 64), limit = 1;
    for (int i = 0; i < packing.digits; i++) {
        places[i] = limit;
        if (__builtin_mul_overflow(limit, packing.radix, &limit)) graph_fail(g, "a group does not fit in 63 bits");
    }
    packing.bits = 64 - __builtin_clzll(limit - 1);
    packing.place_values = vector_constant(g, TYPE_U64, places, packing.digits);
    return packing;
}

static Value *lower_pack(Graph *g, Node *n) {
    Value *x = input(n, 0);
    DigitCode packing = read_packing(g, n);
    DType type = attr_type(n, "output_type", TYPE_U8);
    int axis = attr_axis(n, "axis", -1, x->shape.rank), last = last_axis(x), word_bits = dtype_info(type)->bits;
    Dim groups = dim_ceil_divi(x->shape.dims[axis], packing.digits);
    x = in_groups(g, cast(g, move_axis(g, x, axis, last), TYPE_U64), groups, packing.digits);
    x = sum_last(g, multiply(g, x, packing.place_values));
    x = regroup_bits(g, x, packing.bits, word_bits, dim_ceil_divi(dim_muli(groups, packing.bits), word_bits));
    return move_axis(g, cast(g, x, type), last, axis);
}

static Value *lower_unpack(Graph *g, Node *n) {
    Value *x = input(n, 0);
    DigitCode packing = read_packing(g, n);
    int axis = attr_axis(n, "axis", -1, x->shape.rank), last = last_axis(x), word_bits = dtype_info(x->type)->bits;
    Dim count = read_size(g, input(n, 1), 0), groups = dim_ceil_divi(count, packing.digits);
    require_same(g, x->shape.dims[axis], dim_ceil_divi(dim_muli(groups, packing.bits), word_bits),
                 "the numbers of words given and needed");
    x = insert_axis(g, regroup_bits(g, move_axis(g, x, axis, last), word_bits, packing.bits, groups), last + 1);
    x = binary(g, SCALAR_REM, divide(g, x, packing.place_values), like(g, x, packing.radix));
    x = span(g, merge_axes(g, cast(g, x, TYPE_U8), last, last + 2), last, dim(g, 0), count);
    return move_axis(g, x, last, axis);
}

// A GGUF block of 32 numbers: a scale, then an addend and fifth bits if it has them, then the codes.
typedef struct BlockFormat {
    const char *name;
    int bytes, bits, zero;
    bool addend;
} BlockFormat;

static const BlockFormat block_formats[] = {
    {"gguf:q4_0", 18, 4, 8, false},  {"gguf:q4_1", 20, 4, 0, true},    {"gguf:q5_0", 22, 5, 16, false},
    {"gguf:q5_1", 24, 5, 0, true},   {"gguf:q8_0", 34, 8, 0, false},   {"gguf:q8_1", 36, 8, 0, false},
    {"gguf:mxfp4", 17, 4, 0, false}, {"gguf:iq4_nl", 18, 4, 0, false},
};
enum { FORMAT_MXFP4 = 6, FORMAT_IQ4_NL = 7 };

static Value *block_bytes(Graph *g, Value *blocks, int first, int count) {
    return span(g, blocks, 1, dim(g, first), dim(g, count));
}

static Value *half_at(Graph *g, Value *blocks, int first) {
    Value *bits = regroup_bits(g, block_bytes(g, blocks, first, 2), 8, 16, dim(g, 1));
    return cast(g, bitcast(g, cast(g, bits, TYPE_U16), TYPE_F16), TYPE_F32);
}

static Value *block_codes(Graph *g, Value *blocks, const BlockFormat *format) {
    if (format->bits == 8) return bitcast(g, block_bytes(g, blocks, format->bytes - 32, 32), TYPE_I8);
    Value *nibbles = split_words(g, block_bytes(g, blocks, format->bytes - 16, 16), 8, 4);
    Value *codes = merge_axes(g, move_axis(g, split_axis(g, nibbles, 1, dim(g, 16)), 2, 1), 1, 3); // low ones first
    if (format->bits == 4) return codes;
    return add(g, codes, times(g, split_words(g, block_bytes(g, blocks, format->bytes - 20, 4), 8, 1), 16));
}

static Value *look_up_codes(Graph *g, Value *codes, const int8_t *levels) {
    return cast(g, take(g, vector_constant(g, TYPE_I8, levels, 16), 0, cast(g, codes, TYPE_I32)), TYPE_F32);
}

static Value *decode_blocks(Graph *g, Value *blocks, const BlockFormat *format) {
    static const int8_t doubled_e2m1[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    static const int8_t nonlinear[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    Value *codes = block_codes(g, blocks, format);
    if (format == &block_formats[FORMAT_MXFP4]) {
        Value *scale = cast(g, bitcast(g, block_bytes(g, blocks, 0, 1), TYPE_F8E8M0), TYPE_F32);
        return multiply(g, times(g, look_up_codes(g, codes, doubled_e2m1), 0.5), scale);
    }
    codes = format == &block_formats[FORMAT_IQ4_NL] ? look_up_codes(g, codes, nonlinear) : cast(g, codes, TYPE_F32);
    Value *y = multiply(g, plus(g, codes, -format->zero), half_at(g, blocks, 0));
    return format->addend ? add(g, y, half_at(g, blocks, 2)) : y;
}

static Value *lower_dequantize_packed(Graph *g, Node *n) {
    const char *names[COUNT_OF(block_formats) + 1] = {0};
    for (int i = 0; i < COUNT_OF(block_formats); i++) names[i] = block_formats[i].name;
    Shape shape = sizes_shape(g, sizes_operand(n, 1, "shape"));
    DType type = attr_type(n, "output_dtype", TYPE_F32);
    if (dim_is(shape_count(g->dims, &shape), 0)) return filled(g, type, shape, 0);
    const BlockFormat *format = &block_formats[attr_choice(n, "format", names)];
    Value *blocks = reshape(g, input(n, 0), SHAPE(dim_divi(shape_count(g->dims, &shape), 32), dim(g, format->bytes)));
    return cast(g, reshape(g, decode_blocks(g, blocks, format), shape), type);
}

// `count` codes for each of `rows`, from bytes whose rows are padded.
static Value *unpack_rows(Graph *g, Value *bytes, Dim rows, Dim count, int bits) {
    Value *codes = split_words(g, split_axis(g, flatten(g, bytes), 0, rows), 8, bits);
    return span(g, codes, 1, dim(g, 0), count);
}

static Value *lower_matmul_n_bits(Graph *g, Node *n) {
    Value *a = input(n, 0), *zero = optional_input(n, 3);
    int bits = attr_count(n, "bits", 4), block = attr_count(n, "block_size", 0);
    if (bits != 2 && bits != 4 && bits != 8) graph_fail(g, "bits is %d, and must be 2, 4 or 8", bits);
    if (optional_input(n, 4)) graph_fail(g, "g_idx is not supported");
    Dim inner = dim(g, attr_count(n, "K", 0)), columns = dim(g, attr_count(n, "N", 0));
    Dim blocks = dim_ceil_divi(inner, block), own_block = dim_divi(dim_axis(1, inner), block);
    Value *w = unpack_rows(g, input(n, 1), columns, inner, bits);
    Value *scale = remap_axis(g, reshape(g, input(n, 2), SHAPE(columns, blocks)), 1, inner, own_block);
    if (zero && zero->type == TYPE_U8 && bits <= 4) {
        zero = cast(g, unpack_rows(g, zero, columns, blocks, bits), TYPE_U4);
        w = dequantize(g, cast(g, w, TYPE_U4), scale, remap_axis(g, zero, 1, inner, own_block));
    } else if (zero) {
        zero = zero->type == TYPE_U8 ? unpack_rows(g, zero, columns, blocks, bits)
                                     : reshape(g, zero, SHAPE(columns, blocks));
        zero = cast(g, remap_axis(g, zero, 1, inner, own_block), TYPE_F32);
        w = multiply(g, subtract(g, cast(g, w, TYPE_F32), zero), widen(g, scale));
    } else {
        w = dequantize(g, cast(g, plus(g, cast(g, w, TYPE_I32), -(1 << (bits - 1))), bits == 8 ? TYPE_I8 : TYPE_I4),
                       scale, NULL);
    }
    Value *y = matrix_product(g, a, move_axis(g, cast(g, w, a->type), 0, 1));
    return add_optional(g, cast(g, y, a->type), optional_input(n, 5));
}

// Picks rows of a table that has one for each `every` of the data's.
static Value *pick_rows(Graph *g, Value *table, int axis, Value *positions, int every) {
    if (dim_is(table->shape.dims[axis], 1)) positions = multiply(g, positions, like(g, positions, 0));
    return take(g, table, axis, every > 1 ? divide(g, positions, like(g, positions, every)) : positions);
}

static Value *unpacked(Graph *g, Value *bytes, int bits, Dim count) {
    return bits == 8 ? bytes : span(g, split_words(g, bytes, 8, bits), last_axis(bytes), dim(g, 0), count);
}

// A position outside the table gives zeros.
static Value *lower_gather_block_quantized(Graph *g, Node *n) {
    Value *data = ranked_input(n, 0, 1, MAX_RANK), *ids = cast(g, input(n, 1), TYPE_I64), *zero = optional_input(n, 3);
    int rank = data->shape.rank, picked = attr_axis(n, "gather_axis", 0, rank),
        blocked = attr_axis(n, "quantize_axis", 1, rank);
    int bits = data->type == TYPE_U8 ? attr_count(n, "bits", 4) : 8;
    Value *scales = ranked_input(n, 2, rank, rank);
    if (bits != 2 && bits != 4 && bits != 8) graph_fail(g, "bits is %d, and must be 2, 4 or 8", bits);
    if (bits < 8 && picked == rank - 1) graph_fail(g, "it gathers along the axis that is packed");
    Dim width = dim_muli(last_size(data), 8 / bits), length = blocked == rank - 1 ? width : data->shape.dims[blocked];
    int block = attr_int(n, "block_size", 128) ? attr_count(n, "block_size", 128) : INT32_MAX;
    require_same(g, scales->shape.dims[blocked], dim_ceil_divi(length, block), "the numbers of scales and of blocks");
    ids = from_end(g, ids, data->shape.dims[picked]);
    Value *inside = within(g, ids, data->shape.dims[picked]), *parameters[] = {scales, zero};
    ids = or_zero(g, inside, ids);
    int axis = blocked > picked ? blocked + ids->shape.rank - 1 : blocked;
    for (int i = 0; i < 2 && parameters[i]; i++) {
        Value *x = pick_rows(g, parameters[i], picked, ids, blocked == picked ? block : 1);
        if (i) x = unpacked(g, x, bits, last_size(scales));
        parameters[i] = blocked == picked ? x : remap_axis(g, x, axis, length, dim_divi(dim_axis(axis, length), block));
    }
    if (!zero && data->type == TYPE_U8) parameters[1] = integer(g, TYPE_U8, 1 << (bits - 1));
    Value *y = dequantize(g, unpacked(g, take(g, data, picked, ids), bits, width), parameters[0], parameters[1]);
    for (int k = picked + 1; k < rank; k++) inside = insert_axis(g, inside, inside->shape.rank);
    return cast(g, or_zero(g, inside, y), scales->type);
}

const Operator packed_operators[] = {
    OPERATOR("Pack", lower_pack),
    OPERATOR("Unpack", lower_unpack),
    OPERATOR("DequantizePacked", lower_dequantize_packed,
             .note = "the formats q4_0, q4_1, q5_0, q5_1, q8_0, q8_1, iq4_nl and mxfp4"),
    OPERATOR(MICROSOFT "MatMulNBits", lower_matmul_n_bits, .note = "without g_idx"),
    OPERATOR(MICROSOFT "GatherBlockQuantized", lower_gather_block_quantized),
    {0},
};
