// Runs a plan on samples, and puts its outputs before the judge.
#include "quant/budget/diff.h"

static void keep(Arena *arena, OutputDiff *diff, const Tensor *inputs) {
    int count = diff->judge->inputs.count;
    Tensor *copies = arena_copy(arena, inputs, sizeof(Tensor) * (size_t)count);
    for (int i = 0; i < count; i++) copies[i].data = arena_copy(arena, inputs[i].data, tensor_bytes(&inputs[i]));
    LIST_PUSH(arena, diff->kept, copies);
}

static bool compare_sample(OutputDiff *diff, Context *plan, Tensor *outputs, const Sample *sample, Error *err) {
    if (!context_run(plan, sample->tensors, outputs, err) || !judge_run(diff->judge, sample->tensors, err))
        return error_context(err, "%s", sample->label);
    if (diff->kept.count < diff->most_kept) keep(diff->verdict->arena, diff, sample->tensors);
    return verdict_add(diff->verdict, sample->tensors, outputs, err);
}

bool diff_outputs(Arena *arena, OutputDiff *diff, const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    if (!judge_check_ports(diff->judge, engine_program(diff->plan), err))
        return error_hint(err, "--against the model that this plan was made from");
    diff->verdict = verdict_open(arena, diff->judge, err);
    Context *plan = diff->verdict ? context_open(diff->plan, err) : NULL;
    Tensor *outputs = NEW_ARRAY(arena, Tensor, diff->judge->outputs.count);
    Samples *samples = plan ? samples_open(options, inputs, err) : NULL;
    const Sample *sample = NULL;
    bool ok = samples && samples_next(samples, &sample, err);
    while (ok && sample) ok = compare_sample(diff, plan, outputs, sample, err) && samples_next(samples, &sample, err);
    samples_close(samples);
    context_close(plan);
    return ok;
}
