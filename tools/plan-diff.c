// plan-diff: compares a plan with the float model, output by output and layer by layer.
#include "cli/diff_job.h"
#include "quant/network/padding.h"

#include <math.h>

static DiffSettings settings = {.criteria.max_loss = -1, .max_error = INFINITY, .layer_samples = 8, .shown = 10};

static bool check(Error *err) { return run_settings_check(&settings.run, err); }
static bool compare(Job *job, Error *err) { return job_diff(job, &settings, err); }

static const Option options[] = {
    PATH_OPTION("against", &settings.against, "MODEL",
                "the float model (default: the manifest's source, or its model)"),
    PATH_OPTION("model", &settings.model, "MODEL",
                "the Q/DQ model that the plan was built from (default: the manifest's, or the one that the plan names, "
                "if it is beside the plan or the float model)"),
    PATH_OPTION("data", &settings.run.data, "PATH", "the samples: a file, folder or archive (default: the manifest's)"),
    TEXT_OPTION("image", &settings.run.image, "SPEC", IMAGE_OPTION_HELP),
    INTEGER_OPTION("batch", &settings.run.batch, "N", "the most rows in one inference, where the first axis is free",
                   .low = 1),
    TEXT_OPTION("device", &settings.run.device, "cpu|cuda[:N]",
                "where to run (default: the GPU if there is one and the plan has code for it)"),
    TEXT_OPTION("padding", &settings.padding, PADDING_NAMES, PADDING_OPTION_HELP),
    REAL_OPTION("max-error", &settings.max_error, "X",
                "exit with 1 if an output's error is larger (default: only if it is not finite)"),
    CRITERIA_OPTIONS(settings.criteria, "exit with 1 if the loss by that metric is larger"),
    INTEGER_OPTION("layer-samples", &settings.layer_samples, "N",
                   "compare layers on the first N inferences; 0 compares none (default: 8)", .high = 1 << 20),
    INTEGER_OPTION("show", &settings.shown, "N", "list the N worst layers; the manifest has all (default: 10)"),
    {0}};

static const Example examples[] = {{"find the layers that quantization harms most",
                                    "onnx-calib model.onnx --data samples | onnx-qdq | plan-build | plan-diff"},
                                   {"fail a script if the error is over 0.05",
                                    "plan-diff model.plan --against model.onnx --data samples --max-error 0.05"},
                                   {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){.name = "plan-diff",
                .summary = "compare a plan with the float model, output by output and layer by layer",
                .description =
                    "An error is the RMS difference over the float tensor's standard deviation. Outputs come "
                    "from the plan itself. A plan's layers are fused, so they are compared in the Q/DQ model "
                    "that it was built from: a layer's own error is what it makes when given the float "
                    "model's inputs, and the rest of its total is inherited.",
                .options = options,
                .examples = examples,
                .input_key = "plan",
                .input_aliases = "loadEngine",
                .check = check,
                .step = compare},
        argc, argv);
}
