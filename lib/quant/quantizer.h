// The state that the stages of quantization share. They all run under one graph_try of the network's graph, and
// fail through it.
//
//     profile -> place -> survey -> code activations -> round weights -> pick FP16 -> emit -> judge -> budget -> (place
//     again)
#pragma once
#include "onnx/edit.h"
#include "quant/network/runner.h"
#include "quant/quantize.h"

// What the statistics say of an activation, for each channel.
typedef struct Profile {
    bool usable;   // its range is known and finite
    bool detailed; // channel by channel; otherwise all have the tensor's range
    double count;
    Extremes *extremes;
    float *mean, *variance;
    float clip;              // the share of each channel's largest magnitude to keep
    struct Excerpt *excerpt; // from the survey; may be NULL
} Profile;

// An activation's quantized form is Q(x * factor + shift), with one scale and zero point.
typedef struct Coding {
    DType type; // TYPE_NONE before INT4 weights: such an input is only smoothed
    float scale;
    int zero_point;
    float *factors, *shifts; // for each channel; NULL for ones and for zeros
    float *drifts;           // for each channel: what rounding adds on average, for readers to take off; may be NULL
} Coding;

// A product's initializers, which undo the coding of its input.
typedef struct Rounded {
    const char *weights, *scales, *bias; // `bias` may be NULL
    int output_axis;                     // of the weights
} Rounded;

typedef struct Choice {
    Precision precision; // FP16 stands for the float type, where ranges allow it
    const char *reason;
    bool fixed; // the budget leaves it alone
    bool is_raised;
} Choice;

typedef struct Quantizer {
    Network *network;
    Graph *g;
    Arena *arena;
    Arena scratch; // freed after each layer
    QuantOptions options;
    Settings *settings;
    const Statistics *statistics; // may be NULL
    KeptSamples counted, held;
    KeptSamples long_counted, long_held; // joined from those
    double long_work;                    // of one run of a held one, on average

    // By the id of an activation, layer or wire. Entries are made when first needed.
    Profile *profiles;
    Coding **codings[QUANTIZED_PRECISIONS];
    Rounded **rounded[QUANTIZED_PRECISIONS];
    struct Moments **moments;
    struct Family **families;
    struct HalfPlacement *half;

    void *matrix_memory; // room for the largest product's weights and codes
    OnnxModel *weights;  // the float model, with the rounded weights added
    OnnxModel *trial;    // the last model emitted
    struct Judge *judge;
    struct Trials *trials;
    Runner runner;
    const Layer **tied; // by layer, once asked for: see scales/tied.h
} Quantizer;

static inline void must(Quantizer *q, bool ok) {
    if (!ok) graph_raise(q->g);
}
// The block of INT4 weights that was asked for, or else the other that TensorRT takes, if that divides a row.
static inline int block_size(const Quantizer *q, int64_t length) {
    int asked = 128 >> q->settings->block;
    return length % asked && length % 64 == 0 ? 64 : asked;
}

// placement.c. A placement has a choice for each layer.
Choice *place_by_default(Quantizer *q);
// Why the layer cannot have the precision, or NULL.
const char *precision_obstacle(const Quantizer *q, const Layer *layer, Precision precision);
// The precisions that result: joins, pools and carriers are 8-bit only between 8-bit products.
Precision *placement_settle(Quantizer *q, const Choice *choices);

// profile.c
void profile_activations(Quantizer *q);
void profile_clip(Quantizer *q,
                  const Activation *activation); // to one limit for all channels, from the statistics' histogram

// survey.c. Reruns kept samples for the profiles' clips and excerpts, and for the products' moments.
void survey(Quantizer *q);

// coding.c
const Coding *activation_coding(Quantizer *q, const Activation *activation, Precision precision);

// weights.c
const Rounded *layer_rounded(Quantizer *q, const Layer *layer, Precision precision);
void *fold_scratch(Quantizer *q, Value *constant);
const char *add_initializer(Quantizer *q, OnnxModel *model, const char *name, const Tensor *value);

// half.c. For each layer, whether it computes in FP16. Sets `why_not`, by layer, where a range forbids it.
bool *pick_half(Quantizer *q, const Precision *precisions, const char **why_not);

// emit.c. Each replaces q->trial.
void emit_model(Quantizer *q, const Precision *precisions);
// An FP32 model with one more input: a bool for each layer, which turns its quantization on.
void emit_gated_model(Quantizer *q, const Precision *precisions);

// samples.c. Shares the kept samples out among their uses.
void select_samples(Quantizer *q, const KeptSamples *kept, Quantized *result);
void group_samples(Quantizer *q, Quantized *result); // into q->trials

// shifts.c. Turns `auto` into `all` if the default placement's error is over `limit` and that lowers it, else into
// `free`.
void settle_padded_shifts(Quantizer *q, const Choice *choices, double limit);

// budget.c. Raises layers until the error is within the budget, and leaves that model in q->trial.
void meet_budget(Quantizer *q, Choice *choices, Quantized *result);
