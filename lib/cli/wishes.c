// Reads a job's states and plugins, and reports on them.
#include "cli/wishes.h"

#include "base/words.h"
#include "cli/model.h"

#include <string.h>

typedef struct CallSearch {
    const OnnxModel *model;
    const char *name;
} CallSearch;

static bool is_another_call(void *message, void *context) {
    const OnnxNode *node = message;
    const CallSearch *search = context;
    return strcmp(node->op_type, search->name) != 0 || !onnx_function(search->model, node);
}

// One file may serve many models, so only one that serves none of this model's nodes is a mistake.
static bool check_called(Job *job, const OnnxModel *model, const Plugins *plugins, Error *err) {
    bool any = false;
    LIST_EACH (plugin, *plugins) {
        bool is_called = !onnx_visit(model->proto, &onnx__node_proto__descriptor, is_another_call,
                                     &(CallSearch){model, plugin->name});
        job_say(job,
                is_called ? "%s runs as the kernel at %s:%d"
                          : "no node calls a definition of %s, so the kernel at %s:%d is not used",
                plugin->name, plugin->path, plugin->line);
        any |= is_called;
    }
    if (any) return true;
    error_set(err, "%s has a kernel for none of the model's defined operators", plugins->items[0].path);
    return error_hint(
        err, record_text(job->record, "source")
                 ? "--plugins at the first step of the pipeline, so that the quantizer leaves their nodes whole"
                 : "--operators with a function of the same name, which gives the outputs' shapes");
}

bool job_wishes(Job *job, const OnnxModel *model, const Targets *targets, int64_t max_state, Wishes *wishes,
                Error *err) {
    *wishes = (Wishes){.state_capacity = max_state};
    if (!job_state_pairs(job, model, &wishes->states, err) || !job_plugins(job, &wishes->plugins, err)) return false;
    if (max_state && !wishes->states.count) {
        error_set(err, "--max-state bounds a state, and none is named");
        error_hint(err, "--state auto");
        return error_misused(err);
    }
    bool for_cpu = false;
    for (int i = 0; i < targets->count; i++) for_cpu |= !targets->sm[i];
    if (!wishes->plugins.count) return true;
    if (!for_cpu) return check_called(job, model, &wishes->plugins, err);
    if (targets->count > 1) {
        error_set(err, "a plan with plugins cannot have the CPU among its targets");
        error_hint(err, "one plan for the GPUs, and another with --target cpu");
        return error_misused(err);
    }
    job_say(job, "the CPU runs the operators' definitions, and not the kernels of %s", wishes->plugins.items[0].path);
    wishes->plugins.count = 0;
    return true;
}

void job_say_states(Job *job, const Program *program) {
    enum { MOST_NAMED = 4 };
    int count = program->states.count, in_place = 0;
    int64_t capacity = INT64_MAX;
    Text text = {.arena = job->arena};
    for (int i = 0; i < count; i++) {
        const State *state = &program->states.items[i];
        if (i < MOST_NAMED) text_printf(&text, "%s%s=%s", i ? ", " : "", state->before.name, state->after.name);
        if (state->before.buffer != state->after.buffer) continue;
        in_place++;
        if (state->form.length_axis >= 0) capacity = MIN(capacity, state->form.capacity);
    }
    if (count > MOST_NAMED) text_printf(&text, " and %d more, which plan-info lists", count - MOST_NAMED);
    if (in_place) text_printf(&text, "; %d changed in place", in_place);
    if (capacity < INT64_MAX) text_printf(&text, ", with room for %lld positions", (long long)capacity);
    if (count) job_say(job, "%d state%s: %s", count, plural(count), text.chars);
}
