// Runs a chain of links with the running values in registers, a group of vectors at a time.
#pragma once
#include "cpu/simd/functions.h"

enum { LARGE_GROUP = VECTOR_LANES == 16 ? 16 : 8, SMALL_GROUP = 4 };

#define EACH_SAVED(expression)                                                                                         \
    for (Floats *end = x + count; x < end; x++) *x = (expression)

// These stay out of line: their many constants would push the running values out of the registers.
static __attribute__((noinline)) void apply_function(LinkKind kind, Floats *x, int count) {
    switch (kind) {
    case LINK_EXP: EACH_SAVED(vector_exp(*x)); break;
    case LINK_TANH: EACH_SAVED(vector_tanh(*x)); break;
    case LINK_ERF: EACH_SAVED(vector_erf(*x)); break;
    case LINK_SIGMOID: EACH_SAVED(1 / (1 + vector_exp(-*x))); break;
    case LINK_SILU: EACH_SAVED(*x / (1 + vector_exp(-*x))); break;
    default: EACH_SAVED(*x / 2 * (1 + vector_erf(*x * 0.70710678F)));
    }
}

// The empty statement keeps the compiler from working out all of a group's addresses ahead of the switch.
#define EACH_VECTOR(statement)                                                                                         \
    UNROLLED for (int i = 0; i < count; i++, at += step) {                                                             \
        __asm__("" : "+r"(at));                                                                                        \
        statement;                                                                                                     \
    }
#define EACH_VALUE(expression) UNROLLED for (int i = 0; i < count; i++) x[i] = (expression)
// `y` is the other operand, which is most often the same for the whole group.
#define EACH_PAIR(expression)                                                                                          \
    y = *(const Floats *)at;                                                                                           \
    if (step) EACH_VECTOR((y = *(const Floats *)at, x[i] = (expression))) else EACH_VALUE(expression)

// The group starts at `row`, in one vector of a block, and goes down the rows.
INLINE void run_group(const Link *links, ptrdiff_t row, ptrdiff_t block, int part, int count) {
    Floats x[LARGE_GROUP] = {0}, y;
    _Alignas(VECTOR_BYTES) Floats saved[LARGE_GROUP];
    for (const Link *link = links;; link++) {
        ptrdiff_t step = link->view.row_step;
        char *at = link->view.data + row * step + block * link->view.block_step + part * VECTOR_LANES * link->bytes;
        switch (link->kind) {
        case LINK_LOAD: EACH_VECTOR(x[i] = *(const Floats *)at); break;
        case LINK_LOAD_I8: EACH_VECTOR(x[i] = (Floats)widen_bytes(at, true)); break;
        case LINK_LOAD_U8: EACH_VECTOR(x[i] = (Floats)widen_bytes(at, false)); break;
        case LINK_LOAD_F16: EACH_VECTOR(x[i] = widen_halves(at)); break;
        case LINK_FROM_I32: EACH_VALUE(__builtin_convertvector((Ints)x[i], Floats)); break;
        case LINK_ADD: EACH_PAIR(x[i] + y); break;
        case LINK_MUL: EACH_PAIR(x[i] * y); break;
        case LINK_MIN: EACH_PAIR(vector_min(x[i], y)); break;
        case LINK_MAX: EACH_PAIR(vector_max(x[i], y)); break;
        case LINK_SUB: EACH_PAIR(x[i] - y); break;
        case LINK_SUB_FROM: EACH_PAIR(y - x[i]); break;
        case LINK_DIV: EACH_PAIR(x[i] / y); break;
        case LINK_DIV_INTO: EACH_PAIR(y / x[i]); break;
        case LINK_AT_LEAST: EACH_VALUE(at_least(x[i], repeat(link->low))); break;
        case LINK_AT_MOST: EACH_VALUE(at_most(x[i], repeat(link->high))); break;
        case LINK_SATURATE: EACH_VALUE((Floats)saturated(x[i], repeat(link->low), repeat(link->high))); break;
        case LINK_STORE: EACH_VECTOR(*(Floats *)at = x[i]); return;
        case LINK_STORE_BYTES: EACH_VECTOR(narrow_to_bytes(at, (Words)x[i])); return;
        case LINK_STORE_F16: EACH_VECTOR(narrow_to_halves(at, x[i])); return;
        default:
            UNROLLED for (int i = 0; i < count; i++) saved[i] = x[i];
            apply_function(link->kind, saved, count);
            EACH_VALUE(saved[i]);
        }
    }
}

// The last group is moved back to fit, and so writes some results a second time.
INLINE void run_groups(const Link *links, int first_row, int end_row, int blocks, int count) {
    for (int row = first_row; row < end_row; row += count)
        for (int block = 0; block < blocks; block++)
            for (int part = 0; part < BLOCK_VECTORS; part++)
                run_group(links, MIN(row, end_row - count), block, part, count);
}

static void run_chain(const Link *links, int rows, int blocks) {
    int in_large_groups = rows / LARGE_GROUP * LARGE_GROUP;
    if (in_large_groups && rows - in_large_groups > LARGE_GROUP - SMALL_GROUP) in_large_groups = rows;
    run_groups(links, 0, in_large_groups, blocks, LARGE_GROUP);
    if (rows >= SMALL_GROUP)
        run_groups(links, in_large_groups, rows, blocks, SMALL_GROUP);
    else
        run_groups(links, 0, rows, blocks, 1);
}
