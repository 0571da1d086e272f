// Picks the program of a plan that suits a device.
#include "runtime/engine.h"

#include "runtime/backend.h"

// The card's own target is best, and then the newest that runs on it.
static const Program *program_for(const Plan *plan, int sm) {
    const Program *best = NULL;
    LIST_EACH (program, plan->programs) {
        int target = (*program)->sm;
        if (target == sm) return *program;
        if (sm && target && cuda_runs_on(target, sm) && (!best || target > best->sm)) best = *program;
    }
    return best;
}

static void refuse(const Plan *plan, int sm, bool cpu_was_asked, Error *err) {
    char targets[MAX_TARGETS * sizeof ", sm_999"];
    int length = 0;
    LIST_EACH (program, plan->programs)
        length += sprintf(targets + length, (*program)->sm ? "%ssm_%d" : "%scpu", length ? ", " : "", (*program)->sm);
    if (sm) {
        error_set(err, "the plan is for %s, and the GPU is sm_%d", targets, sm);
        error_hint(err, "build it again with plan-build --target sm_%d", sm);
    } else if (!cpu_was_asked && driver_is_unusable(err)) {
        error_context(err, "the plan is for %s", targets);
    } else {
        error_set(err, "the plan is for %s, and %s", targets,
                  cpu_was_asked ? "not for the CPU" : "there is no GPU here");
        error_hint(err, "build it again with plan-build --target cpu");
    }
}

Engine *plan_open(const Plan *plan, int device, Error *err) {
    bool any = device == DEVICE_ANY;
    int sm;
    if (any && plan->programs.count == 1 && !plan->programs.items[0]->sm) device = DEVICE_CPU;
    if (!device_resolve(&device, &sm, err)) return NULL;
    const Program *program = program_for(plan, sm);
    if (!program && any) program = program_for(plan, 0);
    if (program) return engine_open(program, device, NULL, err);
    refuse(plan, sm, !any, err);
    return NULL;
}
