// Conversions between the element types, and the fast forms of the transcendental functions.
#pragma once

template <class T> constexpr bool IS_REAL = SAME<T, float> || SAME<T, double>;

// Rounds or wraps a value to its type.
template <class Type> DEVICE typename Type::Value narrow(typename Type::Value x) {
    return Type::decode(Type::encode(x));
}

// Rounds toward zero and clamps, with NaN as 0.
template <class Integer, class Real> DEVICE Integer truncate_to(Real x) {
    constexpr Integer highest = SAME<Integer, u64> ? ~0ull : (1ull << (8 * sizeof(Integer) - 1)) - 1, lowest = ~highest;
    constexpr Real beyond = (Real)(highest / 2 + 1) * 2;
    if constexpr (SAME<Integer, i32> && SAME<Real, float>) return __float2int_rz(x);
    return x != x ? 0 : x >= beyond ? highest : x <= (Real)lowest ? lowest : (Integer)x;
}

template <class Type, class From> DEVICE typename Type::Value convert(From x) {
    using Value = typename Type::Value;
    if constexpr (SAME<Type, BOOL>)
        return x != 0;
    else if constexpr (SAME<Type, F16> || SAME<Type, BF16>)
        return (float)x; // rounded only when stored
    else if constexpr (IS_REAL<From> && !IS_REAL<Value>)
        return narrow<Type>(truncate_to<Value>(x));
    else
        return narrow<Type>((Value)x);
}

template <class Real> DEVICE Real clamp_or_nan(Real x, Real low, Real high) {
    return x < low ? low : x > high ? high : x;
}

// The nearest whole number, or E4M3 number, within bounds that are such; `low` for NaN. The last bit of `large` is
// worth one step, so a sum with it rounds.
template <bool IS_E4M3> DEVICE float round_within(float x, float low, float high) {
    x = fminf(fmaxf(x, low), high);
    const float power = float_from_bits(bit_cast<u32>(fmaxf(fabsf(x), 0x1p-6f)) & 0x7f800000);
    const float large = IS_E4M3 ? power * 0x1.8p20f : 0x1.8p23f;
    return (x + large) - large;
}

template <class Type, int BITS, class Real> DEVICE typename Type::Value saturate_integer(Real x) {
    using Value = typename Type::Value;
    constexpr bool is_signed = (typename Type::Stored)(-1) < 0;
    constexpr Value highest = (Value)(~0ull >> (64 - BITS + is_signed)), lowest = is_signed ? ~highest : 0;
    if constexpr (SAME<Real, float> && SAME<Value, i32>)
        return lesser(greater(__float2int_rn(x), lowest), highest);
    else
        return lesser(greater(truncate_to<Value>(rint(x)), lowest), highest);
}

// A byte placed under the exponent of 2^23 is a float, which spares the slow conversion unit.
template <class Type, int N> DEVICE float byte_to_float(const Packed<Type, N> &run, int i) {
    constexpr bool is_signed = SAME<Type, I8>;
    const u32 word = run.words[i / 4] ^ (is_signed ? 0x80808080 : 0);
    return float_from_bits(__byte_perm(word, 0x4b000000, 0x7650 + i % 4)) - (is_signed ? 8388736.f : 8388608.f);
}

DEVICE float fast_exp(float x) { return approximate_exp2(x * 1.44269504f); }
DEVICE float fast_sigmoid(float x) { return approximate_reciprocal(1 + approximate_exp2(x * -1.44269504f)); }

// These two are given half of their input.
DEVICE float fast_silu(float half) { return fmaf(half, approximate_tanh(half), half); }

// The tanh form, with coefficients fitted to the error function's: they differ by less than 3e-4.
DEVICE float fast_gelu(float half) {
    return fmaf(half, approximate_tanh(half * fmaf(half * half, 8 * 0.03470089f, 2 * 0.80015708f)), half);
}
