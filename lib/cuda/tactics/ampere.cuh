// The PTX that sm_80 and later cards share: cp.async, ldmatrix and mma.sync. Shared memory is named by 32-bit address.
// On sm_75 the same functions are made of ordinary loads and of its smaller mma.sync.
#pragma once
#include "element.cuh"

// Waits for `threads` threads of the block, whole warps, at barrier `id`. Barrier 0 is that of __syncthreads.
DEVICE void named_barrier_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts towards the same barrier without waiting.
DEVICE void named_barrier_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

#define COPIES_ASYNC (__CUDA_ARCH__ >= 800)

#if COPIES_ASYNC
// Fills 16 bytes of shared memory with the first `bytes` at `from`, then zeros. Both addresses are multiples of 16.
DEVICE void copy_async(u32 to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

DEVICE void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> DEVICE void copy_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#else
// The two halves of a copy. Only the second waits for the memory.
DEVICE Words<4> fetch_piece(const void *from, bool exists) {
    Words<4> piece = {};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(piece.at[0]), "+r"(piece.at[1]), "+r"(piece.at[2]), "+r"(piece.at[3])
                 : "l"(from), "r"((int)exists));
    return piece;
}

DEVICE void put_piece(u32 to, Words<4> piece, int bytes) {
    LANES(4) piece.at[i] &= bytes >= 4 * i + 4 ? ~0u : bytes <= 4 * i ? 0 : (1u << 8 * (bytes - 4 * i)) - 1;
    *(Words<4> *)__cvta_shared_to_generic(to) = piece;
}

DEVICE void copy_async(u32 to, const void *from, int bytes) {
    put_piece(to, fetch_piece(from, bytes > 0), bytes > 0 ? bytes : 16);
}

DEVICE void copy_async_commit() {}
template <int PENDING> DEVICE void copy_async_wait() {}
#endif

// Loads four matrices of 8 rows of 16 bytes. Lane l names row l % 8 of matrix l / 8, and receives from each matrix the
// word l % 4 of row l / 4.
DEVICE void load_matrices(u32 (&to)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

// The same, with each matrix of 16-bit elements transposed.
DEVICE void load_matrices_transposed(u32 (&to)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

// (bits & mask) | rest in one instruction, which the compiler does not find when both are constants.
DEVICE u32 mask_and_merge(u32 bits, u32 mask, u32 rest) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(rest));
    return bits;
}

DEVICE u32 subtract_f16_pairs(u32 a, u32 b) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

#define MMA_CASE(LEFT, RIGHT, shape_and_types, constraint)                                                             \
    if constexpr (A == Element::LEFT && B == Element::RIGHT)                                                           \
    asm volatile("mma.sync.aligned." shape_and_types                                                                   \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                    \
                 : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

#define SMALL_MMA_CASE(LEFT, RIGHT, types)                                                                             \
    if constexpr (A == Element::LEFT && B == Element::RIGHT)                                                           \
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"                  \
                 : "+r"(d[2 * i]), "+r"(d[2 * i + 1])                                                                  \
                 : "r"(a[i]), "r"(b))

// The instructions of sm_75, which take 16 bytes of the sum: one word of b, and the two of a that meet it.
template <Element A, Element B, class Sum> DEVICE void half_mma(Sum (&d)[4], const u32 *a, u32 b) {
    if constexpr (A == Element::F16)
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(b));
    LANES(2) {
        SMALL_MMA_CASE(S8, S8, "s8.s8");
        SMALL_MMA_CASE(S8, U8, "s8.u8");
        SMALL_MMA_CASE(U8, S8, "u8.s8");
        SMALL_MMA_CASE(U8, U8, "u8.u8");
    }
}

// d[16][8] += a[16][32 bytes] . b[8][32 bytes], across a warp. With row = lane / 4 and word = lane % 4, a lane holds
//   a: [row][word], [row + 8][word], [row][word + 4], [row + 8][word + 4]
//   b: [row][word], [row][word + 4]
//   d: [row][2 word], [row][2 word + 1], [row + 8][2 word], [row + 8][2 word + 1]
// BF16 needs sm_80, and FP8 sm_89.
template <Element A, Element B, class Sum> DEVICE void mma(Sum (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ < 800
    half_mma<A, B>(d, a, b0);
    half_mma<A, B>(d, a + 2, b1);
#else
    MMA_CASE(S8, S8, "m16n8k32.row.col.s32.s8.s8.s32", "+r");
    MMA_CASE(S8, U8, "m16n8k32.row.col.s32.s8.u8.s32", "+r");
    MMA_CASE(U8, S8, "m16n8k32.row.col.s32.u8.s8.s32", "+r");
    MMA_CASE(U8, U8, "m16n8k32.row.col.s32.u8.u8.s32", "+r");
    MMA_CASE(E4M3, E4M3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
    MMA_CASE(E5M2, E5M2, "m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
    MMA_CASE(F16, F16, "m16n8k16.row.col.f32.f16.f16.f32", "+f");
    MMA_CASE(BF16, BF16, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
#endif
}

// The promise that places rise came with CUDA 12.5. Newer cards are slow without it.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define SPARSE_MMA "mma.sp::ordered_metadata.sync.aligned."
#else
#define SPARSE_MMA "mma.sp.sync.aligned."
#endif

#define SPARSE_MMA_CASE(LEFT, RIGHT, shape_and_types, constraint)                                                      \
    if constexpr (A == Element::LEFT && B == Element::RIGHT)                                                           \
    asm volatile(SPARSE_MMA shape_and_types                                                                            \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"                  \
                 : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),             \
                   "r"(places))

// The same over 64 bytes, of which `a` has two elements in every four. `places` says which: two bits for each, rising.
// For 8-bit types, lane l has those of row l / 4 + l % 2 * 8, in half l / 2 % 2 of the sum. For 16-bit types, the first
// two lanes of a quad have half l % 2: of row l / 4 in their low 16 bits, and of the row 8 below in the others.
template <Element A, Element B, class Sum>
DEVICE void sparse_mma(Sum (&d)[4], const u32 (&a)[4], u32 places, const u32 (&b)[4]) {
    SPARSE_MMA_CASE(S8, S8, "m16n8k64.row.col.s32.s8.s8.s32", "+r");
    SPARSE_MMA_CASE(S8, U8, "m16n8k64.row.col.s32.s8.u8.s32", "+r");
    SPARSE_MMA_CASE(U8, S8, "m16n8k64.row.col.s32.u8.s8.s32", "+r");
    SPARSE_MMA_CASE(U8, U8, "m16n8k64.row.col.s32.u8.u8.s32", "+r");
    SPARSE_MMA_CASE(E4M3, E4M3, "m16n8k64.row.col.f32.e4m3.e4m3.f32", "+f");
    SPARSE_MMA_CASE(E5M2, E5M2, "m16n8k64.row.col.f32.e5m2.e5m2.f32", "+f");
    SPARSE_MMA_CASE(F16, F16, "m16n8k32.row.col.f32.f16.f16.f32", "+f");
    SPARSE_MMA_CASE(BF16, BF16, "m16n8k32.row.col.f32.bf16.bf16.f32", "+f");
}

// Keeps the compiler from moving uses of these registers across a fence or a wait.
template <int COUNT> DEVICE void pin_registers(float (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(values[i])::"memory");
}
template <class Word, int COUNT> DEVICE void pin_registers(Word (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(values[i])::"memory");
}

// Words of global memory that other blocks read or write at the same time. Each moves whole, and orders nothing else.
__device__ __forceinline__ void store_relaxed(u64 *to, u64 word) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory");
}

__device__ __forceinline__ u64 load_relaxed(const u64 *from) {
    u64 word;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
}

// Counts one of `count` arrivals, and gives how many came before it; the last leaves the counter at 0. What the block
// stored before its last barrier is visible to those that arrive later.
DEVICE u32 count_arrival(u32 *counter, u32 count) {
    __threadfence();
    const u32 before = atomicInc(counter, count - 1);
    __threadfence();
    return before;
}

#if __CUDA_ARCH__ >= 800
// As copy_async, for what is read once: L2 gives it up first.
DEVICE void copy_async_once(u32 to, const void *from, int bytes) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from), "r"(bytes),
                 "l"(policy)
                 : "memory");
}

DEVICE u32 subtract_bf16_pairs(u32 a, u32 b) {
    constexpr u32 MINUS_ONES = 0xbf80bf80;
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(MINUS_ONES));
    return a;
}
#endif
