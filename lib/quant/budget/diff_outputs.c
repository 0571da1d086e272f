// Runs a plan on samples, and puts its outputs before the judge.
#include "quant/budget/diff.h"
#include "quant/network/stepper.h"

#include <string.h>

static void keep(Arena *arena, OutputDiff *diff, const Tensor *inputs) {
    int count = diff->judge->inputs.count;
    Tensor *copies = arena_copy(arena, inputs, sizeof(Tensor) * (size_t)count);
    for (int i = 0; i < count; i++) copies[i].data = arena_copy(arena, inputs[i].data, tensor_bytes(&inputs[i]));
    LIST_PUSH(arena, diff->kept, copies);
}

static const State *state_named(const Program *program, const char *name) {
    LIST_EACH (state, program->states)
        if (!strcmp(state->before.name, name) || !strcmp(state->after.name, name)) return state;
    return NULL;
}

// The judge's ports, without those that are the plan's states.
static bool check_ports(Arena *arena, const Judge *judge, const Program *program, Error *err) {
    Judge others = *judge;
    others.inputs = (InputSpecs){0};
    others.outputs = (__typeof__(others.outputs)){0};
    LIST_EACH (input, judge->inputs)
        if (!state_named(program, input->name)) LIST_PUSH(arena, others.inputs, *input);
    LIST_EACH (output, judge->outputs) {
        if (!state_named(program, output->name))
            LIST_PUSH(arena, others.outputs, *output);
        else if (output->is_judged)
            return error_set(err, "\"%s\" is a state of the plan, and so no output to judge", output->name);
    }
    return judge_check_ports(&others, program, err) ||
           error_hint(err, "--against the model that this plan was made from");
}

// A plan's states are its own, so their errors add up from step to step as they will in use.
static bool run_plan(const OutputDiff *diff, Context *plan, const Tensor *inputs, Tensor *outputs, Error *err) {
    const Program *program = engine_program(diff->plan);
    const Judge *judge = diff->judge;
    if (!context_pin_draws(plan, inputs, judge->inputs.count, err)) return false;
    if (!program->states.count) return context_run(plan, inputs, outputs, err);
    if (stepper_began_anew(diff->stepper) && !context_state_reset(plan, ALL_ROWS, err)) return false;
    for (int i = 0, own = 0; i < judge->inputs.count; i++)
        if (!state_named(program, judge->inputs.items[i].name) &&
            !context_set_input(plan, own++, &inputs[i], ON_HOST, err))
            return false;
    if (!context_enqueue(plan, NULL, err)) return false;
    for (int i = 0, own = 0; i < judge->outputs.count; i++)
        if (!state_named(program, judge->outputs.items[i].name) &&
            !context_output(plan, own++, ON_HOST, &outputs[i], err))
            return false;
    return true;
}

static bool compare_sample(OutputDiff *diff, Context *plan, Tensor *outputs, const Sample *sample, Error *err) {
    if (!run_plan(diff, plan, sample->tensors, outputs, err) || !judge_run(diff->judge, sample->tensors, err))
        return error_context(err, "%s", sample->label);
    if (diff->kept.count < diff->most_kept) keep(diff->verdict->arena, diff, sample->tensors);
    return verdict_add(diff->verdict, sample->tensors, outputs, err);
}

bool diff_outputs(Arena *arena, OutputDiff *diff, const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    if (!check_ports(arena, diff->judge, engine_program(diff->plan), err)) return false;
    SampleOptions completed = *options;
    completed.completer = stepper_completer(diff->stepper);
    diff->verdict = verdict_open(arena, diff->judge, err);
    Context *plan = diff->verdict ? context_open(diff->plan, err) : NULL;
    Tensor *outputs = NEW_ARRAY(arena, Tensor, diff->judge->outputs.count);
    completed.frozen = engine_program(diff->plan)->frozen;
    Samples *samples = plan ? samples_open(&completed, inputs, err) : NULL;
    const Sample *sample = NULL;
    bool ok = samples && samples_next(samples, &sample, err);
    while (ok && sample) ok = compare_sample(diff, plan, outputs, sample, err) && samples_next(samples, &sample, err);
    samples_close(samples);
    context_close(plan);
    return ok;
}
