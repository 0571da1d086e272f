// What tactics share: sizes, estimates and offers.
#include "cuda/tactics/tactic.h"
#include "program/uses.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool kernel_stores_to(const Kernel *kernel, int buffer) {
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE && instruction->buffer == buffer) return true;
    return false;
}

int kernel_read_count(const Kernel *kernel, int buffer) {
    int count = kernel->masks ? kernel_read_count(kernel->masks->kernel, buffer) : 0;
    for (int i = 0; i < kernel->operand_count; i++) count += kernel->operands[i].buffer == buffer;
    LIST_EACH (instruction, kernel->body)
        count += (instruction->kind == DO_LOAD || instruction->kind == DO_GATHER) && instruction->buffer == buffer;
    return count;
}

typedef struct Uses {
    UseSpan *lifetimes;
    int kernel;
} Uses;

static void note_use(void *context, int buffer, bool written) {
    const Uses *uses = context;
    UseSpan *lifetime = &uses->lifetimes[buffer];
    (void)written;
    *lifetime = (UseSpan){MIN(lifetime->first, uses->kernel), MAX(lifetime->last, uses->kernel)};
}

UseSpan *buffer_lifetimes(Arena *arena, const Program *program) {
    const UseSpan unused = {INT_MAX, -1}, always = {-1, INT_MAX};
    UseSpan *lifetimes = NEW_ARRAY(arena, UseSpan, program->buffers.count);
    for (int i = 0; i < program->buffers.count; i++)
        lifetimes[i] = program->buffers.items[i].kind == BUFFER_SCRATCH ? unused : always;
    for (int at = 0; at < program->kernels.count; at++)
        kernel_buffers(&program->kernels.items[at], note_use, &(Uses){lifetimes, at});
    LIST_EACH (step, program->steps)
        if (step->kind == STEP_READ || step->kind == STEP_COPY) lifetimes[step->buffer] = always;
    return lifetimes;
}

bool site_encloses(const Site *site, int span, int buffer) {
    int first = (int)(site->kernel - site->program->kernels.items);
    return site->lifetimes[buffer].first >= first && site->lifetimes[buffer].last < first + span;
}

// A tactic may have made the Dim just now, so it is evaluated from its own operands.
int64_t site_index(const Site *site, Dim index, const int64_t *axes) {
    if (index->kind == DIM_CONSTANT) return index->value;
    if (index->kind == DIM_SYMBOL) return site->symbols[index->value];
    if (index->kind == DIM_AXIS) return axes ? axes[index->value] : 0;
    struct DimNode node = *index, leaves[index->count];
    Dim operands[index->count];
    int64_t values[index->count];
    for (int i = 0; i < index->count; i++) {
        leaves[i].id = i;
        operands[i] = &leaves[i];
        values[i] = site_index(site, index->operands[i], axes);
    }
    node.operands = operands;
    return dim_apply(&node, values);
}

double site_memory_time(const Site *site, double bytes) {
    return site->target->launch_time + bytes / site->target->memory_rate;
}

double overlapped_time(const Site *site, double moving, double computing, double waiting) {
    const double side_by_side = 0.8, in_turn = 0.2; // fitted shares of the work
    return site->target->launch_time + side_by_side * MAX(moving, MAX(computing, waiting)) +
           in_turn * (moving + computing + waiting);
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
