// Attention: each kind of mask and bias, shared heads, and head sizes from small and odd to 512.
#include "layer.h"

#include <float.h>
#include <math.h>

enum {
    BIASED = 1 << 0, // a tensor of heads, queries and keys
    MASKED = 1 << 1, // random keys are dropped
    CAUSAL = 1 << 2,
    EMPTY_ROWS = 1 << 3, // random queries see nothing
    WINDOW = 1 << 4,
    PADDED = 1 << 5,     // each sequence's first keys are dropped, which leaves causal queries with none
    BLOCKS = 1 << 6,     // every other block of keys is dropped
    LOWEST = 1 << 7,     // the fill is the lowest float
    ADDED = 1 << 8,      // the mask is spelled as a bias of 0 or the lowest float
    BUCKETS = 1 << 9,    // a bias gathered by a costly function of the distance, as in T5
    SEPARABLE = 1 << 10, // a bias for each query and row of keys, plus one for its column, as in SAM
    GATHERED = 1 << 11,  // a bias gathered from each query's and each key's own table, as in DeBERTa
    SLOPED = 1 << 12,    // ALiBi
    CAPPED = 1 << 13,
    SHARED = 1 << 14, // two heads share each head of keys
    FIXED = 1 << 15,  // sizes
    ALL_FEATURES = 2 * FIXED - 1
};
enum { QUERY = 2, KEY, ROW_KEYS = 8, TABLE_LENGTH = 9 };

typedef struct Heads {
    DType type;
    int64_t heads, queries, keys, depth, width;
    unsigned features;
} Heads;

// The operands are stored as projections leave them, with the heads inside the tokens.
static Value *head_input(Test *t, const Heads *c, Dim tokens, int64_t width, int group) {
    Graph *g = t->g;
    Value *x =
        test_input(t, c->type, SHAPE(dim(g, 2), tokens, dim(g, c->heads / group), dim(g, width)), range_of(c->type));
    Shape shape = SHAPE(dim(g, 2), dim(g, c->heads), tokens, dim(g, width));
    Dim at[MAX_RANK];
    shape_axes(&shape, at);
    return view(g, x, shape, (Dim[]){at[0], at[2], dim_divi(at[1], group), at[3]});
}

static Value *whole(Graph *g, int64_t number) { return integer(g, TYPE_I64, number); }
static Value *both(Graph *g, Scalar op, Value *so_far, Value *x) { return so_far ? binary(g, op, so_far, x) : x; }
static Value *distances(Graph *g, const Shape *scores) {
    return binary(g, SCALAR_SUB, iota(g, *scores, QUERY), iota(g, *scores, KEY));
}

static Value *keep_of(Test *t, unsigned features, const Shape *scores) {
    Graph *g = t->g;
    Dim one = dim(g, 1);
    Value *keep = NULL, *key = iota(g, *scores, KEY);
    if (features & MASKED)
        keep = test_input(t, TYPE_BOOL, SHAPE(scores->dims[0], one, one, scores->dims[KEY]), range_of(TYPE_BOOL));
    if (features & EMPTY_ROWS)
        keep =
            both(g, SCALAR_AND, keep, test_input(t, TYPE_BOOL, SHAPE(scores->dims[QUERY], one), range_of(TYPE_BOOL)));
    if (features & CAUSAL) keep = both(g, SCALAR_AND, keep, binary(g, SCALAR_AT_MOST, key, iota(g, *scores, QUERY)));
    if (features & WINDOW)
        keep =
            both(g, SCALAR_AND, keep, binary(g, SCALAR_LESS, unary(g, SCALAR_ABS, distances(g, scores)), whole(g, 23)));
    if (features & PADDED) {
        Value *first = test_input(t, TYPE_I64, SHAPE(scores->dims[0], one, one, one), (Range){0, 140, false});
        keep = both(g, SCALAR_AND, keep, binary(g, SCALAR_AT_MOST, first, key));
    }
    if (features & BLOCKS) {
        Value *block = binary(g, SCALAR_ADD, binary(g, SCALAR_DIV, key, whole(g, 128)),
                              binary(g, SCALAR_DIV, iota(g, *scores, QUERY), whole(g, 100)));
        keep =
            both(g, SCALAR_AND, keep, binary(g, SCALAR_EQUAL, binary(g, SCALAR_AND, block, whole(g, 1)), whole(g, 0)));
    }
    return keep;
}

static Value *small_floats(Test *t, DType type, Shape shape) { return test_input(t, type, shape, range_of(TYPE_F32)); }

// From 0 to below TABLE_LENGTH. The root is never near a whole number, where it could be rounded either way.
static Value *buckets(Graph *g, const Shape *scores) {
    Value *far = cast(g, unary(g, SCALAR_ABS, distances(g, scores)), TYPE_F32);
    Value *root = unary(g, SCALAR_SQRT, binary(g, SCALAR_ADD, far, real(g, TYPE_F32, 0.5)));
    return binary(g, SCALAR_MIN, cast(g, root, TYPE_I64), whole(g, TABLE_LENGTH - 1));
}

static Value *bias_of(Test *t, const Heads *c, const Shape *scores) {
    Graph *g = t->g;
    const Dim *sizes = scores->dims;
    Dim at[MAX_RANK], length = dim(g, TABLE_LENGTH), row = dim(g, ROW_KEYS);
    shape_axes(scores, at);
    Value *bias = c->features & BIASED ? small_floats(t, TYPE_F32, SHAPE(sizes[1], sizes[QUERY], sizes[KEY])) : NULL;
    if (c->features & BUCKETS) {
        Value *table = test_constant(t, TYPE_F32, SHAPE(length, sizes[1]), range_of(TYPE_F32));
        bias = both(g, SCALAR_ADD, bias, gather(g, table, 0, buckets(g, scores), at));
    }
    for (int part = 0; c->features & SEPARABLE && part < 2; part++) {
        Value *table = small_floats(t, c->type, SHAPE(sizes[1], sizes[QUERY], row));
        Dim place = dim_mod(part ? at[KEY] : dim_divi(at[KEY], 2L * ROW_KEYS), row);
        bias = both(g, SCALAR_ADD, bias, cast(g, view(g, table, *scores, (Dim[]){at[1], at[QUERY], place}), TYPE_F32));
    }
    for (int token = QUERY; c->features & GATHERED && token <= KEY; token++) {
        Value *table = small_floats(t, c->type, SHAPE(sizes[0], sizes[1], sizes[token], length));
        Value *picked = gather(g, table, 3, buckets(g, scores), (Dim[]){at[0], at[1], at[token], at[0]});
        bias = both(g, SCALAR_ADD, bias, binary(g, SCALAR_DIV, cast(g, picked, TYPE_F32), real(g, TYPE_F32, 3)));
    }
    if (c->features & SLOPED) {
        Value *slopes = test_constant(t, TYPE_F32, SHAPE(sizes[1], dim(g, 1), dim(g, 1)), (Range){-0.1, 0, false});
        Value *far = cast(g, unary(g, SCALAR_ABS, distances(g, scores)), TYPE_F32);
        bias = both(g, SCALAR_ADD, bias, binary(g, SCALAR_MUL, slopes, far));
    }
    return bias;
}

static void attend(Test *t, const Heads *c, Value *q, Value *k, Value *v) {
    Graph *g = t->g;
    Shape scores = SHAPE(q->shape.dims[0], dim(g, c->heads), q->shape.dims[QUERY], k->shape.dims[QUERY]);
    Value *bias = bias_of(t, c, &scores), *keep = keep_of(t, c->features, &scores);
    if (keep && c->features & ADDED) {
        bias = both(g, SCALAR_ADD, bias, where(g, keep, real(g, TYPE_F32, 0), real(g, TYPE_F32, -FLT_MAX)));
        keep = NULL;
    }
    Attention how = {1 / sqrtf((float)c->depth),
                     c->features & LOWEST   ? -FLT_MAX
                     : c->features & MASKED ? -1e4F
                                            : -INFINITY,
                     c->features & (EMPTY_ROWS | PADDED | WINDOW | BLOCKS), .cap = c->features & CAPPED ? 2 : 0};
    Value *y = attention(g, q, k, v, bias, keep, how);
    test_output(t, c->features & MASKED ? quantize(g, y, real(g, TYPE_F32, 0.01), NULL, TYPE_I8) : cast(g, y, c->type));
}

static void attentions(Test *t, const void *parameters) {
    const Heads *c = parameters;
    Graph *g = t->g;
    Dim queries = c->features & FIXED ? dim(g, c->queries) : test_size(t, 1, c->queries, c->queries + 9);
    Dim keys = c->features & FIXED ? dim(g, c->keys) : test_size(t, 1, c->keys, c->keys + 9);
    int group = c->features & SHARED ? 2 : 1;
    Value *q = head_input(t, c, queries, c->depth, 1), *k = head_input(t, c, keys, c->depth, group);
    attend(t, c, q, k, head_input(t, c, keys, c->width, group));
}

// A self-attention whose operands are the columns of one product. The layer's batch counts sequences.
typedef struct Projected {
    Heads heads;
    Layer layer;
    bool by_head; // each head has its three parts side by side
} Projected;

static Value *token_input(Test *t, DType type, Dim sequences, Dim tokens, int columns) {
    Value *x = test_input(t, type, SHAPE(sequences, tokens, dim(t->g, columns)), range_of(type));
    return reshape(t->g, x, SHAPE(dim_mul(sequences, tokens), dim(t->g, columns)));
}

static void projected(Test *t, const void *parameters) {
    const Projected *c = parameters;
    Graph *g = t->g;
    int64_t heads = c->heads.heads, size = c->heads.depth;
    Dim tokens = test_size(t, 1, c->heads.queries, c->heads.queries + 9), sequences = dim(g, c->layer.batch),
        at[MAX_RANK];
    Layer layer = c->layer;
    layer.outputs = (int)(3 * heads * size);
    layer.result = c->heads.type;
    Value *skip = layer.skip ? token_input(t, layer.result, sequences, tokens, layer.outputs) : NULL, *parts[3];
    Value *y = layer_apply(t, &layer, token_input(t, layer.type, sequences, tokens, layer.channels), skip);
    Shape shape = SHAPE(sequences, dim(g, heads), tokens, dim(g, size));
    shape_axes(&shape, at);
    for (int part = 0; part < 3; part++) {
        Dim head = c->by_head ? dim_addi(dim_muli(at[1], 3), part) : dim_addi(at[1], part * heads);
        parts[part] =
            view(g, y, shape, (Dim[]){dim_add(dim_mul(at[0], tokens), at[2]), dim_add(dim_muli(head, size), at[3])});
    }
    attend(t, &c->heads, parts[0], parts[1], parts[2]);
}

void random_attention(Test *t) {
    static const int sizes[] = {8, 20, 32, 36, 64, 64, 80, 128, 160, 256, 320, 512};
    int depth = sizes[test_between(t, 0, COUNT_OF(sizes) - 1)], longest = depth > 128 ? 140 : 280;
    Heads c = {((DType[]){TYPE_F16, TYPE_F16, TYPE_BF16, TYPE_F32})[test_between(t, 0, 3)], .heads = depth > 64 ? 2 : 4,
               .depth = depth};
    c.queries = test_between(t, 1, longest / 2);
    c.keys = test_between(t, 1, longest);
    c.width = test_between(t, 0, 3) ? depth : sizes[test_between(t, 0, COUNT_OF(sizes) / 2)];
    c.features = test_bits(t) & ALL_FEATURES;
    c.features &= test_bits(t);
    attentions(t, &c);
}

void random_projected(Test *t) {
    DType type = ((DType[]){TYPE_I8, TYPE_U8, TYPE_F16, TYPE_BF16})[test_between(t, 0, 3)];
    Projected c = {.heads.type = type == TYPE_BF16 ? type : TYPE_F16, .layer.type = type};
    c.heads.heads = test_between(t, 1, 3);
    c.heads.queries = test_between(t, 1, 128);
    c.heads.depth = 8L * test_between(t, 1, 8);
    c.heads.features = test_bits(t) & ALL_FEATURES;
    c.heads.features &= test_bits(t);
    c.layer.batch = test_between(t, 1, 3);
    c.layer.channels = 16 * test_between(t, 1, 20);
    c.layer.skip = test_between(t, 0, 1);
    c.by_head = test_between(t, 0, 1);
    projected(t, &c);
}

// clang-format off
#define HEADS(name, pattern, TYPE, ...) {name, attentions, &(const Heads){TYPE_##TYPE, __VA_ARGS__}, .tactic = (pattern)}
#define HOPPER(name, ...) HEADS("attention-hopper" name, "^attention-wgmma", __VA_ARGS__)
#define AMPERE(name, ...) HEADS("attention-ampere" name, "^attention-mma", __VA_ARGS__)
#define SPLIT(name, ...) HEADS("attention-split" name, "^attention-split", __VA_ARGS__)
#define PROJECTED(name, ...) {"attention-projected" name, projected, &(const Projected){__VA_ARGS__}, .tactic = "^attention-projected"}

const Case attention_cases[] = {
    PROJECTED("", .heads = {TYPE_F16, 3, 77, .depth = 64, .features = MASKED}, {TYPE_I8, MATMUL(2, 528, 0)}),
    PROJECTED("-added", .heads = {TYPE_F16, 2, 60, .depth = 32, .features = SLOPED}, {TYPE_F16, MATMUL(3, 40, 0), .skip = true}),
    PROJECTED("-odd", .heads = {TYPE_BF16, 2, 19, .depth = 40}, {TYPE_BF16, MATMUL(1, 64, 0)}, true),
    PROJECTED("-many", .heads = {TYPE_F16, 67, 5, .depth = 8, .features = MASKED}, {TYPE_I8, MATMUL(7, 144, 0)}, true),
    HEADS("attention-f32", NULL, F32, 3, 29, 37, 20, 70, BIASED),
    HEADS("attention-f32-masked", NULL, F32, 2, 25, 70, 16, 16, MASKED),
    HEADS("attention-f32-empty", NULL, F32, 1, 9, 5, 3, 7, EMPTY_ROWS),
    HEADS("attention-f32-generated", NULL, F32, 4, 21, 135, 12, 12, CAUSAL | GATHERED | CAPPED | SHARED),
    HOPPER("", F16, 2, 77, 150, 64, 64, MASKED),
    HOPPER("-causal", F16, 1, 131, 131, 128, 128, CAUSAL),
    HOPPER("-short", BF16, 3, 201, 50, 40, 24, BIASED | EMPTY_ROWS),
    HEADS("attention-hopper-even", "^attention-wgmma .*x(80|112|208),", F16, 2, 70, 197, 64, 64, MASKED),
    HOPPER("-window", F16, 4, 270, 270, 32, 32, WINDOW | PADDED | SHARED),
    HOPPER("-blind", F16, 1, 270, 270, 32, 32, CAUSAL | PADDED | LOWEST),
    HOPPER("-added", F16, 2, 260, 260, 32, 32, CAUSAL | PADDED | ADDED | FIXED),
    HOPPER("-blocks", F16, 1, 110, 1100, 16, 16, BLOCKS | SLOPED),
    HOPPER("-buckets", F16, 2, 70, 140, 32, 32, BUCKETS | CAUSAL | ADDED),
    HOPPER("-separable", F16, 2, 70, 256, 64, 64, SEPARABLE | FIXED),
    HOPPER("-gathered", F16, 2, 70, 140, 32, 32, GATHERED | EMPTY_ROWS | LOWEST),
    HOPPER("-36", F16, 3, 70, 70, 36, 36, MASKED),
    HOPPER("-160", F16, 2, 70, 77, 160, 160, 0),
    HOPPER("-256", F16, 2, 135, 135, 256, 256, CAUSAL | CAPPED | SHARED),
    HOPPER("-512", F16, 1, 70, 70, 512, 512, 0),
    AMPERE("-masked", F16, 3, 70, 131, 80, 80, MASKED),
    AMPERE("", F16, 2, 45, 77, 32, 32, BIASED | EMPTY_ROWS),
    AMPERE("-window", F16, 4, 200, 200, 20, 21, WINDOW | PADDED | SHARED | SEPARABLE),
    AMPERE("-blind", BF16, 1, 200, 200, 32, 32, CAUSAL | PADDED | ADDED | GATHERED),
    AMPERE("-256", F16, 2, 70, 135, 256, 256, CAUSAL | CAPPED),
    AMPERE("-512", F16, 1, 45, 45, 512, 320, 0),
    SPLIT("", F16, 4, 1, 700, 64, 64, PADDED | SHARED | LOWEST),
    HEADS("attention-split-cluster", "^attention-split .*cluster of 8, ahead", F16, 4, 2, 1200, 64, 64, PADDED | SHARED),
    HEADS("attention-split-global", "^attention-split .*up to 16", F16, 2, 3, 300, 64, 64, CAUSAL | SLOPED),
    HEADS("attention-split-narrow", "^attention-split .* 2 warps", F16, 3, 7, 40, 32, 32, BIASED | EMPTY_ROWS),
    SPLIT("-rows", BF16, 2, 19, 150, 40, 24, CAUSAL | SHARED | EMPTY_ROWS | SLOPED),
    SPLIT("-stored", F16, 3, 5, 37, 128, 96, MASKED),
    SPLIT("-256", F16, 2, 3, 200, 256, 256, WINDOW | CAPPED | SHARED | ADDED),
    {0}};
// clang-format on
