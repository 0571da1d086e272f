// Operators on sequences and optionals.
#include "lower/sequence.h"
#include "lower/families.h"
#include "lower/repeat.h"
#include "lower/walk.h"

static Item sequence_item(Graph *g, Sequence sequence) {
    return (Item){.sequence = arena_copy(&g->arena, &sequence, sizeof sequence)};
}

Item listed_sequence(Graph *g, DType type, Values list) { return sequence_item(g, (Sequence){type, .list = list}); }

Item packed_sequence(Graph *g, Value *stack, Value *sizes) {
    return sequence_item(g, (Sequence){stack->type, .stack = stack, .sizes = sizes});
}

int element_rank(const Sequence *sequence) {
    if (sequence->stack) return last_axis(sequence->stack);
    return sequence->list.count ? sequence->list.items[0]->shape.rank : -1;
}

static Value *sizes_of(Graph *g, const Value *x) { return dims_value(g, x->shape.dims, x->shape.rank); }

Sequence pack_sequence(Graph *g, const Sequence *sequence, int rank_if_empty) {
    if (sequence->stack) return *sequence;
    if (!sequence->list.count)
        return (Sequence){sequence->type, .stack = empty_stack(g, sequence->type, rank_if_empty),
                          .sizes = filled(g, TYPE_I64, SHAPE(dim(g, 0), dim(g, rank_if_empty)), 0)};
    Values parts = {0}, sizes = {0};
    LIST_EACH (x, sequence->list) {
        LIST_PUSH(&g->arena, parts, insert_axis(g, *x, 0));
        LIST_PUSH(&g->arena, sizes, sizes_of(g, *x));
    }
    Value *padded = concat_padded(g, parts);
    return (Sequence){sequence->type, .stack = padded, .sizes = stack(g, sizes.items, sizes.count, 0)};
}

void push_item(Graph *g, Values *values, Item item, Item twin) {
    if (item.tensor) LIST_PUSH(&g->arena, *values, item.tensor);
    if (!item.sequence) return;
    Sequence packed = pack_sequence(g, item.sequence, twin.sequence ? MAX(element_rank(twin.sequence), 0) : 0);
    LIST_PUSH(&g->arena, *values, packed.stack);
    LIST_PUSH(&g->arena, *values, packed.sizes);
}

Items items_like(Graph *g, Items pattern, Value *const *values) {
    Items items = {0};
    LIST_EACH (like_this, pattern) {
        Item item = {.tensor = like_this->tensor ? *values++ : NULL};
        if (like_this->sequence) {
            item = packed_sequence(g, values[0], values[1]);
            values += 2;
        }
        LIST_PUSH(&g->arena, items, item);
    }
    return items;
}

static const Sequence *sequence_input(const Node *n, int at) {
    const Sequence *sequence = input_item(n, at).sequence;
    if (!sequence) graph_fail(n->g, "input %d is not a sequence", at);
    return sequence;
}

static Dim length_of(Graph *g, const Sequence *sequence) {
    return sequence->stack ? sequence->stack->shape.dims[0] : dim(g, sequence->list.count);
}

// A position from 0 to `last`, which is also what an omitted one means.
static Dim position_input(const Node *n, int at, Dim length, Dim last) {
    Dim position = optional_input(n, at) ? dim_from_end(size_input(n, at), length) : last;
    require(n->g, dim_min(dim_at_most(dim(n->g, 0), position), dim_at_most(position, last)),
            "the position is outside the sequence");
    return dim_clamp(position, dim(n->g, 0), dim_at_least_zero(last));
}

// Cuts the padding from the axes of x from `first` on.
static Value *trim(Graph *g, Value *x, int first, Value *sizes) {
    Sizes wanted = read_sizes(g, sizes, 0);
    for (int k = 0; k < wanted.count; k++) {
        require(g, dim_at_most(wanted.at[k], x->shape.dims[first + k]), "a sequence's sizes exceed its stack's");
        x = span(g, x, first + k, dim(g, 0), wanted.at[k]);
    }
    return x;
}

static Value *element_at(Graph *g, const Sequence *sequence, Dim position) {
    if (!sequence->stack && dim_is_constant(position) && position->value < sequence->list.count)
        return sequence->list.items[position->value];
    Sequence packed = pack_sequence(g, sequence, 0);
    return trim(g, pick(g, packed.stack, 0, position), 0, pick(g, packed.sizes, 0, position));
}

static Value *splice_rows(Graph *g, Value *x, Dim position, int removed, Value *added) {
    Dim rest = dim_addi(position, removed);
    Value *after = span(g, x, 0, rest, dim_sub(x->shape.dims[0], rest));
    Values parts = VALUES(g, span(g, x, 0, dim(g, 0), position));
    if (added) LIST_PUSH(&g->arena, parts, insert_axis(g, added, 0));
    LIST_PUSH(&g->arena, parts, after);
    return concat_padded(g, parts);
}

// Inserts `added` at the position, or removes the element there when it is NULL.
static Item splice(Graph *g, const Sequence *sequence, Dim position, Value *added) {
    if (!sequence->stack && dim_is_constant(position)) {
        Values list = values_of(g, sequence->list.items, (int)position->value);
        if (added) LIST_PUSH(&g->arena, list, added);
        for (int i = (int)position->value + !added; i < sequence->list.count; i++)
            LIST_PUSH(&g->arena, list, sequence->list.items[i]);
        return listed_sequence(g, added ? added->type : sequence->type, list);
    }
    Sequence packed = pack_sequence(g, sequence, added ? added->shape.rank : 0);
    Value *padded = splice_rows(g, packed.stack, position, !added, added);
    return packed_sequence(g, padded,
                           splice_rows(g, packed.sizes, position, !added, added ? sizes_of(g, added) : NULL));
}

static Value *give(Node *n, Item item) {
    n->outputs.items[0] = item;
    return NULL;
}

static Value *lower_empty(Graph *g, Node *n) {
    return give(n, listed_sequence(g, attr_type(n, "dtype", TYPE_F32), (Values){0}));
}

static Value *lower_construct(Graph *g, Node *n) {
    return give(n, listed_sequence(g, input(n, 0)->type, all_inputs(n)));
}
static Value *lower_length(Graph *g, Node *n) { return size_as(g, length_of(g, sequence_input(n, 0)), TYPE_I64); }

static Value *lower_at(Graph *g, Node *n) {
    Dim length = length_of(g, sequence_input(n, 0));
    return element_at(g, sequence_input(n, 0), position_input(n, 1, length, dim_addi(length, -1)));
}

static Value *lower_insert(Graph *g, Node *n) {
    Dim length = length_of(g, sequence_input(n, 0));
    return give(n, splice(g, sequence_input(n, 0), position_input(n, 2, length, length), input(n, 1)));
}

static Value *lower_erase(Graph *g, Node *n) {
    Dim length = length_of(g, sequence_input(n, 0));
    return give(n, splice(g, sequence_input(n, 0), position_input(n, 1, length, dim_addi(length, -1)), NULL));
}

static Item split_in_chunks(Graph *g, Value *x, int axis, Dim chunk, bool keep_axis) {
    Dim whole = x->shape.dims[axis], count = dim_ceil_div(whole, chunk);
    if (dim_is_constant(count) && count->value <= MAX_LIST) {
        Values list = {0};
        for (int i = 0; i < count->value; i++) {
            Value *part = span(g, x, axis, dim_muli(chunk, i), dim_min(chunk, dim_sub(whole, dim_muli(chunk, i))));
            LIST_PUSH(&g->arena, list, keep_axis ? part : drop_axes(g, part, 1U << axis));
        }
        return listed_sequence(g, x->type, list);
    }
    x = pad(g, x, axis, dim(g, 0), dim_sub(dim_mul(count, chunk), whole), like(g, x, 0));
    x = move_axis(g, keep_axis ? replace_axes(g, x, axis, axis + 1, SHAPE(count, chunk)) : x, axis, 0);
    Shape rows = SHAPE(count, dim(g, last_axis(x)));
    Value *sizes = broadcast(g, dims_value(g, x->shape.dims + 1, last_axis(x)), rows);
    Value *own = index_value(g, rows, dim_min(chunk, dim_sub(whole, dim_mul(dim_axis(0, count), chunk))));
    if (keep_axis) sizes = where(g, equal(g, iota(g, rows, 1), like(g, own, axis)), own, sizes);
    return packed_sequence(g, x, sizes);
}

static Value *lower_split(Graph *g, Node *n) {
    Value *x = input(n, 0), *split = optional_input(n, 1);
    int axis = attr_axis(n, "axis", 0, x->shape.rank);
    if (!split) return give(n, split_in_chunks(g, x, axis, dim(g, 1), attr_flag(n, "keepdims", true)));
    if (!split->shape.rank) return give(n, split_in_chunks(g, x, axis, read_size(g, split, 1), true));
    return give(n, listed_sequence(g, x->type, split_by_sizes(g, x, axis, read_sizes(g, split, 0))));
}

static Value *lower_concat(Graph *g, Node *n) {
    const Sequence *sequence = sequence_input(n, 0);
    require(g, dim_min(length_of(g, sequence), dim(g, 1)), "the sequence is empty");
    bool new_axis = attr_flag(n, "new_axis", false);
    int axis = attr_axis(n, "axis", 0, element_rank(sequence) + new_axis);
    if (!sequence->stack) return (new_axis ? stack : concat)(g, sequence->list.items, sequence->list.count, axis);
    Value *x = move_axis(g, trim(g, sequence->stack, 1, reduce(g, SCALAR_MAX, sequence->sizes, 1)), 0, axis);
    if (new_axis) return x;
    Value *sizes = span(g, sequence->sizes, 1, dim(g, axis), dim(g, 1));
    Value *real_rows = less(g, count_up(g, x->shape.dims[axis + 1], TYPE_I64), sizes);
    return take(g, merge_axes(g, x, axis, axis + 2), axis, true_positions(g, flatten(g, real_rows)));
}

static Values map_element(Graph *g, const Node *n, Dim position) {
    Items arguments = {0};
    LIST_EACH (item, n->inputs)
        LIST_PUSH(&g->arena, arguments,
                  item->sequence ? (Item){.tensor = element_at(g, item->sequence, position)} : *item);
    Values results = all_tensors(g, run_subgraph(n, attr_graph(n, "body"), arguments));
    if (results.count != n->outputs.count)
        graph_fail(g, "its body gives %d outputs, not %d", results.count, n->outputs.count);
    return results;
}

static void map_pass(Graph *g, Iteration *iteration) {
    Values results = map_element(g, iteration->context, iteration->number);
    LIST_EACH (x, results) {
        LIST_PUSH(&g->arena, iteration->stacked, *x);
        LIST_PUSH(&g->arena, iteration->stacked, sizes_of(g, *x));
    }
}

static Value *lower_map(Graph *g, Node *n) {
    Dim length = length_of(g, sequence_input(n, 0));
    LIST_EACH (item, n->inputs)
        if (item->sequence) require_same(g, length, length_of(g, item->sequence), "the sequences' lengths");
    Value **stacks = repeat(g, length, (Values){0}, map_pass, n).items;
    for (int i = 0; i < n->outputs.count; i++, stacks += 2)
        n->outputs.items[i] = packed_sequence(g, stacks[0], stacks[1]);
    return NULL;
}

static Value *lower_optional(Graph *g, Node *n) {
    Item item = input_item(n, 0);
    if (n->variant && !item.tensor && !item.sequence) graph_fail(g, "the optional is empty");
    return give(n, item);
}

static Value *lower_has_element(Graph *g, Node *n) {
    return integer(g, TYPE_BOOL, input_item(n, 0).tensor || input_item(n, 0).sequence);
}

const Operator sequence_operators[] = {
    OPERATOR("SequenceEmpty", lower_empty),
    OPERATOR("SequenceConstruct", lower_construct),
    OPERATOR("SequenceLength", lower_length),
    OPERATOR("SequenceAt", lower_at),
    OPERATOR("SequenceInsert", lower_insert),
    OPERATOR("SequenceErase", lower_erase),
    OPERATOR("SplitToSequence", lower_split),
    OPERATOR("ConcatFromSequence", lower_concat),
    OPERATOR("SequenceMap", lower_map),
    OPERATOR("Optional", lower_optional),
    OPERATOR("OptionalGetElement", lower_optional, true),
    OPERATOR("OptionalHasElement", lower_has_element),
    {0},
};
