// Remembers what did not compile.
#include "cuda/rejects.h"

#include <string.h>

// A tactic's candidates for a kernel share most of their source, so after this many the rest are not tried.
enum { MOST_REJECTS_A_TACTIC = 2 };

static bool is_refused(const Program *program, const Variant *variant) {
    LIST_EACH (launch, variant->launches)
        if (program->code->modules.items[launch->module].is_refused) return true;
    return false;
}

void rejects_note(Rejects *rejects, const Program *program, int kernel, const Tactic *tactic, const Variant *variant) {
    if (!variant || !is_refused(program, variant)) return;
    LIST_EACH (reject, rejects->all)
        if (reject->kernel == kernel && !strcmp(reject->name, variant->name)) return;
    LIST_PUSH(rejects->arena, rejects->all,
              (Reject){kernel, tactic, arena_printf(rejects->arena, "%s", variant->name)});
}

bool rejects_candidate(const Rejects *rejects, int kernel, const Candidate *candidate) {
    int count = 0;
    LIST_EACH (reject, rejects->all) {
        if (reject->kernel != kernel || reject->tactic != candidate->tactic) continue;
        if (++count == MOST_REJECTS_A_TACTIC || !strcmp(reject->name, candidate->name)) return true;
    }
    return false;
}

bool rejects_loop(const Rejects *rejects, int kernel) {
    LIST_EACH (reject, rejects->all)
        if (reject->kernel == kernel && !reject->tactic) return true;
    return false;
}

void rejects_annotate(const Rejects *rejects, Program *program) {
    LIST_EACH (reject, rejects->all) {
        Kernel *kernel = &program->kernels.items[reject->kernel];
        kernel->note = arena_printf(program->arena, "%s%s\"%s\" does not compile, so it gave way", kernel->note ?: "",
                                    kernel->note ? "; " : "", reject->name);
    }
}
