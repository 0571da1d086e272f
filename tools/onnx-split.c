// onnx-split: checks a model and splits its weights from its graph, or cuts it into parts.
#include "cli/split_job.h"
#include "data/image.h"

static SplitSettings settings;

static bool split(Job *job, Error *err) { return split_job(job, &settings, err); }

static bool check(Error *err) {
    int ways = (settings.from.count || settings.to.count) + !!settings.parts + !!settings.max_bytes + !!settings.bisect;
    if (ways <= 1) return !settings.image || image_spec_parse(settings.image, &(ImageSpec){0}, err);
    error_set(err, "give only one of --from and --to, --parts, --max-bytes and --bisect");
    return error_hint(err, "pipe one onnx-split into another");
}

static const Option options[] = {
    LIST_OPTION("from", &settings.from, "T,..", "cut: these tensors become inputs"),
    LIST_OPTION("to", &settings.to, "T,..", "cut: these tensors become the outputs"),
    INTEGER_OPTION("parts", &settings.parts, "N", "cut into a chain of N parts of about one size", .low = 1,
                   .high = MAX_PARTS),
    SIZE_OPTION("max-bytes", &settings.max_bytes, "SIZE", "cut into the fewest parts of at most SIZE, such as 2G",
                .low = 1),
    TEXT_OPTION("bisect", &settings.bisect, "CMD", "shrink the model to a small subgraph on which CMD still fails"),
    PATH_OPTION("data", &settings.data, "PATH", "samples, from which each piece's own inputs are computed"),
    TEXT_OPTION("image", &settings.image, "SPEC", IMAGE_OPTION_HELP),
    INTEGER_OPTION("batch", &settings.batch, "N", BATCH_OPTION_HELP, .low = 1),
    {0}};

static const Example examples[] = {
    {"start a pipeline", "onnx-split model.onnx | onnx-calib --data samples/ | onnx-qdq --int8 | plan-build"},
    {"keep what lies between two tensors",
     "onnx-split model.onnx --from /stem/Relu_output_0 --to features -o body.onnx"},
    {"cut into four parts, each with its own inputs", "onnx-split model.onnx --parts 4 --data samples/ | plan-build"},
    {"find the node that makes a command fail", "onnx-split model.onnx --bisect './check.py {} {data}'"},
    {0}};

int main(int argc, char **argv) {
    return tool_main(
        &(Tool){
            .name = "onnx-split",
            .summary = "check a model and split its weights from its graph, or cut it into parts",
            .description =
                "With no option, checks each model and writes its graph and its weights to separate files, so that "
                "later tools map the weights and never load them. A model that is split already passes on as it "
                "is.\n\n"
                "--parts and --max-bytes cut where the least data crosses, and write one manifest a part. Each "
                "part's outputs are the next one's inputs.\n\n"
                "--bisect runs CMD with bash on ever smaller subgraphs. {} stands for the subgraph's file and {data} "
                "for its inputs, and a manifest of both is on standard input. A plain command without {} gets the "
                "file as its last argument.",
            .options = options,
            .examples = examples,
            .input_key = "model",
            .input_aliases = "onnx",
            .writes = true,
            .check = check,
            .step = split},
        argc, argv);
}
