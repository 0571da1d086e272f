// Loading, packing and storing a run of adjacent elements, for generated code.
#pragma once

// How many of a run's columns exist.
template <int WIDTH, class A, class B> DEVICE int run_count(A column, B columns) {
    return columns - column < WIDTH ? (int)(columns - column) : WIDTH;
}

// A whole run moves in pieces of PIECE bytes, and one that is cut short in pieces of TAIL.
template <int PIECE, int TAIL, class Type, int N>
DEVICE void load_run(Packed<Type, N> &run, const typename Type::Stored *from, int count) {
    if (PIECE == TAIL || count < N)
        run = Packed<Type, N>::template load<TAIL>(from, count);
    else
        run = Packed<Type, N>::template load<PIECE>(from);
}

// Stands for a store's condition where it has none. A store with one is to global memory.
struct Always {
    METHOD operator bool() const { return true; }
};

template <int PIECE, class Type, int N, class Live>
DEVICE void store_pieces(const Packed<Type, N> &run, typename Type::Stored *to, int count, Live live) {
    if constexpr (SAME<Live, Always>) {
        run.template store<PIECE>(to, count);
    } else {
        UNROLL for (int at = 0; at < run.BYTES; at += PIECE) {
            const u32 part = run.words[at / 4] >> (at % 4 * 8);
            store_words_if<PIECE>(live && at < count * run.SIZE, (char *)to + at,
                                  PIECE < 4 ? &part : run.words + at / 4);
        }
    }
}

template <int PIECE, int TAIL, class Type, int N, class Live = Always>
DEVICE void store_run(const Packed<Type, N> &run, typename Type::Stored *to, int count, Live live = {}) {
    if (PIECE == TAIL || count < N)
        store_pieces<TAIL>(run, to, count, live);
    else
        store_pieces<PIECE>(run, to, N, live);
}

// The same for the PART elements from `at`, which fill whole words.
template <int PART, int PIECE, int TAIL, class Type, int N>
DEVICE void load_part(Packed<Type, N> &run, int at, const typename Type::Stored *from, int count) {
    Packed<Type, PART> part;
    load_run<PIECE, TAIL>(part, from, count - at);
    LANES(part.WORDS) run.words[at * part.SIZE / 4 + i] = part.words[i];
}

template <int PART, int PIECE, int TAIL, class Type, int N, class Live = Always>
DEVICE void store_part(const Packed<Type, N> &run, int at, typename Type::Stored *to, int count, Live live = {}) {
    Packed<Type, PART> part;
    LANES(part.WORDS) part.words[i] = run.words[at * part.SIZE / 4 + i];
    store_run<PIECE, TAIL>(part, to, count - at, live);
}

template <class T, int N> DEVICE T or_zero(const T (&x)[N], int i) { return i < N ? x[i % N] : 0; }

template <class Type, class Value, int N> DEVICE Packed<Type, N> pack(const Value (&x)[N]) {
    Packed<Type, N> run = {};
    if constexpr (SAME<Type, F16>) {
        LANES(run.WORDS) run.words[i] = pack_f16(x[2 * i], or_zero(x, 2 * i + 1));
#if __CUDA_ARCH__ >= 800
    } else if constexpr (SAME<Type, BF16>) {
        LANES(run.WORDS) run.words[i] = pack_bf16(x[2 * i], or_zero(x, 2 * i + 1));
#endif
    } else if constexpr ((SAME<Type, I8> || SAME<Type, U8>)&&N >= 4) {
        LANES(run.WORDS)
        run.words[i] = __byte_perm(__byte_perm(x[4 * i], x[4 * i + 1], 0x40),
                                   __byte_perm(x[4 * i + 2], x[4 * i + 3], 0x40), 0x5410);
    } else {
        LANES(N) run.put(i, Type::encode(x[i]));
    }
    return run;
}

// Puts two more elements under those of `rest`. A rounding and a clamp of each are one instruction for the pair.
template <class Type, bool RECTIFY> DEVICE u32 push_pair(float low, float high, u32 rest) {
    if constexpr (SAME<Type, U8>)
        return pack_u8(__float2int_rn(low), __float2int_rn(high), rest);
    else if constexpr (SAME<Type, I8> && RECTIFY)
        return push_pair<I8, false>(fmaxf(low, 0), fmaxf(high, 0), rest);
    else if constexpr (SAME<Type, I8>)
        return pack_i8(__float2int_rn(low), __float2int_rn(high), rest);
#if __CUDA_ARCH__ >= 890
    else
        return rest << 16 | pack_e4m3(low, high);
#endif
}

// Rounds and clamps to I8, U8 or F8E4M3.
template <class Type, bool RECTIFY = false, int N> DEVICE Packed<Type, N> pack_saturated(const float (&x)[N]) {
    Packed<Type, N> run;
    LANES(run.WORDS) {
        const u32 upper = N > 2 ? push_pair<Type, RECTIFY>(or_zero(x, 4 * i + 2), or_zero(x, 4 * i + 3), 0) : 0;
        run.words[i] = push_pair<Type, RECTIFY>(x[4 * i], or_zero(x, 4 * i + 1), upper);
    }
    return run;
}

// The same, or the rounding to F16, of the maximum with zero.
template <class Type, int N> DEVICE Packed<Type, N> pack_rectified(const float (&x)[N]) {
    if constexpr (SAME<Type, F16>) {
        Packed<Type, N> run;
        LANES(run.WORDS) run.words[i] = pack_f16_relu(x[2 * i], or_zero(x, 2 * i + 1));
        return run;
    } else {
        return pack_saturated<Type, true>(x);
    }
}

// The running maxima of a run of bytes, two to an instruction: in a 16-bit maximum the high byte decides.
template <class Type, int N> struct ByteMaxima {
    static constexpr bool SIGNED = SAME<Type, I8>;
    Packed<Type, N> even, odd;

    METHOD ByteMaxima() { LANES(N / 4) even.words[i] = odd.words[i] = SIGNED ? 0x80008000 : 0; }
    DEVICE u32 larger(u32 a, u32 b) { return SIGNED ? __vmaxs2(a, b) : __vmaxu2(a, b); }

    METHOD void add(const Packed<Type, N> &run) {
        LANES(N / 4) even.words[i] = larger(even.words[i], run.words[i] << 8);
        LANES(N / 4) odd.words[i] = larger(odd.words[i], run.words[i]);
    }

    METHOD void finish(i32 (&maxima)[N]) const { LANES(N) maxima[i] = i % 2 ? odd[i] : even[i | 1]; }
};

DEVICE bool is_finite(float x) { return fabsf(x) < float_from_bits(0x7f800000); }

// A body's part of emit/gaps.h. With MARKED, a weight of -0 is no tap.
// NVRTC 13.0 crashes when it can see that a bound on a quotient of the counter guards the load.
#define TRUE_SUM(COLUMNS, TAPS, MARKED)                                                                                \
    static constexpr bool HAS_GAPS = true;                                                                             \
    DEVICE float true_sum(const Parameters &p, RowIndex row, ColumnIndex column) {                                     \
        float sum = 0;                                                                                                 \
        _Pragma("unroll 1") for (int k = 0; column < COLUMNS && k < TAPS && sum == sum; k++) {                         \
            const float weight = tap_weight(p, row, k, column)[0];                                                     \
            if (!MARKED || bit_cast<u32>(weight) != 0x80000000)                                                        \
                sum += weight * tap_input(p, row, opaque(k), column)[0];                                               \
        }                                                                                                              \
        return sum;                                                                                                    \
    }

// All the stages of a generated body, one after the other.
template <class Body, class P, class Row, class Column>
DEVICE void finish_run(const P &p, Row row, Column column, const typename Body::Anchor *sums) {
    typename Body::Anchor mended[Body::WIDTH];
    if constexpr (Body::HAS_GAPS) {
        u32 spoilt = 0;
        LANES(Body::WIDTH) {
            mended[i] = sums[i];
            spoilt |= !is_finite(sums[i]) << i;
        }
        _Pragma("unroll 1") for (; spoilt; spoilt &= spoilt - 1) {
            const int at = __ffs(spoilt) - 1;
            const float sum = Body::true_sum(p, row, column + at);
            LANES(Body::WIDTH) mended[i] = i == at ? sum : mended[i];
        }
        sums = mended;
    }
    const auto by_row = Body::row(p, row);
    const auto loads = Body::load(p, by_row, column);
    Body::store(p, by_row, column, Body::compute(p, by_row, Body::column(p, column), loads, column, sums));
}
