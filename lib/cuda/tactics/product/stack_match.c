// Recognises a stack of products, in which every row goes its own way.
#include "cuda/tactics/product/wgmma_stack.h"

#include "cuda/tactics/join.h"

enum { MOST_STORES = 8 };

// Whether a layer so far stores the tensor in rows as long as those that `reader` loads.
static bool is_stored_by_rows(const Stack *stack, const BodySummary *reader, BodyTensor tensor) {
    for (const StackLayer *layer = stack->layers; layer < stack->layers + stack->count; layer++)
        if (layer->product.columns == reader->columns &&
            (find_store(&layer->product.body, tensor) >= 0 || find_store(stack_result(layer), tensor) >= 0))
            return true;
    return false;
}

// A block sees only its own rows of what the launch stores. So these reads must be the linked input, and loads of the
// same rows. Nor may the layer store over what a slower block has yet to read.
static bool reads_own_rows(const Site *site, const Stack *stack, const StackLayer *layer) {
    const Kernel *kernel = layer->product.kernel;
    int unexplained = -1;
    for (const Kernel *earlier = site->kernel; earlier < kernel; earlier++) {
        unexplained += kernel_reads_from(kernel, earlier);
        if (kernel_reads_from(earlier, kernel)) return false;
        if (layer->norm && (kernel_reads_from(kernel + 1, earlier) || kernel_reads_from(earlier, kernel + 1)))
            return false;
    }
    LIST_EACH (load, layer->product.body.loads) unexplained -= is_stored_by_rows(stack, &layer->product.body, *load);
    return unexplained == 0;
}

static bool have_same_live_rows(const Kernel *a, const Kernel *b) {
    if (!a->live_rows || !b->live_rows) return a->live_rows == b->live_rows;
    return a->live_rows->buffer == b->live_rows->buffer && a->live_rows->offset == b->live_rows->offset;
}

static bool link_layer(const Site *site, Stack *stack, const StackLayer *layer) {
    StackLayer *last = &stack->layers[stack->count - 1];
    const Product *product = &layer->product;
    last->link = product_input_store(product, stack_result(last));
    return last->link >= 0 && last->link < MOST_STORES && product->rows == last->product.rows &&
           product->channel_bytes->value % STEP_BYTES == 0 && have_same_live_rows(product->kernel, site->kernel) &&
           reads_own_rows(site, stack, layer);
}

Stack stack_describe(const Site *site) {
    Stack stack = {0};
    for (int span = 0; stack.count < MOST_STACK_LAYERS && span <= site->following; stack.count++) {
        Site here = *site;
        here.kernel += span;
        here.following -= span;
        StackLayer layer = {0};
        if (!product_describe(&here, here.kernel, &layer.product) || !product_is_plain(&layer.product) ||
            layer.product.body.stores.count > MOST_STORES)
            break;
        layer.norm = norm_describe(&here, &layer.product);
        layer.span = span += 1 + (layer.norm != NULL);
        if (stack.count && !link_layer(site, &stack, &layer)) break;
        stack.layers[stack.count] = layer;
    }
    return stack;
}

bool stack_keeps_link(const Site *site, const Stack *stack, int layer) {
    const StackLayer *writer = &stack->layers[layer];
    if (layer + 1 == stack->count) return false;
    int buffer = stack_result(writer)->stores.items[writer->link].buffer;
    int at = (int)(site->kernel - site->program->kernels.items) + writer->span;
    return site->lifetimes[buffer].first == at - 1 && site->lifetimes[buffer].last == at &&
           kernel_read_count(site->kernel + writer->span, buffer) == 1;
}
