// Reads weights of 4 bits that have a scale, and perhaps a zero point, for each GROUP of a sum.
//
// Each column's nibbles lie together, in vectors of 32. Element 8 i + 2 w + h of a vector is nibble i + 4 h of its word
// w. Scales and zero points are floats, [column / 8][unit of 256 elements][column % 8][group].
#pragma once
#include "ampere.cuh"

constexpr int GROUPS = 256 / GROUP, BAND = 8 * GROUPS; // of one unit: in a column, and in eight

DEVICE i64 band_at(int first_column, int unit) { return ((i64)(first_column / 8) * UNITS + unit) * BAND; }

// A warp copies the factors of two bands of eight columns. Each of its halves names one.
DEVICE void fetch_factors(const Parameters &p, u32 to, int first_column, int unit) {
    const int at = threadIdx.x % 16 * 4, band = threadIdx.x / 16 % 2;
    const bool exists = first_column < COLUMNS;
    if (at >= BAND) return;
    const i64 from = exists ? band_at(first_column, unit) + at : 0;
    copy_async(to + 4 * (band * BAND + at), p.scales + from, exists * 16);
#if HAS_ZEROS
    copy_async(to + 4 * ((2 + band) * BAND + at), p.zeros + from, exists * 16);
#endif
}

// Those of column lane / 4 in each of the two bands.
struct Factors {
    float scales[2][GROUPS], zeros[2][GROUPS];

    METHOD Factors(const char *fetched) {
        static_assert(FACTOR_BYTES == 8 * BAND * (1 + HAS_ZEROS));
        const float *own = (const float *)fetched + threadIdx.x % 32 / 4 * GROUPS;
        LANES(2 * GROUPS) {
            scales[i / GROUPS][i % GROUPS] = own[i / GROUPS * BAND + i % GROUPS];
            zeros[i / GROUPS][i % GROUPS] = HAS_ZEROS ? own[(2 + i / GROUPS) * BAND + i % GROUPS] : ZERO;
        }
    }
};

// A word's nibbles less their zero point, as four pairs of LEFT. In FP16 a nibble in the mantissa of 1024 counts in
// ones, and the one above it, in that of 64, does too. In BF16 only the lowest does, in that of 128.
DEVICE void expand_nibbles(u32 (&pairs)[4], u32 word, float zero) {
    UNROLL for (int i = 0; i < 4; i++) {
        if constexpr (LEFT == Element::BF16) {
            pairs[i] = subtract_bf16_pairs(mask_and_merge(word >> 4 * i, 0x000f000f, 0x43004300),
                                           pack_bf16(128 + zero, 128 + zero));
        } else {
            const u32 halves =
                mask_and_merge(word >> i / 2 * 8, i % 2 ? 0x00f000f0 : 0x000f000f, i % 2 ? 0x54005400 : 0x64006400);
            const float base = (i % 2 ? 64 : 1024) + zero;
            pairs[i] = subtract_f16_pairs(halves, pack_f16(base, base));
        }
    }
}
