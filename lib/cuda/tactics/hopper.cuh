// The PTX of sm_90a: transaction barriers, the tensor memory accelerator (TMA) and clusters.
#pragma once
#include "ampere.cuh"

// A barrier is 8 bytes of shared memory. A phase ends when `arrivals` threads have arrived and all the bytes that they
// announced have landed.
DEVICE void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Shows new barriers to TMA and the cluster, once the block or cluster has synchronized.
DEVICE void barrier_init_fence() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and announces bytes that copies will bring.
DEVICE void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits for the end of the phase of this parity. On a new barrier, parity 1 passes at once.
DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
}

// True in one lane of a converged warp. Unlike a test of the lane number, it lets the compiler use uniform registers.
DEVICE bool elect_one() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// Clusters are one-dimensional, along x.
DEVICE u32 cluster_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// Every thread of the cluster that has not exited arrives, then waits. It orders only what a fence has, such
// as new barriers.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Where this block's shared `address` is in block `rank` of the cluster.
DEVICE u32 cluster_address(u32 address, u32 rank) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

// These take addresses from cluster_address.
DEVICE void cluster_barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Stores 16 bytes, which count towards `barrier` in the same block as `to`.
DEVICE void cluster_store(u32 to, u32 x, u32 y, u32 z, u32 w, u32 barrier) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
        "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier)
        : "memory");
}

// The same for 8 bytes.
DEVICE void cluster_store(u32 to, u64 x, u32 barrier) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(to), "l"(x),
                 "r"(barrier)
                 : "memory");
}

// Comes between ordinary writes to shared memory and the barrier after which wgmma or TMA reads them.
DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// All threads of a warpgroup call these together, to move registers from producers to consumers.
template <int COUNT> DEVICE void registers_release() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void registers_acquire() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void tensor_map_prefetch(const TensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Asks for `bytes` to be brought into L2. The address and the size are multiples of 16.
DEVICE void bulk_prefetch(const void *from, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// The same, with each block of the grid asking for its share.
DEVICE void prefetch_together(const u8 *from, int bytes) {
    constexpr int PIECE = 4096;
    for (int at = blockIdx.x * PIECE; at < bytes; at += gridDim.x * PIECE)
        bulk_prefetch(from + at, lesser(PIECE, bytes - at));
}

// Copies adjacent bytes. The addresses and the size are multiples of 16.
DEVICE void bulk_load(u32 to, const void *from, u32 bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

#define TMA_LOAD(rank, mode, multicast, rest, ...)                                                                     \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes" multicast \
                 " [%0], [%1, " rest ";" ::"r"(to),                                                                    \
                 "l"(map), "r"(barrier), __VA_ARGS__                                                                   \
                 : "memory")

// Loads the map's box whose corner is `at`, innermost axis first. What lies outside the tensor reads as zero.
template <int RANK> DEVICE void tma_load(u32 to, const TensorMap *map, u32 barrier, const int (&at)[RANK]) {
    if constexpr (RANK == 2) TMA_LOAD("2d", "", "", "{%3, %4}], [%2]", "r"(at[0]), "r"(at[1]));
    if constexpr (RANK == 3) TMA_LOAD("3d", "", "", "{%3, %4, %5}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]));
    if constexpr (RANK == 4)
        TMA_LOAD("4d", "", "", "{%3, %4, %5, %6}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
    if constexpr (RANK == 5)
        TMA_LOAD("5d", "", "", "{%3, %4, %5, %6, %7}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                 "r"(at[4]));
}

// The same, to the same place and barrier in each block of the cluster whose bit is set in `blocks`.
template <int RANK>
DEVICE void tma_load_multicast(u32 to, const TensorMap *map, u32 barrier, const int (&at)[RANK], u16 blocks) {
    static_assert(RANK == 2 || RANK == 5, "no multicast of this rank is spelled out");
    if constexpr (RANK == 2)
        TMA_LOAD("2d", "", ".multicast::cluster", "{%3, %4}], [%2], %5", "r"(at[0]), "r"(at[1]), "h"(blocks));
    if constexpr (RANK == 5)
        TMA_LOAD("5d", "", ".multicast::cluster", "{%3, %4, %5, %6, %7}], [%2], %8", "r"(at[0]), "r"(at[1]), "r"(at[2]),
                 "r"(at[3]), "r"(at[4]), "h"(blocks));
}

// Loads one filter tap's inputs for a run of output pixels. `at` is the channel, the first window's corner and its
// image; `tap` is added to each corner. The engine steps by the map's strides, and wraps rows and images.
template <int RANK>
DEVICE void tma_load_im2col(u32 to, const TensorMap *map, u32 barrier, const int (&at)[RANK],
                            const unsigned short (&tap)[RANK - 2]) {
    if constexpr (RANK == 3)
        TMA_LOAD("3d", ".im2col", "", "{%3, %4, %5}], [%2], {%6}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"(tap[0]));
    if constexpr (RANK == 4)
        TMA_LOAD("4d", ".im2col", "", "{%3, %4, %5, %6}], [%2], {%7, %8}", "r"(at[0]), "r"(at[1]), "r"(at[2]),
                 "r"(at[3]), "h"(tap[0]), "h"(tap[1]));
    if constexpr (RANK == 5)
        TMA_LOAD("5d", ".im2col", "", "{%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}", "r"(at[0]), "r"(at[1]), "r"(at[2]),
                 "r"(at[3]), "r"(at[4]), "h"(tap[0]), "h"(tap[1]), "h"(tap[2]));
}

// A place among COUNT slots that take turns, and the parity of its lap.
template <int COUNT> struct Turn {
    u32 slot = 0, parity = 0;

    METHOD void advance() {
        if (++slot < COUNT) return;
        slot = 0;
        parity ^= 1;
    }
};
