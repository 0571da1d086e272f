// The tactic for weights times matrices that are summed down their columns: down_product.cu.
#include "cuda/tactics/product/product.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum { THREADS = 128, BLOCK_ROWS = 16, STRIP_COLUMNS = 32, RUN_WIDTH = 8, MOST_SHARES = 4 };

typedef struct Down {
    Product product; // only its body, its guard and its operands' types
    Dim matrices, matrix_bytes;
    int rows, depth, shares;
} Down;

static int steps(const Down *d) { return CEIL_DIV(d->depth, STEP_BYTES); }
static int blocks(const Down *d) { return CEIL_DIV(d->rows, BLOCK_ROWS); }
static Dim strips(const Down *d) { return dim_ceil_divi(d->product.body.columns, STRIP_COLUMNS); }
static Dim warps(const Down *d) { return dim_muli(dim_mul(d->matrices, strips(d)), d->shares); }

static bool describe(Site *site, Down *d) {
    const Kernel *kernel = site->kernel;
    const Access *a = &kernel->operands[0], *b = &kernel->operands[1];
    int last = kernel->space.rank - 1;
    if (kernel->op != OP_MATMUL || last > 2 || kernel->live_rows || (last == 2 && access_varies(a, 0)) ||
        site->program->buffers.items[a->buffer].kind != BUFFER_WEIGHT)
        return false;
    Dim rows = a->shape.dims[last - 1], depth = a->shape.dims[last], columns = b->shape.dims[last - 1];
    Dim matrix_bytes = last == 2 && access_varies(b, 0) ? b->strides[0] : site_int(site, 0);
    if (!can_sum_down(a->type, b->type, rows, depth, columns) || !dim_is(b->strides[last - 1], 1) ||
        !dim_is_constant(a->offset) || !dim_is_constant(a->strides[last - 1]) || !dim_is_constant(a->strides[last]))
        return false;
    *d =
        (Down){{.a.type = a->type, .b.type = b->type, .body = body_summarize(site, kernel), .guard = site_int(site, 1)},
               last == 2 ? kernel->space.dims[0] : site_int(site, 1),
               matrix_bytes,
               (int)rows->value,
               (int)depth->value,
               MOST_SHARES};
    product_require_range(&d->product, warps(d), 0, INT32_MAX / 2);
    return dim_known_multiple(b->offset, 4) && dim_known_multiple(b->strides[last], 4) &&
           dim_known_multiple(matrix_bytes, 4);
}

// A warp waits for its columns, and then for each block's loads. Those of a multiprocessor hide each other's waits.
static double microseconds(const Site *site, const Down *d) {
    enum { RESIDENT_WARPS = 12, TO_LOAD_A_STEP = 32, TO_MULTIPLY_A_STEP = 5, TO_START_A_BLOCK = 30 };
    const Target *target = site->target;
    const BodySummary *body = &d->product.body;
    double count = (double)site_size(site, warps(d)), turns = ceil((double)blocks(d) / d->shares);
    double instructions = steps(d) * TO_LOAD_A_STEP + turns * (TO_START_A_BLOCK + steps(d) * TO_MULTIPLY_A_STEP +
                                                               2.0 * RUN_WIDTH * body->element_operations);
    double columns = count / d->shares * STRIP_COLUMNS;
    double multiplying = columns * blocks(d) * BLOCK_ROWS * steps(d) * STEP_BYTES / 2 / target->tensor_rate;
    double computing = fmax(32 * count * instructions / target->scalar_rate, multiplying * MMA_SLOWNESS);
    double waiting = ceil(count / RESIDENT_WARPS / target->multiprocessors) *
                     ((1 + turns / 2) * target->latency + instructions * INSTRUCTION_MICROSECONDS);
    return overlapped_time(site, columns * (d->depth + d->rows * body->element_bytes) / target->memory_rate, computing,
                           waiting);
}

static void offer(Site *site) {
    Down d;
    if (!describe(site, &d)) return;
    for (d.shares = 1; d.shares <= MIN(MOST_SHARES, blocks(&d)); d.shares++)
        site_offer(site, microseconds(site, &d), d.product.guard, &d, sizeof d, "%d to a strip", d.shares);
}

static Value *packed_weights(Site *site, const Down *d) {
    Graph *g = site->graph;
    const Access *a = &site->kernel->operands[0];
    Value *w = site->program->buffers.items[a->buffer].constant;
    Shape shape = SHAPE(dim(g, d->rows), dim(g, d->depth));
    Dim offset = a->offset;
    for (int i = 0; i < 2; i++)
        offset = dim_add(offset, dim_mul(dim_axis(i, shape.dims[i]), a->strides[a->shape.rank - 2 + i]));
    w = view(g, reshape(g, w, SHAPE(value_count(g, w))), shape, &offset);
    w = padded_to(g, padded_to(g, w, 0, (int64_t)blocks(d) * BLOCK_ROWS), 1, (int64_t)steps(d) * STEP_BYTES);
    const int64_t sizes[] = {blocks(d), 2, 8, steps(d), 2, 4, 4};
    enum { BLOCK, ROW_HALF, GROUP, STEP, HALF, LANE, BYTE };
    w = reshape(g, w, static_shape(g, COUNT_OF(sizes), sizes));
    return permute(g, w, (int[]){BLOCK, STEP, GROUP, LANE, HALF, ROW_HALF, BYTE});
}

static void emit(Site *site, const void *choice) {
    const Down *d = choice;
    const Access *b = &site->kernel->operands[1];
    Source *source = source_new(site);
    product_emit_types(source, &d->product);
    source_define(source, "ROWS", d->rows);
    source_define(source, "DEPTH", d->depth);
    source_define(source, "STEPS", steps(d));
    source_define(source, "SHARES", d->shares);
    source_pointer(source, "weights", TYPE_I32, program_weight(site->program, packed_weights(site, d)), NULL);
    source_pointer(source, "b", TYPE_U8, b->buffer, b->offset);
    source_size(source, "row_bytes", b->strides[b->shape.rank - 1]);
    source_size(source, "matrix_bytes", d->matrix_bytes);
    source_size(source, "matrices", d->matrices);
    source_size(source, "columns", d->product.body.columns);
    source_divisor(source, "strips", strips(d));
    body_emit(source, &(BodyOptions){.width = RUN_WIDTH});
    source_block(source, THREADS);
    source->launch.grid[0] = dim_ceil_divi(warps(d), THREADS / 32);
    source_launch(source, "down_product");
}

const Tactic down_tactic = {"down", offer, emit};
