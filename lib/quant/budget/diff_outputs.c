// Runs a plan beside its float model, and sums the differences of their outputs.
#include "quant/budget/diff.h"
#include "quant/network/padding.h"

#include <math.h>
#include <string.h>

static void want_outputs(Graph *g, void *context) {
    const Network *network = context;
    LIST_EACH (output, network->outputs) {
        if (!(*output)->value) graph_fail(g, "output \"%s\" is no tensor, and cannot be compared", (*output)->name);
        runner_want(g, (*output)->is_padded ? wire_unpadded(network, *output, NAN) : (*output)->value);
    }
}

static bool check_ports(const Network *network, const Program *program, Error *err) {
    if (program->inputs.count != network->inputs.count || program->outputs.count != network->outputs.count)
        return error_set(err, "the plan has %d inputs and %d outputs, and the float model has %d and %d",
                         program->inputs.count, program->outputs.count, network->inputs.count, network->outputs.count);
    for (int i = 0; i < program->inputs.count; i++) {
        const Port *port = &program->inputs.items[i];
        const InputSpec *input = &network->inputs.items[i];
        if (strcmp(port->name, input->name) != 0 || port->type != input->type)
            return error_set(err, "the plan's input \"%s\" (%s) is \"%s\" (%s) in the float model", port->name,
                             dtype_name(port->type), input->name, dtype_name(input->type));
    }
    for (int i = 0; i < program->outputs.count; i++)
        if (strcmp(program->outputs.items[i].name, network->outputs.items[i]->name) != 0)
            return error_set(err, "the plan's output \"%s\" is \"%s\" in the float model",
                             program->outputs.items[i].name, network->outputs.items[i]->name);
    return true;
}

static void keep(OutputDiff *diff, const Tensor *inputs) {
    Arena *arena = diff->network->arena;
    int count = diff->network->inputs.count;
    Tensor *copies = arena_copy(arena, inputs, sizeof(Tensor) * (size_t)count);
    for (int i = 0; i < count; i++) copies[i].data = arena_copy(arena, inputs[i].data, tensor_bytes(&inputs[i]));
    LIST_PUSH(arena, diff->kept, copies);
}

static bool compare_sample(OutputDiff *diff, Context *plan, Tensor *outputs, Runner *model, const Sample *sample,
                           Error *err) {
    Network *network = diff->network;
    if (!model->context) {
        network_expect(network, sample->tensors);
        if (!runner_open(model, network->graph, want_outputs, network, &diff->device, err)) return false;
    }
    if (!context_run(plan, sample->tensors, outputs, err) || !runner_run(model, sample->tensors, err))
        return error_context(err, "%s", sample->label);
    for (int i = 0; i < network->outputs.count; i++) difference_add(&diff->outputs[i], &model->outputs[i], &outputs[i]);
    if (diff->inferences++ < diff->most_kept) keep(diff, sample->tensors);
    return true;
}

bool diff_outputs(OutputDiff *diff, const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    Network *network = diff->network;
    if (!check_ports(network, engine_program(diff->plan), err))
        return error_hint(err, "--against the model that this plan was made from");
    diff->outputs = NEW_ARRAY(network->arena, Difference, network->outputs.count);
    Runner model = {0};
    Context *plan = context_open(diff->plan, err);
    Tensor *outputs = NEW_ARRAY(network->arena, Tensor, network->outputs.count);
    Samples *samples = plan ? samples_open(options, inputs, err) : NULL;
    const Sample *sample = NULL;
    bool ok = samples && samples_next(samples, &sample, err);
    while (ok && sample)
        ok = compare_sample(diff, plan, outputs, &model, sample, err) && samples_next(samples, &sample, err);
    samples_close(samples);
    runner_close(&model);
    context_close(plan);
    return ok;
}
