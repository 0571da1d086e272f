// The wgmma instruction for every width and type, which inline PTX can spell only through macros.
//
// The source defines WGMMA_WIDTHS, SUM_NAMES_n and SUM_LIST_n for the widths that it uses: see wgmma_widths.c.
#pragma once
#include "descriptor.cuh"
#include "element.cuh"
#include "hopper.cuh"

// clang-format off
#define WGMMA_SHARED(n, add_at, b_at, a_at, a1_at, a2_at, a3_at, types, constraint, scales, transposes) \
    if constexpr (N == n) \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #add_at ", 0; wgmma.mma_async.sync.aligned.m64n" #n types \
                     " {" SUM_NAMES_##n "}, %" #a_at ", %" #b_at ", p" scales transposes "; }" \
                     : SUM_LIST_##n(constraint) : "r"((int)add), "l"(b), "l"(a));

#define WGMMA_REGISTERS(n, add_at, b_at, a_at, a1_at, a2_at, a3_at, types, constraint, scales, transposes) \
    if constexpr (N == n) \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #add_at ", 0; wgmma.mma_async.sync.aligned.m64n" #n types \
                     " {" SUM_NAMES_##n "}, {%" #a_at ", %" #a1_at ", %" #a2_at ", %" #a3_at "}, %" #b_at ", p" \
                     scales transposes "; }" \
                     : SUM_LIST_##n(constraint) : "r"((int)add), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));

#define WGMMA_SPARSE(n, add_at, b_at, a_at, places_at, a2_at, a3_at, types, constraint, scales, transposes) \
    if constexpr (N == n) \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #add_at ", 0; wgmma.mma_async.sp.sync.aligned.m64n" #n types \
                     " {" SUM_NAMES_##n "}, %" #a_at ", %" #b_at ", %" #places_at ", 0, p" scales transposes "; }" \
                     : SUM_LIST_##n(constraint) : "r"((int)add), "l"(b), "l"(a), "r"(places));

// `plain_a` says that A is not transposed, which only the form with A in shared memory spells out.
// `k8` and `k16` name the length of the sum, for types of so many bits.
#define WGMMA_TYPES(FORM, plain_a, k8, k16) \
    if constexpr (A == Element::S8 && B == Element::S8) { WGMMA_WIDTHS(FORM, k8 ".s32.s8.s8", "+r", "", "") } \
    if constexpr (A == Element::S8 && B == Element::U8) { WGMMA_WIDTHS(FORM, k8 ".s32.s8.u8", "+r", "", "") } \
    if constexpr (A == Element::U8 && B == Element::S8) { WGMMA_WIDTHS(FORM, k8 ".s32.u8.s8", "+r", "", "") } \
    if constexpr (A == Element::U8 && B == Element::U8) { WGMMA_WIDTHS(FORM, k8 ".s32.u8.u8", "+r", "", "") } \
    if constexpr (A == Element::E4M3) { WGMMA_WIDTHS(FORM, k8 ".f32.e4m3.e4m3", "+f", ", 1, 1", "") } \
    if constexpr (A == Element::E5M2) { WGMMA_WIDTHS(FORM, k8 ".f32.e5m2.e5m2", "+f", ", 1, 1", "") } \
    if constexpr (A == Element::F16 && !TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, k16 ".f32.f16.f16", "+f", ", 1, 1", plain_a ", 0") } \
    if constexpr (A == Element::F16 && TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, k16 ".f32.f16.f16", "+f", ", 1, 1", plain_a ", 1") } \
    if constexpr (A == Element::BF16 && !TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, k16 ".f32.bf16.bf16", "+f", ", 1, 1", plain_a ", 0") } \
    if constexpr (A == Element::BF16 && TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, k16 ".f32.bf16.bf16", "+f", ", 1, 1", plain_a ", 1") }

#define WGMMA_IS_WIDTH(n, ...) N == n ||
// clang-format on

// Starts d[64][N] = (add ? d : 0) + a[64][32 bytes] . b[N][32 bytes] across a warpgroup, with N = 2 COUNT. `a` and `b`
// are descriptors. Warp w has rows 16 w to 16 w + 15, and d[4 j] to d[4 j + 3] are as mma's d for columns from 8 j.
// A kernel with several sets of sums must initialize them, even those that are not added to. Undefined sums hold their
// registers all around a loop, and two sets of them share registers in the PTX, of which ptxas 13.0 can read the
// second's values for the first's. TRANSPOSE_B, for 16-bit types, takes a B whose N axis is the adjacent one.
template <Element A, Element B, bool TRANSPOSE_B = false, class Sum, int COUNT>
DEVICE void wgmma(Sum (&d)[COUNT], u64 a, u64 b, bool add) {
    constexpr int N = 2 * COUNT;
    static_assert(WGMMA_WIDTHS(WGMMA_IS_WIDTH, 0) false, "no wgmma of this width is spelled out");
    WGMMA_TYPES(WGMMA_SHARED, ", 0", "k32", "k16")
}

// The same with A in registers, laid out as mma's a. They must not change until the product has been waited for.
template <Element A, Element B, bool TRANSPOSE_B = false, class Sum, int COUNT>
DEVICE void wgmma(Sum (&d)[COUNT], const u32 (&a)[4], u64 b, bool add) {
    constexpr int N = 2 * COUNT;
    static_assert(WGMMA_WIDTHS(WGMMA_IS_WIDTH, 0) false, "no wgmma of this width is spelled out");
    WGMMA_TYPES(WGMMA_REGISTERS, "", "k32", "k16")
}

// The same over 64 bytes, with `a` and its `places` as for sparse_mma.
template <Element A, Element B, class Sum, int COUNT>
DEVICE void wgmma_sparse(Sum (&d)[COUNT], u64 a, u32 places, u64 b, bool add) {
    constexpr int N = 2 * COUNT;
    constexpr bool TRANSPOSE_B = false;
    static_assert(WGMMA_WIDTHS(WGMMA_IS_WIDTH, 0) false, "no wgmma of this width is spelled out");
    WGMMA_TYPES(WGMMA_SPARSE, ", 0", "k64", "k32")
}

// Comes before the first wgmma, and after other instructions have touched its registers.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING committed groups are unfinished.
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
