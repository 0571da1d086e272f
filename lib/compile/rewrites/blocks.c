// A convolution of an image whose blocks of pixels have been made channels, by a reshape or by joining strided slices,
// is one of the image itself, with a filter and a stride that are larger by the block.
#include "compile/rewrites/blocks.h"

#include "compile/rewrites/quantized.h"
#include "compile/rewrites/thin.h"

enum { MOST_CHANNELS = 1024 };
enum { DOWN, ACROSS, CHANNEL, PLACES };

// An image, and where in it a convolution's input [n, rows, columns, channels] has its channels.
typedef struct Blocks {
    Value *first;         // channel 0, as a view of the image
    int axes[PLACES];     // of the image
    int64_t size[PLACES]; // of a block
} Blocks;

// One channel as a view of what it comes from, before a conversion between floats.
static Value *channel_source(Graph *g, Value *x, int channel) {
    x = slice(g, x, 3, dim(g, channel), dim(g, 1), dim(g, 1));
    return is_float_cast(value_base(x)) ? viewed_operand(g, x, 0) : x;
}

static bool find_blocks(Graph *g, Value *input, Blocks *blocks) {
    int found = 0;
    Value *first = blocks->first = channel_source(g, input, 0);
    if (first->op != OP_VIEW || first->inputs[0]->shape.rank != 4) return false;
    const Shape *image = &first->inputs[0]->shape;
    for (int axis = 1; axis < 4; axis++) {
        unsigned moves = first->index[axis]->axes;
        int place = moves == 1U << 1 ? DOWN : moves == 1U << 2 ? ACROSS : CHANNEL;
        Dim size = place == CHANNEL ? image->dims[axis] : dim_stride(first->index[axis], 1 + place);
        if (!size || !dim_is_constant(size) || size->value < 1 || size->value > MOST_CHANNELS) return false;
        if (place != CHANNEL &&
            !dim_known_nonnegative(dim_sub(image->dims[axis], dim_mul(size, input->shape.dims[1 + place]))))
            return false;
        blocks->axes[place] = axis;
        blocks->size[place] = size->value;
        found |= 1 << place;
    }
    int64_t pixels = found == (1 << PLACES) - 1 ? blocks->size[DOWN] * blocks->size[ACROSS] : 0;
    return pixels > 1 && dim_is(input->shape.dims[3], pixels * blocks->size[CHANNEL]) &&
           input->shape.dims[3]->value <= MOST_CHANNELS && first->index[0] == dim_axis(0, input->shape.dims[0]);
}

// For each element of a block, by row, column and channel, the input's channel that it is. NULL unless each is one.
static Value *channels_of_block(Graph *g, Value *input, const Blocks *blocks) {
    int count = (int)input->shape.dims[3]->value;
    int32_t *table = NEW_ARRAY(&g->arena, int32_t, count);
    bool *is_taken = NEW_ARRAY(&g->arena, bool, count);
    for (int channel = 0; channel < count; channel++) {
        const Value *source = channel_source(g, input, channel);
        if (source->op != OP_VIEW || source->inputs[0] != blocks->first->inputs[0] ||
            source->index[0] != blocks->first->index[0])
            return NULL;
        int64_t element = 0;
        for (int place = 0; place < PLACES; place++) {
            Dim block = dim_axis(1 + place, source->shape.dims[1 + place]);
            Dim within = dim_sub(source->index[blocks->axes[place]], dim_muli(block, blocks->size[place]));
            if (!dim_is_constant(within) || within->value < 0 || within->value >= blocks->size[place]) return NULL;
            element = element * blocks->size[place] + within->value;
        }
        if (is_taken[element]) return NULL;
        is_taken[element] = true;
        table[element] = channel;
    }
    return constant(g, &(Tensor){.type = TYPE_I32, .rank = 1, .dims = {count}, .data = table});
}

static Value *spread_filters(Graph *g, Value *w, Value *table, const Blocks *blocks) {
    const Dim *sizes = w->shape.dims;
    Dim axes[MAX_RANK], down = dim(g, blocks->size[DOWN]), across = dim(g, blocks->size[ACROSS]);
    Dim channels = dim(g, blocks->size[CHANNEL]);
    shape_axes(&w->shape, axes);
    w = gather(g, w, 3, broadcast(g, table, w->shape), axes);
    w = move_axis(g, reshape(g, w, SHAPE(sizes[0], sizes[1], sizes[2], down, across, channels)), 3, 2);
    return reshape(g, w, SHAPE(sizes[0], dim_mul(sizes[1], down), dim_mul(sizes[2], across), channels));
}

Value *blocks_as_taps(Pass *pass, Value *x) {
    Graph *g = pass->g;
    if (!pass->compiler->options->sm || !is_plain_conv(x) || x->shape.rank != 4) return NULL;
    Value *input = x->inputs[0];
    Conv window = x->attributes.conv;
    Blocks blocks;
    if (window.dilation[DOWN] > 1 || window.dilation[ACROSS] > 1 || !find_blocks(g, input, &blocks)) return NULL;
    Value *table = channels_of_block(g, input, &blocks);
    if (!table) return NULL;
    Value *image = cast(g, blocks.first->inputs[0], input->type);
    image = permute(g, image, (int[]){0, blocks.axes[DOWN], blocks.axes[ACROSS], blocks.axes[CHANNEL]});
    image = slice(g, image, 0, dim(g, 0), input->shape.dims[0], dim(g, 1));
    for (int i = DOWN; i <= ACROSS; i++) {
        image = slice(g, image, 1 + i, dim(g, 0), dim_muli(input->shape.dims[1 + i], blocks.size[i]), dim(g, 1));
        window.stride[i] *= (int)blocks.size[i];
        window.before[i] = dim_muli(window.before[i], blocks.size[i]);
    }
    Value *whole = conv(g, image, spread_filters(g, x->inputs[1], table, &blocks), &window, x->shape.dims + 1);
    return suits_stem(whole) || pixel_bytes(whole) % STEP_BYTES == 0 ? whole : NULL;
}

// Only now does the convolution read the steps from where they are rounded, and so get to choose their type.
Value *blocks_without_borders(Pass *pass, Value *x) {
    if (!value_is(x, SCALAR_SUB) || x->type != TYPE_I32 || !value_is(pass->old, SCALAR_SUB)) return NULL;
    const Value *sums = x->inputs[0], *old = pass->old->inputs[0];
    bool had_blocks = sums->op == OP_CONV && old->op == OP_CONV && is_plain_conv(old) &&
                      taps_along(sums, DOWN) > taps_along(old, DOWN);
    return had_blocks ? unsigned_convolution(pass, x) : NULL;
}
