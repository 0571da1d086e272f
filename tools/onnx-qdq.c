// onnx-qdq: picks each layer's precision and scales, and writes Q/DQ ONNX.
#include "base/words.h"
#include "cli/foreign.h"
#include "cli/qdq_job.h"

#include <string.h>

static QdqSettings settings = {.options = {.settings = UNSET_SETTINGS, .max_error = -1, .criteria.max_loss = -1}};
static Settings *const stored = &settings.options.settings;
static Arena arena;

static bool use_zero_points(const char *value, Error *err) {
    int truth = 0;
    if (value && !choice_parse("true|false|1|0", value, &truth, err)) return false;
    if (truth % 2 == 0) stored->symmetry = WITH_ZERO_POINTS;
    return true;
}

static bool use_plain_rounding(const char *value, Error *err) {
    (void)value;
    (void)err;
    stored->smoothing = stored->bias_correction = SWITCH_OFF;
    stored->rounding = ROUNDING_NEAREST;
    if (stored->method == UNSET) stored->method = METHOD_MAX;
    return true;
}

static bool set_mode(const char *mode, Error *err) {
    for (int precision = 0; precision < QUANTIZED_PRECISIONS; precision++)
        if (!strcmp(mode, precision_name(precision))) return settings.options.allowed[precision] = true;
    return error_set(err, "\"%s\" is not one of int8, fp8 and int4", mode);
}

static bool set_foreign_method(const char *name, Error *err) {
    if (!strcmp(name, "rtn_dq") || !strcmp(name, "rtn")) return use_plain_rounding(NULL, err);
    stored->method = !strcmp(name, "max") ? METHOD_MAX : !strcmp(name, "entropy") ? METHOD_ENTROPY : METHOD_AUTO;
    return stored->method != METHOD_AUTO || !strncmp(name, "awq_", 4) ||
           error_set(err, "\"%s\" is not one of entropy, max, awq_clip, awq_lite, awq_full and rtn_dq", name);
}

static bool check(Error *err) { return qdq_settings_check(&arena, &settings, err); }
static bool quantize_model(Job *job, Error *err) { return job_quantize(job, &settings, err); }

static const Option options[] = {
    PATH_OPTION("calib", &settings.calib, "FILE",
                "statistics, or a TensorRT calibration cache (default: the manifest's)",
                .aliases = "calibration_cache_path"),
    FLAG_OPTION("int8", &settings.options.allowed[PRECISION_INT8], "quantize to INT8 (the default)"),
    FLAG_OPTION("fp8", &settings.options.allowed[PRECISION_FP8],
                "quantize to FP8; with --int8, only the layers that INT8 harms"),
    FLAG_OPTION("int4", &settings.options.allowed[PRECISION_INT4], "quantize weights to INT4, in blocks"),
    FLAG_OPTION("fp16", &settings.options.allowed[PRECISION_FP16], "alone: only convert to FP16, where ranges allow"),
    REAL_OPTION("max-error", &settings.options.max_error, "X",
                "the largest RMS error over an output's standard deviation; inf is quick and raises no layer "
                "(default: 0.08, or 0.25 with --int4)"),
    CRITERIA_OPTIONS(settings.options.criteria, "the largest loss by that metric, which then takes the place of the "
                                                "default --max-error (default: 0.03 for boxes, else 0.01)"),
    CHOICE_OPTION("method", &stored->method, METHOD_NAMES, "how ranges are picked (default: auto, for each tensor)"),
    LIST_OPTION("include", &settings.include, "RE", "quantize these nodes or operator types, whatever it costs"),
    LIST_OPTION("exclude", &settings.exclude, "RE", "leave these nodes or operator types in float, unless included"),
    PATH_OPTION("recipe", &settings.options.recipe, "FILE", "replay a recipe's settings and precisions"),
    CHOICE_OPTION("smoothing", &stored->smoothing, SWITCH_NAMES, "scale and shift each channel (default: on)"),
    CHOICE_OPTION(
        "padded-shifts", &stored->padded_shifts, SHIFTS_NAMES,
        "which padded convolutions get shifts (default: auto, which is all if the error calls for it, else free)"),
    CHOICE_OPTION("bias-correction", &stored->bias_correction, SWITCH_NAMES, "keep each output's mean (default: on)"),
    CHOICE_OPTION("rounding", &stored->rounding, ROUNDING_NAMES, "how weights are rounded (default: compensated)"),
    CALL_OPTION("plain", use_plain_rounding, NULL, "round to nearest at the maximum, with no smoothing or correction"),
    CALL_OPTION("zero-points", use_zero_points, NULL, "give activations zero points, which TensorRT refuses",
                .aliases = "use_zero_point", .optional = "true false 1 0"),
    CHOICE_OPTION("float", &stored->float_type, FLOAT_NAMES, "the type of float layers (default: fp16)",
                  .aliases = "high_precision_dtype"),
    CHOICE_OPTION("block-size", &stored->block, BLOCK_NAMES, "INT4 weights that share a scale (default: 128)",
                  .aliases = "block_size"),
    CHOICE_OPTION("effort", &stored->effort, EFFORT_NAMES,
                  "how much goes into reruns and rounding (default: thorough, or quick with --max-error inf)"),
    FLAG_OPTION("unchecked", &settings.options.unchecked, "measure no error, and raise no layer"),
    CALIBRATE_OPTIONS(settings.calibrate, "calibrate on these samples first, as onnx-calib would"),
    CALL_OPTION("quantize_mode", set_mode, "int8|fp8|int4", "Model Optimizer's spelling of the precision"),
    CALL_OPTION("calibration_method", set_foreign_method, "NAME", "Model Optimizer's spelling of --method and --plain"),
    PATHS_OPTION("nodes_to_quantize", &settings.only_nodes, "RE..", "quantize only these nodes"),
    PATHS_OPTION("op_types_to_quantize", &settings.only_types, "TYPE..", "quantize only these operator types"),
    PATHS_OPTION("nodes_to_exclude", &settings.exclude, "RE..", "the same as --exclude"),
    PATHS_OPTION("op_types_to_exclude", &settings.excluded_types, "TYPE..", "leave these operator types in float"),
    REFUSED_OPTION("bf16", "BF16 is chosen when building: onnx-qdq --float fp32 | plan-build --bf16"),
    {0}};

static const Example examples[] = {
    {"quantize within the default error budget", "onnx-calib model.onnx --data samples | onnx-qdq --int8"},
    {"let sensitive layers use FP8", "onnx-qdq model.onnx --calib model.calib --int8 --fp8 --max-error 0.02"},
    {"replay an edited recipe", "onnx-qdq model.onnx --calib model.calib --recipe edited.json"},
    {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){.name = "onnx-qdq",
                .summary = "pick each layer's precision and scales, and write Q/DQ ONNX",
                .description =
                    "The error is measured on samples that calibration held out. While it is over the budget, "
                    "the layers that do the most harm for the time that they save are raised to a wider "
                    "precision. A recipe beside the model gives each layer's precision and the reason.",
                .options = options,
                .foreign = MODEL_OPTIMIZER_OPTIONS,
                .examples = examples,
                .input_key = "model",
                .input_aliases = "onnx onnx_path",
                .output_aliases = "output_path",
                .writes = true,
                .check = check,
                .step = quantize_model},
        argc, argv);
}
