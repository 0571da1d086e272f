// plan-run: runs a plan on samples and writes the outputs as .npz.
#include "cli/foreign.h"
#include "cli/loaded.h"

static RunSettings settings;
static const char *shapes;

static bool check(Error *err) {
    if (shapes && settings.data) return error_set(err, "--shapes is for random or raw inputs; samples have their own");
    return run_settings_check(&settings, err);
}

static bool run(Job *job, Error *err) { return run_samples(job, &settings, shapes, err); }

static const Option options[] = {
    RUN_OPTIONS(settings, "the samples: a file, folder or archive (default: the manifest's)"),
    TEXT_OPTION("shapes", &shapes, "SHAPES", "run once, on random or raw inputs of these shapes"),
    {0}};

static const Example examples[] = {{"run a plan on arrays", "plan-run model.plan --data inputs.npz -o outputs.npz"},
                                   {"build a model, and run it on a folder of images",
                                    "plan-build model.onnx | plan-run --data photos --image imagenet"},
                                   {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){.name = "plan-run",
                .summary = "run a plan on samples and write the outputs as .npz",
                .description =
                    "The arrays are keyed by output name, and the manifest's `outputs` is the file's path. "
                    "Over several inferences, an output with a row for each row of the samples is joined along "
                    "its first axis. Any other is stacked if it keeps one shape, and is otherwise written as NAME/0, "
                    "NAME/1 and so on.",
                .options = options,
                .foreign = TRTEXEC_FOR_RUNNING,
                .examples = examples,
                .input_key = "plan",
                .input_aliases = "loadEngine",
                .writes = true,
                .check = check,
                .step = run},
        argc, argv);
}
