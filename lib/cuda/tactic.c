// What tactics share: sizes, estimates and offers.
#include "cuda/tactic.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// A tactic may have made the Dim just now, so it is evaluated from its own operands.
int64_t site_size(const Site *site, Dim size) {
    if (size->kind == DIM_CONSTANT) return size->value;
    if (size->kind == DIM_SYMBOL) return site->symbols[size->value];
    if (size->kind == DIM_AXIS) return 0;
    struct DimNode node = *size, leaves[size->count];
    Dim operands[size->count];
    int64_t values[size->count];
    for (int i = 0; i < size->count; i++) {
        leaves[i].id = i;
        operands[i] = &leaves[i];
        values[i] = site_size(site, size->operands[i]);
    }
    node.operands = operands;
    return dim_apply(&node, values);
}

double site_memory_time(const Site *site, double bytes) {
    return LAUNCH_MICROSECONDS + bytes / site->target->memory_rate;
}

int power_of_two_above(int64_t value, int limit) {
    int power = 1;
    while (power < value && power < limit) power *= 2;
    return power;
}

void site_offer(Site *site, double microseconds, Dim guard, const void *choice, size_t choice_bytes, const char *format,
                ...) {
    if (guard && !site_size(site, guard)) return;
    char choices[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(choices, sizeof choices, format, arguments);
    va_end(arguments);
    LIST_PUSH(site->arena, site->candidates,
              (Candidate){.tactic = site->tactic,
                          .name = arena_printf(site->arena, "%s %s", site->tactic->name, choices),
                          .microseconds = microseconds,
                          .guard = guard ?: site_int(site, 1),
                          .span = site->span,
                          .choice = arena_copy(site->arena, choice, choice_bytes)});
}
