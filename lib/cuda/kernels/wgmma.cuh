// The wgmma instruction for every width and type, which inline PTX can spell only through macros.
#pragma once
#include "element.cuh"

// clang-format off
#define SUM_NAMES_8 "%0, %1, %2, %3"
#define SUM_NAMES_16 SUM_NAMES_8 ", %4, %5, %6, %7"
#define SUM_NAMES_32 SUM_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SUM_NAMES_48 SUM_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define SUM_NAMES_64 SUM_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SUM_NAMES_80 SUM_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define SUM_NAMES_96 SUM_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define SUM_NAMES_128 SUM_NAMES_96 \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUM_NAMES_160 SUM_NAMES_128 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define SUM_NAMES_192 SUM_NAMES_160 \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define SUM_NAMES_256 SUM_NAMES_192 \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define SUMS_4(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define SUMS_8(c, i) SUMS_4(c, i), SUMS_4(c, i + 4)
#define SUMS_16(c, i) SUMS_8(c, i), SUMS_8(c, i + 8)
#define SUMS_32(c, i) SUMS_16(c, i), SUMS_16(c, i + 16)
#define SUMS_64(c, i) SUMS_32(c, i), SUMS_32(c, i + 32)
#define SUM_LIST_8(c) SUMS_4(c, 0)
#define SUM_LIST_16(c) SUMS_8(c, 0)
#define SUM_LIST_32(c) SUMS_16(c, 0)
#define SUM_LIST_48(c) SUMS_16(c, 0), SUMS_8(c, 16)
#define SUM_LIST_64(c) SUMS_32(c, 0)
#define SUM_LIST_80(c) SUMS_32(c, 0), SUMS_8(c, 32)
#define SUM_LIST_96(c) SUMS_32(c, 0), SUMS_16(c, 32)
#define SUM_LIST_128(c) SUMS_64(c, 0)
#define SUM_LIST_160(c) SUMS_64(c, 0), SUMS_16(c, 64)
#define SUM_LIST_192(c) SUMS_64(c, 0), SUMS_32(c, 64)
#define SUM_LIST_256(c) SUMS_64(c, 0), SUMS_64(c, 64)

// Each width, then the numbers of the operands that follow its sums.
#define WGMMA_8(FORM, ...) FORM(8, 4, 5, 6, 7, 8, 9, __VA_ARGS__)
#define WGMMA_16(FORM, ...) FORM(16, 8, 9, 10, 11, 12, 13, __VA_ARGS__)
#define WGMMA_32(FORM, ...) FORM(32, 16, 17, 18, 19, 20, 21, __VA_ARGS__)
#define WGMMA_48(FORM, ...) FORM(48, 24, 25, 26, 27, 28, 29, __VA_ARGS__)
#define WGMMA_64(FORM, ...) FORM(64, 32, 33, 34, 35, 36, 37, __VA_ARGS__)
#define WGMMA_80(FORM, ...) FORM(80, 40, 41, 42, 43, 44, 45, __VA_ARGS__)
#define WGMMA_96(FORM, ...) FORM(96, 48, 49, 50, 51, 52, 53, __VA_ARGS__)
#define WGMMA_128(FORM, ...) FORM(128, 64, 65, 66, 67, 68, 69, __VA_ARGS__)
#define WGMMA_160(FORM, ...) FORM(160, 80, 81, 82, 83, 84, 85, __VA_ARGS__)
#define WGMMA_192(FORM, ...) FORM(192, 96, 97, 98, 99, 100, 101, __VA_ARGS__)
#define WGMMA_256(FORM, ...) FORM(256, 128, 129, 130, 131, 132, 133, __VA_ARGS__)

// Parsing every width takes as long as compiling a kernel, so a source may define this first, with just its own.
#ifndef WGMMA_WIDTHS
#define WGMMA_WIDTHS(...) \
    WGMMA_8(__VA_ARGS__) WGMMA_16(__VA_ARGS__) WGMMA_32(__VA_ARGS__) WGMMA_48(__VA_ARGS__) WGMMA_64(__VA_ARGS__) \
    WGMMA_80(__VA_ARGS__) WGMMA_96(__VA_ARGS__) WGMMA_128(__VA_ARGS__) WGMMA_160(__VA_ARGS__) \
    WGMMA_192(__VA_ARGS__) WGMMA_256(__VA_ARGS__)
#endif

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

// `plain_a` says that A is not transposed, which only the form with A in shared memory spells out.
#define WGMMA_TYPES(FORM, plain_a) \
    if constexpr (A == Element::S8 && B == Element::S8) { WGMMA_WIDTHS(FORM, "k32.s32.s8.s8", "+r", "", "") } \
    if constexpr (A == Element::S8 && B == Element::U8) { WGMMA_WIDTHS(FORM, "k32.s32.s8.u8", "+r", "", "") } \
    if constexpr (A == Element::U8 && B == Element::S8) { WGMMA_WIDTHS(FORM, "k32.s32.u8.s8", "+r", "", "") } \
    if constexpr (A == Element::U8 && B == Element::U8) { WGMMA_WIDTHS(FORM, "k32.s32.u8.u8", "+r", "", "") } \
    if constexpr (A == Element::E4M3) { WGMMA_WIDTHS(FORM, "k32.f32.e4m3.e4m3", "+f", ", 1, 1", "") } \
    if constexpr (A == Element::E5M2) { WGMMA_WIDTHS(FORM, "k32.f32.e5m2.e5m2", "+f", ", 1, 1", "") } \
    if constexpr (A == Element::F16 && !TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, "k16.f32.f16.f16", "+f", ", 1, 1", plain_a ", 0") } \
    if constexpr (A == Element::F16 && TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, "k16.f32.f16.f16", "+f", ", 1, 1", plain_a ", 1") } \
    if constexpr (A == Element::BF16 && !TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, "k16.f32.bf16.bf16", "+f", ", 1, 1", plain_a ", 0") } \
    if constexpr (A == Element::BF16 && TRANSPOSE_B) { \
        WGMMA_WIDTHS(FORM, "k16.f32.bf16.bf16", "+f", ", 1, 1", plain_a ", 1") }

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
    WGMMA_TYPES(WGMMA_SHARED, ", 0")
}

// The same with A in registers, laid out as mma's a. They must not change until the product has been waited for.
template <Element A, Element B, bool TRANSPOSE_B = false, class Sum, int COUNT>
DEVICE void wgmma(Sum (&d)[COUNT], const u32 (&a)[4], u64 b, bool add) {
    constexpr int N = 2 * COUNT;
    static_assert(WGMMA_WIDTHS(WGMMA_IS_WIDTH, 0) false, "no wgmma of this width is spelled out");
    WGMMA_TYPES(WGMMA_REGISTERS, "")
}
