// Recognises the chains of products that can pass their results on in registers.
#include "cuda/tactics/product/wgmma_chain.h"

#include "cuda/tactics/join.h"

enum { MOST_OPERAND_BYTES = 256, MOST_HEAD_COLUMNS = 128, MOST_TAIL_COLUMNS = 256 };
enum { MOST_COLUMN_VALUES = 5 }; // of an epilogue; their registers are on top of two layers' sums

// Each row of the result comes from one row of the input, though perhaps not from every one.
static bool mixes_channels_only(Product *product) {
    for (int i = 0; i < product->spatial; i++) {
        const ProductAxis *axis = &product->axes[i];
        if (axis->taps > 1 || !dim_is(axis->before, 0)) return false;
        product_require_range(product, dim_sub(axis->input, dim_muli(dim_addi(axis->output, -1), axis->stride)), 1,
                              INT64_MAX);
    }
    return product->channel_bytes->value % CHAIN_RUN_BYTES == 0;
}

static bool suits_seat(Site *site, Product *product, ChainSeat seat) {
    if (!product->weights || product->groups > 1 || !product->body.column_is_constant ||
        kernel_gathers(product->kernel) || product->kernel->attributes.conv.has_gaps)
        return false;
    int64_t columns = product->columns->value;
    if (columns % 64 != 0 || product->body.column_values > MOST_COLUMN_VALUES || product_promotion_bytes(product, 1))
        return false;
    if (seat == SEAT_HEAD) return columns <= MOST_HEAD_COLUMNS && ring_admits(site, product);
    if (!mixes_channels_only(product)) return false;
    return seat == SEAT_TAIL ? columns <= MOST_TAIL_COLUMNS : product->channel_bytes->value <= MOST_OPERAND_BYTES;
}

// Links a layer to the one whose result is all of its input.
static bool link_input(ChainLayer *from, const ChainLayer *to) {
    int store = from->present ? product_input_store(&to->product, &from->product.body) : -1;
    if (store < 0 || (from->link >= 0 && from->link != store)) return false;
    from->link = store;
    return true;
}

static bool link_side(Chain *chain) {
    ChainLayer *side = &chain->layers[SEAT_SIDE];
    const Product *main = &chain->layers[SEAT_MAIN].product;
    for (int i = 0; i < main->body.loads.count && side->link < 0; i++) {
        side->link = find_store(&side->product.body, main->body.loads.items[i]);
        chain->side_load = i;
    }
    return side->link >= 0 && side->product.columns == main->columns;
}

static bool link_layers(Chain *chain) {
    ChainLayer *head = &chain->layers[SEAT_HEAD], *main = &chain->layers[SEAT_MAIN], *tail = &chain->layers[SEAT_TAIL];
    for (ChainLayer *layer = &chain->layers[SEAT_SIDE]; layer <= main; layer++)
        layer->reads_memory = layer->present && !link_input(head, layer);
    return (!head->present || head->link >= 0) && (!chain->layers[SEAT_SIDE].present || link_side(chain)) &&
           (!tail->present || link_input(main, tail));
}

static bool is_stored_before(const Kernel *first, const Kernel *kernel, int buffer) {
    for (; first < kernel; first++)
        if (kernel_stores_to(first, buffer)) return true;
    return false;
}

// Whether the layer takes from memory nothing that the launch itself writes.
static bool reads_only_earlier_results(const Chain *chain, const Kernel *first, ChainSeat seat) {
    const ChainLayer *layer = &chain->layers[seat];
    const Kernel *kernel = layer->product.kernel;
    int linked = seat == SEAT_MAIN && chain->layers[SEAT_SIDE].present;
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_LOAD) linked -= is_stored_before(first, kernel, instruction->buffer);
    return linked == 0 && !(layer->reads_memory && is_stored_before(first, kernel, layer->product.a.buffer));
}

// The rows of `stored` that a kernel passes over because of its strides, as Chain.unread has them; else NULL.
static Dim rows_passed_over(Site *site, const Kernel *kernel, const BodyTensor *stored, Dim rows) {
    Product reader;
    int bytes = dtype_bytes(stored->type);
    if (kernel->op != OP_CONV || !product_describe(site, kernel, &reader) || !reader.spatial || reader.taps > 1 ||
        reader.a.offset != dim_muli(stored->offset, bytes))
        return NULL;
    Dim rest = dim_axis(0, rows), unread = site_int(site, 0), pitch = dim_muli(stored->row_stride, bytes);
    for (const ProductAxis *axis = reader.axes; axis < reader.axes + reader.spatial; axis++) {
        if (!dim_is(axis->before, 0) || axis->bytes != pitch) return NULL;
        unread = dim_add(unread, dim_mod(dim_mod(rest, axis->input), site_int(site, axis->stride)));
        rest = dim_div(rest, axis->input);
        pitch = dim_mul(pitch, axis->input);
    }
    return dim_is(reader.images, 1) || reader.a.row_bytes == pitch ? unread : NULL;
}

// Once the tail has had a stage's last result, often only a strided projection is left to read it.
static Dim unread_rows(Site *site, const Chain *chain) {
    const ChainLayer *main = &chain->layers[SEAT_MAIN];
    Dim none = site_int(site, 0), unread = NULL;
    if (main->link < 0 || main->product.body.stores.count > 1) return none;
    const BodyTensor *stored = &main->product.body.stores.items[0];
    const Kernel *kernels = site->program->kernels.items;
    UseSpan life = site->lifetimes[stored->buffer];
    if (life.first != main->product.kernel - kernels || life.last >= site->program->kernels.count) return none;
    for (const Kernel *kernel = site->kernel + chain->span; kernel <= kernels + life.last; kernel++) {
        int reads = kernel_read_count(kernel, stored->buffer);
        if (reads == 0) continue;
        bool only_input = reads == 1 && kernel->operand_count && kernel->operands[0].buffer == stored->buffer;
        Dim rows = only_input ? rows_passed_over(site, kernel, stored, main->product.body.rows) : NULL;
        if (!rows || (unread && rows != unread)) return none;
        unread = rows;
    }
    return unread ? unread : none;
}

bool chain_describe(Site *site, const Kernel *first, unsigned seats, Chain *chain) {
    *chain = (Chain){.guard = site_int(site, 1)};
    for (ChainSeat seat = 0; seat < SEAT_COUNT; seat++) {
        if (!(seats >> seat & 1)) continue;
        ChainLayer *layer = &chain->layers[seat];
        *layer = (ChainLayer){.present = true, .link = -1};
        if (!product_describe(site, first + chain->span++, &layer->product) || !suits_seat(site, &layer->product, seat))
            return false;
        chain->guard = dim_min(chain->guard, layer->product.guard);
    }
    if (!link_layers(chain)) return false;
    const Product *main = &chain->layers[SEAT_MAIN].product;
    for (ChainSeat seat = 0; seat < SEAT_COUNT; seat++) {
        const ChainLayer *layer = &chain->layers[seat];
        if (layer->present &&
            (layer->product.body.rows != main->body.rows || !reads_only_earlier_results(chain, first, seat)))
            return false;
    }
    chain->unread = unread_rows(site, chain);
    return site_size(site, chain->guard) != 0;
}
