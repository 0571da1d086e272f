// Activation functions. Those of 16-bit floats are computed in F32.
#include "lower/families.h"

#include <math.h>
#include <strings.h>

typedef enum ActivationKind {
    RELU,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    CELU,
    SELU,
    HARD_SIGMOID,
    HARD_SWISH,
    SOFTPLUS,
    SOFTSIGN,
    MISH,
    SWISH,
    SHRINK,
    SIGMOID,
    TANH,
    SCALED_TANH,
    AFFINE,
    CLIP,
} ActivationKind;

typedef struct Definition {
    const char *name;
    const char *parameters[2];
    double defaults[2];
} Definition;

static const Definition definitions[] = {
    [RELU] = {.name = "Relu"},
    [LEAKY_RELU] = {"LeakyRelu", {"alpha"}, {0.01}},
    [THRESHOLDED_RELU] = {"ThresholdedRelu", {"alpha"}, {1}},
    [ELU] = {"Elu", {"alpha"}, {1}},
    [CELU] = {"Celu", {"alpha"}, {1}},
    [SELU] = {"Selu", {"alpha", "gamma"}, {1.67326319217681884765625, 1.05070102214813232421875}},
    [HARD_SIGMOID] = {"HardSigmoid", {"alpha", "beta"}, {0.2, 0.5}},
    [HARD_SWISH] = {.name = "HardSwish"},
    [SOFTPLUS] = {.name = "Softplus"},
    [SOFTSIGN] = {.name = "Softsign"},
    [MISH] = {.name = "Mish"},
    [SWISH] = {"Swish", {"alpha"}, {1}},
    [SHRINK] = {"Shrink", {"lambd", "bias"}, {0.5, 0}},
    [SIGMOID] = {.name = "Sigmoid"},
    [TANH] = {.name = "Tanh"},
    [SCALED_TANH] = {"ScaledTanh", {"alpha", "beta"}, {1, 1}},
    [AFFINE] = {"Affine", {"alpha", "beta"}, {1, 0}},
    [CLIP] = {"Clip", {"min", "max"}, {-INFINITY, INFINITY}},
};

static Value *relu(Graph *g, Value *x) { return maximum(g, x, like(g, x, 0)); }
static Value *below_zero(Graph *g, Value *x, Value *instead) { return where(g, is_negative(g, x), instead, x); }

static Value *hard_sigmoid(Graph *g, Value *x, double slope, double offset) {
    return clip(g, plus(g, times(g, x, slope), offset), like(g, x, 0), like(g, x, 1));
}

static Value *softplus(Graph *g, Value *x) {
    Value *small = unary(g, SCALAR_EXP, unary(g, SCALAR_NEG, unary(g, SCALAR_ABS, x)));
    return add(g, relu(g, x), unary(g, SCALAR_LOG1P, small));
}

static Value *swish(Graph *g, Value *x, double slope) {
    return slope == 1 ? unary(g, SCALAR_SILU, x) : multiply(g, x, unary(g, SCALAR_SIGMOID, times(g, x, slope)));
}

static Value *shrink(Graph *g, Value *x, double limit, double bias) {
    Value *above = or_zero(g, less(g, like(g, x, limit), x), plus(g, x, -bias));
    return where(g, less(g, x, like(g, x, -limit)), plus(g, x, bias), above);
}

static Value *apply(Graph *g, ActivationKind kind, Value *x, double a, double b) {
    switch (kind) {
    case RELU: return relu(g, x);
    case LEAKY_RELU: return below_zero(g, x, times(g, x, a));
    case THRESHOLDED_RELU: return or_zero(g, less(g, like(g, x, a), x), x);
    case ELU: return below_zero(g, x, times(g, unary(g, SCALAR_EXPM1, x), a));
    case CELU: return below_zero(g, x, times(g, unary(g, SCALAR_EXPM1, times(g, x, 1 / a)), a));
    case SELU: return times(g, apply(g, ELU, x, a, 0), b);
    case HARD_SIGMOID: return hard_sigmoid(g, x, a, b);
    case HARD_SWISH: return multiply(g, x, hard_sigmoid(g, x, 1.0 / 6, 0.5));
    case SOFTPLUS: return softplus(g, x);
    case SOFTSIGN: return divide(g, x, plus(g, unary(g, SCALAR_ABS, x), 1));
    case MISH: return multiply(g, x, unary(g, SCALAR_TANH, softplus(g, x)));
    case SWISH: return swish(g, x, a);
    case SHRINK: return shrink(g, x, a, b);
    case SIGMOID: return unary(g, SCALAR_SIGMOID, x);
    case TANH: return unary(g, SCALAR_TANH, x);
    case SCALED_TANH: return times(g, unary(g, SCALAR_TANH, times(g, x, b)), a);
    case AFFINE: return plus(g, times(g, x, a), b);
    default: return clip(g, x, like(g, x, a), like(g, x, b));
    }
}

NamedActivation named_activation(Graph *g, const char *name) {
    for (int kind = 0; kind < COUNT_OF(definitions); kind++) {
        const Definition *known = &definitions[kind];
        int count = (known->parameters[0] != NULL) + (known->parameters[1] != NULL);
        if (!strcasecmp(name, known->name))
            return (NamedActivation){kind, count, {known->defaults[0], known->defaults[1]}};
    }
    graph_fail(g, "the activation \"%s\" is unknown", name);
}

Value *activate(Graph *g, const NamedActivation *how, Value *x) {
    Value *wide = how->kind == RELU ? x : to_float(g, x);
    return cast(g, apply(g, how->kind, wide, how->parameters[0], how->parameters[1]), x->type);
}

static Value *lower_activation(Graph *g, Node *n) {
    const Definition *definition = &definitions[n->variant];
    NamedActivation how = named_activation(g, definition->name);
    for (int i = 0; i < how.parameter_count; i++)
        how.parameters[i] = attr_real(n, definition->parameters[i], how.parameters[i]);
    return activate(g, &how, input(n, 0));
}

static Value *gelu(Graph *g, Value *x, bool approximate) {
    if (!approximate) return unary(g, SCALAR_GELU, x);
    // (1 + tanh u) / 2 is the sigmoid of 2u, which loses nothing for negative x.
    double scale = 2 * sqrt(2 / M_PI);
    Value *wide = widen(g, x), *u = multiply(g, wide, plus(g, times(g, square(g, wide), 0.044715 * scale), scale));
    return cast(g, multiply(g, wide, unary(g, SCALAR_SIGMOID, u)), x->type);
}

static bool asks_for_tanh(const Node *n) { return ATTR_CHOICE(n, "approximate", "none", "tanh"); }
static Value *lower_gelu(Graph *g, Node *n) { return gelu(g, input(n, 0), asks_for_tanh(n)); }

static Value *lower_quick_gelu(Graph *g, Node *n) {
    return activate(g, &(NamedActivation){SWISH, 1, {attr_real(n, "alpha", 1.702)}}, input(n, 0));
}

static Value *lower_gated(Graph *g, Node *n) {
    Value *gate = widen(g, input(n, 0)), *x = input(n, 1);
    gate = n->variant == SWISH ? swish(g, gate, attr_real(n, "alpha", 1)) : gelu(g, gate, asks_for_tanh(n));
    return cast(g, multiply(g, gate, widen(g, x)), x->type);
}

static Value *lower_prelu(Graph *g, Node *n) {
    Value *x = input(n, 0);
    return below_zero(g, x, multiply(g, x, input(n, 1)));
}

const Operator activation_operators[] = {
    OPERATOR("Relu", lower_activation, RELU),
    OPERATOR("LeakyRelu", lower_activation, LEAKY_RELU),
    OPERATOR("ThresholdedRelu", lower_activation, THRESHOLDED_RELU),
    OPERATOR("Elu", lower_activation, ELU),
    OPERATOR("Celu", lower_activation, CELU),
    OPERATOR("Selu", lower_activation, SELU),
    OPERATOR("HardSigmoid", lower_activation, HARD_SIGMOID),
    OPERATOR("HardSwish", lower_activation, HARD_SWISH),
    OPERATOR("Softplus", lower_activation, SOFTPLUS),
    OPERATOR("Softsign", lower_activation, SOFTSIGN),
    OPERATOR("Mish", lower_activation, MISH),
    OPERATOR("Swish", lower_activation, SWISH),
    OPERATOR("Shrink", lower_activation, SHRINK),
    OPERATOR("Gelu", lower_gelu),
    OPERATOR("GeGLU", lower_gated),
    OPERATOR("SwiGLU", lower_gated, SWISH),
    OPERATOR("PRelu", lower_prelu),
    OPERATOR(MICROSOFT "Gelu", lower_by_parts),
    OPERATOR(MICROSOFT "BiasGelu", lower_by_parts),
    OPERATOR(MICROSOFT "FastGelu", lower_by_parts),
    OPERATOR(MICROSOFT "QuickGelu", lower_quick_gelu),
    {0},
};
