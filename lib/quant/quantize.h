// Quantization: from a float network and its calibration to a Q/DQ model and a recipe.
#pragma once
#include "measure/difference.h"
#include "program/cost.h"
#include "quant/budget/criteria.h"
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
typedef enum Shifts { SHIFTS_AUTO, SHIFTS_ALL, SHIFTS_FREE, SHIFTS_NONE } Shifts;
#define SHIFTS_NAMES "auto|all|free|none"
#define BLOCK_NAMES "128|64|32"

typedef struct Settings {
    int method, smoothing, bias_correction, rounding, symmetry, float_type, effort, block, padded_shifts;
} Settings;
#define UNSET_SETTINGS                                                                                                 \
    { UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET, UNSET }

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
    Criteria criteria;
    bool unchecked;     // measure nothing
    ShapeRanges shapes; // that plans will be built for
    Patterns include, exclude;
    Patterns only;              // if there are any, the products that match none are excluded
    const char *recipe;         // a file to replay, or NULL
    const char *scratch_folder; // for weights too large to hold
    int *device;                // becomes the CPU if the GPU cannot run the model
    Progress *progress;
} QuantOptions;

// Why layers had to be raised.
typedef struct Cause {
    const char *piece, *layer; // the tensor furthest over the budget, and what harmed it most; NULL when none was
    double error;              // of that tensor, before any was raised
    bool is_when_long;
} Cause;

typedef struct Quantized {
    OnnxModel *model;
    json_t *recipe;
    ProgramCost cost;           // of the model, as plan-build counts it
    double max_error, max_loss; // the budget that applied; infinite where there is none
    int checked_samples;        // that gave the error; 0 when it was not measured
    bool checked_on_counted;    // they were in the statistics, since none was held out
    int64_t checked_length;     // of the longest that were joined from them, or 0
    Estimate error;             // of the worst output, or of a part of one
    const char *worst;          // its name
    bool is_worst_when_long;
    double output_error; // of the worst whole output
    double loss;         // by the metric, or NaN
    int loss_samples;
    const char *padding;  // says what was left out as padding, or NULL
    double padding_error; // of the outputs there
    int raised;           // layers that the budget moved
    Cause cause;
    const char *largest_float, *why_float; // the product with the most work that is not quantized, or NULL
    bool was_raised;                       // that one
    OnnxModel *weights;                    // what `model` borrows from
} Quantized;

// The network is that of `source`. `calibration` has no statistics when there are none, which only FP16 and INT4 allow.
// Call quantized_free afterwards in either case, before the network is closed.
bool quantize_network(const OnnxModel *source, Network *network, const Calibration *calibration,
                      const QuantOptions *options, Quantized *result, Error *err);
bool quantized_is_within_budget(const Quantized *result); // which was checked
void quantized_free(Quantized *result);

bool pattern_add(Arena *arena, Patterns *patterns, const char *text, bool is_type_only, Error *err);
