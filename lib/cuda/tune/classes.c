// Spreads size classes over the ranges of a program's inputs.
#include "cuda/tune/classes.h"
#include "program/cost.h"

#include <math.h>
#include <string.h>

enum {
    UNBOUNDED = 1 << 24, // a symbol that may exceed this has no stated limit
    GROWTH = 4,          // from one class to the next, where there is none
    FAR_GROWTH = 8,      // past the largest, which takes a size out of reach of the kernels for short inputs
    LARGE_BATCH = 64,
    MOST_GUESSED_BYTES = 1 << 29, // of a buffer, at sizes that are timed though no user asked for them
};

// The classes between the limits that a user gave.
typedef enum Tier { SMALL, TYPICAL, MIDWAY, LARGEST, TIERS } Tier;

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

static bool is_input_size(const Program *program, const Symbol *symbol) {
    LIST_EACH (input, program->inputs)
        for (int axis = 0; axis < input->shape.rank; axis++)
            if (input->shape.dims[axis] == symbol->dim) return true;
    return false;
}

static bool is_free_batch(const Program *program, const Symbol *symbol) {
    return symbol->high > UNBOUNDED && is_batch(program, symbol);
}

// The small class is a single request of the typical size, or a smaller request if the typical batch is small already.
static int64_t small_size(const Program *program, const Symbol *symbol) {
    if (is_batch(program, symbol)) return MIN(MAX(symbol->low, 1), symbol->typical);
    LIST_EACH (other, program->dims->symbols)
        if (is_batch(program, other) && other->typical >= GROWTH * MAX(other->low, 1)) return symbol->typical;
    const double of_the_way = 0.65; // by ratio: a typical 128 gives 32
    return between(MAX(symbol->low, 1), symbol->typical, of_the_way);
}

static int64_t class_size(const Program *program, const Symbol *symbol, Tier tier) {
    bool bounded = symbol->high <= UNBOUNDED;
    int64_t typical = symbol->typical, high = bounded ? symbol->high : MAX(typical * GROWTH, LARGE_BATCH);
    switch (tier) {
    case SMALL: return small_size(program, symbol);
    case TYPICAL: return typical;
    case MIDWAY: return bounded ? between(MAX(typical, 1), high, 0.5) : typical;
    default: return high;
    }
}

static int runnable_kernels(const Program *program, const int64_t *values) {
    int end = 0;
    LIST_EACH (step, program->steps) {
        if (step->kind == STEP_CHECK && !values[step->value->id]) break;
        for (; step->kind == STEP_SEGMENT && end < step->first + step->count; end++)
            if (kernel_has_negative_size(&program->kernels.items[end], values)) return end;
    }
    return end;
}

static bool is_modest(const Program *program, const int64_t *values) {
    LIST_EACH (buffer, program->buffers)
        if (buffer->kind != BUFFER_WEIGHT && values[buffer->bytes->id] > MOST_GUESSED_BYTES) return false;
    return true;
}

// A decoder's mask spans its past and its new tokens, and its cache has room for both. Its largest class is a prompt.
static void fit_to_caches(const Program *program, Tier tier, int64_t *symbols) {
    enum { USUAL_PROMPT = 512 };
    LIST_EACH (state, program->states) {
        const StateForm *form = &state->form;
        if (!form->tokens || form->tokens->kind != DIM_SYMBOL || form->length_axis < 0) continue;
        int64_t *tokens = &symbols[form->tokens->value], past = 0;
        Dim length = state->before.shape.dims[form->length_axis];
        if (tier == LARGEST && form->tokens->high > UNBOUNDED) *tokens = USUAL_PROMPT;
        *tokens = MIN(*tokens, form->capacity);
        if (form->total) past = dim_typical(form->total) - dim_typical(form->tokens);
        if (form->kind != STATE_WRITTEN) past = dim_typical(length);
        past = tier == LARGEST ? 0 : MIN(past, form->capacity - *tokens);
        if (form->kind != STATE_WRITTEN && length->kind == DIM_SYMBOL) symbols[length->value] = past;
        if (form->total && form->total->kind == DIM_SYMBOL) symbols[form->total->value] = past + *tokens;
        LIST_EACH (symbol, program->dims->symbols)
            if (tier == LARGEST && is_free_batch(program, symbol)) symbols[symbol->dim->value] = symbol->typical;
    }
}

// A `batch` that is not 0 takes the place of each batch that has no limit.
static SizeClass class_at(Arena *arena, const Program *program, Tier tier, int64_t batch) {
    const DimPool *pool = program->dims;
    SizeClass made = {.symbols = NEW_ARRAY(arena, int64_t, pool->symbols.count + 1), .is_guess = batch > 0};
    LIST_EACH (symbol, pool->symbols) {
        int64_t *size = &made.symbols[symbol->dim->value];
        *size = is_input_size(program, symbol) ? class_size(program, symbol, tier) : symbol->typical;
        if (batch && is_free_batch(program, symbol)) *size = MAX(batch, symbol->low);
        made.is_guess |= tier == LARGEST && symbol->high > UNBOUNDED && is_input_size(program, symbol);
    }
    fit_to_caches(program, tier, made.symbols);
    const int64_t *values = program_sizes(arena, program, made.symbols);
    made.timed_end = made.is_guess && !is_modest(program, values) ? 0 : runnable_kernels(program, values);
    return made;
}

static double volume(const Program *program, const SizeClass *of) {
    double product = 1;
    bool is_decoder = program->states.count && program->states.items[0].form.tokens;
    LIST_EACH (symbol, program->dims->symbols)
        if (!is_decoder || is_batch(program, symbol) || symbol->dim == program->states.items[0].form.tokens)
            product *= (double)MAX(of->symbols[symbol->dim->value], 1);
    return product;
}

// Keeps the classes in order of size. A guess that is within a factor of two of another class adds nothing.
static int add_class(const Program *program, SizeClass *classes, int count, SizeClass added) {
    double size = volume(program, &added);
    int place = 0;
    for (int i = 0; i < count; i++) {
        double ratio = size / volume(program, &classes[i]);
        bool is_same = !memcmp(added.symbols, classes[i].symbols, program->dims->symbols.count * sizeof(int64_t));
        if (is_same || (added.is_guess && ratio > 0.5 && ratio < 2)) return count;
        if (ratio >= 1) place = i + 1;
    }
    memmove(classes + place + 1, classes + place, (count - place) * sizeof *classes);
    classes[place] = added;
    return count + 1;
}

int size_classes(Arena *arena, const Program *program, bool only_typical, SizeClass classes[MAX_CLASSES]) {
    int count = 0;
    bool has_free_batch = false;
    LIST_EACH (symbol, program->dims->symbols) has_free_batch |= is_free_batch(program, symbol);
    for (Tier tier = SMALL; tier < TIERS; tier++)
        if (!only_typical || tier == TYPICAL)
            count = add_class(program, classes, count, class_at(arena, program, tier, 0));
    for (int64_t batch = GROWTH; has_free_batch && !only_typical && batch <= LARGE_BATCH; batch *= GROWTH)
        count = add_class(program, classes, count, class_at(arena, program, TYPICAL, batch));
    return count;
}

const int64_t *sizes_beyond(Arena *arena, const Program *program, const SizeClass *largest) {
    const DimPool *pool = program->dims;
    int64_t *sizes = arena_copy(arena, largest->symbols, (pool->symbols.count + 1) * sizeof *sizes);
    LIST_EACH (symbol, pool->symbols)
        if (symbol->high > UNBOUNDED && is_input_size(program, symbol)) sizes[symbol->dim->value] *= FAR_GROWTH;
    return sizes;
}

Dim kernel_work(DimPool *pool, const Kernel *kernel) {
    if (op_is_anchor(kernel->op) && !op_takes_epilogue(kernel->op))
        return shape_count(pool, &kernel->operands[0].shape);
    return shape_count(pool, &kernel->space);
}
