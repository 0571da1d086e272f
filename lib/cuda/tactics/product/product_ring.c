// Sizes the ring that feeds wgmma, and describes a product's operands to TMA.
#include "cuda/tactics/product/product_ring.h"

#include "cuda/tactics/product/sparse_weights.h"
#include "graph/build.h"
#include "schedule/schedule.h"

enum { MAX_PIXEL_STRIDE = 8, MAX_SHARED_REACH = 16, THIN_PIXEL_BYTES = 64, SM_REGISTERS = 65536 };
enum { NARROW_TILE = 64, LONG_SUM_SLICES = 8 };
enum { PACKED_ROW_BYTES = 256 }; // the longest that TMA takes

// How far the last window's corner is past the last input.
static Dim upper_corner(const ProductAxis *axis) {
    Dim last = dim_sub(dim_muli(dim_addi(axis->output, -1), axis->stride), axis->before);
    return dim_sub(last, dim_addi(axis->input, -1));
}

// TMA's time goes by pixels, so a stride over thin ones becomes a unit stride over wider ones.
static void widen_pixels(Graph *g, Product *product) {
    ProductAxis *x = &product->axes[0];
    if (!product->spatial || x->stride == 1 || x->taps <= x->stride || x->dilation > 1 || product->groups > 1 ||
        x->bytes != product->channel_bytes || x->bytes->value * x->stride > THIN_PIXEL_BYTES ||
        !dim_is_constant(x->before) || x->before->value < 0 || !dim_known_multiple(x->input, x->stride))
        return;
    int before = (int)CEIL_DIV(x->before->value, x->stride), unused = before * x->stride - (int)x->before->value;
    int taps = CEIL_DIV(unused + x->taps, x->stride), lines = product->taps / x->taps;
    if (dtype_is_float(product->a.type) && taps * x->stride > x->taps) return; // zeros would spread a NaN
    Dim channels = product->weights->shape.dims[2];
    Value *w = reshape(g, product->weights, SHAPE(product->columns, dim(g, lines), dim(g, x->taps), channels));
    w = pad(g, w, 2, dim(g, unused), dim(g, taps * x->stride - unused - x->taps), real(g, w->type, 0));
    product->taps = lines * taps;
    product->weights = reshape(g, w, SHAPE(product->columns, dim(g, product->taps), dim_muli(channels, x->stride)));
    product->input_bytes = product->channel_bytes = dim_muli(x->bytes, x->stride);
    *x = (ProductAxis){dim_divi(x->input, x->stride), x->output, dim(g, before), product->channel_bytes, taps, 1, 1};
}

bool ring_admits(Site *site, Product *product) {
    widen_pixels(site->graph, product);
    static const int bits_by_rank[] = {0, 16, 8, 5}; // that hold a corner or a tap's offset
    int limit = 1 << bits_by_rank[product->spatial];
    for (int i = 0; i < product->spatial; i++) {
        const ProductAxis *axis = &product->axes[i];
        if (axis->stride > MAX_PIXEL_STRIDE || (int64_t)(axis->taps - 1) * axis->dilation >= limit) return false;
        product_require_range(product, axis->before, 1 - limit / 2, limit / 2);
        product_require_range(product, upper_corner(axis), -limit / 2, limit / 2 - 1);
    }
    return site->target->hopper && site_size(site, product->guard) != 0;
}

// A row with the padding before it is `pitch` pixels, and the next row's padding serves as that after it.
static Dim pitch(const ProductAxis *x) { return dim_add(x->input, x->before); }

bool ring_can_share_taps(const Product *product) {
    const ProductAxis *x = &product->axes[0];
    if (!product->spatial || x->taps == 1 || x->stride > 1 || !dim_is_constant(x->before)) return false;
    int64_t reach = (int64_t)(x->taps - 1) * x->dilation;
    Dim after = dim_addi(upper_corner(x), reach);
    return reach <= MAX_SHARED_REACH && x->before->value >= 0 && x->before->value <= reach &&
           dim_known_nonnegative(dim_sub(x->before, after));
}

int ring_slice_bytes(const Site *site, const Product *product) {
    int64_t bytes = site_size(site, product->channel_bytes);
    if (!dim_is_constant(product->channel_bytes)) return 128;
    if (bytes <= 128) return bytes <= 32 ? 32 : bytes <= 64 ? 64 : 128;
    return ROUND_UP(bytes, 128) * 8 > ROUND_UP(bytes, 64) * 9 ? 64 : 128;
}

int ring_used_bytes(const Product *product, const Ring *ring) {
    if (ring->sparse || product->channel_bytes->high >= ring->slice_bytes) return ring->slice_bytes;
    return (int)ROUND_UP(product->channel_bytes->high, STEP_BYTES);
}

// How many windows a tile's rows step through along the axis.
static Dim walked(const Product *product, const Ring *ring, int axis) {
    return axis == 0 && ring->shared_taps > 1 ? pitch(&product->axes[0]) : product->axes[axis].output;
}

Dim ring_rows(const Product *product, const Ring *ring) {
    if (ring->shared_taps == 1) return product->rows;
    Dim rows = product->images;
    for (int i = 0; i < product->spatial; i++) rows = dim_mul(rows, walked(product, ring, i));
    return rows;
}

static Dim tap_slices(const Product *product, const Ring *ring) {
    return dim_ceil_divi(product->channel_bytes, ring->slice_bytes);
}

Dim ring_slice_count(const Product *product, const Ring *ring) {
    return dim_muli(tap_slices(product, ring), product->taps / ring->shared_taps);
}

int ring_plain_slices(const Product *product) {
    Ring ring = ring_plain(1, 0, 0);
    return (int)ring_slice_count(product, &ring)->value;
}

static int halo_rows(const Product *product, const Ring *ring) {
    return (ring->shared_taps - 1) * product->axes[0].dilation;
}

// Rows that can never exist are not loaded: TMA takes as long over zeros as over data.
int ring_loaded_rows(const Product *product, const Ring *ring) {
    if (ring->flipped_rows) return ring->flipped_rows + halo_rows(product, ring);
    return (int)MIN(ring_tile_rows(ring), ring_rows(product, ring)->high) + halo_rows(product, ring);
}

int ring_weight_bytes(const Ring *ring) {
    int dense = ring->tile_columns * ring->slice_bytes;
    return ring->sparse ? sparse_bytes(dense) : dense;
}

int ring_stage_bytes(const Product *product, const Ring *ring) {
    int a_bytes = ROUND_UP(ring_tile_rows(ring) + halo_rows(product, ring), 8) * ring->slice_bytes;
    return ring->slices * (a_bytes + (ring->resident ? 0 : ring->shared_taps * ring_weight_bytes(ring)));
}

int64_t ring_resident_bytes(const Product *product, const Ring *ring) {
    if (!ring->resident) return 0;
    return ring_slice_count(product, ring)->value * ring->shared_taps * ring_weight_bytes(ring);
}

// Thin slices go several to a stage, as do those of a small tile's long sum, so that the barriers cost little beside
// the products.
int ring_slices_per_stage(const Product *product, const Ring *ring) {
    Dim count = ring_slice_count(product, ring);
    int slices = dim_is_constant(count) ? MAX(192 / (ring->slice_bytes * ring->shared_taps), 1) : 1;
    bool is_small =
        !ring->flipped_rows && ring->team * ring->teams * ring->blocks == 1 && ring->tile_columns <= NARROW_TILE;
    if (dim_is_constant(count) && is_small && ring->shared_taps == 1 && count->value >= LONG_SUM_SLICES)
        slices = MAX(slices, 2);
    while (slices > 1 && count->value % slices != 0) slices--;
    return slices;
}

int producer_registers(int consumers) { return consumers == 2 ? 40 : 32; }

// Registers are dealt in eights.
int launch_registers(int consumers) { return SM_REGISTERS / (128 * (consumers + 1)) / 8 * 8; }

// A lone consumer shares its multiprocessor with another block, and takes none over.
int consumer_registers(int consumers) {
    if (consumers == 1) return 168;
    return (launch_registers(consumers) * (consumers + 1) - producer_registers(consumers)) / consumers / 8 * 8;
}

static TensorMap sliced_map(const Ring *ring, int rank, Dim bytes, int rows) {
    return (TensorMap){.element_bytes = 1,
                       .rank = rank,
                       .sizes = {bytes},
                       .strides = {dim_int(bytes->pool, 1)},
                       .box = {ring->slice_bytes, rows, 1, 1, 1},
                       .swizzle = ring->slice_bytes,
                       .promotion = 128};
}

static void emit_matrix(Source *source, const char *name, const Product *product, const ProductOperand *operand,
                        TensorMap map, Dim rows) {
    map.sizes[1] = rows;
    map.strides[1] = operand->row_bytes;
    for (int i = 0; i < PRODUCT_BATCH && product->batched; i++) {
        Dim bytes = operand->batch_bytes[i];
        map.sizes[map.rank] = bytes ? product->batch[i] : site_int(source->site, 1);
        map.strides[map.rank++] = bytes ? bytes : operand->row_bytes;
        const char *role = operand == &product->a ? "A" : "B";
        source_define(source, arena_printf(source->site->arena, "%s_VARIES_%d", role, i), bytes != NULL);
    }
    source_tensor_map(source, name, operand->buffer, operand->offset, &map);
}

static void emit_image(Source *source, const Product *product, const Ring *ring) {
    TensorMap map = sliced_map(ring, product->spatial + 2, product->input_bytes, ring_loaded_rows(product, ring));
    map.im2col = true;
    for (int i = 0; i < product->spatial; i++) {
        ProductAxis axis = product->axes[i];
        axis.output = walked(product, ring, i);
        map.sizes[i + 1] = axis.input;
        map.strides[i + 1] = axis.bytes;
        map.steps[i + 1] = axis.stride;
        map.lower[i] = dim_muli(axis.before, -1);
        map.upper[i] = upper_corner(&axis);
    }
    map.sizes[map.rank - 1] = product->images;
    map.strides[map.rank - 1] = product->a.row_bytes;
    source_tensor_map(source, "a", product->a.buffer, product->a.offset, &map);
    if (ring->shared_taps > 1) source_size(source, "width", product->axes[0].output);
}

static int run_block(const Ring *ring) { return (ring->flipped_rows ? 8 : 4) * ring->width; }

// A map of B whose axes put its rows in the order that gives each lane runs of adjacent columns.
static TensorMap reordering_map(const Ring *ring, Dim bytes, Dim row_bytes, Dim blocks) {
    int lanes = ring->flipped_rows ? 8 : 4, pair = ring->flipped_rows ? 1 : 2;
    // From the innermost: a lane's adjacent sums, the lanes, the rest of a lane's run, and the blocks of runs.
    const int sizes[] = {pair, lanes, ring->width / pair, ring->tile_columns / ring_sharing_b(ring) / run_block(ring)};
    const int rows_apart[] = {1, ring->width, pair, run_block(ring)};
    TensorMap map = sliced_map(ring, 5, bytes, 0);
    for (int i = 0; i < 4; i++) {
        map.sizes[i + 1] = i < 3 ? dim_int(bytes->pool, sizes[i]) : blocks;
        map.strides[i + 1] = dim_muli(row_bytes, rows_apart[i]);
        map.box[i + 1] = sizes[i];
    }
    return map;
}

bool ring_can_reorder_batches(const Product *product, int width) {
    const ProductOperand *b = &product->b;
    if (!product->batched || !dim_is_constant(b->row_bytes) || b->row_bytes->value <= 0) return false;
    for (int i = 0; i < PRODUCT_BATCH; i++)
        if (b->batch_bytes[i] && !dim_known_multiple(b->batch_bytes[i], 4L * width * b->row_bytes->value)) return false;
    return dim_known_multiple(product->columns, 4L * width);
}

// The entries of the batch are whole blocks of runs apart, so the last axis steps through them too.
static void emit_reordered_batches(Source *source, const Product *product, const Ring *ring) {
    const ProductOperand *b = &product->b;
    Dim blocks = dim_divi(product->columns, run_block(ring));
    for (int i = 0; i < PRODUCT_BATCH; i++) {
        Dim step = dim_divi(b->batch_bytes[i] ?: site_int(source->site, 0), run_block(ring) * b->row_bytes->value);
        source_size(source, arena_printf(source->site->arena, "b_blocks_%d", i), step);
        blocks = dim_add(blocks, dim_mul(step, dim_addi(product->batch[i], -1)));
    }
    TensorMap map = reordering_map(ring, product->channel_bytes, b->row_bytes, blocks);
    source_tensor_map(source, "b", b->buffer, b->offset, &map);
}

// A's slices end in zeros, so only a group, whose neighbour's channels follow it, needs its weights padded to them.
static int tap_bytes(const Product *product, const Ring *ring) {
    return (int)ROUND_UP(product->channel_bytes->value,
                         product->groups > 1 ? ring_used_bytes(product, ring) : VECTOR_BYTES);
}

Value *ring_pass_weights(Source *source, const char *name, const Product *product, const Ring *ring) {
    Site *site = source->site;
    Value *weights = product_padded_weights(site, product, tap_bytes(product, ring));
    Dim row = site_int(site, (int64_t)tap_bytes(product, ring) * product->taps);
    TensorMap map = reordering_map(ring, row, row, dim_divi(weights->shape.dims[0], run_block(ring)));
    source_tensor_map(source, name, program_weight(site->program, weights), NULL, &map);
    return weights;
}

void ring_pass_input(Source *source, const Product *product, const Ring *ring) {
    TensorMap a = sliced_map(ring, 2, product->input_bytes, ring_loaded_rows(product, ring) / ring_sharing_a(ring));
    if (product->spatial)
        emit_image(source, product, ring);
    else
        emit_matrix(source, "a", product, &product->a, a, product->rows);
}

// Each slice of a tile is one stretch of bytes, which TMA moves as they are.
static Value *emit_sparse_weights(Source *source, const Product *product, const Ring *ring) {
    Site *site = source->site;
    SparseTile tile = {ring->team, ring->blocks, ring->slice_bytes, ring_sharing_a(ring)};
    Value *weights = sparse_packed_weights(site->graph, product->weights, tile);
    Dim row = site_int(site, PACKED_ROW_BYTES);
    TensorMap map = sliced_map(ring, 2, row, ring_weight_bytes(ring) / PACKED_ROW_BYTES / ring_sharing_b(ring));
    map.sizes[1] = dim_div(dim_muli(value_count(site->graph, weights), dtype_bytes(weights->type)), row);
    map.strides[1] = row;
    map.box[0] = PACKED_ROW_BYTES;
    map.swizzle = 0;
    source_tensor_map(source, "b", sparse_weight_buffer(site, weights), NULL, &map);
    source_define(source, "PACKED_ROW_BYTES", PACKED_ROW_BYTES);
    return weights;
}

static void define_ring(Source *source, const Product *product, const Ring *ring) {
    source_define(source, "TEAM", ring->team);
    source_define(source, "TEAMS", ring->teams);
    source_define(source, "BLOCKS", ring->blocks);
    source_define(source, "FLIPPED", ring->flipped_rows > 0);
    source_define(source, "TILE_ROWS", ring_tile_rows(ring));
    source_define(source, "TILE_COLUMNS", ring->tile_columns);
    source_define(source, "SLICE_BYTES", ring->slice_bytes);
    source_define(source, "USED_BYTES", ring_used_bytes(product, ring));
    source_define(source, "SLICES", ring->slices);
    source_define(source, "SHARED_TAPS", ring->shared_taps);
    source_define(source, "LOADED_ROWS", ring_loaded_rows(product, ring));
    source_define(source, "STAGES", ring->stages);
    source_define(source, "MULTICAST", ring->multicast);
    source_define(source, "SHARING_A", ring_sharing_a(ring));
    source_define(source, "SPARSE", ring->sparse);
    source_define(source, "B_BYTES", ring_weight_bytes(ring));
    source_define(source, "RESIDENT", ring->resident);
    source_define(source, "BATCHED", product->batched);
    source_shared(source, "StageMemory", (int64_t)ring->stages * ring_stage_bytes(product, ring));
    source_shared(source, "ResidentMemory", ring_resident_bytes(product, ring));
}

Value *ring_emit(Source *source, const Product *product, const Ring *ring) {
    define_ring(source, product, ring);
    product_emit(source, product, walked(product, ring, 0));
    source_int(source, "rows", ring_rows(product, ring));
    source_size(source, "stages", dim_divi(ring_slice_count(product, ring), ring->slices));
    source_divisor(source, "tap_slices", tap_slices(product, ring));
    ring_pass_input(source, product, ring);
    if (ring->sparse) return emit_sparse_weights(source, product, ring);
    if (product->weights) {
        source_define(source, "TAP_BYTES", tap_bytes(product, ring));
        return ring_pass_weights(source, "b", product, ring);
    }
    TensorMap b = sliced_map(ring, 2, product->channel_bytes, ring->tile_columns);
    source_define(source, "REORDERED_BATCHES", ring->width > 2);
    if (ring->width > 2)
        emit_reordered_batches(source, product, ring);
    else
        emit_matrix(source, "b", product, &product->b, b, product->columns);
    source_define(source, "TAP_BYTES", 0);
    return NULL;
}
