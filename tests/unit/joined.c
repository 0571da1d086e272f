// Checks how many joined samples judge a model that is too dear to run on more: joined MODEL
#include "quant/quantizer.h"

#include <stdio.h>

enum { SAMPLES = 10, HELD = 2, TOKENS = 8 };

typedef struct Case {
    Effort effort;
    int joined;
} Case;

static const Case cases[] = {{EFFORT_THOROUGH, 4}, {EFFORT_QUICK, 1}};

// The model's one input is [batch, tokens, width].
static KeptSamples make_samples(Network *network) {
    int64_t width = network->graph->top->parameters.items[0]->shape.dims[2]->value;
    KeptSamples samples = {0};
    for (int i = 0; i < SAMPLES; i++) {
        float *values = NEW_ARRAY(network->arena, float, TOKENS *width);
        values[0] = (float)i;
        Tensor *tensor = arena_copy(network->arena, &(Tensor){TYPE_F32, 3, {1, TOKENS, width}, values}, sizeof(Tensor));
        LIST_PUSH(network->arena, samples, (KeptSample){(uint64_t)i, i >= HELD, tensor});
    }
    return samples;
}

static void check_cases(Graph *g, void *context) {
    Network *network = context;
    KeptSamples samples = make_samples(network);
    for (const Case *given = cases; given < cases + COUNT_OF(cases); given++) {
        Quantizer q = {network, g, network->arena, .settings = &(Settings){.effort = given->effort}};
        select_samples(&q, &samples, &(Quantized){0});
        if (q.long_counted.count != 1) graph_fail(g, "the model is cheap enough for more than one sample");
        if (q.long_held.count != given->joined)
            graph_fail(g, "%d joined samples are checked, and not %d", q.long_held.count, given->joined);
    }
}

int main(int argc, char **argv) {
    Error err = {0};
    OnnxModel *model = argc == 2 ? onnx_open(argv[1], &err) : NULL;
    Network *network = model ? network_open(model, &err) : NULL;
    bool ok = network && graph_try(network->graph, check_cases, network, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    network_close(network);
    onnx_close(model);
    return !ok;
}
