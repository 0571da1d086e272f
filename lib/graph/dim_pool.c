// Interns symbolic integers, with their bounds, and evaluates them.
#include "graph/dim_private.h"

#include <limits.h>

typedef __int128 Wide;
typedef struct WideRange {
    Wide low, high;
} WideRange;

int64_t rounded_down(int64_t a, int64_t b) {
    if (b == 0) return 0;
    if (b == -1) return (int64_t)(0 - (uint64_t)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static WideRange range_of(Dim a) { return (WideRange){a->low, a->high}; }

// A bound past the limits of int64 is as good as none. Holding it at them keeps every product within 128 bits.
static Wide limit(Wide bound) { return MAX((Wide)INT64_MIN, MIN((Wide)INT64_MAX, bound)); }

static WideRange range_product(WideRange a, WideRange b) {
    Wide p = a.low * b.low, q = a.low * b.high, r = a.high * b.low, s = a.high * b.high;
    return (WideRange){limit(MIN(MIN(p, q), MIN(r, s))), limit(MAX(MAX(p, q), MAX(r, s)))};
}

static Wide add_bounds(Wide a, Wide b, Wide none) { return a == none || b == none ? none : limit(a + b); }

static WideRange range_quotient(Dim a, Dim b) {
    if (b->low < 0) return (WideRange){INT64_MIN, INT64_MAX};
    int64_t least = MAX(b->low, 1), most = MAX(b->high, 1);
    return (WideRange){a->low == INT64_MIN ? INT64_MIN : rounded_down(a->low, a->low < 0 ? least : most),
                       a->high == INT64_MAX ? INT64_MAX : rounded_down(a->high, a->high < 0 ? most : least)};
}

static WideRange bound(Dim a) {
    WideRange range = {a->value, a->value};
    const Dim *operands = a->operands;
    switch (a->kind) {
    case DIM_CONSTANT: return range;
    case DIM_SYMBOL: return range_of(a);
    case DIM_AXIS: return (WideRange){0, MAX(a->extent->high, 1) - 1};
    case DIM_DIV: return range_quotient(operands[0], operands[1]);
    case DIM_MIN:
        return (WideRange){MIN(operands[0]->low, operands[1]->low), MIN(operands[0]->high, operands[1]->high)};
    case DIM_MAX:
        return (WideRange){MAX(operands[0]->low, operands[1]->low), MAX(operands[0]->high, operands[1]->high)};
    case DIM_PRODUCT:
        range = (WideRange){1, 1};
        for (int i = 0; i < a->count; i++) range = range_product(range, range_of(operands[i]));
        return range;
    case DIM_SUM:
        for (int i = 0; i < a->count; i++) {
            WideRange term = range_product(range_of(operands[i]), (WideRange){a->coefficients[i], a->coefficients[i]});
            if (term.low == -INT64_MAX) term.low = INT64_MIN;
            range =
                (WideRange){add_bounds(range.low, term.low, INT64_MIN), add_bounds(range.high, term.high, INT64_MAX)};
        }
    }
    return range;
}

// Arithmetic wraps, as a model's own int64 arithmetic does.
int64_t dim_apply(Dim a, const int64_t *values) {
    const Dim *operands = a->operands;
    uint64_t total = a->kind == DIM_PRODUCT ? 1 : (uint64_t)a->value;
    switch (a->kind) {
    case DIM_AXIS: return 0;
    case DIM_DIV: return rounded_down(values[operands[0]->id], values[operands[1]->id]);
    case DIM_MIN: return MIN(values[operands[0]->id], values[operands[1]->id]);
    case DIM_MAX: return MAX(values[operands[0]->id], values[operands[1]->id]);
    default:
        for (int i = 0; i < a->count; i++) {
            uint64_t operand = (uint64_t)values[operands[i]->id];
            total = a->kind == DIM_PRODUCT ? total * operand : total + (uint64_t)a->coefficients[i] * operand;
        }
        return (int64_t)total;
    }
}

int64_t dim_typical(Dim a) { return a->pool->typical.items[a->id]; }

void dim_update_typical(DimPool *pool) {
    int64_t *values = pool->typical.items;
    LIST_EACH (node, pool->nodes)
        values[(*node)->id] =
            (*node)->kind == DIM_SYMBOL ? pool->symbols.items[(*node)->value].typical : dim_apply(*node, values);
}

void dim_evaluate_all(const DimPool *pool, int count, const int64_t *symbols, int64_t *values) {
    for (int id = 0; id < count; id++) {
        Dim a = pool->nodes.items[id];
        values[id] = a->kind == DIM_SYMBOL ? symbols[a->value] : dim_apply(a, values);
    }
}

DimPool *dim_pool_new(Arena *arena) {
    DimPool *pool = NEW(arena, DimPool);
    pool->arena = pool->interned.arena = arena;
    return pool;
}

static DimRecord *add_node(DimPool *pool, const struct DimNode *description) {
    DimRecord *record = NEW(pool->arena, DimRecord);
    struct DimNode *node = &record->node;
    *node = *description;
    node->pool = pool;
    node->depth = 0;
    node->height = node->kind == DIM_AXIS ? node->extent->height + 1 : 0;
    node->id = pool->nodes.count;
    node->axes = node->kind == DIM_AXIS ? 1U << node->value : 0;
    if (node->count) node->operands = arena_copy(pool->arena, node->operands, node->count * sizeof(Dim));
    if (node->kind == DIM_SUM)
        node->coefficients = arena_copy(pool->arena, node->coefficients, node->count * sizeof(int64_t));
    record->lowest_symbol = INT_MAX;
    record->highest_symbol = -1;
    for (int i = 0; i < node->count; i++) {
        node->height = MAX(node->height, node->operands[i]->height + 1);
        node->axes |= node->operands[i]->axes;
        if (node->operands[i]->axes)
            node->depth =
                MAX(node->depth, node->operands[i]->depth + (node->kind != DIM_PRODUCT && node->kind != DIM_SUM));
        record->lowest_symbol = MIN(record->lowest_symbol, dim_record(node->operands[i])->lowest_symbol);
        record->highest_symbol = MAX(record->highest_symbol, dim_record(node->operands[i])->highest_symbol);
    }
    WideRange range = bound(node);
    node->low = (int64_t)range.low;
    node->high = (int64_t)range.high;
    LIST_PUSH(pool->arena, pool->typical, dim_apply(node, pool->typical.items));
    LIST_PUSH(pool->arena, pool->nodes, node);
    return record;
}

Dim dim_intern(DimPool *pool, const struct DimNode *node) {
    int64_t key[3 + 2 * node->count];
    int length = 0;
    key[length++] = node->kind;
    key[length++] = node->value;
    if (node->kind == DIM_AXIS) key[length++] = node->extent->id;
    for (int i = 0; i < node->count; i++) {
        key[length++] = node->operands[i]->id;
        if (node->kind == DIM_SUM) key[length++] = node->coefficients[i];
    }
    void **slot = map_slot(&pool->interned, key, length * sizeof *key);
    if (!*slot) *slot = add_node(pool, node);
    return *slot;
}

Dim dim_int(DimPool *pool, int64_t value) {
    bool is_small = value >= 0 && value < SMALL_CONSTANTS;
    if (is_small && pool->small[value]) return pool->small[value];
    Dim constant = dim_intern(pool, &(struct DimNode){.kind = DIM_CONSTANT, .value = value});
    if (is_small) pool->small[value] = constant;
    return constant;
}

Dim dim_symbol(DimPool *pool, const char *name, int64_t low, int64_t typical, int64_t high) {
    int number = pool->symbols.count;
    DimRecord *record =
        add_node(pool, &(struct DimNode){.kind = DIM_SYMBOL, .value = number, .low = low, .high = high});
    pool->typical.items[record->node.id] = typical;
    record->lowest_symbol = record->highest_symbol = number;
    LIST_PUSH(pool->arena, pool->symbols,
              (Symbol){arena_printf(pool->arena, "%s", name), low, high, typical, &record->node});
    return &record->node;
}

Dim dim_axis(int axis, Dim extent) {
    if (dim_is(extent, 1)) return dim_int(extent->pool, 0);
    return dim_intern(extent->pool, &(struct DimNode){.kind = DIM_AXIS, .value = axis, .extent = extent});
}

Dim dim_pair(DimKind kind, Dim a, Dim b) {
    Dim node = dim_intern(a->pool, &(struct DimNode){.kind = kind, .count = 2, .operands = (Dim[]){a, b}});
    return node->low == node->high ? dim_int(a->pool, node->low) : node;
}

bool dim_mentions_symbol(Dim a, int first, int end) {
    int lowest = dim_record(a)->lowest_symbol, highest = dim_record(a)->highest_symbol;
    if (highest < first || lowest >= end) return false;
    if (lowest >= first || highest < end) return true;
    for (int i = 0; i < a->count; i++)
        if (dim_mentions_symbol(a->operands[i], first, end)) return true;
    return false;
}
