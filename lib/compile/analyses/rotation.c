// Expands a value into terms that each read the source once, and sorts those by the place that they read.
#include "compile/analyses/rotation.h"

#include "compile/analyses/projection.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TERMS = 8, WIDEST = 512, DEEPEST = 8 };

// number * factor * source, at the places along the last axis that are active.
typedef struct RotationTerm {
    Value *source, *factor; // the second may be NULL
    DType stored;           // the narrowest type that the source is cast to
    double number;
    bool active[WIDEST];
} RotationTerm;

typedef struct Expansion {
    Graph *g;
    int last, width;
    RotationTerm terms[MOST_TERMS];
    int count, concats;
} Expansion;

static bool reaches(Value *x, bool (*is_sought)(Value *), int depth) {
    x = value_base(x);
    if (is_sought(x)) return true;
    for (int i = 0; depth > 0 && !x->constant && (x->op == OP_POINTWISE || x->op == OP_CONCAT) && i < x->input_count;
         i++)
        if (reaches(x->inputs[i], is_sought, depth - !is_float_cast(x))) return true;
    return false;
}

static bool is_concat(Value *x) { return x->op == OP_CONCAT && !x->constant; }
static bool is_projection(Value *x) { return projection_product(x); }

static int64_t distinct_count(Graph *g, Value *x) {
    return dim_typical(value_count(g, compact(g, x, varying_axes(x))));
}

// Which operand of a multiplication is the source: the one that repeats less, or else that comes of a projection.
static int source_side(Graph *g, Value *const *operands) {
    int64_t left = distinct_count(g, operands[0]), right = distinct_count(g, operands[1]);
    return left != right ? right > left : !reaches(operands[0], is_projection, DEEPEST);
}

static Dim at_place(const Expansion *e, Dim index, int place) {
    Dim axes[MAX_RANK] = {0};
    axes[e->last] = dim(e->g, place);
    return dim_substitute(index, axes);
}

static bool expand(Expansion *e, Value *x, RotationTerm term, int depth);

static bool expand_concat(Expansion *e, Value *x, const RotationTerm *term, int depth) {
    const Value *whole = value_base(x);
    int axis = whole->attributes.axis;
    Dim index[MAX_RANK];
    index_into_base(x, index);
    Dim along = index[axis];
    int64_t start = 0;
    e->concats++;
    for (int i = 0; i < whole->input_count; i++) {
        Dim size = whole->inputs[i]->shape.dims[axis];
        RotationTerm part = *term;
        bool is_read = false;
        for (int place = 0; place < e->width; place++) {
            Dim at = at_place(e, along, place);
            if (!dim_is_constant(at) || !dim_is_constant(size)) return false;
            part.active[place] &= at->value >= start && at->value < start + size->value;
            is_read |= part.active[place];
        }
        if (is_read) index[axis] = dim_mod(dim_addi(along, -start), size);
        if (is_read && !expand(e, view(e->g, whole->inputs[i], x->shape, index), part, depth)) return false;
        start += size->value;
    }
    return true;
}

static Value *unwidened(Graph *g, Value *x) {
    return is_float_cast(value_base(x)) && x->type == TYPE_F32 ? viewed_operand(g, x, 0) : x;
}

static bool add_term(Expansion *e, Value *x, RotationTerm term) {
    term.source = x;
    if (e->count == MOST_TERMS) return false;
    e->terms[e->count++] = term;
    return true;
}

// Whether x is a product of two values, over which a quantizer's scale may have been spread.
static bool has_factor(Value *x) {
    while (is_float_cast(value_base(x))) x = value_base(x)->inputs[0];
    const Value *base = value_base(x);
    double number;
    return value_is(base, SCALAR_MUL) && !projection_product(value_base(x)) && !real_literal(base->inputs[1], &number);
}

static bool expand(Expansion *e, Value *x, RotationTerm term, int depth) {
    for (term.stored = x->type; is_float_cast(value_base(x)); x = viewed_operand(e->g, x, 0))
        if (dtype_bytes(x->type) < dtype_bytes(term.stored)) term.stored = x->type;
    Value *base = value_base(x), *operands[3] = {0};
    if (base->constant || depth++ == DEEPEST) return false;
    if (base->op == OP_CONCAT) return expand_concat(e, x, &term, depth);
    for (int i = 0; base->op == OP_POINTWISE && i < base->input_count; i++) operands[i] = viewed_operand(e->g, x, i);
    bool multiplies = value_is(base, SCALAR_MUL);
    int side = multiplies ? source_side(e->g, operands) : 0;
    double number = -1;
    if (value_is(base, SCALAR_NEG) || (multiplies && real_literal(operands[!side], &number) &&
                                       (number == -1 || (!term.factor && has_factor(operands[side]))))) {
        term.number *= number;
        return expand(e, operands[side], term, depth);
    }
    bool adds = (value_is(base, SCALAR_ADD) || value_is(base, SCALAR_SUB)) && free_operand(base) < 0;
    if (term.factor || !(multiplies || adds)) return add_term(e, x, term);
    if (multiplies) term.factor = unwidened(e->g, operands[!side]);
    if (!expand(e, operands[side], term, depth)) return false;
    term.number = value_is(base, SCALAR_SUB) ? -term.number : term.number;
    return multiplies || expand(e, operands[1], term, depth);
}

// Sets each term's places along the source's last axis, from `origin`. False if it differs in any other way.
static bool find_places(const Expansion *e, const Dim *origin, int places[][WIDEST]) {
    const Value *source = value_base(e->terms[0].source);
    for (int t = 0; t < e->count; t++) {
        Dim index[MAX_RANK];
        if (value_base(e->terms[t].source) != source) return false;
        index_into_base(e->terms[t].source, index);
        for (int place = 0; place < e->width; place++)
            for (int axis = 0; e->terms[t].active[place] && axis < source->shape.rank; axis++) {
                Dim distance = dim_sub(at_place(e, index[axis], place), origin[axis]);
                if (!dim_is_constant(distance) || (distance->value && axis < source->shape.rank - 1)) return false;
                places[t][place] = (int)distance->value;
            }
    }
    return true;
}

static Value *add_factor(const Expansion *e, Value *sum, const RotationTerm *term, const bool *where_active) {
    Graph *g = e->g;
    if (!memchr(where_active, true, e->width)) return sum;
    Value *factor = term->factor ? compact(g, term->factor, varying_axes(term->factor)) : real(g, term->stored, 1);
    if (term->number < 0) factor = unary(g, SCALAR_NEG, factor);
    Tensor mask = {TYPE_BOOL, 1, {e->width}, arena_copy(&g->arena, where_active, e->width)};
    if (memchr(where_active, false, e->width)) factor = where(g, constant(g, &mask), factor, real(g, factor->type, 0));
    if (!sum) return factor;
    DType type = sum->type == factor->type ? sum->type : TYPE_F32;
    return binary(g, SCALAR_ADD, cast(g, sum, type), cast(g, factor, type));
}

// Partners are `distance` apart, in blocks of twice that. Returns it, or 0 when the terms are no rotation.
static int sort_terms(const Expansion *e, int places[][WIDEST], int lowest, Rotation *rotation) {
    int distance = 0;
    for (int t = 0; t < e->count; t++) {
        bool own[WIDEST] = {0}, other[WIDEST] = {0};
        for (int place = 0; place < e->width; place++) {
            if (!e->terms[t].active[place]) continue;
            int apart = places[t][place] - lowest - place;
            distance = distance ?: abs(apart);
            if (apart && apart != (place / distance % 2 ? -distance : distance)) return 0;
            (apart ? other : own)[place] = true;
        }
        rotation->own_factor = add_factor(e, rotation->own_factor, &e->terms[t], own);
        rotation->partner_factor = add_factor(e, rotation->partner_factor, &e->terms[t], other);
    }
    return rotation->own_factor && distance && e->width % (2 * distance) == 0 ? distance : 0;
}

static bool read_rotation(Expansion *e, Value *x, Rotation *rotation) {
    Graph *g = e->g;
    RotationTerm whole = {.number = 1};
    memset(whole.active, true, e->width);
    if (!expand(e, x, whole, 0) || !e->concats || e->count < 2) return false;
    rotation->scale = fabs(e->terms[0].number);
    for (int t = 1; t < e->count; t++)
        if (fabs(e->terms[t].number) != rotation->scale) return false;
    Value *source = value_base(e->terms[0].source);
    int last = source->shape.rank - 1, places[MOST_TERMS][WIDEST] = {{0}}, lowest = 0, highest = 0;
    int first = (int)((bool *)memchr(e->terms[0].active, true, e->width) - e->terms[0].active);
    Dim index[MAX_RANK];
    index_into_base(e->terms[0].source, index);
    for (int axis = 0; axis <= last; axis++) index[axis] = at_place(e, index[axis], first);
    if (last < 0 || !find_places(e, index, places)) return false;
    for (int i = 0; i < e->count * WIDEST; i++) {
        lowest = MIN(lowest, places[i / WIDEST][i % WIDEST]);
        highest = MAX(highest, places[i / WIDEST][i % WIDEST]);
    }
    int distance = highest - lowest == e->width - 1 ? sort_terms(e, places, lowest, rotation) : 0;
    if (!distance) return false;
    for (int t = 0; t < e->count; t++)
        if (dtype_bytes(e->terms[t].stored) < dtype_bytes(source->type)) source = cast(g, source, e->terms[t].stored);
    Dim start = dim_addi(index[last], lowest), place = dim_axis(e->last, dim(g, e->width)),
        block = dim(g, 2L * distance);
    index[last] = dim_add(start, place);
    rotation->own = view(g, source, x->shape, index);
    index[last] = dim_add(dim_sub(index[last], dim_mod(place, block)), dim_mod(dim_addi(place, distance), block));
    rotation->partner = view(g, source, x->shape, index);
    return true;
}

bool as_rotation(Graph *g, Value *x, Rotation *rotation) {
    enum { NEAREST_CONCAT = 4 };
    bool may_be = value_is(x, SCALAR_ADD) || value_is(x, SCALAR_SUB) || x->op == OP_CONCAT;
    if (!may_be || class_of(x->type) != CLASS_F32 || dtype_bytes(x->type) < 2 || !x->shape.rank) return false;
    Dim width = x->shape.dims[x->shape.rank - 1];
    if (!dim_is_constant(width) || width->value < 2 || width->value > WIDEST || !reaches(x, is_concat, NEAREST_CONCAT))
        return false;
    *rotation = (Rotation){0};
    return read_rotation(&(Expansion){g, x->shape.rank - 1, .width = (int)width->value}, x, rotation);
}
