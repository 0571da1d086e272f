// Evaluates a segment's sizes anew for each pass, and trades its carried buffers on every other one.
#include "runtime/cuda/sweep.h"
#include "base/attempt.h"
#include "program/schema.h"

#include <string.h>

Sweep sweep_new(Arena *arena, const Program *program, const Segment *segment) {
    const Kernel *kernels = &program->kernels.items[segment->first];
    Sweep sweep = {.passes = 1, .values = segment->values};
    if (segment->count == 0 || !kernels->code->repeat.passes) return sweep;
    sweep.repeat = &kernels->code->repeat;
    sweep.passes = (int)MIN(MAX(segment->values[sweep.repeat->passes->id], 0), MOST_PASSES);
    sweep.first = segment->values[sweep.repeat->counter->id];

    Arena scratch;
    temporary_open(&scratch, arena);
    NeedsFinder finder = {.arena = arena, .found_in = NEW_ARRAY(&scratch, int, program->dims->nodes.count)};
    needs_begin(&finder, &sweep.needs);
    for (int i = 0; i < segment->count; i++) kernel_sizes(program, &kernels[i], needs_add, &finder);
    temporary_close(&scratch);

    sweep.symbols = NEW_ARRAY(arena, int64_t, program->dims->symbols.count);
    LIST_EACH (symbol, sweep.needs.symbols)
        sweep.symbols[*symbol] = segment->values[program->dims->symbols.items[*symbol].dim->id];
    sweep.values = sweep.changing = NEW_ARRAY(arena, int64_t, sweep.needs.end);
    sweep.swapped = NEW_ARRAY(arena, void *, program->buffers.count);
    return sweep;
}

void sweep_enter(const Sweep *sweep, int pass) {
    if (!sweep->repeat) return;
    sweep->symbols[sweep->repeat->counter->value] = sweep->first + pass;
    needs_evaluate(&sweep->needs, sweep->symbols, sweep->changing);
}

void sweep_place(Sweep *sweep, const Program *program, void *const *buffers) {
    sweep->buffers[0] = buffers;
    if (!sweep->repeat) return;
    sweep->buffers[1] = memcpy(sweep->swapped, buffers, program->buffers.count * sizeof *buffers);
    LIST_EACH (pair, sweep->repeat->carried) {
        sweep->swapped[pair->read] = buffers[pair->written];
        sweep->swapped[pair->written] = buffers[pair->read];
    }
}
