// Quantization: from a float network and its calibration to a Q/DQ model and a recipe.
#pragma once
#include "quant/calibrate/calibrate.h"
#include "quant/scales/clip.h"

#include <regex.h>

typedef enum Precision {
    PRECISION_INT4, // weights only, in blocks
    PRECISION_INT8,
    PRECISION_FP8,
    PRECISION_FP16,
    PRECISION_FP32,
    PRECISION_COUNT,
} Precision;
#define PRECISION_NAMES "int4|int8|fp8|fp16|fp32"

enum { QUANTIZED_PRECISIONS = PRECISION_FP16 };
static inline bool precision_is_quantized(Precision precision) { return precision < PRECISION_FP16; }
const char *precision_name(Precision precision);

// A recipe stores these. Each is a place in its list of names, where the first is the default, or UNSET.
enum { UNSET = -1 };
typedef enum Switch { SWITCH_ON, SWITCH_OFF } Switch;
#define SWITCH_NAMES "on|off"
typedef enum Rounding { ROUNDING_COMPENSATED, ROUNDING_NEAREST } Rounding;
#define ROUNDING_NAMES "compensated|nearest"
typedef enum Symmetry { SYMMETRIC, WITH_ZERO_POINTS } Symmetry;
#define SYMMETRY_NAMES "symmetric|zero-points"
typedef enum FloatType { FLOAT_FP16, FLOAT_FP32 } FloatType;
#define FLOAT_NAMES "fp16|fp32"
typedef enum Effort { EFFORT_THOROUGH, EFFORT_QUICK } Effort;
#define EFFORT_NAMES "thorough|quick"
#define BLOCK_NAMES "128|64|32"

typedef struct Settings {
    int method, smoothing, bias_correction, rounding, symmetry, float_type, effort, block;
} Settings;
#define UNSET_SETTINGS                                                                                                 \
    { UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET }

// Selects layers by name or operator type.
typedef struct Pattern {
    const char *text;
    regex_t regex;
    bool is_type_only;
} Pattern;

typedef LIST(Pattern) Patterns;

typedef struct QuantOptions {
    bool allowed[PRECISION_COUNT]; // the precisions asked for
    Settings settings;
    double max_error; // negative for the default
    bool unchecked;   // measure nothing
    Patterns include, exclude;
    Patterns only;              // if there are any, the products that match none are excluded
    const char *recipe;         // a file to replay, or NULL
    const char *scratch_folder; // for weights too large to hold
    int *device;                // becomes the CPU if the GPU cannot run the model
    Progress *progress;
} QuantOptions;

typedef struct Quantized {
    OnnxModel *model;
    json_t *recipe;
    double share[PRECISION_COUNT]; // of the multiply-adds
    double max_error;              // the budget that applied
    int checked_samples;           // 0 when the error was not measured
    bool checked_on_counted;       // they were in the statistics, since none was held out
    double error, output_error;    // of the worst piece, and of the worst whole output
    double padding_error;          // of the outputs at padding tokens, which the budget leaves out
    const char *worst;             // that piece's name
    int raised;                    // layers that the budget moved
    OnnxModel *weights;            // what `model` borrows from
} Quantized;

// `calibration` has no statistics when there are none, which only FP16 and INT4 allow.
// Call quantized_free afterwards in either case, before the network is closed.
bool quantize_network(Network *network, const Calibration *calibration, const QuantOptions *options, Quantized *result,
                      Error *err);
void quantized_free(Quantized *result);

bool pattern_add(Arena *arena, Patterns *patterns, const char *text, bool is_type_only, Error *err);
