// Recognises the chains of products that can pass their results on in registers.
#include "cuda/chain.h"

#include "cuda/join.h"

enum { MOST_OPERAND_BYTES = 256, MOST_HEAD_COLUMNS = 128, MOST_TAIL_COLUMNS = 256 };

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

static bool suits_role(Site *site, Product *product, Role role) {
    if (!product->weights || product->groups > 1 || !product->body.column_is_constant ||
        kernel_gathers(product->kernel))
        return false;
    int64_t columns = product->columns->value;
    if (columns % 64 != 0 || product->body.column_values > 5 || product_promotion_bytes(product, 1)) return false;
    if (role == ROLE_HEAD) return columns <= MOST_HEAD_COLUMNS && ring_admits(site, product);
    if (!mixes_channels_only(product)) return false;
    return role == ROLE_TAIL ? columns <= MOST_TAIL_COLUMNS : product->channel_bytes->value <= MOST_OPERAND_BYTES;
}

// Links a layer to the one whose result is all of its input.
static bool link_input(ChainLayer *from, const ChainLayer *to) {
    const Product *product = &to->product;
    int bytes = dtype_bytes(product->a.type);
    if (!from->present || product->spatial || product->channel_bytes != dim_muli(from->product.columns, bytes))
        return false;
    BodyTensor input = {product->a.buffer, product->a.type, dim_divi(product->a.offset, bytes),
                        dim_divi(product->a.row_bytes, bytes)};
    int store = find_store(&from->product.body, input);
    if (store < 0 || (from->link >= 0 && from->link != store)) return false;
    from->link = store;
    return true;
}

static bool link_side(Chain *chain) {
    ChainLayer *side = &chain->layers[ROLE_SIDE];
    const Product *main = &chain->layers[ROLE_MAIN].product;
    for (int i = 0; i < main->body.loads.count && side->link < 0; i++) {
        side->link = find_store(&side->product.body, main->body.loads.items[i]);
        chain->side_load = i;
    }
    return side->link >= 0 && side->product.columns == main->columns;
}

static bool link_layers(Chain *chain) {
    ChainLayer *head = &chain->layers[ROLE_HEAD], *main = &chain->layers[ROLE_MAIN], *tail = &chain->layers[ROLE_TAIL];
    for (ChainLayer *layer = &chain->layers[ROLE_SIDE]; layer <= main; layer++)
        layer->reads_memory = layer->present && !link_input(head, layer);
    return (!head->present || head->link >= 0) && (!chain->layers[ROLE_SIDE].present || link_side(chain)) &&
           (!tail->present || link_input(main, tail));
}

static bool is_stored_before(const Kernel *first, const Kernel *kernel, int buffer) {
    for (; first < kernel; first++)
        if (kernel_stores_to(first, buffer)) return true;
    return false;
}

// Whether the layer takes from memory nothing that the launch itself writes.
static bool reads_only_earlier_results(const Chain *chain, const Kernel *first, Role role) {
    const ChainLayer *layer = &chain->layers[role];
    const Kernel *kernel = layer->product.kernel;
    int linked = role == ROLE_MAIN && chain->layers[ROLE_SIDE].present;
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_LOAD) linked -= is_stored_before(first, kernel, instruction->buffer);
    return linked == 0 && !(layer->reads_memory && is_stored_before(first, kernel, layer->product.a.buffer));
}

bool chain_describe(Site *site, const Kernel *first, unsigned roles, Chain *chain) {
    *chain = (Chain){.guard = site_int(site, 1)};
    for (Role role = 0; role < ROLE_COUNT; role++) {
        if (!(roles >> role & 1)) continue;
        ChainLayer *layer = &chain->layers[role];
        *layer = (ChainLayer){.present = true, .link = -1};
        if (!product_describe(site, first + chain->span++, &layer->product) || !suits_role(site, &layer->product, role))
            return false;
        chain->guard = dim_min(chain->guard, layer->product.guard);
    }
    if (!link_layers(chain)) return false;
    const Product *main = &chain->layers[ROLE_MAIN].product;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const ChainLayer *layer = &chain->layers[role];
        if (layer->present &&
            (layer->product.body.rows != main->body.rows || !reads_only_earlier_results(chain, first, role)))
            return false;
    }
    return site_size(site, chain->guard) != 0;
}
