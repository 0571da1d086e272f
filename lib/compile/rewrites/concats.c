// Shares the parts of concatenations. A dense block joins all the maps so far before each of its layers. Once each of
// those holds the one before it as a part, all are slices of one buffer, and no map is copied.
#include "compile/rewrites/concats.h"

enum { LONGEST_COPIED_LINE = 4 }; // for so few readers, a part's kernel may as well store a form of it for each

// Neighbouring parts of a concatenation.
typedef struct PartRun {
    int first, count;
} PartRun;

typedef struct Nesting {
    Map joined;      // concatenations, by their parts
    PartRun *sliced; // by id before the pass: what a slice takes of a concatenation
} Nesting;

static void **slot_for(Pass *pass, Value *const *parts, int count, int axis) {
    const void **key = NEW_ARRAY(&pass->g->arena, const void *, count + 2);
    key[0] = pass->g->block;
    key[1] = dim(pass->g, axis);
    for (int i = 0; i < count; i++) key[2 + i] = parts[i];
    return map_slot(&((Nesting *)pass->state)->joined, key, (count + 2) * sizeof *key);
}

static void note_sliced_parts(Value *x, void *context) {
    Value *whole = x->op == OP_VIEW ? x->inputs[0] : NULL;
    if (!whole || whole->op != OP_CONCAT) return;
    Dim position = x->index[whole->attributes.axis];
    PartRun run = {-1, 0};
    int64_t start = 0;
    for (int i = 0; i < whole->input_count && !run.count; i++) {
        Dim size = whole->inputs[i]->shape.dims[whole->attributes.axis];
        if (!dim_is_constant(size)) return;
        if (position->low == start) run.first = i;
        start += size->value;
        if (run.first >= 0 && position->high == start - 1) run.count = i + 1 - run.first;
    }
    if (run.count > 1 && run.count < whole->input_count) ((Nesting *)context)->sliced[whole->id] = run;
}

// Parts that a slice takes together become one part. The slice is then that part, and needs none of the others.
static Value *group_sliced_parts(Pass *pass, Value *x) {
    PartRun run = ((Nesting *)pass->state)->sliced[pass->old->id];
    if (!run.count || x->op != OP_CONCAT || x->input_count != pass->old->input_count) return NULL;
    Values parts = {0};
    for (int i = 0; i < x->input_count; i += i == run.first ? run.count : 1)
        LIST_PUSH(&pass->g->arena, parts,
                  concat(pass->g, x->inputs + i, i == run.first ? run.count : 1, x->attributes.axis));
    return concat(pass->g, parts.items, parts.count, x->attributes.axis);
}

static Value *nest(Pass *pass, Value *x) {
    int count = x->input_count, axis = x->attributes.axis;
    if (x->op != OP_CONCAT || count != pass->old->input_count) return NULL;
    Value *nested = x;
    for (int first = 0; first < 2 && count > 2 && nested == x; first++) {
        Value *inner = *slot_for(pass, x->inputs + first, count - 1, axis);
        if (!inner) continue;
        Value *parts[] = {first ? x->inputs[0] : inner, first ? inner : x->inputs[count - 1]};
        nested = concat(pass->g, parts, COUNT_OF(parts), axis);
    }
    *slot_for(pass, x->inputs, count, axis) = nested;
    return nested;
}

// A slice that lies within one part converts that part alone, so a concatenation that is only split again goes.
static Value *convert_part(Pass *pass, Value *x) {
    if (x->op != OP_VIEW || !is_float_cast(x->inputs[0])) return NULL;
    Value *source = x->inputs[0]->inputs[0];
    if (value_base(source)->op != OP_CONCAT || x->inverse) return NULL;
    Value *part = view_like(pass->g, source, x);
    return value_base(part) == value_base(source) ? NULL : cast(pass->g, part, x->type);
}

void nest_concats(Compiler *compiler) {
    static const Rule rules[] = {group_sliced_parts, nest, convert_part};
    Graph *g = compiler->g;
    Nesting nesting = {{.arena = &g->arena}, NEW_ARRAY(&g->arena, PartRun, g->value_count)};
    visit_values(g, g->top, note_sliced_parts, &nesting);
    rewrite(compiler, rules, COUNT_OF(rules), &nesting);
}

typedef struct Lines {
    const Value **before; // by id: the concatenation within it that has the longest line
    const Value **heirs;  // the last concatenation that holds it, which is where it is stored
    int *lengths;
    bool *grows;
} Lines;

static void note_heir(Value *x, void *context) {
    for (int i = 0; x->op == OP_CONCAT && i < x->input_count; i++)
        ((Lines *)context)->heirs[before_float_casts(x->inputs[i])->id] = x;
}

static void follow_line(Value *x, void *context) {
    const Lines *lines = context;
    if (x->op != OP_CONCAT) return;
    lines->lengths[x->id] = 1;
    for (int i = 0; i < x->input_count; i++) {
        const Value *inner = before_float_casts(x->inputs[i]);
        if (inner->op != OP_CONCAT || lines->heirs[inner->id] != x || lines->lengths[inner->id] < lines->lengths[x->id])
            continue;
        lines->lengths[x->id] = lines->lengths[inner->id] + 1;
        lines->before[x->id] = inner;
    }
    if (lines->lengths[x->id] <= LONGEST_COPIED_LINE) return;
    for (const Value *member = x; member && !lines->grows[member->id]; member = lines->before[member->id])
        lines->grows[member->id] = true;
}

const bool *find_growing_concats(Graph *g) {
    Lines lines = {NEW_ARRAY(&g->arena, const Value *, g->value_count),
                   NEW_ARRAY(&g->arena, const Value *, g->value_count), NEW_ARRAY(&g->arena, int, g->value_count),
                   NEW_ARRAY(&g->arena, bool, g->value_count)};
    visit_values(g, g->top, note_heir, &lines);
    visit_values(g, g->top, follow_line, &lines);
    return lines.grows;
}
