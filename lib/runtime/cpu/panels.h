// The second operand of a product, packed as the micro-kernels read it: [matrix][panel][tap][step][LANES][per step].
// Columns and depth are padded with zeros. The layout is the same for every instruction set, so plans store it.
#pragma once
#include "runtime/cpu/operand.h"

// The type that micro-kernels read an operand in.
static inline DType multiplied_type(DType type) {
    return dtype_bytes(type) == 1 && !dtype_is_float(type) ? type : class_type(dtype_info(type)->class);
}

static inline int elements_per_step(DType type) { return dtype_bytes(multiplied_type(type)) == 1 ? 4 : 1; }

typedef struct Panels {
    const Simd *simd;
    Operand source;     // [matrices.., columns, taps.., depth]; or, when it is stored packed, flat
    bool needs_packing; // on each run
    int column_axis;
    Strided matrices; // over the matrices' axes, with strides that count `matrix_bytes`
    int64_t matrix_count, panel_count, tap_count, steps; // `steps` is for one tap
    Arithmetic reading;                                  // HALF_, E4M3_ or PLAIN_PANELS; else 0
    ptrdiff_t step_bytes, panel_bytes, matrix_bytes;
    size_t home;
    int threads;
} Panels;

// With `few_rows` to multiply, a copy would cost more than the product, and so is avoided where it can be.
Panels panels_bind(Binder *binder, const Strided *source, int column_axis, bool stored_packed, bool few_rows);
void panels_prepare(const Panels *panels, const Run *run);
// `matrix` counts in row-major order over the matrices' axes.
const char *panels_data(const Panels *panels, const Run *run, int64_t matrix, int64_t first_column);
