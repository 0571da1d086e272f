// The tactic that does a short self-attention in the launch of its projection, on sm_90: attention_projected.cu.
#include "cuda/tactics/attention/attention.h"
#include "cuda/tactics/join.h"
#include "cuda/tactics/product/product_ring.h"
#include "cuda/tactics/wgmma_widths.h"

#include <math.h>

enum { PARTS = 3, WIDEST_HEAD = 64, MOST_GROUPS = 2, SLICE_BYTES = 128, RUN_WIDTH = 2, COLUMN_BLOCK = 4 * RUN_WIDTH };
enum { FEWEST_STAGES = 2, MOST_STAGES = 6, STAGE_BARRIER_BYTES = 16, WORKING_REGISTERS = 32 };

// In cycles of one multiprocessor, fitted to timings on an H100.
static const double CYCLES_A_MICROSECOND = 1900, START_CYCLES = 4000, SEQUENCE_CYCLES = 2200;
static const double BYTES_A_CYCLE = 60, CYCLES_A_SCORE = 12, CYCLES_AN_OPERAND = 8, NEIGHBOURS_OVERLAP = 0.85;

typedef struct ProjectedChoice {
    Product product;
    BodySummary body; // the attention's
    AttentionTile tile;
    int stages;
    int ahead; // the runs that there are registers to load ahead
} ProjectedChoice;

static Site attention_site(const Site *site) {
    Site next = *site;
    next.kernel++;
    next.following--;
    next.span = 1;
    return next;
}

static Dim first_column(const Access *operand, const BodyTensor *result) {
    return dim_sub(operand->offset, result->offset);
}

static int64_t head_columns(const Access *operand) {
    return access_varies(operand, HEAD) ? operand->strides[HEAD]->value : 0;
}

// Whether the operand's tokens are the product's rows, a sequence after another, and its heads lie among the columns.
static bool is_projected(const Access *operand, const Product *product, const Shape *shape) {
    const BodyTensor *result = product->body.stores.items;
    Dim column = first_column(operand, result), tokens = shape->dims[ROW];
    if (operand->buffer != result->buffer || operand->type != result->type || !shape_equal(&operand->shape, shape) ||
        !dim_is_constant(column) || (access_varies(operand, HEAD) && !dim_is_constant(operand->strides[HEAD])))
        return false;
    int64_t end = column->value + (shape->dims[HEAD]->value - 1) * head_columns(operand) + shape->dims[COLUMN]->value;
    return column->value >= 0 && column->value % COLUMN_BLOCK == 0 && end <= product->columns->value &&
           operand->strides[ROW] == result->row_stride &&
           (dim_is(shape->dims[BATCH], 1) || operand->strides[BATCH] == dim_mul(tokens, result->row_stride));
}

// Whether the attention reads all three operands, and nothing else, from a product that nothing else reads.
static bool takes_projection(const Site *site, const Site *next, const Product *product) {
    const Kernel *attention = next->kernel;
    const BodySummary *body = &product->body;
    const Shape *shape = &attention->operands[Q].shape;
    if (!product_is_plain(product) || body->stores.count != 1 || !body->stores.items[0].offset ||
        site->kernel->live_rows || kernel_counts(attention) || attention_has_map(next) ||
        !site_encloses(site, 2, body->stores.items[0].buffer) || kernel_reads_from(attention, site->kernel) != PARTS ||
        kernel_reads_from(site->kernel, attention) || !dim_is_constant(shape->dims[HEAD]) ||
        dim_mul(shape->dims[BATCH], shape->dims[ROW]) != product->rows)
        return false;
    for (int part = Q; part <= V; part++)
        if (!is_projected(&attention->operands[part], product, shape)) return false;
    return shape->dims[COLUMN]->value <= WIDEST_HEAD && shape->dims[COLUMN]->value % COLUMN_BLOCK == 0 &&
           shape->dims[HEAD]->value <= site->target->multiprocessors;
}

typedef struct Rooms {
    int stage, operands, table, projection;
} Rooms;

static Rooms find_rooms(Site *next, const ProjectedChoice *c) {
    int width = attention_width(next, Q), run = attention_run_width(next);
    Product body = {.body = c->body};
    return (Rooms){(c->tile.keys + PARTS * width) * SLICE_BYTES, PARTS * c->tile.keys * width * 2,
                   (int)attention_size(next, V, COLUMN)->value / run * product_slot_bytes(&body, run),
                   PARTS * width / RUN_WIDTH * (product_slot_bytes(&c->product, RUN_WIDTH) - VECTOR_BYTES)};
}

static bool fit(Site *next, ProjectedChoice *c) {
    Rooms rooms = find_rooms(next, c);
    int room = shared_bytes_each(next->target, c->tile.blocks) - rooms.operands - rooms.table - rooms.projection;
    c->stages = MIN(room / (rooms.stage + STAGE_BARRIER_BYTES), MOST_STAGES);
    c->stages = MIN(c->stages, MAX(ring_plain_slices(&c->product), FEWEST_STAGES));
    int sums = MAX(PARTS * attention_width(next, Q), c->tile.keys) / 2;
    int spare = attention_launch_registers(&c->tile) - sums - WORKING_REGISTERS;
    c->ahead = spare / MAX(2 * CEIL_DIV(product_load_bytes(&c->product) * RUN_WIDTH, 4), 1);
    return c->stages >= MIN(MAX(ring_plain_slices(&c->product), FEWEST_STAGES), FEWEST_STAGES + 1) && spare >= 0;
}

// How many sequences the grid takes at once.
static Dim side_by_side(const Site *next, const AttentionTile *tile) {
    int64_t most = (int64_t)next->target->multiprocessors * tile->blocks / attention_size(next, Q, HEAD)->value;
    return dim_min(attention_size(next, Q, BATCH), site_int(next, most));
}

static double microseconds(const Site *next, const ProjectedChoice *c) {
    double columns = PARTS * attention_width(next, Q), bytes = ring_plain_slices(&c->product) * SLICE_BYTES;
    double at_once = fmax((double)site_size(next, side_by_side(next, &c->tile)), 1);
    double product = fmax(c->tile.groups * bytes / STEP_BYTES * wgmma_step_cycles(columns),
                          bytes * (columns + c->tile.keys) / BYTES_A_CYCLE);
    double rest = c->tile.groups * (CYCLES_A_SCORE * c->tile.keys + CYCLES_AN_OPERAND * columns) / 2;
    double neighbours = ceil(at_once * (double)attention_size(next, Q, HEAD)->value / next->target->multiprocessors);
    double each = SEQUENCE_CYCLES + (product + rest) * (neighbours > 1 ? neighbours * NEIGHBOURS_OVERLAP : 1);
    double turns = ceil((double)site_size(next, attention_size(next, Q, BATCH)) / at_once);
    return (START_CYCLES + turns * each) / CYCLES_A_MICROSECOND;
}

static void offer(Site *site) {
    if (!site->target->hopper || !site->following || site->kernel[1].op != OP_ATTENTION) return;
    Site next = attention_site(site);
    ProjectedChoice c = {0};
    Dim applies = attention_applies(&next);
    if (!applies || !product_describe(site, site->kernel, &c.product) || !takes_projection(site, &next, &c.product))
        return;
    c.body = body_summarize_in(&next, next.kernel, attention_plane(&next));
    if (!c.body.column_is_constant) return;
    Dim tokens = attention_size(&next, Q, ROW);
    int groups = (int)MAX(CEIL_DIV(site_size(site, tokens), 64), 1);
    if (groups > MOST_GROUPS) return;
    Dim guard = dim_mul(dim_mul(applies, c.product.guard), dim_less(tokens, site_int(site, 64L * groups + 1)));
    site->span = 2;
    for (c.tile = (AttentionTile){groups, 64 * groups, 1, .one_key_tile = true}; c.tile.blocks <= 3; c.tile.blocks++) {
        if (!fit(&next, &c)) return;
        site_offer(site, microseconds(&next, &c), guard, &c, sizeof c, "%d tokens, %d a multiprocessor", c.tile.keys,
                   c.tile.blocks);
    }
}

static void emit_projection(Source *source, const ProjectedChoice *c) {
    Site *next = source->site;
    const Product *product = &c->product;
    Ring ring = ring_plain(c->tile.groups, attention_width(next, Q), RUN_WIDTH);
    for (int part = Q; part <= V; part++) {
        const Access *operand = &next->kernel->operands[part];
        source_define(source, arena_printf(next->arena, "%c_COLUMN", "QKV"[part - Q]),
                      first_column(operand, product->body.stores.items)->value);
        source_define(source, arena_printf(next->arena, "%c_HEAD_COLUMNS", "QKV"[part - Q]), head_columns(operand));
    }
    product_emit_types(source, product);
    source_define(source, "LOADS_ONLY_WEIGHTS", product->body.reads_only_weights);
    source_define(source, "AHEAD", c->ahead);
    source_define(source, "INPUT_BYTES", product->channel_bytes->value);
    source_define(source, "LOADED_ROWS", ring_loaded_rows(product, &ring));
    source_int(source, "sequences", attention_size(next, Q, BATCH));
    ring_pass_input(source, product, &ring);
    source_prefetches(source, ring_pass_weights(source, "b", product, &ring));
    body_emit(source, &(BodyOptions){"Projection", product->kernel, .width = RUN_WIDTH, .own_stores = 1});
}

static void emit(Site *site, const void *choice) {
    const ProjectedChoice *c = choice;
    Site next = attention_site(site);
    next.variant = &(Variant){.span = 1};
    Source *source = attention_source(&next, &c->tile);
    int width = attention_width(&next, Q);
    emit_projection(source, c);
    wgmma_widths_emit(source, (int[]){PARTS * width, c->tile.keys, width}, 3);
    Rooms rooms = find_rooms(&next, c);
    source_shared(source, "StageRoom", (int64_t)c->stages * rooms.stage);
    source_shared(source, "OperandRoom", rooms.operands);
    source_shared(source, "TableRoom", rooms.table);
    source_shared(source, "ProjectionRoom", rooms.projection);
    source_shared(source, "BarrierRoom", (int64_t)c->stages * STAGE_BARRIER_BYTES);
    source_define(source, "GROUPS", c->tile.groups);
    source_define(source, "BLOCKS", c->tile.blocks);
    source_define(source, "STAGES", c->stages);
    source_define(source, "EARLY_STAGES", FEWEST_STAGES);
    source_block(source, 128 * c->tile.groups + 32);
    source->launch.grid[0] = dim_mul(side_by_side(&next, &c->tile), attention_size(&next, Q, HEAD));
    source->site = site;
    source_launch(source, "attention_projected");
}

const Tactic attention_projected_tactic = {"attention-projected", offer, emit};
