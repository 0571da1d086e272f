// Sums a tile of product_ring.cuh whose weights have two zeros in every four along the sum, at 64 bytes an instruction.
//
// A slice of the weights holds, for each warpgroup of the team, each step of 64 bytes and each block of 64 columns:
// the weights that are kept, in cores of 8 rows by 16 bytes, and then a word of their places for each thread.
#pragma once
#include "product_ring.cuh"

constexpr int VALUE_BYTES = 64 * 32, INSTRUCTION_BYTES = VALUE_BYTES + 128 * 4;
constexpr int SLICE_INSTRUCTIONS = SLICE_BYTES / 64 * BLOCKS, INSTRUCTIONS = SLICES * SHARED_TAPS * SLICE_INSTRUCTIONS;
static_assert(B_BYTES == TEAM * SLICE_INSTRUCTIONS * INSTRUCTION_BYTES, "the tactic packs the weights in another way");

DEVICE int instruction_offset(int i) {
    return i / SLICE_INSTRUCTIONS * B_BYTES + i % SLICE_INSTRUCTIONS * INSTRUCTION_BYTES;
}

// Starts the products of one stage. `places` must not change until they have been waited for.
DEVICE void multiply_sparse_stage(Sum (&sums)[BLOCKS][SUMS], u32 (&places)[INSTRUCTIONS], const Ring &ring, u32 step,
                                  int stage, int member) {
    const u32 weights = ring.stage_weights(step, stage) + member * SLICE_INSTRUCTIONS * INSTRUCTION_BYTES;
    const u64 a = matrix_descriptor<SLICE_BYTES>(ring.stage(step)), b = matrix_descriptor<16>(weights, 256, 128);
    const char *own_places = shared_memory() + (weights - ring.base) + VALUE_BYTES + threadIdx.x % 128 * 4;
    if (brings_weights(step, stage)) barrier_wait(ring.full(step), ring.parity(step));
    LANES(INSTRUCTIONS) places[i] = *(const u32 *)(own_places + instruction_offset(i));
    if (RESIDENT) barrier_wait(ring.full(step), ring.parity(step));
    pin_registers(places);
    wgmma_fence();
    LANES(INSTRUCTIONS) {
        const int slice = i / SLICE_INSTRUCTIONS, k = i % SLICE_INSTRUCTIONS / BLOCKS * 64;
        const int input = slice / SHARED_TAPS * A_BYTES + slice % SHARED_TAPS * DILATION_0 * SLICE_BYTES + k;
        wgmma_sparse<RIGHT, LEFT>(sums[i % BLOCKS], b + instruction_offset(i) / 16, places[i], a + input / 16,
                                  stage > 0 || i >= BLOCKS);
    }
    wgmma_commit();
}

// As start_sums, for a whole sum. One stage runs while the next one's places load, so two sets of them take turns.
DEVICE void start_sparse_sums(Sum (&sums)[BLOCKS][SUMS], const Ring &ring, u32 step, int count, int member) {
    u32 places[2][INSTRUCTIONS];
    const auto multiply = [&](int stage, int set) {
        multiply_sparse_stage(sums, places[set], ring, step + stage, stage, member);
        wgmma_wait<1>();
        if (stage > 0) ring.release(step + stage - 1);
    };
    _Pragma("unroll 1") for (int stage = 0; stage + 1 < count; stage += 2) {
        multiply(stage, 0);
        multiply(stage + 1, 1);
    }
    if (count % 2) multiply(count - 1, 0);
}
