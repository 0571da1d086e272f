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

// Whether the buffer lives only from the site's kernel `first` to its kernel `last`, and is read so many times.
static bool lives_between(const Site *site, int buffer, int first, int last, int reads) {
    int base = (int)(site->kernel - site->program->kernels.items);
    for (int i = first; i <= last; i++) reads -= kernel_read_count(site->kernel + i, buffer);
    return site->lifetimes[buffer].first == base + first && site->lifetimes[buffer].last == base + last && reads == 0;
}

bool stack_keeps_link(const Site *site, const Stack *stack, int layer) {
    const StackLayer *writer = &stack->layers[layer];
    return layer + 1 < stack->count && lives_between(site, stack_result(writer)->stores.items[writer->link].buffer,
                                                     writer->span - 1, writer->span, 1);
}

StackResidual stack_residual(const Site *site, const Stack *stack) {
    for (int reader = 1, writer = 0; reader < stack->count; reader++) {
        const StackLayer *from = &stack->layers[writer], *to = &stack->layers[reader];
        if (!to->norm) continue;
        for (int is_of_norm = 0; from->norm && to->product.body.loads.count == 1 && is_of_norm <= 1; is_of_norm++) {
            BodyTensor load = to->product.body.loads.items[0];
            int store = find_store(is_of_norm ? &from->norm->body : &from->product.body, load);
            int reads = 1 + (store == (is_of_norm ? from->link : from->norm->input));
            if (store >= 0 && store < MOST_STORES &&
                lives_between(site, load.buffer, from->span - 2 + is_of_norm, to->span - 2, reads))
                return (StackResidual){writer, reader, is_of_norm, store, load.type};
        }
        writer = reader;
    }
    return (StackResidual){0};
}
