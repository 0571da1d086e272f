// What becomes of the options of trtexec, versions 8 to 11, and of Model Optimizer's ONNX command line.
#include "cli/foreign.h"

static const char NO_DLA[] = "plans run on the GPU or the CPU, never on a DLA";
static const char NO_LIBRARIES[] =
    "TensorRT's plugin libraries are not loaded; the common plugins are built in, and --operators defines others";

// trtexec writes a value after an equals sign, which any accepted option may have.
static const Option trtexec[] = {
    IGNORED_OPTION("verbose", NULL, "the summary is always whole",
                   .aliases = "monitorMemory avgRuns dumpOptimizationProfile"),
    IGNORED_OPTION("workspace", "SIZE", "a plan takes the little memory that it needs", .aliases = "memPoolSize"),
    IGNORED_OPTION("allocationStrategy", NULL, "memory is planned for each shape as it comes",
                   .aliases = "useManagedMemory persistentCacheRatio"),
    IGNORED_OPTION("stronglyTyped", NULL, "a model's precisions are always kept",
                   .aliases = "noTF32 precisionConstraints"),
    IGNORED_OPTION("explicitBatch", NULL, "the batch is always an axis of the inputs"),
    IGNORED_OPTION("profilingVerbosity", "LEVEL", "a plan always keeps its nodes' names", .aliases = "nvtxMode"),
    IGNORED_OPTION("useCudaGraph", NULL, "a plan always runs as a CUDA graph"),
    IGNORED_OPTION("useSpinWait", NULL, "times come from the GPU's own events", .aliases = "noSpinWait"),
    IGNORED_OPTION("useProfile", NULL, "one plan serves every shape within its bounds"),
    IGNORED_OPTION(
        "tacticSources", NULL, "every kernel is Quench's own, and the best few for each layer are timed",
        .aliases =
            "maxTactics avgTiming minTiming heuristic preview tilingOptimizationLevel l2LimitForTiling maxAuxStreams"),
    IGNORED_OPTION("noBuilderCache", NULL, "the caches change only how long a build takes",
                   .aliases = "noCompilationCache"),
    IGNORED_OPTION("decomposableAttentions", NULL, "every operator has a general kernel",
                   .aliases = "pluginInstanceNorm pi nativeInstanceNorm ni"),
    IGNORED_OPTION("directIO", NULL, "kernels read the inputs and write the outputs where they lie"),
    IGNORED_OPTION("versionCompatible", NULL, "there is one runtime, and it reads the plans of every earlier release",
                   .aliases = "vc excludeLeanRuntime useRuntime leanDLLPath"),
    IGNORED_OPTION("tempdir", NULL, "loading a plan writes no file", .aliases = "tempfileControls asyncFileReader"),
    IGNORED_OPTION("ignoreParsedPluginLibs", NULL, "a model never loads a library"),
    IGNORED_OPTION("sparsity", "enable|disable", "weights are never pruned; prune them before you export the model"),
    IGNORED_OPTION("hardwareCompatibilityLevel", "none|sameComputeCapability",
                   "name each kind of GPU, as in plan-build --target sm_80,sm_90"),
    IGNORED_OPTION("runtimePlatform", "SameAsBuild", "plans run on Linux"),
    REFUSED_OPTION("layerPrecisions", "precisions come from the model: onnx-qdq --exclude NODE, or an edited --recipe",
                   .aliases = "layerOutputTypes"),
    REFUSED_OPTION("calib", "scales come from the model: onnx-qdq --calib FILE --int8 model.onnx | plan-build",
                   .aliases = "calibProfile minShapesCalib optShapesCalib maxShapesCalib"),
    REFUSED_OPTION("useDLACore", NO_DLA,
                   .aliases = "allowGPUFallback layerDeviceTypes buildDLAStandalone uint8AsymmetricQuantizationDLA "
                              "reportCapabilityDLA adjustForDLA"),
    REFUSED_OPTION("staticPlugins", NO_LIBRARIES,
                   .aliases = "dynamicPlugins setPluginsToSerialize safetyPlugins enablePluginOverride"),
    REFUSED_OPTION("safe", "there is no safety-certified runtime",
                   .aliases = "consistency restricted dumpKernelText remoteAutoTuningConfig"),
    REFUSED_OPTION("stripWeights", "a plan always holds its weights", .aliases = "stripAllWeights weightless"),
    REFUSED_OPTION("allowWeightStreaming",
                   "weights stay on the GPU; onnx-split --max-bytes cuts a model that is too large",
                   .aliases = "weightStreamingBudget"),
    IGNORED_OPTION("refit", NULL, "every plan can be refitted"),
    REFUSED_OPTION("refitFromOnnx", "plan-build NEW.onnx --refit OLD.plan gives a plan new weights",
                   .aliases = "timeRefit dumpRefit"),
    REFUSED_OPTION("markDebug", "plan-diff compares every layer, and onnx-split --to makes any tensor an output",
                   .aliases = "markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors"),
    REFUSED_OPTION("loadRefOutputs", "plan-diff compares a plan with its float model",
                   .aliases = "refPair accuracyThreshold accuracyAlgorithm atol rtol"),
    REFUSED_OPTION("tuneBuildRoutes", "the compiler has no knobs to search; plan-build times its kernels itself",
                   .aliases = "tuneBuildRouteFile setBuildRoute helpBuildRoute tuningSearch tuningCacheFile "
                              "tuningTimeOut saveAllEngines dryRun continue"),
    REFUSED_OPTION("errorOnTimingCacheMiss", "what the cache lacks is timed; plan-build --no-tune never times"),
    REFUSED_OPTION("distributiveIndependence",
                   "results repeat for one shape, and may differ in rounding between shapes"),
    REFUSED_OPTION("getPlanVersionOnly", "tar -xOf PLAN format prints the version"),
    REFUSED_OPTION("timeDeserialize", "time plan-run for the time that loading takes"),
    REFUSED_OPTION("sleepTime", "runs follow each other with no pause", .aliases = "idleTime"),
    REFUSED_OPTION("uff", "only ONNX models are read", .aliases = "uffInput uffNHWC deploy model output"),
    REFUSED_OPTION("maxBatch", "the batch is an axis of the inputs: plan-build --max-shapes"),
    REFUSED_OPTION("dumpOutput", "plan-run writes the outputs, as an .npz file",
                   .aliases = "exportOutput dumpRawBindingsToFile"),
    {0}};

static const Option timing_only[] = {
    REFUSED_OPTION(
        "warmUp", "plan-bench times a plan, as in plan-build --onnx=model.onnx | plan-bench",
        .aliases =
            "duration iterations infStreams streams threads percentile exposeDMA noDataTransfers includeDataTransfers "
            "noCudaGraph dumpProfile separateProfileRun exportTimes exportProfile loadEngine loadInputs"),
    REFUSED_OPTION("dumpLayerInfo", "plan-info lists a plan's kernels, as in plan-build --onnx=model.onnx | plan-info",
                   .aliases = "exportLayerInfo"),
    REFUSED_OPTION("profile", "one plan serves every shape from --min-shapes to --max-shapes"),
    {0}};

static const Option for_building[] = {
    IGNORED_OPTION("skipInference", NULL, "plan-bench is what runs a plan", .aliases = "buildOnly"), {0}};

static const Option building_only[] = {
    REFUSED_OPTION(
        "onnx", "build first, as in plan-build --onnx=model.onnx | plan-bench",
        .aliases =
            "saveEngine fp16 bf16 int8 fp8 int4 best minShapes optShapes maxShapes inputIOFormats outputIOFormats "
            "timingCacheFile builderOptimizationLevel skipInference buildOnly"),
    {0}};

static const Option model_optimizer[] = {
    IGNORED_OPTION("use_external_data_format", NULL, "weights go to a file of their own whenever they need to"),
    IGNORED_OPTION("disable_mha_qdq", NULL, "attention's inner products are never quantized"),
    IGNORED_OPTION("mha_accumulation_dtype", "TYPE", "attention always sums in FP32"),
    IGNORED_OPTION("dq_only", NULL, "weights are always stored quantized"),
    IGNORED_OPTION("simplify", NULL, "plan-build simplifies every model", .aliases = "passes",
                   .optional = "concat_elimination"),
    IGNORED_OPTION("calibrate_per_node", NULL, "calibration keeps no activations, and no files but its outputs",
                   .aliases = "keep_intermediate_files"),
    IGNORED_OPTION("log_level", "LEVEL", "there is one summary"),
    IGNORED_OPTION("opset", "13|14|15|16|17|18|19|20|21",
                   "the model is written at opset 21, or at its own if that is newer"),
    IGNORED_OPTION("trust_calibration_data", NULL, "samples are read as plain arrays, and nothing is fetched",
                   .aliases = "trust_remote_code"),
    IGNORED_OPTION("input_shapes_profile", "VALUE", "calibration takes samples of any shape, on Quench's own runtime",
                   .aliases = "model_id trt_rtx_backend"),
    IGNORED_OPTION("autotune", NULL,
                   "layers are always chosen by the time that they save and the error that they cause",
                   .aliases = "autotune_verbose autotune_use_trtexec", .optional = "quick default extensive"),
    IGNORED_OPTION("autotune_output_dir", "VALUE", "there is no search over placements to set up",
                   .aliases =
                       "autotune_schemes_per_region autotune_pattern_cache autotune_qdq_baseline autotune_state_file "
                       "autotune_node_filter_list autotune_timing_cache autotune_warmup_runs autotune_timing_runs "
                       "autotune_trtexec_args"),
    REFUSED_OPTION("log_file", "the summary goes to standard error: add 2>FILE"),
    REFUSED_OPTION(
        "direct_io_types",
        "the types of inputs and outputs are chosen when building: plan-build --input-formats and --output-formats"),
    REFUSED_OPTION("op_types_to_exclude_fp16",
                   "what needs FP32 keeps it, and --float fp32 keeps it for every float layer"),
    REFUSED_OPTION("calibration_eps", "--device cpu or --device cuda:N"),
    REFUSED_OPTION("override_shapes",
                   "shapes stay dynamic; give plan-build its --min-shapes, --opt-shapes and --max-shapes"),
    REFUSED_OPTION("trt_plugins", NO_LIBRARIES, .aliases = "trt_plugins_precision"),
    REFUSED_OPTION("target_dla", NO_DLA),
    {0}};

const Option *const TRTEXEC_FOR_BUILDING[] = {for_building, trtexec, timing_only, NULL};
const Option *const TRTEXEC_FOR_RUNNING[] = {building_only, trtexec, timing_only, NULL};
const Option *const MODEL_OPTIMIZER_OPTIONS[] = {model_optimizer, NULL};
