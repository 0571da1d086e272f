// plan-info: lists a plan's inputs, outputs, memory and kernels.
#include "base/words.h"
#include "cli/tool.h"
#include "measure/listing.h"

static bool as_json;

static bool describe(Job *job, Error *err) {
    Plan *plan = plan_load(job->input, err);
    if (!plan) return false;
    json_t *description = plan_describe(plan);
    plan_free(plan);
    json_object_set_new(job->record, "info", description);
    if (as_json) return true;
    Text text = {.arena = job->arena};
    plan_table(&text, job->input, description);
    fputs(printable_text(job->arena, text.chars), stdout);
    return true;
}

static const Option options[] = {FLAG_OPTION("json", &as_json, "print the manifest, with all of this under `info`"),
                                 IGNORED_OPTION("dumpLayerInfo", NULL, "the kernels are always listed"),
                                 IGNORED_OPTION("profilingVerbosity", "LEVEL", "a plan always keeps its nodes' names"),
                                 {0}};

static const Example examples[] = {
    {"see what runs in INT8", "plan-info model.plan"},
    {"count the kernels", "plan-info --json model.plan | jq '.info.programs[0].kernels | length'"},
    {0}};

static bool check(Error *err);

static Tool tool = {
    .name = "plan-info",
    .summary = "list a plan's inputs, outputs, memory and kernels",
    .description = "Each kernel is shown with the model's nodes that it runs and its precision: that of its operands "
                   "for a product, and otherwise that of its result. No GPU is needed.",
    .options = options,
    .examples = examples,
    .input_key = "plan",
    .input_aliases = "loadEngine",
    .check = check,
    .step = describe};

static bool check(Error *err) {
    (void)err;
    tool.prints = !as_json;
    return true;
}

int main(int argc, char **argv) { return tool_main(&tool, argc, argv); }
