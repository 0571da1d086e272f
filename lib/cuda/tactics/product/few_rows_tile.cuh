// The shape of the work of few_rows.cu.
#pragma once
#include "ampere.cuh"

constexpr int WARPS = THREADS / 32, SLAB = 16, TILE = SLABS * SLAB, UNIT_BYTES = 128, ROW_BLOCKS = (ROWS + 7) / 8;
constexpr int INPUT_PITCH = (HOLDS_INPUT ? UNITS : 1) * INPUT_UNIT + 16; // which spreads the rows over the banks

// A tile is two runs of columns that start APART from each other, so that it can hold both of a rotated pair.
DEVICE int product_column(int tile, u32 place) {
    constexpr u32 RUN = TILE / 2;
    if (APART == RUN) return tile * TILE + place;
    return (u32)tile * RUN / APART * 2 * APART + (u32)tile * RUN % APART + place / RUN * APART + place % RUN;
}

DEVICE int first_row() { return blockIdx.y * ROWS; }
DEVICE char *held_input() { return InputRoom::array<char, HOLDS_INPUT * ROWS * INPUT_PITCH>(); }
