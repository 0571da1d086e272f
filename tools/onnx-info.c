// onnx-info: describes a model, and says whether it builds.
#include "base/words.h"
#include "cli/model.h"
#include "compile/analyses/rows.h"
#include "compile/compile.h"
#include "lower/lower.h"
#include "onnx/describe.h"

#include <stdlib.h>
#include <string.h>

static struct {
    const char *node;
    bool nodes, files;
} settings;

static const char *lowered_type(Arena *arena, const char *name, void *context) {
    Graph *graph = context;
    const Value *value = graph ? map_get(&graph->named, name) : NULL;
    if (!value) return NULL;
    return arena_printf(arena, "%s %s", dtype_name(value->type), shape_text(graph->dims, &value->shape));
}

typedef struct NodeSearch {
    Text *text;
    TypeSource types;
    Nearest nearest;
    int found;
} NodeSearch;

static bool describe_if_named(void *message, void *context) {
    const OnnxNode *node = message;
    NodeSearch *search = context;
    bool named = settings.nodes || !strcmp(node->name, settings.node);
    for (size_t i = 0; i < node->n_output && !named; i++) named = !strcmp(node->output[i], settings.node);
    if (named) describe_node(search->text, node, search->types);
    if (!named) nearest_offer(&search->nearest, onnx_node_name(node));
    search->found += named;
    return true;
}

// Sizes come from lowering. Where that fails, they are those that the file declares.
static bool describe_nodes(Job *job, Text *text, const OnnxModel *model, Error *err) {
    Graph *graph = lower_model(model, NULL, err);
    NodeSearch search = {text, type_source(job->arena, model, lowered_type, graph), {.typed = settings.node}, 0};
    onnx_visit(model->proto, &onnx__node_proto__descriptor, describe_if_named, &search);
    if (graph) graph_free(graph);
    if (search.found || settings.nodes) return true;
    error_set(err, "no node has the name or the output \"%s\"", settings.node);
    if (search.nearest.best)
        error_hint(err, "--node %s", search.nearest.best);
    else
        error_hint(err, "--nodes lists them");
    return error_misused(err);
}

static void describe_rows(Text *text, Graph *graph) {
    Rows rows = find_rows(graph);
    if (rows.independent)
        describe_line(text, "rows", "independent");
    else if (rows.obstacle)
        describe_line(text, "rows", "not proved independent, at node \"%s\"", rows.obstacle);
    else
        describe_line(text, "rows", "not proved independent");
}

static bool check_build(Job *job, Text *text, const OnnxModel *model, Error *err) {
    UnsupportedNodes unsupported = lower_unsupported(job->arena, model);
    LIST_EACH (each, unsupported)
        describe_line(text, "unsupported", "node \"%s\" (%s): %s", onnx_node_name(each->node), each->node->op_type,
                      each->reason);
    Graph *graph = lower_model(model, NULL, err);
    if (graph) describe_rows(text, graph);
    bool builds = graph && compile(graph, &(CompileOptions){0}, err);
    if (graph) graph_free(graph);
    describe_line(text, "builds", "%s", builds ? "yes" : "no");
    return builds;
}

static bool list_files(const OnnxModel *model) {
    printf("%s\n", model->path);
    LIST_EACH (mapping, model->mappings)
        if (mapping->path) printf("%s\n", mapping->path);
    return true;
}

static bool inform(Job *job, Error *err) {
    OnnxModel *model = job_open_model(job, job->input, err);
    if (!model) return false;
    Text text = {.arena = job->arena};
    bool done;
    if (settings.files) {
        done = list_files(model);
    } else if (settings.node || settings.nodes) {
        done = describe_nodes(job, &text, model, err);
    } else {
        describe_model(&text, model);
        done = check_build(job, &text, model, err);
    }
    if (text.chars) printf("%s", text.chars);
    onnx_close(model);
    return done;
}

static bool print_operators(const char *value, Error *err) {
    (void)value;
    Arena arena = {0};
    bool printed = fputs(lower_operator_table(&arena), stdout) >= 0 && !fflush(stdout);
    arena_free(&arena);
    if (printed) exit(EXIT_SUCCESS);
    return error_errno(err, "standard output");
}

static const Option options[] = {
    TEXT_OPTION("node", &settings.node, "NAME", "describe the node that has this name or output"),
    FLAG_OPTION("nodes", &settings.nodes, "describe every node"),
    FLAG_OPTION("files", &settings.files, "list the model's file and its weight files, one a line"),
    CALL_OPTION("list-operators", print_operators, NULL,
                "print the table of built-in operators, and exit; so does --operators alone"),
    {0}};

static const Example examples[] = {{"see what a model takes and whether it builds", "onnx-info model.onnx"},
                                   {"look at the node that an error names", "onnx-info --node /stem/Conv model.onnx"},
                                   {0}};

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "--operators")) argv[1] = "--list-operators";
    return tool_main(&(Tool){.name = "onnx-info",
                             .summary = "describe a model, and say whether it builds",
                             .description = "Prints each model's inputs, outputs, opsets, sizes and operator counts, "
                                            "and every node that Quench does not support. The exit status is 1 when a "
                                            "model does not build.",
                             .options = options,
                             .examples = examples,
                             .input_key = "model",
                             .input_aliases = "onnx",
                             .prints = true,
                             .step = inform},
                     argc, argv);
}
