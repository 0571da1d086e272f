// The tactic that does a chain of products in one launch: wgmma_chain.cu.
#include "cuda/tactics/product/wgmma_chain.h"

#include "cuda/tactics/wgmma_widths.h"
#include "graph/build.h"
#include "schedule/schedule.h"

#include <math.h>

enum { CHUNK = 64, FEWEST_STAGES = 4, WORKING_REGISTERS = 28 };

#define ROLES(head, side, tail) ((head) << SEAT_HEAD | (side) << SEAT_SIDE | 1 << SEAT_MAIN | (tail) << SEAT_TAIL)
static const unsigned patterns[] = {ROLES(1, 1, 1), ROLES(0, 1, 1), ROLES(1, 0, 1), ROLES(1, 1, 0),
                                    ROLES(0, 1, 0), ROLES(0, 0, 1), ROLES(1, 0, 0)};

static const struct {
    const char *body, *layer, *capitals, *weights, *input;
} names[SEAT_COUNT] = {
    {"Body", "HeadLayer", "HEAD", NULL, NULL},
    {"Side", "SideLayer", "SIDE", "side_weights", "side_input"},
    {"Main", "MainLayer", "MAIN", "main_weights", "main_input"},
    {"Tail", "TailLayer", "TAIL", "tail_weights", NULL},
};

typedef struct ChainChoice {
    Chain chain;
    int consumers;
    bool ahead; // it prefetches the next tile of the block, and not its own
    Ring ring;  // the head's
} ChainChoice;

#define EACH_LAYER(layer, chain)                                                                                       \
    for (const ChainLayer *layer = (chain)->layers; layer < (chain)->layers + SEAT_COUNT; layer++)                     \
        if (layer->present)

// A result that feeds a product must have runs of one vector. The side's runs are the main layer's.
static int run_width(const Chain *chain, ChainSeat seat) {
    const ChainLayer *layer = &chain->layers[seat == SEAT_SIDE ? SEAT_MAIN : seat];
    if (layer->link < 0) return product_run_width(&layer->product, CHUNK);
    return VECTOR_BYTES / dtype_bytes(layer->product.body.stores.items[layer->link].type);
}

static int slot_bytes(const Chain *chain, ChainSeat seat) {
    return product_slot_bytes(&chain->layers[seat].product, run_width(chain, seat));
}

static int64_t table_bytes(const Chain *chain, ChainSeat seat) {
    return chain->layers[seat].product.columns->value / run_width(chain, seat) * slot_bytes(chain, seat);
}

// Of a layer after the head.
static int64_t weight_bytes(const Chain *chain, ChainSeat seat) {
    const Product *product = &chain->layers[seat].product;
    return seat == SEAT_HEAD ? 0 : product->columns->value * product->channel_bytes->value;
}

static int registers_needed(const Chain *chain) {
    const Product *main = &chain->layers[SEAT_MAIN].product;
    int count = WORKING_REGISTERS + CHUNK / 2 + 2 * product_load_bytes(main) * CHUNK / 8;
    for (ChainSeat seat = SEAT_SIDE; seat <= SEAT_MAIN; seat++)
        if (chain->layers[seat].present) count += (int)chain->layers[seat].product.channel_bytes->value / 8;
    return count + (chain->layers[SEAT_TAIL].present ? (int)chain->layers[SEAT_TAIL].product.columns->value / 2 : 0);
}

// Whether the layers fit a multiprocessor. Gives the head's ring what shared memory is left.
static bool fit(const Site *site, ChainChoice *c) {
    const Chain *chain = &c->chain;
    const Product *head = &chain->layers[SEAT_HEAD].product;
    int64_t room = site->target->shared_bytes - BARRIER_BYTES - VECTOR_BYTES;
    EACH_LAYER(layer, chain)
    room -= weight_bytes(chain, layer - chain->layers) + table_bytes(chain, layer - chain->layers);
    if (room < 0 || registers_needed(chain) > consumer_registers(c->consumers)) return false;
    if (!chain->layers[SEAT_HEAD].present) return true;
    c->ring = (Ring){.team = 1,
                     .teams = c->consumers,
                     .blocks = 1,
                     .tile_columns = (int)head->columns->value,
                     .slice_bytes = ring_slice_bytes(site, head),
                     .multicast = 1,
                     .resident = true,
                     .shared_taps = ring_can_share_taps(head) ? head->axes[0].taps : 1,
                     .width = run_width(chain, SEAT_HEAD)};
    c->ring.slices = ring_slices_per_stage(head, &c->ring);
    c->ring.stages =
        (int)MIN((room - ring_resident_bytes(head, &c->ring)) / ring_stage_bytes(head, &c->ring), MAX_STAGES);
    return c->ring.stages >= FEWEST_STAGES;
}

static Dim tiled_rows(const ChainChoice *c) {
    const ChainLayer *head = &c->chain.layers[SEAT_HEAD];
    return head->present ? ring_rows(&head->product, &c->ring) : c->chain.layers[SEAT_MAIN].product.body.rows;
}

static bool keeps_link_on_chip(const Site *site, const Chain *chain, const ChainLayer *layer) {
    return layer->link >= 0 && site_encloses(site, chain->span, layer->product.body.stores.items[layer->link].buffer);
}

// A warpgroup does one thing at a time, so only other warpgroups hide its waits.
static double microseconds(const Site *site, const ChainChoice *c) {
    const Target *target = site->target;
    const double unread_share = 0.75; // of the pixels, at a stride of 2
    // Fitted: a chunk's wait in microseconds, what slows the memory and the work, and the overlap that is missed.
    const double chunk_wait = 0.08, memory_slowness = 1.1, alone = 0.1, each_ahead = 0.01, missed = 0.15;
    double bytes = 0, multiplies = 0, operations = 0, waits = 0;
    EACH_LAYER(layer, &c->chain) {
        const Product *product = &layer->product;
        double columns = (double)product->columns->value;
        bytes += columns * product->body.element_bytes;
        if (layer->reads_memory || layer == c->chain.layers) bytes += (double)product->input_bytes->value;
        if (layer == &c->chain.layers[SEAT_MAIN] && !dim_is(c->chain.unread, 0)) bytes -= unread_share * columns;
        if (keeps_link_on_chip(site, &c->chain, layer))
            bytes -= columns * dtype_bytes(product->body.stores.items[layer->link].type) *
                     (layer == &c->chain.layers[SEAT_SIDE] ? 2 : 1);
        multiplies += columns * product->taps * (double)product->channel_bytes->value / 2;
        operations += columns * (product->body.element_operations + 2);
        waits += chunk_wait * columns / CHUNK;
    }
    double rows = (double)site_size(site, tiled_rows(c)), card_rows = 64.0 * target->multiprocessors;
    double busy = card_rows * (multiplies / target->tensor_rate + operations / target->scalar_rate);
    double tiles = ceil(rows / card_rows), work = fmax(tiles * busy, ceil(tiles / c->consumers) * (busy + waits));
    double memory = memory_slowness * rows * bytes / target->memory_rate;
    work *= 1 + alone / c->consumers + each_ahead * c->ahead;
    return site_memory_time(site, 0) + fmax(work, memory) + missed * fmin(work, memory);
}

static void offer_chain(Site *site, ChainChoice c) {
    const ChainLayer *layers = c.chain.layers;
    site->span = c.chain.span;
    for (c.consumers = 2; c.consumers <= 4 && fit(site, &c); c.consumers++) {
        bool many_tiles = site_size(site, tiled_rows(&c)) > 64L * c.consumers * site->target->multiprocessors;
        for (int ahead = 0; ahead <= many_tiles; ahead++) {
            c.ahead = ahead;
            site_offer(site, microseconds(site, &c), c.chain.guard, &c, sizeof c, "%s%smain%s x%d%s",
                       layers[SEAT_HEAD].present ? "head+" : "", layers[SEAT_SIDE].present ? "side+" : "",
                       layers[SEAT_TAIL].present ? "+tail" : "", c.consumers, ahead ? " ahead" : "");
        }
    }
}

static void offer(Site *site) {
    if (!site->target->hopper || !op_is_product(site->kernel->op)) return;
    for (const unsigned *seats = patterns; seats < patterns + COUNT_OF(patterns); seats++) {
        ChainChoice c = {0};
        if (__builtin_popcount(*seats) <= site->following + 1 && chain_describe(site, site->kernel, *seats, &c.chain))
            offer_chain(site, c);
    }
}

// The weights as shared memory holds them: blocks of 8 rows by 16 bytes, with the rows in the order of column_at, and
// the words of each 64 bytes transposed 4 by 4, as a lane's run is 16 adjacent bytes and an instruction takes 4.
static Value *packed_weights(Graph *g, const Product *product, int width) {
    int word = 4 / dtype_bytes(product->b.type);
    int64_t blocks = product->columns->value / 4 / width, runs = product->channel_bytes->value / CHAIN_RUN_BYTES;
    const int64_t sizes[] = {blocks, 4, width / 2, 2, runs, 4, 4, word};
    enum { BLOCK, ROW_LANE, PAIR, COLUMN, RUN, LANE, WORD, ELEMENT };
    Value *split = reshape(g, product->weights, static_shape(g, COUNT_OF(sizes), sizes));
    return permute(g, split, (int[]){BLOCK, PAIR, RUN, WORD, ROW_LANE, COLUMN, LANE, ELEMENT});
}

// The bytes from the start of the input to the row that the result's `row` reads.
static const char *input_offset(Source *source, const Product *product) {
    Dim rest = dim_axis(0, product->body.rows), offset = site_int(source->site, 0);
    for (int i = 0; i < product->spatial; i++) {
        const ProductAxis *axis = &product->axes[i];
        offset = dim_add(offset, dim_mul(dim_mod(rest, axis->output), dim_muli(axis->bytes, axis->stride)));
        rest = dim_div(rest, axis->output);
    }
    return source_dim(source, dim_add(offset, dim_mul(rest, product->a.row_bytes)), (const char *[]){"row"});
}

// Emits the layer's body and the struct that describes the rest of it.
static void emit_layer(Source *source, const Chain *chain, ChainSeat seat) {
    Site *site = source->site;
    const ChainLayer *layer = &chain->layers[seat];
    const Product *product = &layer->product;
    BodyOptions body = {.name = names[seat].body, .kernel = product->kernel, .width = run_width(chain, seat)};
    if (keeps_link_on_chip(site, chain, layer)) body.own_stores = 1U << layer->link;
    if (seat == SEAT_MAIN && chain->layers[SEAT_SIDE].present) body.own_loads = 1U << chain->side_load;
    body_emit(source, &body);
    if (layer->link >= 0)
        text_printf(&source->definitions, "#define %s_STORE store%d\n", names[seat].capitals, layer->link);
    if (seat != SEAT_HEAD)
        source_pointer(source, names[seat].weights, TYPE_U8,
                       program_weight(site->program, packed_weights(site->graph, product, body.width)), NULL);
    const char *input = "nullptr";
    if (layer->reads_memory) {
        source_pointer(source, names[seat].input, TYPE_U8, product->a.buffer, product->a.offset);
        input = arena_printf(site->arena, "p.%s + %s", names[seat].input, input_offset(source, product));
    }
    text_printf(&source->code,
                "struct %s {\nstatic constexpr Element A = %s, B = %s;\n"
                "static constexpr int COLUMNS = %d, BYTES = %d;\nusing Weights = %sWeights;\nusing Table = %sTable;\n"
                "static constexpr bool READS_MEMORY = %d;\n"
                "DEVICE const u8 *input(const Parameters &p, int row) { return %s; }\n"
                "DEVICE bool is_unread(const Parameters &p, int row) { return %s; }\n};\n\n",
                names[seat].layer, product_element(product->a.type), product_element(product->b.type),
                (int)product->columns->value, (int)product->channel_bytes->value, names[seat].layer, names[seat].layer,
                layer->reads_memory, input,
                source_dim(source, seat == SEAT_MAIN ? chain->unread : site_int(site, 0), (const char *[]){"row"}));
}

// After the ring and the head's weights, shared memory holds the other weights, the tables, and the barriers.
static void emit_shared_memory(Source *source, const Chain *chain) {
    Arena *arena = source->site->arena;
    int64_t weights = 0;
    EACH_LAYER(layer, chain) {
        ChainSeat seat = layer - chain->layers;
        source_shared(source, arena_printf(arena, "%sWeights", names[seat].layer), weight_bytes(chain, seat));
        weights += weight_bytes(chain, seat);
    }
    EACH_LAYER(layer, chain) {
        ChainSeat seat = layer - chain->layers;
        source_shared(source, arena_printf(arena, "%sTable", names[seat].layer), table_bytes(chain, seat));
    }
    source_define(source, "LAYER_WEIGHT_BYTES", weights);
    source_shared(source, "WeightBarrierMemory", VECTOR_BYTES);
    source_shared(source, "BarrierMemory", BARRIER_BYTES);
}

static void emit_layers(Source *source, const Chain *chain) {
    Text each = {.arena = source->site->arena};
    text_printf(&source->code, "#include \"element.cuh\"\n");
    EACH_LAYER(layer, chain) {
        ChainSeat seat = layer - chain->layers;
        emit_layer(source, chain, seat);
        if (seat != SEAT_HEAD) text_printf(&each, " X(%s, %s)", names[seat].layer, names[seat].weights);
    }
    text_printf(&source->definitions, "#define EACH_LAYER(X)%s\n#define SIDE_LOAD load%d\n", each.chars,
                chain->side_load);
}

// Lists a tensor for the kernel to prefetch, if its rows lie end to end.
static void add_dense_input(Source *source, Text *list, BodyTensor tensor, Dim columns) {
    int bytes = dtype_bytes(tensor.type);
    if (tensor.row_stride != columns || !dim_known_multiple(dim_muli(tensor.offset, bytes), VECTOR_BYTES)) return;
    const char *name = arena_printf(source->site->arena, "dense_%zu", list->length);
    source_pointer(source, name, TYPE_U8, tensor.buffer, dim_muli(tensor.offset, bytes));
    text_printf(list, " X(%s, %d)", name, (int)columns->value * bytes);
}

static void emit_prefetch(Source *source, const Chain *chain) {
    Text list = {.arena = source->site->arena};
    text_printf(&list, "#define EACH_DENSE_INPUT(X)");
    EACH_LAYER(layer, chain) {
        const Product *product = &layer->product;
        int linked = layer == &chain->layers[SEAT_MAIN] && chain->layers[SEAT_SIDE].present ? chain->side_load : -1;
        BodyTensor input = {product->a.buffer, TYPE_U8, product->a.offset, product->a.row_bytes};
        if (layer->reads_memory && !product->spatial) add_dense_input(source, &list, input, product->channel_bytes);
        for (int i = 0; i < product->body.loads.count; i++)
            if (i != linked) add_dense_input(source, &list, product->body.loads.items[i], product->columns);
    }
    text_printf(&source->definitions, "%s\n", list.chars);
}

static void emit(Site *site, const void *choice) {
    const ChainChoice *c = choice;
    const ChainLayer *layers = c->chain.layers;
    Source *source = source_new(site);
    int widths[SEAT_COUNT] = {[SEAT_MAIN] = CHUNK};
    for (ChainSeat seat = SEAT_HEAD; seat < SEAT_COUNT; seat += SEAT_TAIL)
        if (layers[seat].present) widths[seat] = (int)layers[seat].product.columns->value;
    wgmma_widths_emit(source, widths, SEAT_COUNT);
    for (ChainSeat seat = 0; seat < SEAT_COUNT; seat++)
        source_define(source, arena_printf(site->arena, "HAS_%s", names[seat].capitals), layers[seat].present);
    if (layers[SEAT_HEAD].present)
        ring_emit(source, &layers[SEAT_HEAD].product, &c->ring);
    else {
        source_int(source, "rows", tiled_rows(c));
        source_direction(source);
    }
    emit_shared_memory(source, &c->chain);
    emit_layers(source, &c->chain);
    Dim tiles = dim_ceil_divi(tiled_rows(c), 64);
    source_int(source, "tiles", tiles);
    emit_prefetch(source, &c->chain);
    source_define(source, "PREFETCH_AHEAD", c->ahead);
    source_define(source, "CONSUMERS", c->consumers);
    source_define(source, "PRODUCER_REGISTERS", producer_registers(c->consumers));
    source_define(source, "CONSUMER_REGISTERS", consumer_registers(c->consumers));
    source->launch.grid[0] = dim_min(tiles, site_int(site, site->target->multiprocessors));
    source_block(source, 128 * (c->consumers + 1));
    source_launch(source, "wgmma_chain");
}

const Tactic chain_tactic = {"chain", offer, emit};
