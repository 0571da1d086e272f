// The micro-kernels of products. Each keeps a tile of sums in registers.
#pragma once
#include "runtime/cpu/simd/vector.h"

enum { TILE_ROWS = 6, NARROW_ROWS = 10, PANEL_STEP_BYTES = 4 * LANES, WIDEST = TILE_VECTORS / BLOCK_VECTORS };
enum { ROW_VECTORS = VECTOR_LANES == 8 ? 8 : TILE_VECTORS }; // of a lone row, enough to hide the sums' latency
enum { SECOND_LEVEL = 2 };                                   // of the caches, as __builtin_prefetch numbers them

INLINE Words multiply_step(Arithmetic arithmetic, Words sums, Words row, Words column) {
#if defined(__AVX512VNNI__)
    if (arithmetic == SIGNED_BYTES) return dot_bytes(sums, row, column);
    if (arithmetic == UNSIGNED_BYTES) return dot_bytes(sums, column, row);
#endif
    (void)arithmetic;
    return (Words)((Floats)sums + (Floats)row * (Floats)column);
}

INLINE Words panel_vector(Arithmetic arithmetic, const char *step, ptrdiff_t number) {
#ifdef __F16C__
    if (arithmetic == E4M3_PANELS) return (Words)widen_e4m3(step + number * VECTOR_LANES);
#endif
    return arithmetic == HALF_PANELS ? (Words)widen_halves(step + number * VECTOR_BYTES / 2)
                                     : ((const Words *)step)[number];
}

INLINE ptrdiff_t step_bytes_of(const Multiply *job, Arithmetic arithmetic) {
    if (arithmetic == PLAIN_PANELS) return job->plain_step;
    return arithmetic == E4M3_PANELS ? LANES : arithmetic == HALF_PANELS ? 2 * LANES : PANEL_STEP_BYTES;
}

INLINE char *sums_of(const Multiply *job, int row) { return job->sums[row] + job->sums_offset; }

// `rows` and `vectors` are constants, so the loops over them unroll.
INLINE void multiply_tile(const Multiply *job, Arithmetic arithmetic, int first_row, int rows, int first_panel,
                          int vectors) {
    Words sums[NARROW_ROWS][ROW_VECTORS], flip = job->flip + (Words){0};
    ptrdiff_t first_byte = (ptrdiff_t)first_panel * PANEL_STEP_BYTES, panel_step = job->panel_step;
    ptrdiff_t step_bytes = step_bytes_of(job, arithmetic);
    ptrdiff_t ahead = job->ahead + first_row / TILE_ROWS % WIDEST * panel_step; // each tile fetches one panel
    UNROLLED for (int r = 0; r < rows; r++) {
        const char *start = job->start ? job->start : sums_of(job, first_row + r);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = ((const Words *)(start + first_byte))[v];
    }
    for (const Stretch *stretch = job->stretches; stretch < job->stretches + job->stretch_count; stretch++) {
        const char *panel = job->panels + first_panel * panel_step + stretch->panel_offset;
        const char *end = panel + stretch->steps * step_bytes;
        for (ptrdiff_t at = stretch->row_offset, step = stretch->row_step; panel < end;
             at += step, panel += step_bytes) {
            Words columns[ROW_VECTORS];
            if (vectors == TILE_VECTORS && rows == TILE_ROWS) __builtin_prefetch(panel + ahead, 0, SECOND_LEVEL);
            UNROLLED for (int v = 0; v < vectors; v++) columns[v] =
                panel_vector(arithmetic, panel + v / BLOCK_VECTORS * panel_step, v % BLOCK_VECTORS);
            UNROLLED for (int r = 0; r < rows; r++) {
                Words row = repeat_word(job->rows[first_row + r] + at);
                if (arithmetic >= SIGNED_BYTES) row ^= flip;
                UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
                    multiply_step(arithmetic, sums[r][v], row, columns[v]);
            }
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        Words *to = (Words *)(sums_of(job, first_row + r) + first_byte);
        UNROLLED for (int v = 0; v < vectors; v++) to[v] = sums[r][v];
    }
}

INLINE void multiply_panels(const Multiply *job, Arithmetic arithmetic, int first_panel, int vectors) {
    int row = 0, left = job->row_count;
    for (; vectors == 1 && left >= NARROW_ROWS; row += NARROW_ROWS, left -= NARROW_ROWS) // to hide the sums' latency
        multiply_tile(job, arithmetic, row, NARROW_ROWS, first_panel, vectors);
    for (; left >= TILE_ROWS && left != 8; row += TILE_ROWS, left -= TILE_ROWS)
        multiply_tile(job, arithmetic, row, TILE_ROWS, first_panel, vectors);
    for (; left >= 4; row += 4, left -= 4) multiply_tile(job, arithmetic, row, 4, first_panel, vectors);
    if (left & 2) multiply_tile(job, arithmetic, row, 2, first_panel, vectors);
    if (left & 1) multiply_tile(job, arithmetic, job->row_count - 1, 1, first_panel, vectors);
}

INLINE void multiply_words(const Multiply *job, Arithmetic arithmetic) {
    if (ROW_VECTORS > (int)TILE_VECTORS && job->row_count == 1 && job->columns == TILE_COLUMNS) {
        multiply_tile(job, arithmetic, 0, 1, 0, ROW_VECTORS);
        return;
    }
    for (int panel = 0; panel * LANES < job->columns; panel += WIDEST) {
        int vectors = CEIL_DIV(job->columns - panel * LANES, VECTOR_LANES);
        if (vectors >= TILE_VECTORS)
            multiply_panels(job, arithmetic, panel, TILE_VECTORS);
        else if (vectors == 3 && TILE_VECTORS > 3)
            multiply_panels(job, arithmetic, panel, 3);
        else if (vectors == 2)
            multiply_panels(job, arithmetic, panel, 2);
        else
            multiply_panels(job, arithmetic, panel, 1);
    }
}

static void multiply_F32(const Multiply *job) { multiply_words(job, (Arithmetic)CLASS_F32); }
static void multiply_plain(const Multiply *job) { multiply_words(job, PLAIN_PANELS); }
#ifdef __F16C__
static void multiply_halves(const Multiply *job) { multiply_words(job, HALF_PANELS); }
static void multiply_e4m3(const Multiply *job) { multiply_words(job, E4M3_PANELS); }
#else
#define multiply_halves NULL // widening each step anew would cost more than the product
#define multiply_e4m3 NULL
#endif

#if defined(__AVX512VNNI__)
enum { WIDENS_ROWS = false };
static void multiply_signed(const Multiply *job) { multiply_words(job, SIGNED_BYTES); }
static void multiply_unsigned(const Multiply *job) { multiply_words(job, UNSIGNED_BYTES); }
#else
// With no exact product of bytes, both sides are 16 bits wide. A tile is half a panel, and a column has two lanes.
enum { WIDENS_ROWS = true, HALF_PANEL = LANES / 2 };

INLINE void multiply_wide_tile(const Multiply *job, bool is_signed, int first_row, int rows, ptrdiff_t column) {
    Words sums[TILE_ROWS][TILE_VECTORS] = {0};
    for (const Stretch *stretch = job->stretches; stretch < job->stretches + job->stretch_count; stretch++) {
        const char *panel = job->panels + column / LANES * job->panel_step + column % LANES * 4 + stretch->panel_offset;
        const char *end = panel + (ptrdiff_t)stretch->steps * PANEL_STEP_BYTES;
        for (ptrdiff_t at = stretch->row_offset, step = stretch->row_step; panel < end;
             at += step, panel += PANEL_STEP_BYTES) {
            Words columns[TILE_VECTORS];
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) columns[v] =
                bytes_to_shorts(panel + v * VECTOR_BYTES / 2, is_signed);
            UNROLLED for (int r = 0; r < rows; r++) {
                uint64_t four;
                memcpy(&four, job->rows[first_row + r] + at, sizeof four);
                UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] =
                    dot_pairs(sums[r][v], (Words)(four + (Longs){0}), columns[v]);
            }
        }
    }
    char *const *results = job->sums + first_row;
    const Words *shared = job->start ? (const Words *)((const char *)job->start + 4 * column) : NULL;
    ptrdiff_t offset = job->sums_offset + 4 * column;
    UNROLLED for (int r = 0; r < rows; r++) {
        Words *to = (Words *)(results[r] + offset);
        UNROLLED for (int v = 0; v < TILE_VECTORS; v += 2) to[v / 2] =
            (shared ? shared : to)[v / 2] + add_neighbours(sums[r][v], sums[r][v + 1]);
    }
}

INLINE void multiply_wide(const Multiply *job, bool is_signed) {
    for (ptrdiff_t column = 0; column < job->columns; column += HALF_PANEL) {
        int row = 0;
        for (; row + TILE_ROWS <= job->row_count; row += TILE_ROWS)
            multiply_wide_tile(job, is_signed, row, TILE_ROWS, column);
        for (; row + 2 <= job->row_count; row += 2) multiply_wide_tile(job, is_signed, row, 2, column);
        if (row < job->row_count) multiply_wide_tile(job, is_signed, row, 1, column);
    }
}

static void multiply_signed(const Multiply *job) { multiply_wide(job, true); }
static void multiply_unsigned(const Multiply *job) { multiply_wide(job, false); }
#endif

// The classes that networks seldom multiply in.
#define PLAIN_MULTIPLY(name, Type)                                                                                     \
    static void name(const Multiply *job) {                                                                            \
        for (int row = 0; row < job->row_count; row++) {                                                               \
            if (job->start) memcpy(sums_of(job, row), job->start, sizeof(Type) * ROUND_UP(job->columns, LANES));       \
            for (ptrdiff_t panel = 0; panel * LANES < job->columns; panel++)                                           \
                for (const Stretch *stretch = job->stretches; stretch < job->stretches + job->stretch_count;           \
                     stretch++) {                                                                                      \
                    Type *sums = (Type *)sums_of(job, row) + panel * LANES;                                            \
                    const char *a = job->rows[row] + stretch->row_offset;                                              \
                    const Type *b = (const Type *)(job->panels + panel * job->panel_step + stretch->panel_offset);     \
                    for (int step = 0; step < stretch->steps; step++, b += LANES)                                      \
                        EACH_LANE(lane) sums[lane] += *(const Type *)(a + step * stretch->row_step) * b[lane];         \
                }                                                                                                      \
        }                                                                                                              \
    }
PLAIN_MULTIPLY(multiply_F64, double)
PLAIN_MULTIPLY(multiply_32_bits, uint32_t)
PLAIN_MULTIPLY(multiply_64_bits, uint64_t)
