// The arithmetic, comparisons, conversions and bit operations of PTX that the kernels use.
#include "base/minifloat.h"
#include "emulator.h"

#include <math.h>

enum { SUB, FMA, LEAST, MOST, EX2, RCP, SQRT, TANH };

static uint64_t low_bits(uint64_t value, uint64_t bits) { return bits >= 64 ? value : value % (1ULL << bits); }
static bool is_real(Type type) { return type.kind >= KIND_FLOAT; }

int64_t decode_integer(Type type, uint64_t bits) {
    int spare = 64 - type.bits;
    return type.kind == KIND_SIGNED ? (int64_t)(bits << spare) >> spare : (int64_t)low_bits(bits, type.bits);
}

double decode_real(Type type, uint64_t bits) {
    if (!is_real(type)) return (double)decode_integer(type, bits);
    unsigned code = low_bits(bits, type.bits);
    if (type.kind == KIND_E4M3) return minifloat_decode(code, FORMAT_F8E4M3);
    if (type.kind == KIND_E5M2) return minifloat_decode(code, FORMAT_F8E5M2);
    if (type.kind == KIND_BFLOAT) return minifloat_decode(code, FORMAT_BF16);
    if (type.bits < 64) return type.bits == 16 ? minifloat_decode(code, FORMAT_F16) : float_from_bits(code);
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

uint64_t encode_real(Type type, double real) {
    if (type.kind == KIND_E4M3) return minifloat_encode((float)real, FORMAT_F8E4M3);
    if (type.kind == KIND_E5M2) return minifloat_encode((float)real, FORMAT_F8E5M2);
    if (type.kind == KIND_BFLOAT) return minifloat_encode((float)real, FORMAT_BF16);
    if (type.bits < 64) return type.bits == 16 ? minifloat_encode((float)real, FORMAT_F16) : float_to_bits((float)real);
    return packed_word((const char *)&real, sizeof real);
}

static uint64_t encode_clamped(const Call *call, Type type, double real) {
    if (has(call, "relu") && real < 0) real = 0;
    if (has(call, "sat")) real = fmin(fmax(real, 0), 1);
    if (has(call, "satfinite") && !isnan(real)) {
        double largest = type.kind == KIND_E4M3    ? 448
                         : type.kind == KIND_E5M2  ? 57344
                         : type.kind == KIND_FLOAT ? 65504
                                                   : 0x1.fep127;
        real = fmin(fmax(real, -largest), largest);
    }
    return encode_real(type, real);
}

static uint64_t saturated(Type type, long double value) {
    long double span = ldexpl(1, type.bits - (type.kind == KIND_SIGNED)), lowest = type.kind == KIND_SIGNED ? -span : 0;
    value = isnan(value) ? 0 : value < lowest ? lowest : value > span - 1 ? span - 1 : value;
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

static double real_result(const Call *call, double a, double b, double c) {
    switch (call->statement->variant) {
    case SUB: return a - b;
    case FMA: return a * b + c;
    case LEAST: return has(call, "NaN") && isunordered(a, b) ? NAN : fmin(a, b);
    case MOST: return has(call, "NaN") && isunordered(a, b) ? NAN : fmax(a, b);
    case EX2: return exp2(a);
    case RCP: return 1 / a;
    case SQRT: return sqrt(a);
    default: return tanh(a);
    }
}

static void compute(Call *call) {
    Type type = type_of(call, 0);
    if (!is_real(type)) fail("only floats are emulated");
    uint64_t a = get(call, 1, 0), b = argument_count(call) > 2 ? get(call, 2, 0) : 0, result = 0;
    uint64_t c = argument_count(call) > 3 ? get(call, 3, 0) : 0;
    for (int shift = 0; shift < type.count * type.bits; shift += type.bits) {
        double real = real_result(call, decode_real(type, a >> shift), decode_real(type, b >> shift),
                                  decode_real(type, c >> shift));
        result |= encode_clamped(call, type, real) << shift;
    }
    put(call, 0, 0, result);
}

static uint64_t convert_one(const Call *call, Type to, Type from, uint64_t bits) {
    if (!is_real(to) && !is_real(from))
        return has(call, "sat") ? saturated(to, decode_integer(from, bits)) : (uint64_t)decode_integer(from, bits);
    double real = decode_real(from, bits);
    real = has(call, "rni")   ? rint(real)
           : has(call, "rzi") ? trunc(real)
           : has(call, "rmi") ? floor(real)
           : has(call, "rpi") ? ceil(real)
                              : real;
    return is_real(to) ? encode_clamped(call, to, real) : saturated(to, real);
}

static void convert(Call *call) {
    Type to = type_of(call, 0), from = type_of(call, 1);
    uint64_t first = get(call, 1, 0), low = argument_count(call) > 2 ? get(call, 2, 0) : first;
    uint64_t result = convert_one(call, to, from, low);
    if (to.count == 2) result |= convert_one(call, to, from, from.count == 2 ? first >> from.bits : first) << to.bits;
    put(call, 0, 0, result);
}

static void convert_and_pack(Call *call) {
    Type to = type_of(call, 0);
    uint64_t result = argument_count(call) > 3 ? get(call, 3, 0) : 0;
    for (int i = 1; i <= 2; i++)
        result = result << to.bits | low_bits(saturated(to, (int32_t)get(call, i, 0)), to.bits);
    put(call, 0, 0, (uint32_t)result);
}

static void move(Call *call) {
    int sources = element_count(call, 1), targets = element_count(call, 0), bits = type_of(call, 0).bits;
    uint64_t value = 0;
    for (int i = 0; i < sources; i++) value |= low_bits(get(call, 1, i), bits / sources) << i * bits / sources;
    for (int i = 0; i < targets; i++) put(call, 0, i, low_bits(value >> i * bits / targets, bits / targets));
}

static void compare(Call *call) {
    double a = decode_real(last_type(call), get(call, 1, 0)), b = decode_real(last_type(call), get(call, 2, 0));
    bool less = has(call, "lt") || has(call, "le") || has(call, "ne"),
         more = has(call, "gt") || has(call, "ge") || has(call, "ne");
    bool equal = has(call, "eq") || has(call, "le") || has(call, "ge");
    if (!(less || more || equal) || argument_count(call) > 3) fail("this comparison is not emulated");
    put(call, 0, 0, (less && a < b) || (more && a > b) || (equal && a == b));
}

static void select_one(Call *call) { put(call, 0, 0, get(call, get(call, 3, 0) ? 1 : 2, 0)); }

static void permute_bytes(Call *call) {
    uint64_t bytes = (uint32_t)get(call, 1, 0) | get(call, 2, 0) << 32, result = 0;
    for (int i = 0; i < 4; i++) {
        unsigned choice = get(call, 3, 0) >> 4 * i, byte = bytes >> 8 * (choice & 7) & 255;
        result |= (choice & 8 ? byte / 128 * 255 : byte) << 8 * i;
    }
    put(call, 0, 0, result);
}

static void add_dot_product(Call *call) {
    Type left = type_of(call, 0), right = type_of(call, 1);
    left.bits = right.bits = 8;
    uint64_t a = get(call, 1, 0), b = get(call, 2, 0), sum = get(call, 3, 0);
    for (int shift = 0; shift < 32; shift += 8)
        sum += decode_integer(left, a >> shift) * decode_integer(right, b >> shift);
    put(call, 0, 0, (uint32_t)sum);
}

static void look_up_bits(Call *call) {
    uint64_t a = get(call, 1, 0), b = get(call, 2, 0), c = get(call, 3, 0), table = get(call, 4, 0);
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    put(call, 0, 0, result);
}

const Opcode arithmetic_opcodes[] = {
    {"fma", compute, FMA},
    {"sub", compute, SUB},
    {"min", compute, LEAST},
    {"max", compute, MOST},
    {"ex2", compute, EX2},
    {"rcp", compute, RCP},
    {"sqrt", compute, SQRT},
    {"tanh", compute, TANH},
    {"cvt.pack", convert_and_pack, 0},
    {"cvt", convert, 0},
    {"mov", move, 0},
    {"setp", compare, 0},
    {"selp", select_one, 0},
    {"prmt", permute_bytes, 0},
    {"dp4a", add_dot_product, 0},
    {"lop3", look_up_bits, 0},
    {0},
};
