// plan-bench: times a plan.
#include "cli/bench_job.h"
#include "cli/foreign.h"

static BenchSettings settings = {.timing = {.warm_up_ms = 200, .duration = 3, .iterations = 10, .streams = 1},
                                 .percentiles = {90, 95},
                                 .percentile_count = 2};

static bool parse_percentiles(const char *text, Error *err) { return bench_parse_percentiles(text, &settings, err); }

static bool check(Error *err) {
    settings.timing.profile = settings.show_profile || settings.profile_path;
    if (settings.timing.transfers && settings.timing.no_transfers)
        return error_set(err, "--transfers and --no-transfers were both given");
    if (settings.timing.transfers && settings.timing.repeats > 1)
        return error_set(err, "--repeats leaves no room for --transfers between its runs");
    return run_settings_check(&settings.run, err);
}

static bool bench(Job *job, Error *err) { return bench_plan(job, &settings, err); }

static const Option options[] = {
    LIST_OPTION("shapes", &settings.shapes, "SHAPES",
                "the inputs' shapes, such as ids:8x128,mask:8x128; give it again to time several (default: the plan's "
                "opt shapes)"),
    RUN_OPTIONS(settings.run, "time the first of these samples (default: random inputs, or one row of the manifest's "
                              "samples if no shapes were given)"),
    REAL_OPTION("warm-up", &settings.timing.warm_up_ms, "MS", "how long to run before measuring (default: 200)",
                .aliases = "warmUp warmup", .high = 86400000),
    REAL_OPTION("duration", &settings.timing.duration, "SECONDS", "the least time to measure for (default: 3)",
                .high = 86400),
    INTEGER_OPTION("iterations", &settings.timing.iterations, "N", "the fewest measurements (default: 10)", .low = 1,
                   .high = 10000000),
    INTEGER_OPTION("cached", &settings.timing.cached, "N",
                   "for a plan with a state: the tokens that it holds before each timed run (default: 0)",
                   .high = INT32_MAX),
    INTEGER_OPTION("repeats", &settings.timing.repeats, "N",
                   "runs back to back in one measurement (default: on a GPU, enough to fill 2 ms)", .low = 1,
                   .high = 1000000),
    INTEGER_OPTION("streams", &settings.timing.streams, "N", "how many run at once (default: 1)",
                   .aliases = "infStreams", .low = 1, .high = 256),
    CALL_OPTION("percentile", parse_percentiles, "P,..", "the percentiles to report beside 99 (default: 90,95)"),
    FLAG_OPTION("transfers", &settings.timing.transfers,
                "count the copies to and from the GPU in the latency (default: they are timed apart)",
                .aliases = "includeDataTransfers"),
    FLAG_OPTION("no-transfers", &settings.timing.no_transfers, "do not time the copies at all",
                .aliases = "noDataTransfers"),
    FLAG_OPTION("no-graph", &settings.timing.no_graph, "launch kernel by kernel, not as CUDA graphs",
                .aliases = "noCudaGraph"),
    FLAG_OPTION("profile", &settings.show_profile,
                "time each kernel too, and show its nodes and its share of the card's limits",
                .aliases = "dumpProfile"),
    FLAG_OPTION("kernels", &settings.show_kernels, "list the kernels", .aliases = "dumpLayerInfo"),
    TEXT_OPTION("export-times", &settings.times_path, "FILE", "write every measurement as JSON",
                .aliases = "exportTimes"),
    TEXT_OPTION("export-profile", &settings.profile_path, "FILE", "write the profile as JSON",
                .aliases = "exportProfile"),
    TEXT_OPTION("export-kernels", &settings.kernels_path, "FILE", "write the list of kernels as JSON",
                .aliases = "exportLayerInfo"),
    IGNORED_OPTION("separateProfileRun", NULL, "the profile always has runs of its own"),
    IGNORED_OPTION("exposeDMA", NULL, "copies never overlap a run"),
    IGNORED_OPTION("threads", NULL, "each stream always has a thread"),
    {0}};

static const Example examples[] = {
    {"build a model and time it", "plan-build model.onnx | plan-bench"},
    {"time two shapes", "plan-bench model.plan --shapes ids:1x128,mask:1x128 --shapes ids:16x128,mask:16x128"},
    {"see where the time goes", "plan-bench model.plan --profile"},
    {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){
            .name = "plan-bench",
            .summary = "time a plan",
            .description =
                "Adds `bench` to the manifest: the latency's median and percentiles in milliseconds, the throughput in "
                "inferences a second, and memory. On a GPU it is timed by CUDA events with the inputs and outputs in "
                "the GPU's memory, and split into enqueueing, copies and compute.",
            .options = options,
            .foreign = TRTEXEC_FOR_RUNNING,
            .examples = examples,
            .input_key = "plan",
            .input_aliases = "loadEngine",
            .check = check,
            .step = bench},
        argc, argv);
}
