// PTX's arithmetic, comparisons, conversions and bit operations.
#include "base/minifloat.h"
#include "emulator.h"

#include <math.h>

// clang-format off
enum { ADD, SUB, MUL, MAD, DIV, NEG, ABS, LEAST, MOST, EX2, LG2, RCP, SQRT, RSQRT, TANH, SIN, COS,
       AND, OR, XOR, NOT, SHL, SHR, BFE, BFI };
// clang-format on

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
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case MAD: return fma(a, b, c);
    case DIV: return a / b;
    case NEG: return -a;
    case ABS: return fabs(a);
    case LEAST: return has(call, "NaN") && isunordered(a, b) ? NAN : fmin(a, b);
    case MOST: return has(call, "NaN") && isunordered(a, b) ? NAN : fmax(a, b);
    case EX2: return exp2(a);
    case LG2: return log2(a);
    case RCP: return 1 / a;
    case SQRT: return sqrt(a);
    case RSQRT: return 1 / sqrt(a);
    case TANH: return tanh(a);
    case SIN: return sin(a);
    case COS: return cos(a);
    default: fail("not defined for floats");
    }
}

static uint64_t integer_result(const Call *call, Type type, const uint64_t *raw) {
    __int128 a = decode_integer(type, raw[0]), b = decode_integer(type, raw[1]);
    uint64_t product = a * b >> (has(call, "hi") ? type.bits : 0), count = MIN(raw[1] % (1ULL << 32), 64);
    switch (call->statement->variant) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return product;
    case MAD: return product + raw[2];
    case NEG: return -a;
    case ABS: return a < 0 ? -a : a;
    case LEAST: return has(call, "relu") ? MAX(MIN(a, b), 0) : MIN(a, b);
    case MOST: return has(call, "relu") ? MAX(MAX(a, b), 0) : MAX(a, b);
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return ~a;
    case SHL: return (unsigned __int128)a << count;
    case SHR: return a >> count;
    case BFE: return decode_integer((Type){type.kind, (int)raw[2], 1}, a >> count);
    case BFI: return b ^ ((b ^ raw[0] << raw[2]) & low_bits(~0ULL, raw[3]) << raw[2]);
    default: fail("not defined for integers");
    }
}

static void compute(Call *call) {
    Type type = type_of(call, 0);
    uint64_t raw[4] = {0}, result = 0;
    for (int i = 1; i < argument_count(call); i++) raw[i - 1] = get(call, i, 0);
    for (int part = 0; part < type.count; part++) {
        uint64_t bits = is_real(type)
                            ? encode_clamped(call, type,
                                             real_result(call, decode_real(type, raw[0]), decode_real(type, raw[1]),
                                                         decode_real(type, raw[2])))
                            : integer_result(call, type, raw);
        result |= low_bits(bits, has(call, "wide") ? 2 * type.bits : type.bits) << part * type.bits;
        for (int i = 0; type.count > 1 && i < COUNT_OF(raw); i++) raw[i] >>= type.bits;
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

static void look_up_bits(Call *call) {
    uint64_t a = get(call, 1, 0), b = get(call, 2, 0), c = get(call, 3, 0), table = get(call, 4, 0);
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    put(call, 0, 0, result);
}

static void dot_bytes(Call *call) {
    Type left = {type_of(call, 0).kind, 8, 1}, right = {type_of(call, 1).kind, 8, 1};
    uint64_t a = get(call, 1, 0), b = get(call, 2, 0);
    uint32_t sum = get(call, 3, 0);
    for (int i = 0; i < 4; i++) sum += decode_integer(left, a >> 8 * i) * decode_integer(right, b >> 8 * i);
    put(call, 0, 0, sum);
}

const Opcode arithmetic_opcodes[] = {
    {"add", compute, ADD},
    {"sub", compute, SUB},
    {"mul", compute, MUL},
    {"mad", compute, MAD},
    {"fma", compute, MAD},
    {"div", compute, DIV},
    {"neg", compute, NEG},
    {"abs", compute, ABS},
    {"min", compute, LEAST},
    {"max", compute, MOST},
    {"ex2", compute, EX2},
    {"lg2", compute, LG2},
    {"rcp", compute, RCP},
    {"sqrt", compute, SQRT},
    {"rsqrt", compute, RSQRT},
    {"tanh", compute, TANH},
    {"sin", compute, SIN},
    {"cos", compute, COS},
    {"and", compute, AND},
    {"or", compute, OR},
    {"xor", compute, XOR},
    {"not", compute, NOT},
    {"shl", compute, SHL},
    {"shr", compute, SHR},
    {"bfe", compute, BFE},
    {"bfi", compute, BFI},
    {"cvt.pack", convert_and_pack, 0},
    {"cvt", convert, 0},
    {"mov", move, 0},
    {"setp", compare, 0},
    {"selp", select_one, 0},
    {"prmt", permute_bytes, 0},
    {"lop3", look_up_bits, 0},
    {"dp4a", dot_bytes, 0},
    {0},
};
