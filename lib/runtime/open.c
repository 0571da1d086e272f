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
    Arena arena = {0};
    Text targets = {.arena = &arena};
    LIST_EACH (program, plan->programs)
        text_printf(&targets, "%s%s", targets.length ? ", " : "", target_text(&arena, (*program)->sm));
    const char *here = sm              ? arena_printf(&arena, "the GPU is sm_%d", sm)
                       : cpu_was_asked ? "not for the CPU"
                                       : "there is no GPU here";
    error_set(err, "the plan is for %s, and %s", targets.chars, here);
    error_hint(err, "build it again with plan-build --target %s", target_text(&arena, sm));
    arena_free(&arena);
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
