// plan-build: compiles an ONNX model to a plan.
#include "cli/build_job.h"
#include "cli/tool.h"

static BuildSettings settings;

static bool set_level(const char *value, Error *err) {
    if (value[0] < '0' || value[0] > '5' || value[1]) return error_set(err, "\"%s\" is no level from 0 to 5", value);
    settings.no_tune = value[0] == '0';
    return true;
}

static const Option options[] = {
    TEXT_OPTION("target", &settings.targets, "cpu|sm_75|..|sm_90",
                "what to build for; several with commas (default: the GPU if there is one, else the CPU)"),
    TEXT_OPTION("min-shapes", &settings.min_shapes, "SHAPES",
                "the smallest inputs, such as ids:1x1,mask:1x1 (default: any)", .aliases = "minShapes"),
    TEXT_OPTION("opt-shapes", &settings.opt_shapes, "SHAPES", "the inputs to tune for (default: the largest)",
                .aliases = "optShapes"),
    TEXT_OPTION("max-shapes", &settings.max_shapes, "SHAPES", "the largest inputs (default: any)",
                .aliases = "maxShapes"),
    TEXT_OPTION("shapes", &settings.shapes, "SHAPES", "the only shapes that the plan takes: all three of the above"),
    FLAG_OPTION("fp16", &settings.fp16, "run float products, and the activations between them, in FP16"),
    FLAG_OPTION("bf16", &settings.bf16, "the same in BF16, which has more range and fewer digits"),
    FLAG_OPTION("int8", &settings.int8, "insist that the model is quantized, which onnx-qdq does",
                .aliases = "fp8 int4"),
    FLAG_OPTION("best", &settings.fp16, "the same as --fp16; quantized layers always run quantized"),
    FLAG_OPTION("allow-fallback", &settings.options.compile.allow_fallback,
                "run in float a quantized layer that cannot run quantized, and say so"),
    FLAG_OPTION("zero-padding", &settings.options.compile.zero_padding,
                "write zeros for masked tokens, so that they can be skipped"),
    FLAG_OPTION("no-tune", &settings.no_tune, "pick kernels by the cost model alone, even with the GPU present"),
    CALL_OPTION("builderOptimizationLevel", set_level, "N", "0 is --no-tune, and 1 to 5 are the default"),
    TEXT_OPTION("timing-cache", &settings.options.timing_cache, "FILE",
                "where kernels' times are remembered (default: in the user's cache folder)",
                .aliases = "timingCacheFile"),
    FLAG_OPTION("unfused", &settings.options.compile.unfused,
                "no rewrites, and one kernel a primitive: for checking the compiler"),
    TEXT_OPTION("dump-graph", &settings.graph_path, "FILE", "write the rewritten graph as text"),
    IGNORED_OPTION("workspace", "SIZE", "a plan takes the little memory that it needs", .aliases = "memPoolSize"),
    IGNORED_OPTION("stronglyTyped", NULL, "a model's precisions are always kept", .aliases = "noTF32"),
    IGNORED_OPTION("skipInference", NULL, "plan-bench is what runs a plan", .aliases = "buildOnly"),
    IGNORED_OPTION("useCudaGraph", NULL, "a plan always runs as a CUDA graph"),
    REFUSED_OPTION("calib", "scales come from the model: onnx-qdq --calib FILE --int8 model.onnx | plan-build"),
    REFUSED_OPTION("useDLACore", "plans run on the GPU or the CPU, never on a DLA", .aliases = "allowGPUFallback"),
    REFUSED_OPTION("plugins", "there are no plugins; onnx-info lists any operator that is not built in",
                   .aliases = "staticPlugins dynamicPlugins"),
    REFUSED_OPTION("loadEngine", "plan-bench times a plan, as in plan-build --onnx=model.onnx | plan-bench",
                   .aliases = "warmUp duration iterations infStreams percentile noDataTransfers dumpProfile "
                              "exportTimes exportProfile loadInputs"),
    REFUSED_OPTION("dumpLayerInfo", "plan-info lists a plan's kernels, as in plan-build --onnx=model.onnx | plan-info",
                   .aliases = "exportLayerInfo"),
    {0}};

static bool check(Error *err) { return build_settings_check(&settings, err); }
static bool build(Job *job, Error *err) { return build_job(job, &settings, err); }

int main(int argc, char **argv) {
    static const Example examples[] = {
        {"Build for this machine", "plan-build model.onnx -o model.plan"},
        {"Build for two kinds of GPU, on a machine with none", "plan-build model.onnx --target sm_87,sm_90 --fp16"},
        {"Tune for some shapes", "plan-build encoder.onnx --opt-shapes ids:16x128 --max-shapes ids:128x512"},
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
            .examples = examples,
            .input_key = "model",
            .input_aliases = "onnx",
            .output_aliases = "saveEngine",
            .writes = true,
            .check = check,
            .step = build},
        argc, argv);
}
