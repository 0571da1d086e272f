// The tactic that takes rows through a stack of products in one launch: wgmma_stack.cu.
#include "cuda/tactics/product/wgmma_stack.h"

#include "cuda/tactics/product/product_ring.h"
#include "cuda/tactics/wgmma_widths.h"
#include "schedule/schedule.h"

#include <math.h>

enum { TILE_ROWS = 64, SLICE_BYTES = 128, PANEL_STEP = 16 };
enum { WIDEST_PANEL = 128, WIDEST_NORMED_PANEL = 256 }; // wider ones gain little, and leave the ring too few stages
enum { FEWEST_GROUPS = 2, MOST_GROUPS = 4, FEWEST_STAGES = 4, MOST_STAGES = 12 };
enum { WORKING_REGISTERS = 32 }; // what a consumer needs besides sums, column terms and loads
enum { LIVE_TERMS = 16 };        // of a run's, as the compiler loads the others just before their use

// In cycles of one multiprocessor, fitted to 50 timings on an H100. Products and epilogues both wait for shared memory,
// so their times add.
static const double CYCLES_A_MICROSECOND = 1900, START_CYCLES = 6000, LAYER_CYCLES = 600, NORM_CYCLES = 600;
static const double SLICE_CYCLES = 80, INPUT_BYTES_A_CYCLE = 56, CYCLES_A_TERM = 0.5, CYCLES_AN_ACCESS = 16;

// A layer's columns are cut into panels, and a panel's into runs.
typedef struct PanelCut {
    int columns, width;
    int ahead; // the runs that there are registers to load ahead
} PanelCut;

typedef struct StackChoice {
    Stack stack;
    int groups, stages;
    PanelCut panels[MOST_STACK_LAYERS];
    StackResidual residual; // that stays in registers
} StackChoice;

// The registers that are left for loads.
static int spare_registers(const Product *product, int groups, PanelCut panels) {
    return consumer_registers(groups) - WORKING_REGISTERS - panels.columns / 2 -
           MIN(panels.width * product->body.column_values, LIVE_TERMS);
}

// Settles the runs of such a panel. False if the groups cannot share those evenly, or lack the registers.
static bool try_panel(const StackLayer *layer, int groups, PanelCut *panels) {
    const Product *product = &layer->product;
    int64_t columns = product->columns->value, round = (int64_t)groups * panels->columns;
    if (layer->norm ? columns != round : columns % round != 0) return false;
    panels->width = product_run_width(product, panels->columns);
    int run_registers = 2 * CEIL_DIV(product_load_bytes(product) * panels->width, 4);
    int spare = spare_registers(product, groups, *panels);
    panels->ahead = MIN(spare / MAX(run_registers, 1), panels->columns);
    // The assembler wants room for the sums before any registers have moved.
    return spare >= run_registers && panels->columns / 2 + WORKING_REGISTERS <= launch_registers(groups);
}

// The widest panels, and if it can be, ones that have room for whole runs.
static bool choose_panels(const StackLayer *layer, int groups, PanelCut *panels) {
    for (int step = 2 * PANEL_STEP; step >= PANEL_STEP; step /= 2)
        for (panels->columns = layer->norm ? WIDEST_NORMED_PANEL : WIDEST_PANEL; panels->columns > 0;
             panels->columns -= step)
            if (try_panel(layer, groups, panels)) return true;
    return false;
}

typedef struct Rooms {
    int inputs[2], stage, table, norm_table, meeting, barriers;
} Rooms;

static Rooms find_rooms(const StackChoice *c) {
    Rooms rooms = {.meeting = norm_meeting_bytes(TILE_ROWS, c->groups), .barriers = BARRIER_BYTES};
    for (int i = 0; i < c->stack.count; i++) {
        const StackLayer *layer = &c->stack.layers[i];
        const Product *product = &layer->product;
        PanelCut panels = c->panels[i];
        rooms.inputs[i % 2] = MAX(rooms.inputs[i % 2], ring_plain_slices(product) * TILE_ROWS * SLICE_BYTES);
        rooms.stage = MAX(rooms.stage, panels.columns * SLICE_BYTES);
        rooms.table = MAX(rooms.table, panels.columns / panels.width * product_slot_bytes(product, panels.width));
        rooms.norm_table =
            MAX(rooms.norm_table, c->groups * norm_table_bytes(layer->norm, panels.columns, panels.width));
    }
    return rooms;
}

// Holds the residual if its two layers have the same runs, and there is room for it all the way.
static void hold_residual(const Site *site, StackChoice *c) {
    StackResidual residual = stack_residual(site, &c->stack);
    PanelCut panels = c->panels[residual.writer];
    if (!residual.reader || panels.width != c->panels[residual.reader].width) return;
    int registers = panels.columns / (4 * panels.width) * 2 * CEIL_DIV(panels.width * dtype_bytes(residual.type), 4);
    for (int i = residual.writer; i <= residual.reader; i++) {
        const Product *product = &c->stack.layers[i].product;
        bool has_own_loads = product->body.loads.count && i != residual.writer && i != residual.reader;
        if (has_own_loads || spare_registers(product, c->groups, c->panels[i]) < registers) return;
    }
    c->residual = residual;
    c->panels[residual.reader].ahead = panels.columns;
}

// Gives the ring what shared memory is left.
static bool fit(const Site *site, StackChoice *c) {
    for (int i = 0; i < c->stack.count; i++) {
        const StackLayer *layer = &c->stack.layers[i];
        if (layer->product.channel_bytes->value > site->target->shared_bytes / TILE_ROWS ||
            !choose_panels(layer, c->groups, &c->panels[i]))
            return false;
    }
    c->residual = (StackResidual){0};
    hold_residual(site, c);
    Rooms rooms = find_rooms(c);
    int room = site->target->shared_bytes - rooms.inputs[0] - rooms.inputs[1] - c->groups * rooms.table -
               rooms.norm_table - rooms.meeting - rooms.barriers;
    c->stages = MIN(room / rooms.stage, MOST_STAGES);
    return c->stages >= FEWEST_STAGES;
}

static double layer_cycles(const StackChoice *c, int number) {
    const StackLayer *layer = &c->stack.layers[number];
    const BodySummary *body = &layer->product.body;
    double columns = (double)body->columns->value, bytes = (double)layer->product.channel_bytes->value;
    int panel = c->panels[number].columns;
    double product =
        columns / panel *
        (ceil(bytes / STEP_BYTES) * wgmma_step_cycles(panel) + ring_plain_slices(&layer->product) * SLICE_CYCLES);
    double epilogue = TILE_ROWS * columns / 128 *
                      (body->element_operations + CYCLES_A_TERM * body->column_values +
                       CYCLES_AN_ACCESS * (body->loads.count + body->stores.count) / c->panels[number].width);
    return LAYER_CYCLES + (layer->norm ? NORM_CYCLES : 0) + product + epilogue;
}

static double microseconds(const Site *site, const StackChoice *c) {
    const Product *first = &c->stack.layers[0].product;
    double rows = (double)site_size(site, first->rows), row_bytes = (double)first->channel_bytes->value;
    double cycles = TILE_ROWS * row_bytes / INPUT_BYTES_A_CYCLE;
    for (int i = 0; i < c->stack.count; i++) {
        const StackLayer *layer = &c->stack.layers[i];
        const BodySummary *body = &layer->product.body;
        int kept = stack_keeps_link(site, &c->stack, i) ? dtype_bytes(layer[1].product.a.type) : 0;
        cycles += layer_cycles(c, i);
        row_bytes += (double)body->columns->value * (body->element_bytes - kept);
    }
    double work = ceil(rows / TILE_ROWS / site->target->multiprocessors) * cycles / CYCLES_A_MICROSECOND;
    return START_CYCLES / CYCLES_A_MICROSECOND + fmax(work, rows * row_bytes / site->target->memory_rate);
}

static void offer_stack(Site *site, const Stack *stack) {
    Text sizes = {.arena = site->arena};
    Dim guard = site_int(site, 1);
    for (const StackLayer *layer = stack->layers; layer < stack->layers + stack->count; layer++) {
        text_printf(&sizes, "%s%d%s", sizes.length ? "-" : "", (int)layer->product.columns->value,
                    layer->norm ? "n" : "");
        guard = dim_min(guard, layer->product.guard);
    }
    site->span = stack->layers[stack->count - 1].span;
    for (StackChoice c = {.stack = *stack, .groups = FEWEST_GROUPS}; c.groups <= MOST_GROUPS; c.groups++)
        if (fit(site, &c))
            site_offer(site, microseconds(site, &c), guard, &c, sizeof c, "%s x%d", sizes.chars, c.groups);
}

static void offer(Site *site) {
    if (!site->target->hopper) return;
    for (Stack stack = stack_describe(site); stack.count && stack.layers[stack.count - 1].span > 1; stack.count--)
        offer_stack(site, &stack);
}

static Ring ring_of(PanelCut panels) { return ring_plain(1, panels.columns, panels.width); }

static bool holds_residual(const StackChoice *c, int number) {
    return c->residual.reader && number == c->residual.writer;
}
static bool adds_residual(const StackChoice *c, int number) {
    return c->residual.reader && number == c->residual.reader;
}

static void emit_store_name(Text *code, const char *name, int store) {
    text_printf(code, "template <class Results> DEVICE auto %s(const Results &results) { return results.store%d; }\n",
                name, store);
}

static void emit_residual(Source *source, const StackChoice *c) {
    PanelCut panels = c->panels[c->residual.writer];
    text_printf(&source->code, "using Residual = Packed<%s, %d>[%d][2];\n\n",
                source_type_name(c->residual.reader ? c->residual.type : TYPE_U8), panels.width,
                panels.columns / (4 * panels.width));
}

static void emit_bodies(Source *source, const StackChoice *c, int number) {
    Arena *arena = source->site->arena;
    const StackLayer *layer = &c->stack.layers[number];
    BodyOptions body = {arena_printf(arena, "Body%d", number), layer->product.kernel, .width = c->panels[number].width,
                        .singles = true};
    BodyOptions norm = {arena_printf(arena, "Norm%d", number), .width = body.width, .singles = true};
    if (stack_keeps_link(source->site, &c->stack, number))
        (layer->norm ? &norm : &body)->own_stores = 1U << layer->link;
    if (holds_residual(c, number)) (c->residual.is_of_norm ? &norm : &body)->own_stores |= 1U << c->residual.store;
    body.own_loads = adds_residual(c, number);
    if (layer->norm)
        norm_emit_bodies(source, &layer->product, layer->norm, body, norm);
    else
        body_emit(source, &body);
}

// The first layer's input lies in the even region, which takes the next tile's once the last even layer has read it.
static void emit_layer(Source *source, const StackChoice *c, int number) {
    Site *site = source->site;
    const StackLayer *layer = &c->stack.layers[number];
    const Product *product = &layer->product;
    Ring ring = ring_of(c->panels[number]);
    bool has_next = number + 1 < c->stack.count;
    Value *weights = ring_pass_weights(source, arena_printf(site->arena, "map%d", number), product, &ring);
    const char *pointer = source_buffer(source, TYPE_U8, program_weight(site->program, weights), site_int(site, 0));
    emit_bodies(source, c, number);
    Text *code = &source->code;
    text_printf(code, "struct Layer%d {\nusing Body = Body%d;\nusing Input = Region%d;\nusing Output = Region%d;\n",
                number, number, number % 2, 1 - number % 2);
    text_printf(code, "using Norm = %s%d;\n", layer->norm ? "Norm" : "Body", number);
    text_printf(code, "static constexpr Element A = %s, B = %s;\n", product_element(product->a.type),
                product_element(product->b.type));
    text_printf(code, "static constexpr int BYTES = %d, COLUMNS = %d, PANEL = %d, AHEAD = %d;\n",
                (int)product->channel_bytes->value, (int)product->columns->value, ring.tile_columns,
                c->panels[number].ahead);
    text_printf(code, "static constexpr bool IS_FIRST = %d, HAS_NEXT = %d, IS_NORMED = %d, FREES_INPUT = %d;\n",
                number == 0, has_next, layer->norm != NULL, number == (c->stack.count - 1) / 2 * 2);
    text_printf(code, "DEVICE const TensorMap *map(const Parameters &p) { return &p.map%d; }\n", number);
    text_printf(code, "DEVICE const u8 *weights(const Parameters &p) { return %s; }\n", pointer);
    bool holds = holds_residual(c, number);
    text_printf(code, "static constexpr bool HOLDS_SUM = %d, HOLDS_NORM = %d, ADDS_RESIDUAL = %d;\n",
                holds && !c->residual.is_of_norm, holds && c->residual.is_of_norm, adds_residual(c, number));
    if (holds) emit_store_name(code, "held", c->residual.store);
    if (has_next) emit_store_name(code, "passed", layer->link);
    text_printf(code, "};\n\n");
}

static void emit_shared_memory(Source *source, const StackChoice *c) {
    Rooms rooms = find_rooms(c);
    source_shared(source, "Region0", rooms.inputs[0]);
    source_shared(source, "Region1", rooms.inputs[1]);
    source_shared(source, "StageMemory", (int64_t)c->stages * rooms.stage);
    source_shared(source, "ColumnMemory", (int64_t)c->groups * rooms.table);
    source_shared(source, "NormMemory", rooms.norm_table);
    source_shared(source, "MeetingMemory", rooms.meeting);
    source_shared(source, "BarrierMemory", rooms.barriers);
    source_define(source, "STAGES", c->stages);
    source_define(source, "STAGE_BYTES", rooms.stage);
}

static void emit(Site *site, const void *choice) {
    const StackChoice *c = choice;
    const Product *first = &c->stack.layers[0].product;
    Source *source = source_new(site);
    Text each = {.arena = site->arena};
    int widths[MOST_STACK_LAYERS];
    text_printf(&source->code, "#include \"element.cuh\"\n");
    for (int i = 0; i < c->stack.count; i++) {
        emit_layer(source, c, i);
        text_printf(&each, " X(Layer%d, Layer%d)", i, (i + 1) % c->stack.count);
        widths[i] = c->panels[i].columns;
    }
    text_printf(&source->definitions, "#define EACH_LAYER(X)%s\n", each.chars);
    emit_residual(source, c);
    wgmma_widths_emit(source, widths, c->stack.count);
    emit_shared_memory(source, c);
    Ring ring = ring_of(c->panels[0]);
    ring_pass_input(source, first, &ring);
    source_define(source, "LOADED_ROWS", ring_loaded_rows(first, &ring));
    source_int(source, "rows", first->rows);
    source_live_rows(source, true);
    source_direction(source);
    source_define(source, "BODY_GATHERS", false);
    source_define(source, "GROUPS", c->groups);
    source_define(source, "PRODUCER_REGISTERS", producer_registers(c->groups));
    source_define(source, "CONSUMER_REGISTERS", consumer_registers(c->groups));
    source_block(source, 128 * (c->groups + 1));
    source->launch.grid[0] =
        dim_min(dim_ceil_divi(first->rows, TILE_ROWS), site_int(site, site->target->multiprocessors));
    source_launch(source, "wgmma_stack");
}

const Tactic stack_tactic = {"stack", offer, emit};
