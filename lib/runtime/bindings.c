// Binds segments to sizes, behind a bounded cache keyed by the symbols that each one uses.
#include "runtime/runtime.h"

#include "base/attempt.h"
#include "program/cost.h"

#include <math.h>
#include <xxhash.h>

// A size's value without the wrapping of its sums and products.
static double unwrapped(Dim size, const int64_t *values) {
    if (size->kind != DIM_SUM && size->kind != DIM_PRODUCT) return (double)values[size->id];
    double total = size->kind == DIM_SUM ? (double)size->value : 1;
    for (int i = 0; i < size->count; i++) {
        Dim operand = size->operands[i];
        if (size->kind == DIM_PRODUCT)
            total *= (double)values[operand->id];
        else
            total += (double)size->coefficients[i] *
                     (operand->kind == DIM_PRODUCT ? unwrapped(operand, values) : (double)values[operand->id]);
    }
    return total;
}

static bool check_sizes(const Program *program, const Step *step, const Lifetimes *lifetimes, const int64_t *values,
                        Error *err) {
    for (const Kernel *kernel = &program->kernels.items[step->first];
         kernel < program->kernels.items + step->first + step->count; kernel++) {
        if (kernel_has_negative_size(kernel, values))
            return error_set(err, "node \"%s\": at these input sizes a tensor would have a negative size",
                             kernel_origin(kernel));
    }
    LIST_EACH (lifetime, *lifetimes) {
        Dim size = program->buffers.items[lifetime->buffer].bytes;
        double bytes = unwrapped(size, values);
        if (fabs(bytes) > (double)LARGEST_BUFFER ||
            (values[size->id] < 0 && program->buffers.items[lifetime->buffer].kind != BUFFER_KEPT))
            return error_set(err, "at these input sizes one tensor would take %.3g bytes", bytes);
    }
    return true;
}

static void binding_free(Binding *binding) {
    Arena arena = binding->arena;
    arena_free(&arena);
}

static bool grows(const Context *context, int symbol) {
    return context->cache.trends && context->cache.trends[symbol].grows;
}

// The sizes when each growing symbol is half as large again, and then some.
static int64_t *extents_of(const Context *context, Binding *binding, const StepUses *uses) {
    enum { LEAST_ROOM = 512 };
    if (!context->cache.trends) return binding->values;
    int64_t *symbols = arena_copy(&binding->arena, context->symbols, context->engine->symbol_count * sizeof *symbols);
    LIST_EACH (symbol, uses->needs.symbols)
        if (grows(context, *symbol))
            symbols[*symbol] =
                MIN(symbols[*symbol] / 2 * 3 + LEAST_ROOM, context->program->dims->symbols.items[*symbol].high);
    int64_t *extents = NEW_ARRAY(&binding->arena, int64_t, uses->needs.end);
    needs_evaluate(&uses->needs, symbols, extents);
    LIST_EACH (size, uses->needs.nodes) extents[(*size)->id] = MAX(extents[(*size)->id], binding->values[(*size)->id]);
    return extents;
}

typedef struct BindingJob {
    Context *context;
    Binding *binding;
} BindingJob;

static bool bind(void *binder, Error *err) {
    Context *context = ((BindingJob *)binder)->context;
    Binding *binding = ((BindingJob *)binder)->binding;
    const Step *step = &context->program->steps.items[binding->step];
    const StepUses *uses = &context->engine->steps[binding->step];
    Arena *arena = &binding->arena;
    binding->symbols = NEW_ARRAY(arena, int64_t, uses->fixed_symbols);
    for (int i = 0; i < uses->fixed_symbols; i++) binding->symbols[i] = context->symbols[uses->needs.symbols.items[i]];
    binding->values = NEW_ARRAY(arena, int64_t, uses->needs.end);
    needs_evaluate(&uses->needs, context->symbols, binding->values);
    if (!check_sizes(context->program, step, &uses->lifetimes, binding->values, err)) return false;

    binding->extents = extents_of(context, binding, uses);
    binding->offsets = NEW_ARRAY(arena, size_t, uses->lifetimes.count);
    binding->addresses = NEW_ARRAY(arena, void *, uses->lifetimes.count + 1);
    binding->workspace_offset =
        plan_scratch(arena, context->program, &uses->lifetimes, binding->extents, binding->offsets);
    size_t workspace_bytes = 0;
    binding->bound = context->backend->bind(context->queue, arena,
                                            &(Segment){step->first, step->count, binding->values, binding->extents,
                                                       context->cache.slides, context->cache.moving_end},
                                            &workspace_bytes, err);
    binding->bytes = binding->workspace_offset + workspace_bytes;
    return binding->bound != NULL;
}

static void evict(Context *context, int place) {
    BindingCache *cache = &context->cache;
    Binding *binding = cache->all[place], **link = &cache->buckets[binding->hash % MAX_BINDINGS];
    while (*link != binding) link = &(*link)->next;
    *link = binding->next;
    cache->all[place] = cache->all[--cache->count];
    cache->kernel_count -= context->program->steps.items[binding->step].count;
    binding_free(binding);
}

// Victims are picked at random: a loop that is longer than the cache then still hits.
static void make_room(Context *context, int kernels) {
    BindingCache *cache = &context->cache;
    int limit = MAX(MAX_BOUND_KERNELS, 2 * context->program->kernels.count);
    while (cache->count == MAX_BINDINGS || (cache->count && cache->kernel_count + kernels > limit)) {
        cache->evictions++;
        evict(context, (int)(XXH3_64bits(&cache->evictions, sizeof cache->evictions) % cache->count));
    }
}

static bool matches(const Context *context, const Binding *binding, const StepUses *uses) {
    for (int i = 0; i < uses->fixed_symbols; i++)
        if (binding->symbols[i] != context->symbols[uses->needs.symbols.items[i]] &&
            !grows(context, uses->needs.symbols.items[i]))
            return false;
    return true;
}

// Takes a binding to other values of the growing symbols, or drops it and gives false.
static bool slide(Context *context, Binding *binding, const int64_t *symbols, const SegmentRun *next) {
    const Program *program = context->program;
    const StepUses *uses = &context->engine->steps[binding->step];
    bool is_there = true;
    for (int i = 0; i < uses->fixed_symbols; i++) {
        is_there &= binding->symbols[i] == symbols[uses->needs.symbols.items[i]];
        binding->symbols[i] = symbols[uses->needs.symbols.items[i]];
    }
    if (is_there) return true;
    needs_evaluate(&uses->needs, symbols, binding->values);
    Error ignored;
    bool fits = check_sizes(program, &program->steps.items[binding->step], &uses->lifetimes, binding->values, &ignored);
    LIST_EACH (lifetime, uses->lifetimes) {
        int bytes = program->buffers.items[lifetime->buffer].bytes->id;
        fits &= binding->values[bytes] <= binding->extents[bytes];
    }
    if (fits && context->backend->slide(context->queue, binding->bound, next)) return true;
    int place = 0;
    while (context->cache.all[place] != binding) place++;
    evict(context, place);
    return false;
}

static Binding *refresh(const Context *context, Binding *binding, const StepUses *uses) {
    Needs changing = uses->needs;
    changing.nodes.items += uses->fixed_nodes;
    changing.nodes.count -= uses->fixed_nodes;
    if (uses->fixed_symbols < changing.symbols.count) needs_evaluate(&changing, context->symbols, binding->values);
    return binding;
}

Binding *binding_find(Context *context, int step, Error *err) {
    BindingCache *cache = &context->cache;
    const StepUses *uses = &context->engine->steps[step];
    uint64_t hash = step;
    for (int i = 0; i < uses->fixed_symbols; i++)
        if (!grows(context, uses->needs.symbols.items[i]))
            hash = XXH3_64bits_withSeed(&context->symbols[uses->needs.symbols.items[i]], sizeof(int64_t), hash);
    Binding **bucket = &cache->buckets[hash % MAX_BINDINGS];
    Binding *found = *bucket;
    while (found && (found->step != step || !matches(context, found, uses))) found = found->next;
    if (found && (!cache->trends || slide(context, found, context->symbols, NULL)))
        return refresh(context, found, uses);

    int kernels = context->program->steps.items[step].count;
    make_room(context, kernels);
    Arena arena = {0};
    Binding *binding = arena_try_alloc(&arena, sizeof *binding, err);
    if (!binding) return NULL;
    *binding = (Binding){arena, *bucket, hash, .step = step};
    if (!attempt(&binding->arena, bind, &(BindingJob){context, binding}, err)) {
        binding_free(binding);
        return NULL;
    }
    cache->kernel_count += kernels;
    return *bucket = cache->all[cache->count++] = binding;
}

void bindings_clear(Context *context) {
    while (context->cache.count) evict(context, 0);
}

// Sets the symbols' likely next values. Gives whether any symbol is newly seen to grow.
static bool follow_trends(Context *context, int64_t *next) {
    bool is_news = false;
    for (int i = 0; i < context->engine->symbol_count; i++) {
        Trend *trend = &context->cache.trends[i];
        int64_t now = context->symbols[i], rise = context->cache.runs && now > trend->last ? now - trend->last : 0;
        bool has_grown = trend->grows || (rise && trend->rise);
        is_news |= has_grown != trend->grows;
        next[i] = has_grown && rise == trend->rise && now <= context->program->dims->symbols.items[i].high - rise
                      ? now + rise
                      : now;
        *trend = (Trend){now, rise, has_grown};
    }
    return is_news;
}

// Starting a step's first few kernels one by one costs less than copying the inputs that they read.
static int end_of_moving_readers(const Context *context) {
    enum { MOST_KERNELS = 12 };
    int end = 0;
    for (int i = 0; i < context->program->inputs.count; i++) {
        const Attachment *input = &context->inputs[i];
        int own_end = context->engine->use_ends[context->program->inputs.items[i].buffer];
        if (input->place == ON_DEVICE && !input->steady_runs && own_end <= MOST_KERNELS) end = MAX(end, own_end);
    }
    return end;
}

void bindings_look_ahead(Context *context) {
    BindingCache *cache = &context->cache;
    if (!cache->trends) return;
    if (follow_trends(context, cache->next_symbols)) {
        cache->slides = true;
        cache->moving_end = end_of_moving_readers(context);
        bindings_clear(context);
    }
    for (int place = cache->count - 1; place >= 0; place--) {
        Binding *binding = cache->all[place];
        const StepUses *uses = &context->engine->steps[binding->step];
        SegmentRun next = {.buffers = context->buffers, .workspace = binding->addresses[uses->lifetimes.count]};
        if (binding->last_run == cache->runs && matches(context, binding, uses))
            slide(context, binding, cache->next_symbols, &next);
    }
    cache->runs++;
}
