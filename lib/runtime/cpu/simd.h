// The inner loops of the CPU back end. They are written once, in simd/, and compiled for each instruction set.
#pragma once
#include "graph/scalar.h"

// Loops work on blocks of LANES elements. The lanes past the end of a row hold anything.
enum { LANES = 16 };

// Rows of blocks. Steps count bytes, and a step of 0 repeats.
typedef struct View {
    char *data;
    ptrdiff_t row_step, block_step;
} View;

// `out` may be `a`. A loop of fewer operands is given `a` again.
typedef void Loop(const View *out, const View *a, const View *b, const View *c, int rows, int blocks);
// totals[r] = op(totals[r], the first `width` elements of row r)
typedef void Fold(void *totals, const View *rows, int row_count, int width);

// An integer's real value is (it - zero) * scale + shift.
typedef struct Affine {
    float zero, scale, shift;
} Affine;

// results[r][lane] = `identity` and that lane at each tap of row r's window, combined in the class of their type.
// A window is its number of taps, and then their offsets from `input`, in elements.
typedef struct Pooling {
    const Affine *affine; // or NULL. A sum of bytes is then that of their real values.
    const char *input;
    const int64_t *windows;
    ptrdiff_t window_step;
    uint32_t identity;
    int rows, lanes;
    View results;
} Pooling;

typedef void Pool(const Pooling *pooling);

// A chain is a run of operations that each take the last one's result. It starts with a load and ends with a store, and
// in between the values are F32, or I32 after a load of integers and after LINK_SATURATE.
// clang-format off
typedef enum LinkKind {
    LINK_NONE,
    LINK_LOAD, LINK_LOAD_I8, LINK_LOAD_U8, LINK_LOAD_F16,
    LINK_LOAD_I32, // a load, and LINK_FROM_I32
    LINK_FROM_I32,
    LINK_ADD, LINK_MUL, LINK_MIN, LINK_MAX, LINK_SUB, LINK_SUB_FROM, LINK_DIV, LINK_DIV_INTO,
    LINK_AT_LEAST, LINK_AT_MOST, // `low`, and `high`
    LINK_EXP, LINK_TANH, LINK_ERF, LINK_SIGMOID, LINK_SILU, LINK_GELU,
    LINK_SATURATE, // clamps from `low` to `high`, and rounds
    LINK_STORE, LINK_STORE_BYTES, LINK_STORE_F16,
    LINK_STORE_SATURATED, // LINK_SATURATE and LINK_STORE_BYTES
} LinkKind;
// clang-format on

static inline bool link_stores(LinkKind kind) {
    return kind == LINK_STORE || kind == LINK_STORE_BYTES || kind == LINK_STORE_F16 || kind == LINK_STORE_SATURATED;
}

typedef struct Link {
    LinkKind kind;
    int bytes;   // of the view's elements
    View view;   // what it loads or stores, or its other operand
    int operand; // the operation whose view that is
    float low, high;
} Link;

// The second operand of a product is packed in panels of LANES columns. A step of a panel holds four bytes of each
// column's depth: one float, or four 8-bit integers. (With 64-bit elements it holds one.)
enum { TILE_PANELS = 4, TILE_COLUMNS = TILE_PANELS * LANES };

// A stretch of the depth whose steps are evenly spaced in the rows, and contiguous in the panels.
typedef struct Stretch {
    ptrdiff_t row_offset, panel_offset, row_step; // bytes
    int steps;
} Stretch;

// sums[r][column] = start[column] + the sum over the stretches of rows[r] times the panels' column
typedef struct Multiply {
    const char *const *rows;
    char *const *sums;
    int row_count;
    const char *panels;
    ptrdiff_t panel_step;
    int columns; // at most TILE_COLUMNS
    const Stretch *stretches;
    int stretch_count;
    const void *start;     // NULL continues from `sums`
    uint32_t flip;         // 8-bit: xored into each step of the rows, as one operand must be signed and the other not
    ptrdiff_t sums_offset; // bytes, added to each of `sums`
    ptrdiff_t ahead;       // bytes from these panels to those that come next, which are fetched meanwhile
    ptrdiff_t plain_step;  // PLAIN_PANELS: bytes from one step to the next
} Multiply;

typedef struct TapLine {
    ptrdiff_t input_offset, weight_offset;
} TapLine;

// sums[p][channel] = the sum over the lines, and the taps t of each, of input[line + p * pixel_step + t *
// tap_step][channel] times weights[line + t * weight_step][channel]. Steps count bytes. With fewer than LANES channels,
// more are read.
typedef struct Depthwise {
    const char *input, *weights;
    const TapLine *lines;
    int64_t line_count, taps;
    ptrdiff_t pixel_step, tap_step, weight_step;
    int pixels, channels;
    bool signed_weights;
    View sums;
} Depthwise;

// One row of attention's scores.
typedef struct Softmax {
    float *scores; // has room for whole blocks
    const float *bias;
    const uint8_t *keep;
    int count;
    float scale, fill, cap;
} Softmax;

// Attention's keys or values as they lie, in F32 or F16, and a few rows of floats to multiply them by.
typedef struct KeyScan {
    const char *const *rows;
    int row_count, width; // of a key: a multiple of LANES
    const char *keys;
    bool are_halves;
    int64_t key_count;
    char *sums;
    ptrdiff_t key_step, sums_step; // bytes
} KeyScan;

// How a product multiplies: in a class; in F32, with panels that are of a narrower type or are the rows of a plain
// matrix; or in 8 bits with signed or unsigned panels (rows, for a depthwise one).
typedef enum Arithmetic {
    HALF_PANELS = CLASS_COUNT,
    E4M3_PANELS,
    PLAIN_PANELS,
    SIGNED_BYTES,
    UNSIGNED_BYTES,
    ARITHMETIC_COUNT
} Arithmetic;

typedef struct Simd {
    const char *name;
    bool widens_rows; // its 8-bit products take their rows as I16, and need no flip
    Loop *scalar[SCALAR_CAST][CLASS_COUNT];
    Loop *convert[CLASS_COUNT][CLASS_COUNT];       // from, to
    Loop *decode[TYPE_COUNT], *encode[TYPE_COUNT]; // to and from the type's class; NULL when the type is its class
    Loop *widen[2];                                // U8, and I8, to 16 bits
    Loop *multiply_add, *floor_divide;             // I64: a * b + c, and as DIM_DIV
    Fold *fold[SCALAR_CAST][CLASS_COUNT];
    Pool *pool[SCALAR_CAST][TYPE_COUNT];                        // or NULL
    void (*chain)(Link *links, int count, int rows, int lanes); // spoils the views; stores nowhere that it reads
    // Steps count bytes. A transpose takes words of four bytes, and at least LANES of them each way.
    void (*copy_rows)(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, int rows, ptrdiff_t bytes);
    void (*transpose)(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, int rows, int columns);
    void (*multiply[ARITHMETIC_COUNT])(const Multiply *multiply);
    void (*depthwise[ARITHMETIC_COUNT])(const Depthwise *depthwise);
    // Leaves exp(score - the largest), and returns their sum: 0 when every score is -inf.
    float (*softmax)(const Softmax *row);
    void (*score_keys)(const KeyScan *scan); // sums[r][key] = rows[r] . keys[key], written in whole blocks
    void (*weigh_keys)(const KeyScan *scan); // sums[r] = the sum of rows[r][key] * keys[key]
} Simd;

extern const Simd simd_avx512, simd_avx2, simd_portable;

// The widest that this processor runs, and no wider than $QUENCH_SIMD names.
const Simd *simd_best(void);

static inline int class_bytes(Class class) { return class == CLASS_F32 || class == CLASS_I32 ? 4 : 8; }
static inline DType class_type(Class class) {
    return (DType[]){TYPE_F32, TYPE_F64, TYPE_I32, TYPE_I64, TYPE_U64}[class];
}
