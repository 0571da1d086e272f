// Runs the user's model, and says which of its outputs are judged, and as what.
#include "quant/budget/judge.h"

#include "base/words.h"
#include "compile/analyses/places.h"
#include "lower/lower.h"

#include <regex.h>
#include <string.h>

static bool select_outputs(Judge *judge, Error *err) {
    const char *text = judge->criteria.outputs;
    regex_t pattern;
    bool is_pattern = text && !regcomp(&pattern, text, REG_EXTENDED | REG_NOSUB), any = !text;
    Nearest nearest = {.typed = text};
    LIST_EACH (output, judge->outputs) {
        output->is_judged =
            !text || !strcmp(text, output->name) || (is_pattern && !regexec(&pattern, output->name, 0, NULL, 0));
        any |= output->is_judged;
        judge->has_lists |= output->is_judged && output->discreteness.list_axis >= 0;
        judge->has_labels |= output->is_judged && output->discreteness.is_label;
        if (text) nearest_offer(&nearest, output->name);
    }
    if (is_pattern) regfree(&pattern);
    if (any) return true;
    error_set(err, is_pattern ? "--outputs '%s' matches no output's name" : "--outputs '%s' is no regular expression",
              text);
    return error_hint(err, "--outputs '%s'", nearest.best ? nearest.best : judge->outputs.items[0].name);
}

static void describe(Graph *g, void *context) {
    Judge *judge = context;
    const Discreteness *discreteness = find_choices(g);
    judge->inputs = graph_input_specs(g);
    for (int i = 0; i < g->top->results.count; i++)
        LIST_PUSH(&g->arena, judge->outputs,
                  (JudgedOutput){g->output_names.items[i], g->top->results.items[i], true, discreteness[i], -1});
    if (judge->outputs.count && !select_outputs(judge, g->err)) graph_raise(g);
}

Judge *judge_open(Graph *g, const Criteria *criteria, int *device, Error *err) {
    if (!g) return NULL;
    Judge *judge = NEW(&g->arena, Judge);
    *judge = (Judge){.graph = g, .criteria = *criteria, .metric = metric_named(criteria->metric), .device = device};
    if (graph_try(g, describe, judge, err)) return judge;
    judge_close(judge);
    return NULL;
}

void judge_close(Judge *judge) {
    if (!judge) return;
    runner_close(&judge->runner);
    graph_free(judge->graph);
}

bool judge_check_ports(const Judge *judge, const Program *program, Error *err) {
    if (program->inputs.count != judge->inputs.count || program->outputs.count != judge->outputs.count)
        return error_set(err, "the plan has %d inputs and %d outputs, and the float model has %d and %d",
                         program->inputs.count, program->outputs.count, judge->inputs.count, judge->outputs.count);
    for (int i = 0; i < program->inputs.count; i++) {
        const Port *port = &program->inputs.items[i];
        const InputSpec *input = &judge->inputs.items[i];
        if (strcmp(port->name, input->name) != 0 || port->type != input->type)
            return error_set(err, "the plan's input \"%s\" (%s) is \"%s\" (%s) in the float model", port->name,
                             dtype_name(port->type), input->name, dtype_name(input->type));
    }
    for (int i = 0; i < program->outputs.count; i++)
        if (strcmp(program->outputs.items[i].name, judge->outputs.items[i].name) != 0)
            return error_set(err, "the plan's output \"%s\" is \"%s\" in the float model",
                             program->outputs.items[i].name, judge->outputs.items[i].name);
    return true;
}

bool judge_covers(const Judge *judge, const char *output) {
    LIST_EACH (own, judge->outputs)
        if (!strcmp(own->name, output)) return own->is_judged;
    return false;
}

static void want_outputs(Graph *g, void *context) {
    Judge *judge = context;
    LIST_EACH (output, judge->outputs) runner_want(g, output->value);
    if (judge->criteria.keeps_padding) return;
    Places places = find_places(g);
    LIST_EACH (output, judge->outputs) {
        Value *real = real_elements(&places, output->value);
        if (real) output->real_at = runner_want(g, real);
    }
    LIST_EACH (set, places.sets) {
        bool is_new = set->real != NULL;
        for (const TokenSet *earlier = places.sets.items; earlier < set; earlier++)
            is_new &= earlier->real != set->real;
        for (int i = 0; is_new && i < g->top->parameters.count; i++)
            if (g->top->parameters.items[i] == set->input)
                LIST_PUSH(&g->arena, judge->masks, (JudgedMask){g->input_names.items[i], runner_want(g, set->real)});
    }
}

bool judge_run(Judge *judge, const Tensor *inputs, Error *err) {
    if (!judge->runner.context) {
        graph_expect(judge->graph, inputs);
        if (!runner_open(&judge->runner, judge->graph, want_outputs, judge, judge->device, err)) return false;
    }
    return runner_run(&judge->runner, inputs, err);
}
