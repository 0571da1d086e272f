// A matmul or convolution as the tensor-core tactics see it: rows of A times rows of B, summed over taps and channels.
#pragma once
#include "compile/tensor_cores.h"
#include "cuda/emit/body.h"

enum {
    PRODUCT_SPATIAL = 3,
    PRODUCT_BATCH = 2,
    VECTOR_BYTES = 16,    // what every row's address is a multiple of
    WEIGHT_ROW_BLOCK = 64 // packed weights have a multiple of this many rows
};

#define MMA_SLOWNESS 1.6 // mma.sync's time over that of wgmma for the same product, fitted

// One spatial axis of a convolution.
typedef struct ProductAxis {
    Dim input, output, before;
    Dim bytes; // between neighbours in the input
    int taps, stride, dilation;
} ProductAxis;

typedef struct ProductOperand {
    DType type;
    int buffer;
    Dim offset, row_bytes;          // in bytes. A convolution's input has an image for a row.
    Dim batch_bytes[PRODUCT_BATCH]; // NULL where it is the same all along the axis
} ProductOperand;

// Spatial and batch axes are listed innermost first. A convolution that only mixes channels is a plain matmul here.
typedef struct Product {
    const Kernel *kernel;
    ProductOperand a, b;
    Value *weights;    // B as [columns, taps, channels of a group] when it is constant and unbatched; `b` is then unset
    Dim rows, columns; // of one entry of the batch
    Dim channel_bytes; // that one tap adds to a sum
    Dim input_bytes;   // of one pixel or row of A: those of all groups
    int spatial, taps; // `taps` is over all axes
    ProductAxis axes[PRODUCT_SPATIAL];
    Dim images;
    bool batched;
    Dim batch[PRODUCT_BATCH];
    int groups, group_columns;
    BodySummary body;
    const struct ProductMix *mix; // the next kernel, when the launch is to do it too
    Dim guard;                    // the description holds unless this is 0
} Product;

// False for a kernel that tensor cores cannot run as its operands lie.
bool product_describe(Site *site, const Kernel *kernel, Product *product);
bool product_describe_layout(Site *site, const Kernel *kernel, Product *product); // of a product of any type
// Makes groups whose results fill tiles of `tile_columns`, by joining neighbours with zeros between their weights.
bool product_join_groups(Site *site, Product *product, int tile_columns);
// Adds a condition to the guard: that `value` is from `low` to `high`.
void product_require_range(Product *product, Dim value, int64_t low, int64_t high);

Value *padded_to(Graph *g, Value *x, int axis, int64_t size); // with zeros, along an axis of constant size
// The weights as [a multiple of WEIGHT_ROW_BLOCK, taps, tap_bytes], with zeros for padding.
Value *product_padded_weights(Site *site, const Product *product, int tap_bytes);
// The widest run for the body that moves as single vectors and that a tile's columns are a multiple of four of.
int product_run_width(const Product *product, int tile_columns);
int product_load_bytes(const Product *product);                        // that the body reads for each element
double product_memory_bytes(const Site *site, const Product *product); // the least that it moves
// The bytes of a sum after which FP8's short accumulators should move to FP32, or 0, when it is cut into `parts`.
int product_promotion_bytes(const Product *product, int parts);
// The number of the store of `writer` that is the whole of A, or -1.
int product_input_store(const Product *product, const BodySummary *writer);
// Whether it is a matrix times constant weights, in one sum, with constant column terms and no gathers.
bool product_is_plain(const Product *product);
bool product_can_flip(const Product *product);             // whether flipped_epilogue.cuh can finish it
int product_slot_bytes(const Product *product, int width); // room for a ColumnSlot of product_epilogue.cuh

// Emits the types, the window, the batch and the direction. Rows step through `row_windows` along the first axis.
void product_emit(Source *source, const Product *product, Dim row_windows);
void product_emit_types(Source *source, const Product *product);
void product_emit_window(Source *source, const Product *product, Dim row_windows);
void product_emit_input_sizes(Source *source, const Product *product); // each axis's size and stride
bool product_types_fit(int sm, DType a, DType b);                      // whether mma.sync multiplies them
const char *product_element(DType type);                               // its name as an Element of element.cuh, or NULL
