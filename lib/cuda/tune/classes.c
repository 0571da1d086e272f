// Spreads size classes over the ranges of a program's inputs.
#include "cuda/tune/classes.h"
#include "program/cost.h"

#include <math.h>
#include <string.h>

// A symbol that may exceed UNBOUNDED has no stated limit. Its large class is GROWTH times its typical size, and at
// least LARGE.
enum { UNBOUNDED = 1 << 24, GROWTH = 4, LARGE = 64, TYPICAL_TIER = 1 };

// A power of two where one lies between them, as those are the sizes that people use and that fill whole tiles.
static int64_t between(int64_t low, int64_t high, double fraction) {
    if (low < 1 || high <= low) return high;
    int64_t size = llround(exp2(round((1 - fraction) * log2((double)low) + fraction * log2((double)high))));
    return MIN(MAX(size, low), high);
}

static bool is_batch(const Program *program, const Symbol *symbol) {
    LIST_EACH (input, program->inputs)
        if (input->shape.rank > 0 && input->shape.dims[0] == symbol->dim) return true;
    return false;
}

// The small class is a single request of the typical size, or a smaller request if the typical batch is small already.
static int64_t small_size(const Program *program, const Symbol *symbol) {
    if (is_batch(program, symbol)) return MIN(MAX(symbol->low, 1), symbol->typical);
    LIST_EACH (other, program->dims->symbols)
        if (is_batch(program, other) && other->typical >= GROWTH * MAX(other->low, 1)) return symbol->typical;
    return between(MAX(symbol->low, 1), symbol->typical, 0.65);
}

static int64_t class_size(const Program *program, const Symbol *symbol, int tier) {
    bool bounded = symbol->high <= UNBOUNDED;
    int64_t typical = symbol->typical, high = bounded ? symbol->high : MAX(typical * GROWTH, LARGE);
    switch (tier) {
    case 0: return small_size(program, symbol);
    case TYPICAL_TIER: return typical;
    case 2: return bounded ? between(MAX(typical, 1), high, 0.5) : typical;
    default: return high;
    }
}

static int runnable_kernels(Arena *arena, const Program *program, const int64_t *symbols) {
    const int64_t *values = program_sizes(arena, program, symbols);
    int end = 0;
    LIST_EACH (step, program->steps) {
        if (step->kind == STEP_CHECK && !values[step->value->id]) break;
        for (; step->kind == STEP_SEGMENT && end < step->first + step->count; end++)
            if (kernel_has_negative_size(&program->kernels.items[end], values)) return end;
    }
    return end;
}

int size_classes(Arena *arena, const Program *program, bool only_typical, SizeClass classes[MAX_CLASSES]) {
    const DimPool *pool = program->dims;
    int count = 0;
    for (int tier = 0; tier < MAX_CLASSES; tier++) {
        if (only_typical && tier != TYPICAL_TIER) continue;
        SizeClass next = {.symbols = NEW_ARRAY(arena, int64_t, pool->symbols.count + 1)};
        bool guessed = false;
        LIST_EACH (symbol, pool->symbols) next.symbols[symbol->dim->value] = symbol->typical;
        LIST_EACH (input, program->inputs) {
            for (const Dim *size = input->shape.dims; size < input->shape.dims + input->shape.rank; size++) {
                if ((*size)->kind != DIM_SYMBOL) continue;
                const Symbol *symbol = &pool->symbols.items[(*size)->value];
                next.symbols[(*size)->value] = class_size(program, symbol, tier);
                guessed |= tier == MAX_CLASSES - 1 && symbol->high > UNBOUNDED;
            }
        }
        next.timed_end = guessed ? 0 : runnable_kernels(arena, program, next.symbols);
        if (count == 0 || memcmp(next.symbols, classes[count - 1].symbols, pool->symbols.count * sizeof(int64_t)) != 0)
            classes[count++] = next;
    }
    return count;
}

Dim kernel_work(DimPool *pool, const Kernel *kernel) {
    if (op_is_anchor(kernel->op) && !op_takes_epilogue(kernel->op))
        return shape_count(pool, &kernel->operands[0].shape);
    return shape_count(pool, &kernel->space);
}
