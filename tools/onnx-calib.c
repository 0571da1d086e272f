// onnx-calib: runs samples through a model and writes statistics.
#include "cli/calib_job.h"
#include "quant/calibrate/tensorrt.h"

#include <stdlib.h>

static CalibrateSettings settings;
static const char *cache_path;
static int cache_method = METHOD_ENTROPY;

static bool set_shard(const char *text, Error *err) {
    char *slash, *end = NULL;
    long number = strtol(text, &slash, 10), count = *slash == '/' && slash > text ? strtol(slash + 1, &end, 10) : 0;
    if (number < 0 || number >= count || count > INT32_MAX || *end)
        return error_set(err, "\"%s\" is not I/N with I from 0 to N-1, such as 0/4", text);
    settings.shard = (int)number;
    settings.shard_count = (int)count;
    return true;
}

static bool check(Error *err) {
    if (settings.shard_count && (settings.merged.count || settings.random))
        return error_set(err, "--shard is for the samples of --data");
    return calibrate_settings_check(&settings, err);
}

static bool calibrate_model(Job *job, Error *err) {
    Output *cache = cache_path ? job_output_at(job, cache_path, err) : NULL;
    if (cache_path && !cache) return false;
    JobModel model;
    Calibration calibration;
    bool done = job_model_open(job, &settings, &model, err) &&
                job_calibrate(job, &settings, &model, &calibration, err) &&
                (!cache || tensorrt_cache_write(calibration.statistics, cache_method, cache, err));
    job_model_close(&model);
    return done;
}

static const Option options[] = {
    CALIBRATE_OPTIONS(settings, "the samples: a file, folder or archive (default: the manifest's)"),
    CALL_OPTION("shard", set_shard, "I/N", "take every Nth sample, from number I; the first is number 0"),
    PATHS_OPTION("merge", &settings.merged, "FILE..", "merge the statistics of shards of this model"),
    TEXT_OPTION("tensorrt-cache", &cache_path, "FILE", "also write a TensorRT calibration cache"),
    CHOICE_OPTION("method", &cache_method, METHOD_NAMES, "how that cache's scales are picked (default: entropy)"),
    {0}};

static const Example examples[] = {
    {"calibrate on a folder of images, and quantize",
     "onnx-calib model.onnx --data photos --image imagenet | onnx-qdq --int8"},
    {"calibrate one half of the samples", "onnx-calib model.onnx --data samples.tar --shard 0/2 -o first.calib"},
    {"merge the halves", "onnx-calib model.onnx --merge first.calib second.calib"},
    {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){.name = "onnx-calib",
                .summary = "run samples through a model and write statistics",
                .description =
                    "The statistics hold histograms, extremes and means, not scales, so that onnx-qdq can "
                    "choose the method and the precision. Some samples are kept in a file beside them, and a "
                    "few of those are held out for onnx-qdq to measure its error on. Neither the order of the "
                    "samples nor sharding changes the result.",
                .options = options,
                .examples = examples,
                .input_key = "model",
                .input_aliases = "onnx onnx_path",
                .writes = true,
                .check = check,
                .step = calibrate_model},
        argc, argv);
}
