// The scalar operations in CUDA: exact ones from their shared definitions, and the fast forms of math.cuh.
#include "cuda/emit/emitter.h"

static const char *fast_function(Scalar op, bool approximate) {
    switch (op) {
    case SCALAR_MIN: return "min_or_nan";
    case SCALAR_MAX: return "max_or_nan";
    case SCALAR_EXP: return approximate ? "fast_exp" : NULL;
    case SCALAR_TANH: return approximate ? "approximate_tanh" : NULL;
    case SCALAR_SIGMOID: return approximate ? "fast_sigmoid" : NULL;
    default: return NULL;
    }
}

static const char *exact_function(Source *source, Scalar op, DType type) {
    const ScalarInfo *info = scalar_info(op);
    const char *value = source_class_name(type);
    bool is_new;
    const char *name = source_once(source, &is_new, info->name, "scalar %d %s", op, value);
    if (!is_new) return name;
    const char *parameters = info->arity == 1 ? "T a" : info->arity == 2 ? "T a, T b" : "i32 a, T b, T c";
    text_printf(&source->definitions, "template <class T = %s, class U = u%d> DEVICE %s scalar_%s(%s) { return %s; }\n",
                value, dtype_info(type)->class == CLASS_I32 ? 32 : 64, scalar_compares(op) ? "i32" : "T", name,
                parameters, dtype_is_float(type) ? info->real : info->integer);
    return name;
}

const char *scalar_call(Source *source, Scalar op, DType type, bool approximate, const char *const *operands) {
    Text text = {.arena = source->site->arena};
    const char *fast = dtype_info(type)->class == CLASS_F32 ? fast_function(op, approximate) : NULL;
    bool wraps =
        !dtype_is_float(type) && !scalar_compares(op) && op != SCALAR_WHERE && op != SCALAR_MIN && op != SCALAR_MAX;
    if (wraps) text_printf(&text, "narrow<%s>(", source_type_name(type));
    if (fast)
        text_printf(&text, "%s(", fast);
    else
        text_printf(&text, "scalar_%s<%s>(", exact_function(source, op, type), source_class_name(type));
    for (int k = 0; k < scalar_info(op)->arity; k++) text_printf(&text, "%s%s", k ? ", " : "", operands[k]);
    text_printf(&text, wraps ? "))" : ")");
    return text.chars;
}

const char *scalar_conversion(Source *source, Scalar op, DType from, DType to, const char *operand) {
    Arena *arena = source->site->arena;
    const DTypeInfo *info = dtype_info(to);
    const char *name = source_type_name(to);
    if (op == SCALAR_BITCAST)
        return arena_printf(arena, "%s::decode(bit_cast<%s::Stored>(%s::encode(%s)))", name, name,
                            source_type_name(from), operand);
    if (op == SCALAR_CAST || to == TYPE_BOOL) return arena_printf(arena, "convert<%s>(%s)", name, operand);
    if (!info->is_float) return arena_printf(arena, "saturate_integer<%s, %d>(%s)", name, info->bits, operand);
    if (to == TYPE_F64) {
        operand = arena_printf(arena, "(double)%s", operand);
        from = to;
    }
    const char *lowest = source_number(source, from, (Number){.real = info->lowest});
    const char *highest = source_number(source, from, (Number){.real = info->highest});
    return arena_printf(arena, "convert<%s>(clamp_or_nan(%s, %s, %s))", name, operand, lowest, highest);
}

void scalar_combiner(Source *source, const char *name, Scalar op, DType type) {
    bool replaces = op == SCALAR_CAST;
    const char *applied = replaces ? "b" : scalar_call(source, op, type, false, (const char *[]){"a", "b"});
    text_printf(&source->definitions,
                "struct %s {\n    using Value = %s;\n    DEVICE Value identity() { return %s; }\n"
                "    DEVICE Value apply(Value a, Value b) { return %s; }\n};\n",
                name, source_class_name(type), replaces ? "0" : source_number(source, type, scalar_identity(op, type)),
                applied);
}
