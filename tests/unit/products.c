// Runs the tuned product and convolution kernels' candidates against the CPU back end.
//
//     products --list
//     products CASE [EVERY [FIRST]]     tries every EVERY-th candidate of the case, from number FIRST
#include "build/build.h"
#include "cuda/shortlist.h"
#include "cuda/target.h"
#include "graph/build.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// One convolution, or with no spatial sizes a matmul. Zeros stand for the plain choice.
typedef struct Layer {
    int outputs, taps, stride, dilation, groups, spread;
    bool unpadded, skip;
} Layer;

typedef struct Case {
    const char *name, *tactics; // a pattern for the candidates to try
    Value *(*build)(Graph *g, const struct Case *c, Value *x);
    DType type, result;
    int batch, sizes[3], channels; // the batch is a symbol
    Layer layer;
    int variant;
} Case;

static uint32_t next_random(void) {
    static uint32_t state = 1;
    return (state = state * 1664525 + 1013904223) >> 8;
}

static double uniform(double low, double high) { return low + (high - low) * next_random() / (1 << 24); }

static Tensor random_tensor(Arena *arena, DType type, const Shape *shape, double low, double high) {
    Tensor tensor = {.type = type, .rank = shape->rank};
    for (int k = 0; k < shape->rank; k++) tensor.dims[k] = dim_typical(shape->dims[k]);
    tensor.data = arena_alloc(arena, tensor_bytes(&tensor));
    for (int64_t i = 0; i < tensor_count(&tensor); i++) {
        double x = uniform(low, high);
        number_store(type, tensor.data, i, dtype_is_float(type) ? (Number){.real = x} : (Number){.integer = lrint(x)});
    }
    return tensor;
}

// The range of a type's test data.
static double lowest(DType type) { return dtype_is_float(type) ? -2 : dtype_info(type)->lowest; }
static double highest(DType type) { return dtype_is_float(type) ? 2 : dtype_info(type)->highest; }

static Value *random_constant(Graph *g, DType type, Shape shape, double low, double high) {
    Tensor tensor = random_tensor(&g->arena, type, &shape, low, high);
    return constant(g, &tensor);
}

// Scales the sums to the result's range, adds a bias and `skip`, rectifies and narrows.
static Value *epilogue(Graph *g, Value *sums, DType operand, double length, Value *skip, DType type) {
    Shape columns = SHAPE(sums->shape.dims[sums->shape.rank - 1]);
    double top = highest(type), scale = top / (sqrt(length) * highest(operand) * highest(operand));
    Value *y = binary(g, SCALAR_MUL, cast(g, sums, TYPE_F32), random_constant(g, TYPE_F32, columns, scale, 2 * scale));
    y = binary(g, SCALAR_ADD, y, random_constant(g, TYPE_F32, columns, -top / 4, top / 4));
    if (skip) y = binary(g, SCALAR_ADD, y, binary(g, SCALAR_MUL, cast(g, skip, TYPE_F32), real(g, TYPE_F32, 0.5)));
    y = binary(g, SCALAR_MAX, y, real(g, TYPE_F32, 0));
    return dtype_bytes(type) == 1 ? saturate(g, y, type) : cast(g, y, type);
}

static Value *convolve(Graph *g, Value *x, const Layer *layer, Value *skip, DType result) {
    int spatial = x->shape.rank - 2, taps = layer->taps ?: 1;
    Conv window = {.groups = layer->groups ?: 1};
    Shape filters = x->shape;
    Dim sizes[MAX_SPATIAL];
    filters.dims[0] = dim(g, layer->outputs);
    filters.dims[spatial + 1] = dim_divi(x->shape.dims[spatial + 1], window.groups);
    for (int i = 0; i < spatial; i++) {
        window.stride[i] = layer->stride ?: 1, window.dilation[i] = layer->dilation ?: 1,
        window.spread[i] = layer->spread ?: 1;
        int reach = (taps - 1) * window.dilation[i], before = layer->unpadded ? 0 : (reach + 1) / 2;
        Dim starts = dim_addi(dim_muli(x->shape.dims[1 + i], window.spread[i]), 2 * before - reach);
        filters.dims[1 + i] = dim(g, taps), window.before[i] = dim(g, before);
        sizes[i] = dim_ceil_divi(starts, window.stride[i]);
    }
    DType type = x->type == TYPE_U8 ? TYPE_I8 : x->type;
    Value *w = random_constant(g, type, filters, lowest(type), highest(type));
    Value *sums = spatial ? conv(g, x, w, &window, sizes) : matmul(g, x, w);
    if (layer->skip) skip = graph_input(g, "skip", result, sums->shape);
    return epilogue(g, sums, type, (double)value_count(g, w)->value / layer->outputs, skip, result);
}

static Value *one_layer(Graph *g, const Case *c, Value *x) {
    return convolve(g, x, &c->layer, NULL, c->result ?: c->type);
}

// Both operands are inputs, and the second is the same for all of the first axis.
static Value *batched(Graph *g, const Case *c, Value *x) {
    Value *b = graph_input(g, "b", c->type, SHAPE(x->shape.dims[1], dim(g, c->layer.outputs), dim(g, c->channels)));
    return epilogue(g, matmul(g, x, b), c->type, c->channels, NULL, c->type);
}

enum { WITH_HEAD = 1, WITH_SIDE = 2, WITH_TAIL = 4, STRIDED = 8 };

// The end of a residual block, and the start of the next.
static Value *bottleneck(Graph *g, const Case *c, Value *x) {
    Layer wide = {.outputs = c->layer.outputs, .skip = !(c->variant & WITH_SIDE)};
    Value *y = c->variant & WITH_HEAD ? convolve(g, x, &(Layer){.outputs = c->channels, .taps = 3}, NULL, c->type) : x;
    y = convolve(g, y, &wide, NULL, c->type);
    if (c->variant & WITH_SIDE) {
        Shape shape = x->shape;
        wide.stride = c->variant & STRIDED ? 2 : 1;
        for (int i = 1; i <= 2; i++) shape.dims[i] = dim_muli(shape.dims[i], wide.stride);
        y = convolve(g, graph_input(g, "block", c->type, shape), &wide, y, c->type);
    }
    if (!(c->variant & WITH_TAIL)) return y;
    graph_output(g, "wide", y);
    return convolve(g, y, &(Layer){.outputs = 128}, NULL, c->type);
}

// A float image in planes, converted, convolved and, with a `variant` of 2 or 3 taps, pooled.
static Value *stem(Graph *g, const Case *c, Value *planes) {
    Value *x = binary(g, SCALAR_MUL, move_axis(g, planes, 1, 3), real(g, TYPE_F32, highest(c->result) / 2));
    Value *y = convolve(g, dtype_is_float(c->result) ? cast(g, x, c->result) : saturate(g, x, c->result), &c->layer,
                        NULL, c->result);
    if (!c->variant) return y;
    Dim *sizes = y->shape.dims, taps = dim(g, c->variant), axes[6], index[4];
    int before = c->variant - 2;
    Shape windows = SHAPE(sizes[0], dim_divi(dim_addi(sizes[1], before), 2), dim_divi(dim_addi(sizes[2], before), 2),
                          taps, taps, sizes[3]);
    shape_axes(&windows, axes);
    index[0] = axes[0], index[3] = axes[5];
    for (int i = 1; i <= 2; i++)
        index[i] =
            dim_clamp(dim_addi(dim_add(dim_muli(axes[i], 2), axes[i + 2]), -before), dim(g, 0), dim_addi(sizes[i], -1));
    return reduce(g, SCALAR_MAX, view(g, y, windows, index), 3U << 3);
}

// Weights of type `result` in groups of `variant`. Unsigned ones have zero points.
static Value *four_bits(Graph *g, const Case *c, Value *x) {
    Shape shape = SHAPE(dim(g, c->layer.outputs), dim(g, c->channels));
    Shape groups = SHAPE(shape.dims[0], dim(g, c->channels / c->variant));
    Dim index[] = {dim_axis(0, shape.dims[0]), dim_divi(dim_axis(1, shape.dims[1]), c->variant)};
    Value *zero = c->result == TYPE_U4 ? view(g, random_constant(g, TYPE_U4, groups, 6, 10), shape, index) : NULL;
    Value *steps = random_constant(g, c->result, shape, lowest(c->result), highest(c->result));
    Value *w = dequantize(g, steps, view(g, random_constant(g, TYPE_F32, groups, 0.1, 0.3), shape, index), zero);
    return epilogue(g, matmul(g, x, cast(g, w, TYPE_F16)), TYPE_F16, c->channels, NULL, TYPE_F16);
}

#define PRODUCT "^(wgmma|mma) "
// clang-format off
static const Case cases[] = {
    {"matmul", PRODUCT, one_layer, TYPE_I8, 0, 333, {0}, 640, .layer = {.outputs = 384, .skip = true}},
    {"matmul-tall", PRODUCT, one_layer, TYPE_I8, 0, 70001, {0}, 64, .layer = {.outputs = 256, .skip = true}},
    {"matmul-odd", PRODUCT, one_layer, TYPE_U8, TYPE_F32, 77, {0}, 203, .layer = {.outputs = 255}},
    {"matmul-f16", PRODUCT, one_layer, TYPE_F16, 0, 130, {0}, 328, .layer = {.outputs = 160, .skip = true}},
    {"matmul-bf16", PRODUCT, one_layer, TYPE_BF16, 0, 5, {0}, 24, .layer = {.outputs = 10}},
    {"matmul-fp8", PRODUCT, one_layer, TYPE_F8E4M3, TYPE_F16, 200, {0}, 768, .layer = {.outputs = 192}},
    {"matmul-fp8-long", PRODUCT, one_layer, TYPE_F8E4M3, TYPE_F16, 70, {0}, 8400, .layer = {.outputs = 128}},
    {"batched", PRODUCT, batched, TYPE_F16, 0, 2, {3, 70}, 40, .layer = {.outputs = 50}},
    {"conv", PRODUCT, one_layer, TYPE_I8, 0, 3, {13, 17}, 256, .layer = {.outputs = 128, .taps = 3, .skip = true}},
    {"conv-many-tiles", PRODUCT, one_layer, TYPE_I8, 0, 23, {55, 57}, 32, .layer = {.outputs = 32, .taps = 3}},
    {"conv-strided", PRODUCT, one_layer, TYPE_U8, 0, 2, {23, 18}, 58,
     .layer = {.outputs = 80, .taps = 3, .stride = 2}},
    {"conv-dilated", PRODUCT, one_layer, TYPE_F16, 0, 2, {12, 15}, 24,
     .layer = {.outputs = 48, .taps = 3, .dilation = 2}},
    {"conv-unpadded", PRODUCT, one_layer, TYPE_I8, 0, 2, {19, 21}, 16,
     .layer = {.outputs = 64, .taps = 4, .unpadded = true}},
    {"conv-1d", PRODUCT, one_layer, TYPE_F16, 0, 3, {101}, 80, .layer = {.outputs = 96, .taps = 5}},
    {"conv-3d", PRODUCT, one_layer, TYPE_I8, 0, 2, {5, 6, 7}, 48, .layer = {.outputs = 24, .taps = 3}},
    {"conv-grouped", PRODUCT, one_layer, TYPE_I8, 0, 2, {9, 11}, 216,
     .layer = {.outputs = 216, .taps = 3, .groups = 9}},
    {"conv-transposed", PRODUCT, one_layer, TYPE_I8, 0, 2, {9, 7}, 32,
     .layer = {.outputs = 16, .taps = 3, .spread = 2}},
    {"conv-patches", PRODUCT, one_layer, TYPE_F16, 0, 2, {32, 48}, 3,
     .layer = {.outputs = 40, .taps = 16, .stride = 16, .unpadded = true}},
    {"chain", "^chain head.side.main.tail", bottleneck, TYPE_I8, 0, 11, {55, 57}, 64,
     .layer = {.outputs = 256}, WITH_HEAD | WITH_SIDE | WITH_TAIL},
    {"chain-head", "^chain head.main ", bottleneck, TYPE_F16, 0, 2, {9, 14}, 64, .layer = {.outputs = 128}, WITH_HEAD},
    {"chain-tail", "^chain main.tail", bottleneck, TYPE_I8, 0, 3, {27, 29}, 128, .layer = {.outputs = 512}, WITH_TAIL},
    {"chain-side", "^chain side.main ", bottleneck, TYPE_U8, 0, 3, {7, 9}, 128,
     .layer = {.outputs = 192}, WITH_SIDE | STRIDED},
    {"stem", "^stem input.*[0-9]$", stem, TYPE_F32, TYPE_I8, 2, {3, 37}, 141,
     .layer = {.outputs = 32, .taps = 3, .stride = 2}},
    {"stem-pool", "^stem input.*pool", stem, TYPE_F32, TYPE_I8, 2, {3, 45}, 131,
     .layer = {.outputs = 64, .taps = 7, .stride = 2}, 3},
    {"stem-f16", "^stem input.*pool", stem, TYPE_F32, TYPE_F16, 2, {3, 21}, 70,
     .layer = {.outputs = 24, .taps = 3}, 2},
    {"stem-alone", "^stem", one_layer, TYPE_U8, 0, 2, {21, 67}, 1, .layer = {.outputs = 16, .taps = 5}},
    {"depthwise", "^depthwise", one_layer, TYPE_I8, 0, 2, {13, 19}, 58,
     .layer = {.outputs = 58, .taps = 3, .groups = 58, .skip = true}},
    {"depthwise-strided", "^depthwise", one_layer, TYPE_U8, 0, 2, {14, 23}, 40,
     .layer = {.outputs = 40, .taps = 5, .stride = 2, .groups = 40}},
    {"depthwise-1d", "^depthwise", one_layer, TYPE_F16, 0, 3, {77}, 72,
     .layer = {.outputs = 72, .taps = 15, .groups = 72}},
    {"depthwise-3d", "^depthwise", one_layer, TYPE_F32, 0, 1, {4, 5, 9}, 12,
     .layer = {.outputs = 12, .taps = 3, .dilation = 2, .groups = 12}},
    {"int4", "^int4", four_bits, TYPE_F16, TYPE_I4, 13, {0}, 4096, .layer = {.outputs = 100}, 128},
    {"int4-zeros", "^int4", four_bits, TYPE_F16, TYPE_U4, 3, {0}, 1120, .layer = {.outputs = 64}, 32},
};
// clang-format on

static void build_case(Graph *g, void *context) {
    const Case *c = context;
    Shape shape = SHAPE(dim_symbol(g->dims, "batch", MAX(c->batch - 1, 1), c->batch, c->batch + 1));
    for (int i = 0; i < COUNT_OF(c->sizes) && c->sizes[i]; i++) shape.dims[shape.rank++] = dim(g, c->sizes[i]);
    shape.dims[shape.rank++] = dim(g, c->channels);
    graph_output(g, "y", c->build(g, c, graph_input(g, "x", c->type, shape)));
}

static void require_ok(bool ok, const Error *err) {
    if (ok) return;
    fprintf(stderr, "%s\n", err->message);
    exit(1);
}

enum { MOST_PORTS = 4 };

// Copies the outputs to the graph's arena, and returns the program that ran.
static const Program *run(Graph *g, int device, const Tensor *inputs, Tensor *outputs) {
    Error err;
    Engine *engine = build_engine(g, device, &(BuildOptions){.compile.unfused = device == DEVICE_CPU}, &err);
    Context *context = engine ? context_open(engine, &err) : NULL;
    require_ok(context && context_run(context, inputs, outputs, &err), &err);
    const Program *program = engine_program(engine);
    for (Tensor *y = outputs; y < outputs + program->outputs.count; y++)
        y->data = arena_copy(&g->arena, y->data, tensor_bytes(y));
    context_close(context);
    engine_close(engine);
    return program;
}

// Integers may be a step apart where a multiply-add rounds once, and in a few places more where such a step fed a
// later layer. Floats are allowed the rounding of their type, and FP8's sums that of the tensor cores.
static bool agrees(const Case *c, const Tensor *got, const Tensor *expected) {
    double tolerance = !dtype_is_float(got->type) ? 2 : got->type == TYPE_BF16 || c->type == TYPE_F8E4M3 ? 0.04 : 0.008;
    int64_t count = tensor_count(expected), different = 0, positive = 0;
    for (int64_t i = 0; i < count; i++) {
        double a = number_real(got->type, number_load(got->type, got->data, i));
        double b = number_real(got->type, number_load(got->type, expected->data, i));
        different += a != b && !dtype_is_float(got->type), positive += b > 0;
        if (fabs(a - b) <= tolerance) continue;
        printf("element %lld is %g, not %g: ", (long long)i, a, b);
        return false;
    }
    return tensor_count(got) == count && different <= count / 200 && positive > count / 10;
}

typedef struct Survey {
    Program *program;
    Target target;
    Overrides overrides;
    Names names;
} Survey;

static void list_candidates(Graph *g, void *context) {
    Survey *survey = context;
    Program *program = survey->program;
    int64_t batch = g->dims->symbols.items[0].typical;
    Map memo = {.arena = &g->arena};
    for (int i = 0; i < program->kernels.count; i++) {
        Site site = {g,
                     program,
                     &program->kernels.items[i],
                     program->kernels.count - 1 - i,
                     .target = &survey->target,
                     .arena = &g->arena,
                     .memo = &memo,
                     .symbols = &batch};
        Shortlist list = shortlist_make(&site, &survey->overrides, true);
        LIST_EACH (trial, list.trials)
            if (regexec(&survey->overrides.filter, trial->candidate.name, 0, NULL, 0) == 0)
                LIST_PUSH(&g->arena, survey->names, trial->candidate.name);
    }
}

// Those that match the case's pattern, the fastest first.
static Names candidate_names(Graph *g, const Case *c) {
    Error err;
    Gpu card;
    Survey survey = {0};
    setenv("QUENCH_TACTIC", c->tactics, 1);
    require_ok(gpu_find(&card, 0, &err) && target_describe(card.sm, &card, &survey.target, &err) &&
                   overrides_read(&survey.overrides, &err),
               &err);
    survey.overrides.length = INT32_MAX;
    survey.program = compile(g, &(CompileOptions){.sm = card.sm}, &err);
    require_ok(survey.program && graph_try(g, list_candidates, &survey, &err), &err);
    overrides_free(&survey.overrides);
    return survey.names;
}

static const char *exact_pattern(Arena *arena, const char *name) {
    char *pattern = arena_printf(arena, "^%s$", name);
    for (char *plus = strchr(pattern, '+'); plus; plus = strchr(plus, '+')) *plus = '.';
    return pattern;
}

static bool uses(const Program *program, const char *name) {
    LIST_EACH (kernel, program->kernels)
        if (kernel->code->variants.count && strcmp(kernel->code->variants.items[0].name, name) == 0) return true;
    return false;
}

static bool try_case(const Case *c, int every, int first) {
    Graph *g = graph_new();
    Error err;
    Tensor inputs[MOST_PORTS], expected[MOST_PORTS], got[MOST_PORTS];
    require_ok(graph_try(g, build_case, (void *)c, &err), &err);
    for (int i = 0; i < g->top->parameters.count; i++) {
        const Value *x = g->top->parameters.items[i];
        inputs[i] = random_tensor(&g->arena, x->type, &x->shape, lowest(x->type), highest(x->type));
    }
    run(g, DEVICE_CPU, inputs, expected);
    Names names = candidate_names(g, c);
    bool passed = names.count > 0;
    if (!passed) printf("%s: no candidate matches %s\n", c->name, c->tactics);
    for (int number = first % MAX(names.count, 1); number < names.count; number += every) {
        setenv("QUENCH_TACTIC", exact_pattern(&g->arena, names.items[number]), 1);
        bool right = uses(run(g, 0, inputs, got), names.items[number]);
        for (int i = 0; i < g->top->results.count; i++) right = right && agrees(c, &got[i], &expected[i]);
        printf("%s %d, %s: %s\n", c->name, number, names.items[number], right ? "ok" : "WRONG");
        fflush(stdout);
        passed &= right;
    }
    graph_free(g);
    return passed;
}

static int argument(int argc, char **argv, int at, int otherwise) {
    return at < argc ? (int)strtol(argv[at], NULL, 10) : otherwise;
}

int main(int argc, char **argv) {
    bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (const Case *c = cases; argc > 1 && c < cases + COUNT_OF(cases); c++) {
        if (listing) puts(c->name);
        if (strcmp(argv[1], c->name) == 0)
            return !try_case(c, MAX(argument(argc, argv, 2, 1), 1), argument(argc, argv, 3, 0));
    }
    if (!listing) fprintf(stderr, "usage: products --list | products CASE [EVERY [FIRST]]\n");
    return listing ? 0 : 2;
}
