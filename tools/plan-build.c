// plan-build: compiles an ONNX model to a plan.
#include "cli/build_job.h"
#include "cli/foreign.h"
#include "cli/tool.h"
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

static BuildSettings settings;
static bool wants_gpu;

static bool set_level(const char *value, Error *err) {
    if (value[0] < '0' || value[0] > '5' || value[1]) return error_set(err, "\"%s\" is no level from 0 to 5", value);
    settings.no_tune = value[0] == '0';
    return true;
}

static bool set_sparsity(const char *value, Error *err) {
    settings.options.dense_only = !strcmp(value, "disable");
    if (settings.options.dense_only || !strcmp(value, "enable")) return true;
    error_set(err, "\"%s\" has no meaning here", value);
    return error_hint(err, "enable or disable: weights are never pruned, so prune them before you export the model");
}

// Building uses the first GPU that CUDA shows, so the others are hidden.
static bool choose_device(const char *value, Error *err) {
    Arena arena = {0};
    int device;
    bool parsed = device_parse(value, &device, err);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; parsed && visible && i < device; i++)
        visible = strchr(visible, ',') ? strchr(visible, ',') + 1 : "";
    if (parsed)
        setenv("CUDA_VISIBLE_DEVICES",
               device == DEVICE_CPU ? ""
               : visible            ? arena_printf(&arena, "%.*s", (int)strcspn(visible, ","), visible)
                                    : arena_printf(&arena, "%d", device),
               true);
    wants_gpu = parsed && device != DEVICE_CPU;
    arena_free(&arena);
    return parsed;
}

static const Option options[] = {
    TEXT_OPTION("target", &settings.targets, "cpu|sm_75|..|sm_90",
                "what to build for; several with commas (default: the GPU if there is one, else the CPU)"),
    CALL_OPTION("device", choose_device, "cpu|cuda[:N]",
                "the GPU to build for and to time kernels on (default: the first)"),
    TEXT_OPTION("min-shapes", &settings.min_shapes, "SHAPES",
                "the smallest inputs, such as ids:1x1,mask:1x1 (default: any)", .aliases = "minShapes"),
    TEXT_OPTION("opt-shapes", &settings.opt_shapes, "SHAPES",
                "the inputs to tune for (default: the largest, or else the sizes of the manifest's samples)",
                .aliases = "optShapes"),
    TEXT_OPTION("max-shapes", &settings.max_shapes, "SHAPES", "the largest inputs (default: any)",
                .aliases = "maxShapes"),
    TEXT_OPTION("shapes", &settings.shapes, "SHAPES", "the only shapes that the plan takes: all three of the above"),
    INTEGER_OPTION("batch", &settings.ports.batch, "N",
                   "change a batch that the model fixes; so do shapes with another first size", .low = 1,
                   .high = INT32_MAX),
    TEXT_OPTION("input-formats", &settings.ports.inputs, "FORMATS",
                "the inputs' types and layouts, such as fp16, uint8:hwc or x=int8:scale=0.02 (default: the model's)",
                .aliases = "inputIOFormats"),
    TEXT_OPTION("output-formats", &settings.ports.outputs, "FORMATS", "the same for the outputs",
                .aliases = "outputIOFormats"),
    TEXT_OPTION("image", &settings.ports.image, "SPEC",
                "the preprocessing whose range, mean and std a uint8 input takes over (default: the manifest's)"),
    FLAG_OPTION("fp16", &settings.fp16, "run float products, and the activations between them, in FP16"),
    FLAG_OPTION("bf16", &settings.bf16, "the same in BF16, which has more range and fewer digits"),
    FLAG_OPTION("int8", &settings.int8, "insist that the model is quantized, which onnx-qdq does",
                .aliases = "fp8 int4"),
    FLAG_OPTION("best", &settings.fp16, "the same as --fp16; quantized layers always run quantized"),
    FLAG_OPTION("allow-fallback", &settings.options.compile.allow_fallback,
                "run in float a quantized layer that cannot run quantized, and say so"),
    FLAG_OPTION("zero-padding", &settings.options.compile.zero_padding,
                "write zeros for masked tokens, so that they can be skipped"),
    INTEGER_OPTION("max-state", &settings.max_state, "N",
                   "the most positions that a state grows to (default: its --max-shapes, or 4096)", .low = 1,
                   .high = INT32_MAX - 1),
    CALL_OPTION("sparsity", set_sparsity, "enable|disable",
                "whether weights with two zeros in every four may get sparse kernels (default: enable)"),
    FLAG_OPTION("no-tune", &settings.no_tune, "pick kernels by the cost model alone, even with the GPU present"),
    CALL_OPTION("builderOptimizationLevel", set_level, "N", "0 is --no-tune, and 1 to 5 are the default"),
    TEXT_OPTION("timing-cache", &settings.options.timing_cache, "FILE",
                "where kernels' times are remembered (default: in the user's cache folder)",
                .aliases = "timingCacheFile"),
    TEXT_OPTION(
        "nvrtc", &settings.options.nvrtc, "12|13|FILE",
        "the compiler of GPU code; a plan needs a driver at least as new (default: $QUENCH_NVRTC, or the best found)"),
    PATH_OPTION("refit", &settings.refit, "PLAN",
                "take the settings and the code of this plan, for a model that has only new weights and scales",
                .is_needless_alone = true),
    FLAG_OPTION("unfused", &settings.options.compile.unfused,
                "no rewrites, and one kernel a primitive: for checking the compiler"),
    TEXT_OPTION("dump-graph", &settings.graph_path, "FILE", "write the rewritten graph as text"),
    {0}};

static bool check(Error *err) {
    if (wants_gpu && !settings.targets && !device_resolve(&(int){0}, &(int){0}, err))
        return error_context(err, "--device");
    return build_settings_check(&settings, err);
}

static bool build(Job *job, Error *err) { return build_job(job, &settings, err); }

int main(int argc, char **argv) {
    static const Example examples[] = {
        {"Build for this machine", "plan-build model.onnx -o model.plan"},
        {"Build for two kinds of GPU, on a machine with none", "plan-build model.onnx --target sm_87,sm_90 --fp16"},
        {"Tune for some shapes", "plan-build encoder.onnx --opt-shapes ids:16x128 --max-shapes ids:128x512"},
        {"Give a plan new weights, with no compiler", "plan-build new.onnx --refit old.plan -o new.plan"},
        {0}};
    return tool_main(
        &(Tool){
            .name = "plan-build",
            .summary = "compile an ONNX model to a plan",
            .description =
                "Compiles any ONNX model, float or quantized, to a plan for one or more targets. A plan holds its "
                "weights and GPU code, and needs no compiler to run. Building for a GPU needs NVRTC and no GPU; with "
                "the GPU present, the best few kernels for each layer are timed.\n\n"
                "Sizes that the model leaves free stay free. The shape options bound them and guide tuning.",
            .options = options,
            .foreign = TRTEXEC_FOR_BUILDING,
            .examples = examples,
            .input_key = "model",
            .input_aliases = "onnx",
            .output_aliases = "saveEngine",
            .writes = true,
            .check = check,
            .step = build},
        argc, argv);
}
