// Runs a chain of links with the running values in registers, a group of vectors at a time.
#pragma once
#include "cpu/simd/functions.h"

enum { GROUP_VECTORS = 8 };

// Adding 1.5 * 2^23 rounds to nearest even, and leaves the integer in the low bits.
INLINE Floats saturated(Floats x, Floats low, Floats high) {
    Floats inside = at_most(at_least(unless_nan(x, x, repeat(0)), low), high);
    return (Floats)((Words)(inside + 0x1.8p23F) - float_to_bits(0x1.8p23F));
}

#define EACH_VECTOR(statement)                                                                                         \
    UNROLLED for (int i = 0; i < count; i++, at += step) statement;                                                    \
    break
#define OPERAND (*(const Floats *)at)

// The group starts at `row` and `block`, and goes down the rows or along the blocks.
INLINE void run_group(const Link *links, ptrdiff_t row, ptrdiff_t block, int part, bool down, int count) {
    Floats x[GROUP_VECTORS] = {0};
    for (const Link *link = links;; link++) {
        const View *view = link->view;
        char *at = view->data + row * view->row_step + block * view->block_step + part * VECTOR_LANES * link->bytes;
        ptrdiff_t step = down ? view->row_step : view->block_step;
        switch (link->kind) {
        case LINK_LOAD: EACH_VECTOR(x[i] = OPERAND);
        case LINK_LOAD_I8: EACH_VECTOR(x[i] = (Floats)widen_bytes(at, true));
        case LINK_LOAD_U8: EACH_VECTOR(x[i] = (Floats)widen_bytes(at, false));
        case LINK_LOAD_F16: EACH_VECTOR(x[i] = widen_halves(at));
        case LINK_FROM_I32: EACH_VECTOR(x[i] = __builtin_convertvector((Ints)x[i], Floats));
        case LINK_ADD: EACH_VECTOR(x[i] += OPERAND);
        case LINK_MUL: EACH_VECTOR(x[i] *= OPERAND);
        case LINK_MIN: EACH_VECTOR(x[i] = vector_min(x[i], OPERAND));
        case LINK_MAX: EACH_VECTOR(x[i] = vector_max(x[i], OPERAND));
        case LINK_SUB: EACH_VECTOR(x[i] -= OPERAND);
        case LINK_SUB_FROM: EACH_VECTOR(x[i] = OPERAND - x[i]);
        case LINK_DIV: EACH_VECTOR(x[i] /= OPERAND);
        case LINK_DIV_INTO: EACH_VECTOR(x[i] = OPERAND / x[i]);
        case LINK_EXP: EACH_VECTOR(x[i] = vector_exp(x[i]));
        case LINK_TANH: EACH_VECTOR(x[i] = vector_tanh(x[i]));
        case LINK_ERF: EACH_VECTOR(x[i] = vector_erf(x[i]));
        case LINK_SIGMOID: EACH_VECTOR(x[i] = 1 / (1 + vector_exp(-x[i])));
        case LINK_SILU: EACH_VECTOR(x[i] /= 1 + vector_exp(-x[i]));
        case LINK_GELU: EACH_VECTOR(x[i] = x[i] / 2 * (1 + vector_erf(x[i] * 0.70710678F)));
        case LINK_SATURATE: EACH_VECTOR(x[i] = saturated(x[i], repeat(link->low), repeat(link->high)));
        case LINK_STORE: EACH_VECTOR(*(Floats *)at = x[i]);
        case LINK_STORE_BYTES: EACH_VECTOR(narrow_to_bytes(at, (Words)x[i]));
        case LINK_STORE_F16: EACH_VECTOR(narrow_to_halves(at, x[i]));
        case LINK_NONE: __builtin_unreachable();
        }
        if (link->kind >= LINK_STORE) return;
    }
}

// The last group is moved back to fit, and so writes some results a second time.
INLINE void run_groups(const Link *links, int rows, int blocks, bool down, int count) {
    int row_step = down ? count : 1, block_step = down ? 1 : count;
    for (int row = 0; row < rows; row += row_step)
        for (int block = 0; block < blocks; block += block_step)
            for (int part = 0; part < BLOCK_VECTORS; part++)
                run_group(links, MIN(row, rows - row_step), MIN(block, blocks - block_step), part, down, count);
}

static void run_chain(const Link *links, int rows, int blocks) {
    if (rows < GROUP_VECTORS && blocks < GROUP_VECTORS)
        run_groups(links, rows, blocks, false, 1);
    else if (blocks < GROUP_VECTORS ||
             (rows >= GROUP_VECTORS && ROUND_UP(rows, GROUP_VECTORS) * blocks < ROUND_UP(blocks, GROUP_VECTORS) * rows))
        run_groups(links, rows, blocks, true, GROUP_VECTORS);
    else
        run_groups(links, rows, blocks, false, GROUP_VECTORS);
}
