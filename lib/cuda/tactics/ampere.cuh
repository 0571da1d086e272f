// The PTX that sm_80 and later cards share: cp.async, ldmatrix and mma.sync. Shared memory is named by 32-bit address.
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

// Fills 16 bytes of shared memory with the first `bytes` at `from`, then zeros. Both addresses are multiples of 16.
DEVICE void copy_async(u32 to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

DEVICE void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> DEVICE void copy_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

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

// d[16][8] += a[16][32 bytes] . b[8][32 bytes], across a warp. With row = lane / 4 and word = lane % 4, a lane holds
//   a: [row][word], [row + 8][word], [row][word + 4], [row + 8][word + 4]
//   b: [row][word], [row][word + 4]
//   d: [row][2 word], [row][2 word + 1], [row + 8][2 word], [row + 8][2 word + 1]
// FP8 needs sm_89.
template <Element A, Element B, class Sum> DEVICE void mma(Sum (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    MMA_CASE(S8, S8, "m16n8k32.row.col.s32.s8.s8.s32", "+r");
    MMA_CASE(S8, U8, "m16n8k32.row.col.s32.s8.u8.s32", "+r");
    MMA_CASE(U8, S8, "m16n8k32.row.col.s32.u8.s8.s32", "+r");
    MMA_CASE(U8, U8, "m16n8k32.row.col.s32.u8.u8.s32", "+r");
    MMA_CASE(E4M3, E4M3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
    MMA_CASE(E5M2, E5M2, "m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
    MMA_CASE(F16, F16, "m16n8k16.row.col.f32.f16.f16.f32", "+f");
    MMA_CASE(BF16, BF16, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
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
