// launches PLAN..: fails on a launch that is past a limit of a card that would load it.
#include "../harness/limits.h"
#include "program/archive.h"

int main(int argc, char **argv) {
    int status = argc < 2;
    for (int i = 1; i < argc; i++) {
        Error err;
        Plan *plan = plan_load(argv[i], &err);
        bool fits = plan != NULL;
        for (int at = 0; fits && at < plan->programs.count; at++)
            fits = launches_fit_every_card(plan->programs.items[at], &err);
        if (!fits) fprintf(stderr, "launches: %s: %s\n", argv[i], err.message);
        status |= !fits;
        plan_free(plan);
    }
    return status;
}
