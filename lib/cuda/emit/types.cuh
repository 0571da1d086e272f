// The element types, and runs of elements packed in registers.
//
// An element type has `Stored`, its form in memory, `Value`, the class that arithmetic runs in, `decode` and `encode`.
#pragma once
#include "base/minifloat.h"

template <class S, class V, int BITS = 8 * sizeof(S)> struct Plain {
    using Stored = S;
    using Value = V;
    DEVICE Value decode(Stored x) { return x; }
    DEVICE Stored encode(Value x) {
        if constexpr (BITS < 8) return (Stored)(x << (8 - BITS)) >> (8 - BITS);
        return (Stored)x;
    }
};

template <class S, int EXPONENT, int MANTISSA, int BIAS, int KIND> struct Minifloat {
    using Stored = S;
    using Value = float;
    DEVICE float decode(Stored x) { return minifloat_decode(x, EXPONENT, MANTISSA, BIAS, KIND); }
    DEVICE Stored encode(float x) { return (Stored)minifloat_encode(x, EXPONENT, MANTISSA, BIAS, KIND); }
};

struct F16 : Minifloat<u16, FORMAT_F16> {
    DEVICE float decode(u16 x) { return f16_to_float(x); }
    DEVICE u16 encode(float x) { return (u16)pack_f16(x, 0); }
};

struct F8E4M3 : Minifloat<u8, FORMAT_F8E4M3> {
#if __CUDA_ARCH__ >= 890
    DEVICE float decode(u8 x) { return f16_to_float((u16)e4m3_to_f16(x)); }
#endif
};

struct F8E8M0 : Plain<u8, float> {
    DEVICE float decode(u8 x) { return exponent_decode(x); }
    DEVICE u8 encode(float x) { return (u8)exponent_encode(x); }
};

struct BOOL : Plain<u8, i32> {
    DEVICE i32 decode(u8 x) { return x != 0; }
    DEVICE u8 encode(i32 x) { return x != 0; }
};

using F32 = Plain<float, float>;
using F64 = Plain<double, double>;
using BF16 = Minifloat<u16, FORMAT_BF16>;
using F8E4M3FNUZ = Minifloat<u8, FORMAT_F8E4M3FNUZ>;
using F8E5M2 = Minifloat<u8, FORMAT_F8E5M2>;
using F8E5M2FNUZ = Minifloat<u8, FORMAT_F8E5M2FNUZ>;
using F4E2M1 = Minifloat<u8, FORMAT_F4E2M1>;
using I2 = Plain<i8, i32, 2>;
using U2 = Plain<u8, i32, 2>;
using I4 = Plain<i8, i32, 4>;
using U4 = Plain<u8, i32, 4>;
using I8 = Plain<i8, i32>;
using U8 = Plain<u8, i32>;
using I16 = Plain<i16, i32>;
using U16 = Plain<u16, i32>;
using I32 = Plain<i32, i32>;
using U32 = Plain<u32, i64>;
using I64 = Plain<i64, i64>;
using U64 = Plain<u64, u64>;

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;

template <class To, class From> DEVICE To bit_cast(From from) {
    union {
        From from;
        To to;
    } both = {from};
    return both.to;
}

template <int COUNT> struct alignas(4 * COUNT) Words { u32 at[COUNT]; };

// N elements as memory holds them. Indices must be known when compiling, so that the words stay in registers.
template <class Type, int N> struct Packed {
    using Stored = typename Type::Stored;
    static constexpr int SIZE = sizeof(Stored), BYTES = N * SIZE, WORDS = (BYTES + 3) / 4;
    u32 words[WORDS];

    METHOD Stored stored(int i) const {
        if constexpr (SIZE == 8)
            return bit_cast<Stored>((u64)words[2 * i + 1] << 32 | words[2 * i]);
        else if constexpr (SIZE == 4)
            return bit_cast<Stored>(words[i]);
        else
            return (Stored)(words[i * SIZE / 4] >> (i * SIZE % 4 * 8));
    }

    METHOD typename Type::Value operator[](int i) const { return Type::decode(stored(i)); }

    // The element's bits must still be 0.
    METHOD void put(int i, Stored x) {
        if constexpr (SIZE == 8)
            words[2 * i] = (u32)bit_cast<u64>(x), words[2 * i + 1] = bit_cast<u64>(x) >> 32;
        else if constexpr (SIZE == 4)
            words[i] = bit_cast<u32>(x);
        else
            words[i * SIZE / 4] |= ((u32)x & ((1 << 8 * SIZE) - 1)) << (i * SIZE % 4 * 8);
    }

    // Both move the first `count` elements, in pieces of PIECE bytes: a power of two from SIZE to 16 that divides the
    // address and `count` elements' bytes.
    template <int PIECE = (BYTES < 16 ? BYTES : 16)> DEVICE Packed load(const Stored *from, int count = N) {
        Packed run = {};
        UNROLL for (int at = 0; at < BYTES; at += PIECE) {
            const char *piece = (const char *)from + at;
            if (at >= count * SIZE) continue;
            if constexpr (PIECE == 1)
                run.words[at / 4] |= (u32) * (const u8 *)piece << (at % 4 * 8);
            else if constexpr (PIECE == 2)
                run.words[at / 4] |= (u32) * (const u16 *)piece << (at % 4 * 8);
            else {
                const Words<PIECE / 4> loaded = *(const Words<PIECE / 4> *)piece;
                UNROLL for (int k = 0; k < PIECE / 4; k++) run.words[at / 4 + k] = loaded.at[k];
            }
        }
        return run;
    }

    template <int PIECE = (BYTES < 16 ? BYTES : 16)> METHOD void store(Stored *to, int count = N) const {
        UNROLL for (int at = 0; at < BYTES; at += PIECE) {
            char *piece = (char *)to + at;
            if (at >= count * SIZE) continue;
            if constexpr (PIECE == 1)
                *(u8 *)piece = (u8)(words[at / 4] >> (at % 4 * 8));
            else if constexpr (PIECE == 2)
                *(u16 *)piece = (u16)(words[at / 4] >> (at % 4 * 8));
            else {
                Words<PIECE / 4> gathered;
                UNROLL for (int k = 0; k < PIECE / 4; k++) gathered.at[k] = words[at / 4 + k];
                *(Words<PIECE / 4> *)piece = gathered;
            }
        }
    }
};
