// Runs a chain of links with the running values in registers, a group of vectors at a time.
#pragma once
#include "runtime/cpu/simd/functions.h"

enum { LARGE_GROUP = VECTOR_LANES == 16 ? 16 : 12, SMALL_GROUP = 4 };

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

// Here a view's "block" is one vector. The empty statement keeps the compiler from working out a group's addresses
// ahead of the switch.
#define EACH_VECTOR(statement)                                                                                         \
    {                                                                                                                  \
        ptrdiff_t step = link->view.row_step;                                                                          \
        char *at = link->view.data + row * step + column * link->view.block_step;                                      \
        UNROLLED for (int i = 0; i < count; i++, at += step) {                                                         \
            __asm__("" : "+r"(at));                                                                                    \
            statement;                                                                                                 \
        }                                                                                                              \
    }
#define EACH_VALUE(expression) UNROLLED for (int i = 0; i < count; i++) x[i] = (expression)
// `y` is the other operand, which is most often the same for the whole group.
#define EACH_PAIR(expression)                                                                                          \
    if (link->view.row_step) {                                                                                         \
        EACH_VECTOR((y = *(const Floats *)at, x[i] = (expression)))                                                    \
    } else {                                                                                                           \
        y = *(const Floats *)(link->view.data + column * link->view.block_step);                                       \
        EACH_VALUE(expression);                                                                                        \
    }

INLINE Floats clamped(Floats x, const Link *link) {
    return at_most(at_least(x, repeat(link->low)), repeat(link->high));
}

// Asks for the memory that a group stores to, which then arrives while a function is worked out.
INLINE void prefetch_results(const Link *link, ptrdiff_t row, ptrdiff_t column, int count) {
    while (!link_stores(link->kind)) link++;
    if (count > 1 && link->kind == LINK_STORE) EACH_VECTOR(__builtin_prefetch(at, 1));
}

// The group starts at `row`, in one column of vectors, and goes down.
INLINE void run_group(const Link *links, ptrdiff_t row, ptrdiff_t column, int count) {
    Floats x[LARGE_GROUP] = {0}, y;
    _Alignas(VECTOR_BYTES) Floats saved[LARGE_GROUP];
    for (const Link *link = links;; link++) {
        switch (link->kind) {
        case LINK_LOAD_I8: EACH_VECTOR(x[i] = (Floats)widen_bytes(at, true)); break;
        case LINK_LOAD_U8: EACH_VECTOR(x[i] = (Floats)widen_bytes(at, false)); break;
        case LINK_LOAD_F16: EACH_VECTOR(x[i] = widen_halves(at)); break;
        case LINK_LOAD: EACH_VECTOR(x[i] = *(const Floats *)at); break;
        case LINK_LOAD_I32: EACH_VECTOR(x[i] = __builtin_convertvector(*(const Ints *)at, Floats)); break;
        case LINK_FROM_I32: EACH_VALUE(__builtin_convertvector((Ints)x[i], Floats)); break;
        case LINK_MUL: EACH_PAIR(x[i] * y); break;
        case LINK_ADD: EACH_PAIR(x[i] + y); break;
        case LINK_MIN: EACH_PAIR(vector_min(x[i], y)); break;
        case LINK_MAX: EACH_PAIR(vector_max(x[i], y)); break;
        case LINK_SUB: EACH_PAIR(x[i] - y); break;
        case LINK_SUB_FROM: EACH_PAIR(y - x[i]); break;
        case LINK_DIV: EACH_PAIR(x[i] / y); break;
        case LINK_DIV_INTO: EACH_PAIR(y / x[i]); break;
        case LINK_AT_LEAST: EACH_VALUE(at_least(x[i], repeat(link->low))); break;
        case LINK_AT_MOST: EACH_VALUE(at_most(x[i], repeat(link->high))); break;
        case LINK_SATURATE: EACH_VALUE((Floats)rounded(unless_nan(x[i], clamped(x[i], link), repeat(0)))); break;
        case LINK_STORE_SATURATED: {
            const Link limits = *link; // which stores cannot change
            EACH_VECTOR(narrow_to_bytes(at, rounded(clamped(x[i], &limits))));
            return;
        }
        case LINK_STORE_BYTES: EACH_VECTOR(narrow_to_bytes(at, (Words)x[i])); return;
        case LINK_STORE_F16: EACH_VECTOR(narrow_to_halves(at, x[i])); return;
        case LINK_STORE: EACH_VECTOR(*(Floats *)at = x[i]); return;
        default:
            prefetch_results(link, row, column, count);
            UNROLLED for (int i = 0; i < count; i++) saved[i] = x[i];
            apply_function(link->kind, saved, count);
            EACH_VALUE(saved[i]);
        }
    }
}

// The last group is moved back to fit, and so writes some results a second time.
INLINE void run_groups(const Link *links, int first_row, int end_row, int columns, int count) {
    for (int row = first_row; row < end_row; row += count)
        for (int column = 0; column < columns; column++) run_group(links, MIN(row, end_row - count), column, count);
}

static void run_columns(const Link *links, int rows, int columns) {
    int in_large_groups = rows / LARGE_GROUP * LARGE_GROUP;
    if (in_large_groups && rows - in_large_groups > LARGE_GROUP - SMALL_GROUP) in_large_groups = rows;
    run_groups(links, 0, in_large_groups, columns, LARGE_GROUP);
    if (rows >= SMALL_GROUP)
        run_groups(links, in_large_groups, rows, columns, SMALL_GROUP);
    else
        run_groups(links, 0, rows, columns, 1);
}

// Groups go down the rows, so a tile of few rows is turned on its side.
static void run_chain(Link *links, int count, int rows, int lanes) {
    int vectors = CEIL_DIV(lanes, VECTOR_LANES);
    bool turned = rows < LARGE_GROUP && rows < vectors;
    for (Link *link = links; link < links + count; link++) {
        View *view = &link->view;
        ptrdiff_t row_step = view->row_step, step = view->block_step || lanes <= LANES ? VECTOR_LANES * link->bytes : 0;
        view->row_step = turned ? step : row_step;
        view->block_step = turned ? row_step : step;
    }
    run_columns(links, turned ? vectors : rows, turned ? rows : vectors);
}
