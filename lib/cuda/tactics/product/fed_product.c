// The tactic that runs a pointwise kernel within the product that alone reads it: fed_product.cu.
#include "cuda/emit/emitter.h"
#include "cuda/tactics/join.h"
#include "cuda/tactics/product/product.h"
#include "cuda/tactics/wgmma_widths.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum {
    TILE_ROWS = 64,
    TEAM_THREADS = 128,
    MOST_TEAMS = 6,         // on a multiprocessor
    TEAM_REGISTERS = 512,   // that a multiprocessor has for each thread of one team
    WORKING_REGISTERS = 40, // besides sums, loads, terms and A
    MOST_LOAD_REGISTERS = 32,
    MOST_TERM_REGISTERS = 64,
    MOST_BATCH_STEPS = 4,
    MOST_COLUMN_TILES = 4, // each of which makes the input again
    BATCHES_A_SIZE = 2,    // shared memory comes in steps of so many, so that products of near depths share their code
};

typedef struct Fed {
    const Kernel *input;
    Plane plane;  // of the input, as the product's rows by its channels
    Product made; // only its body, the input's
    Product product;
    int input_width, batch;
    int tile_columns, width, teams;
} Fed;

static int64_t channels(const Fed *f) { return f->plane.columns->value; }
static int run_steps(const Fed *f) { return 4 * f->input_width * dtype_bytes(f->product.a.type) / STEP_BYTES; }
static int64_t batches(const Fed *f) { return CEIL_DIV(channels(f), 4L * f->batch * f->input_width); }
static int64_t most_batches(const Fed *f) { return batches(f) == 1 ? 1 : ROUND_UP(batches(f), BATCHES_A_SIZE); }
static int64_t column_tiles(const Fed *f) { return CEIL_DIV(f->product.columns->value, f->tile_columns); }
static Dim row_tiles(const Fed *f) { return dim_ceil_divi(f->product.rows, TILE_ROWS); }

static int64_t batch_weight_bytes(const Fed *f) {
    return (int64_t)f->batch * run_steps(f) * STEP_BYTES * f->tile_columns;
}

static int64_t input_term_bytes(const Fed *f) {
    return most_batches(f) * f->batch * 4 * product_slot_bytes(&f->made, f->input_width);
}

static int64_t body_term_bytes(const Fed *f) {
    return (int64_t)f->tile_columns / f->width * product_slot_bytes(&f->product, f->width);
}

static int run_load_registers(const Fed *f) { return 2 * CEIL_DIV(product_load_bytes(&f->made) * f->input_width, 4); }

static int blocks_per_sm(const Site *site, const Fed *f) {
    int feeding = 4 * f->batch * run_steps(f) + f->made.body.column_values * f->input_width;
    int finishing = (f->product.body.column_values + product_load_bytes(&f->product)) * f->width;
    int registers =
        f->tile_columns / 2 + f->batch * run_load_registers(f) + MAX(feeding, finishing) + WORKING_REGISTERS;
    int blocks = registers > TEAM_REGISTERS / 2 ? 0 : MIN(TEAM_REGISTERS / registers, MOST_TEAMS) / f->teams;
    int64_t bytes = most_batches(f) * batch_weight_bytes(f) + input_term_bytes(f) + body_term_bytes(f);
    while (blocks > 0 && bytes > shared_bytes_each(site->target, blocks)) blocks--;
    return blocks;
}

static Dim row_blocks(const Site *site, const Fed *f) {
    int64_t most = (int64_t)site->target->multiprocessors * blocks_per_sm(site, f) / column_tiles(f);
    return dim_min(row_tiles(f), site_int(site, MAX(most, 1)));
}

// A lane's instructions for one run in each of its two rows.
static double run_instructions(const Emitter *e, const Fed *f) {
    enum { OVERHEAD = 12 };
    double count = OVERHEAD + f->made.body.column_values * f->input_width;
    for (int at = 0; at < e->kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(e, at);
        RunPlace place = emitter_place(e, at);
        if (e->values[at].varies != BY_ELEMENT || instruction->kind == DO_STORE) continue;
        count += 2 * (instruction_touches_memory(instruction) ? place_cost(&place)
                                                              : instruction_cost(e->kernel, instruction) * place.width);
    }
    return count;
}

// A team works through a tile's batches one after the other, and the teams of a multiprocessor hide each other's waits.
static double microseconds(Site *site, const Fed *f) {
    const double cached_rate = 1.7, weight_bytes_a_microsecond = 1e5; // over the memory's; into one multiprocessor
    const Target *target = site->target;
    Emitter e = emitter_make(site, NULL, f->input, f->plane, f->input_width, 0);
    double tiles = (double)site_size(site, row_tiles(f)),
           blocks = fmax((double)site_size(site, row_blocks(site, f)), 1);
    double runs = ceil((double)channels(f) / 4 / f->input_width), clock = target->scalar_rate / target->multiprocessors;
    double instructions =
        runs * run_instructions(&e, f) + f->tile_columns / 2.0 * (f->product.body.element_operations + 2);
    double issuing = instructions * TEAM_THREADS / clock;
    double multiplying = (double)(batches(f) * batch_weight_bytes(f)) * TILE_ROWS / 2 * target->multiprocessors /
                         target->tensor_rate * (target->hopper ? 1 : MMA_SLOWNESS);
    double alone = issuing + multiplying + (double)(batches(f) + 1) * target->latency / 2;
    double waiting = ceil(tiles / blocks / f->teams) * alone;
    const double stalls = 1.3; // fitted
    double computing =
        ceil(tiles * (double)column_tiles(f) / target->multiprocessors) * fmax(stalls * issuing, multiplying);
    double operand = (double)site_size(site, f->product.rows) * (double)f->product.channel_bytes->value;
    double bytes = emitter_traffic(site, &e) + product_memory_bytes(site, &f->product) - 2 * operand;
    double moving = bytes / target->memory_rate / (2 * bytes < (double)target->l2_bytes ? cached_rate : 1);
    return overlapped_time(site, moving, computing, waiting) +
           (double)(batches(f) * batch_weight_bytes(f) * blocks_per_sm(site, f)) / weight_bytes_a_microsecond / 2;
}

// Whether the kernel's only work is to write the product's left operand, row by row.
static bool describe_input(Site *site, Fed *f) {
    const Product *product = &f->product;
    const Shape *space = &f->input->space;
    int bytes = dtype_bytes(product->a.type);
    Plane *plane = &f->plane;
    *plane = (Plane){.rows = product->rows, .columns = dim_divi(product->channel_bytes, bytes)};
    if (shape_count(site->program->dims, space) != dim_mul(plane->rows, plane->columns)) return false;
    Dim flat = dim_add(dim_mul(dim_axis(AXIS_ROW, plane->rows), plane->columns), dim_axis(AXIS_COLUMN, plane->columns));
    split_position(flat, space->dims, space->rank, plane->axes);
    f->made.body = body_summarize_in(site, f->input, *plane);
    BodyTensor operand = {product->a.buffer, product->a.type, dim_divi(product->a.offset, bytes),
                          dim_divi(product->a.row_bytes, bytes)};
    if (f->made.body.stores.count != 1 || find_store(&f->made.body, operand) != 0) return false;
    f->input_width = VECTOR_BYTES / bytes;
    if (product_load_bytes(&f->made) > bytes || channels(f) <= STEP_BYTES / bytes || f->made.body.column_values > 1)
        f->input_width /= 2;
    int most = MIN(MOST_BATCH_STEPS / run_steps(f), MAX(MOST_LOAD_REGISTERS / MAX(run_load_registers(f), 1), 1));
    f->batch = (int)MIN(CEIL_DIV(channels(f), 4L * f->input_width), most);
    // What a short run makes of its missing channels may be NaN, which weights of zero would not hide.
    return f->made.body.column_values * f->input_width <= MOST_TERM_REGISTERS &&
           (!dtype_is_float(product->a.type) || channels(f) % f->input_width == 0);
}

static bool describe(Site *site, Fed *f) {
    const Kernel *next = site->kernel + 1;
    const Product *product = &f->product;
    f->input = site->kernel;
    if (f->input->op != OP_POINTWISE || !site->following || f->input->live_rows || next->live_rows ||
        !product_describe(site, next, &f->product))
        return false;
    return product->weights && !product->spatial && product->groups == 1 && !next->attributes.conv.has_gaps &&
           !product_promotion_bytes(product, 1) && site_encloses(site, 2, product->a.buffer) &&
           kernel_read_count(next, product->a.buffer) == 1 && describe_input(site, f);
}

// Only the best of its shapes is offered, as they differ little and each takes as long to compile as any product.
static void offer(Site *site) {
    static const int widths[] = {16, 32, 48, 64, 96, 128, 160, 192, 256};
    Fed f = {0}, best = {0};
    if (!describe(site, &f)) return;
    double least = INFINITY;
    for (const int *width = widths; width < widths + COUNT_OF(widths); width++) {
        f.tile_columns = *width;
        f.width = product_run_width(&f.product, *width);
        for (f.teams = 1; f.teams <= 4 && column_tiles(&f) <= MOST_COLUMN_TILES; f.teams++) {
            double time = blocks_per_sm(site, &f) ? microseconds(site, &f) : INFINITY;
            if (time >= least) continue;
            least = time;
            best = f;
        }
        if (column_tiles(&f) == 1) break;
    }
    site->span = 2;
    if (best.teams)
        site_offer(site, least, best.product.guard, &best, sizeof best, "%dx%d, %d a block", TILE_ROWS,
                   best.tile_columns, best.teams);
}

// Each step's weights in blocks of 8 rows by 16 bytes, the rows in the order of column_at.
static Value *packed_weights(Graph *g, const Fed *f) {
    int64_t word = 4 / dtype_bytes(f->product.b.type), runs = batches(f) * f->batch;
    Value *w = padded_to(g, f->product.weights, 2, 4 * runs * f->input_width);
    w = padded_to(g, w, 0, column_tiles(f) * f->tile_columns);
    const int64_t sizes[] = {
        column_tiles(f), f->tile_columns / 4 / f->width, 4, f->width / 2, 2, runs, 4, run_steps(f), 2, word};
    enum { TILE, BLOCK, ROW_LANE, PAIR, COLUMN, RUN, LANE, STEP, HALF, ELEMENT };
    w = reshape(g, w, static_shape(g, COUNT_OF(sizes), sizes));
    return permute(g, w, (int[]){TILE, RUN, STEP, BLOCK, PAIR, HALF, ROW_LANE, COLUMN, LANE, ELEMENT});
}

static void emit(Site *site, const void *choice) {
    const Fed *f = choice;
    const Product *product = &f->product;
    Source *source = source_new(site);
    wgmma_widths_emit(source, (int[]){f->tile_columns}, 1);
    product_emit(source, product, NULL);
    source_define(source, "HOPPER", site->target->hopper);
    source_define(source, "COLUMNS", f->tile_columns);
    source_define(source, "WHOLE_TILES", product->columns->value % f->tile_columns == 0);
    source_define(source, "TEAMS", f->teams);
    source_define(source, "BATCH", f->batch);
    source_define(source, "MOST_BATCHES", most_batches(f));
    source_define(source, "AHEAD", 2);
    source_define(source, "BLOCKS_PER_SM", blocks_per_sm(site, f));
    source_define(source, "CONSTANT_COLUMNS", f->made.body.column_is_constant && product->body.column_is_constant);
    source_pointer(source, "weights", TYPE_U8, program_weight(site->program, packed_weights(site->graph, f)), NULL);
    source_int(source, "rows", product->rows);
    source_int(source, "tiles", row_tiles(f));
    source_int(source, "channels", f->plane.columns);
    body_emit(source, &(BodyOptions){"Input", f->input, .width = f->input_width, .own_stores = 1, .plane = &f->plane});
    body_emit(source, &(BodyOptions){.kernel = product->kernel, .width = f->width});
    source->launch.grid[0] = row_blocks(site, f);
    source->launch.grid[1] = site_int(site, column_tiles(f));
    source_block(source, TEAM_THREADS * f->teams);
    source_shared(source, "WeightMemory", most_batches(f) * batch_weight_bytes(f));
    source_shared(source, "InputMemory", input_term_bytes(f));
    source_shared(source, "BodyMemory", body_term_bytes(f));
    source_launch(source, "fed_product");
}

const Tactic fed_tactic = {"fed", offer, emit};
