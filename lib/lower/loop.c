// Loop and Scan.
#include "lower/families.h"
#include "lower/passes.h"
#include "lower/sequence.h"
#include "lower/walk.h"

static Items part_of(Items items, int first, int end) { return (Items){items.items + first, end - first, 0}; }
static Items initial_items(const Node *n) { return part_of(n->inputs, 2, n->inputs.count); }

// A body may declare its counter and its condition as vectors of one element, and is then given those.
static Value *as_declared(Graph *g, const Node *n, int at, Value *x) {
    OnnxValues inputs = onnx_fed_inputs(&g->arena, attr_graph(n, "body"));
    const OnnxShape *declared = at < inputs.count ? onnx_declared_shape(inputs.items[at]) : NULL;
    return declared && declared->n_dim == 1 ? reshape(g, x, SHAPE(dim(g, 1))) : x;
}

// The body's results: whether to go on, the carried items, and the tensors to stack.
static Items run_loop_body(Graph *g, const Node *n, Dim number, Items carried) {
    Items arguments = {0};
    LIST_PUSH(&g->arena, arguments, (Item){.tensor = as_declared(g, n, 0, size_as(g, number, TYPE_I64))});
    LIST_PUSH(&g->arena, arguments, (Item){.tensor = as_declared(g, n, 1, integer(g, TYPE_BOOL, 1))});
    LIST_EACH (item, carried) LIST_PUSH(&g->arena, arguments, *item);
    Items results = run_subgraph(n, attr_graph(n, "body"), arguments);
    if (results.count <= carried.count || !results.items[0].tensor)
        graph_fail(g, "its body must give a condition and %d carried values", carried.count);
    for (int i = 0; i < carried.count; i++)
        if (!carried.items[i].tensor != !results.items[1 + i].tensor ||
            !carried.items[i].sequence != !results.items[1 + i].sequence)
            graph_fail(g, "carried value %d changes between a tensor, a sequence and an empty optional", i);
    return results;
}

static void loop_pass(Graph *g, Iteration *iteration) {
    const Node *n = iteration->context;
    Items carried = items_like(g, initial_items(n), iteration->carried.items);
    Items results = run_loop_body(g, n, iteration->number, carried);
    iteration->again = read_flag(g, results.items[0].tensor);
    iteration->carried.count = 0;
    for (int i = 0; i < carried.count; i++) push_item(g, &iteration->carried, results.items[1 + i], carried.items[i]);
    iteration->stacked = all_tensors(g, part_of(results, 1 + carried.count, results.count));
}

// A sequence that starts empty has no rank until a trial pass shows what goes into it.
static Values initial_values(Graph *g, const Node *n, Dim trips) {
    Items initial = initial_items(n), twins = initial;
    bool unranked = false;
    LIST_EACH (item, initial) unranked |= item->sequence && element_rank(item->sequence) < 0;
    if (unranked) {
        Block *trial = block_open(g);
        twins = part_of(run_loop_body(g, n, new_counter(g, trips), initial), 1, 1 + initial.count);
        block_close(g, trial, NULL, 0);
    }
    Values values = {0};
    for (int i = 0; i < initial.count; i++) push_item(g, &values, initial.items[i], twins.items[i]);
    return values;
}

static Value *lower_loop(Graph *g, Node *n) {
    if (n->inputs.count < 2) graph_fail(g, "it must list a trip count and a condition, even if they are omitted");
    Dim trips = optional_input(n, 0) ? dim_at_least_zero(size_input(n, 0)) : dim(g, SIZE_LIMIT);
    if (optional_input(n, 1)) trips = dim_mul(trips, read_flag(g, input(n, 1)));
    Values initial = initial_values(g, n, trips), results = repeat_body(n, trips, initial, loop_pass, n);
    n->outputs = items_like(g, initial_items(n), results.items);
    for (int i = initial.count; i < results.count; i++)
        LIST_PUSH(&g->arena, n->outputs, (Item){.tensor = results.items[i]});
    return NULL;
}

typedef struct Scan {
    const Node *node;
    Values inputs; // each scanned along its first axis
    int states;
} Scan;

static int64_t listed(const Node *n, const char *name, int at) {
    Integers list = attr_ints(n, name);
    return at < list.count ? list.at[at] : 0;
}

static void scan_pass(Graph *g, Iteration *iteration) {
    const Scan *scan = iteration->context;
    Items arguments = {0};
    LIST_EACH (x, iteration->carried) LIST_PUSH(&g->arena, arguments, (Item){.tensor = *x});
    LIST_EACH (x, scan->inputs) LIST_PUSH(&g->arena, arguments, (Item){.tensor = pick(g, *x, 0, iteration->number)});
    Values results = all_tensors(g, run_subgraph(scan->node, attr_graph(scan->node, "body"), arguments));
    if (results.count < scan->states) graph_fail(g, "its body gives fewer outputs than its %d states", scan->states);
    iteration->carried = values_of(g, results.items, scan->states);
    iteration->stacked = values_of(g, results.items + scan->states, results.count - scan->states);
}

static Dim common_length(Graph *g, Values tensors) {
    LIST_EACH (x, tensors) {
        if (!(*x)->shape.rank) graph_fail(g, "a scalar cannot be scanned");
        require_same(g, tensors.items[0]->shape.dims[0], (*x)->shape.dims[0], "the scanned inputs' lengths");
    }
    return tensors.items[0]->shape.dims[0];
}

static Values run_scan(Graph *g, const Node *n, Values operands) {
    Scan scan = {.node = n, .states = operands.count - attr_count(n, "num_scan_inputs", 0)};
    if (scan.states < 0) graph_fail(g, "num_scan_inputs is more than its %d inputs", operands.count);
    for (int i = 0; i < operands.count - scan.states; i++) {
        Value *x = operands.items[scan.states + i];
        x = move_axis(g, x, checked_axis(g, listed(n, "scan_input_axes", i), x->shape.rank), 0);
        bool backwards = listed(n, n->opset < 9 ? "directions" : "scan_input_directions", i);
        LIST_PUSH(&g->arena, scan.inputs, backwards ? flip(g, x, 0) : x);
    }
    Values results =
        repeat_body(n, common_length(g, scan.inputs), values_of(g, operands.items, scan.states), scan_pass, &scan);
    for (int i = 0; i < results.count - scan.states; i++) {
        Value **x = &results.items[scan.states + i];
        if (listed(n, "scan_output_directions", i)) *x = flip(g, *x, 0);
        *x = move_axis(g, *x, 0, checked_axis(g, listed(n, "scan_output_axes", i), (*x)->shape.rank));
    }
    return results;
}

// Opset 8 scans each member of a batch on its own.
static void scan_one_of_batch(Graph *g, Iteration *iteration) {
    const Scan *batch = iteration->context;
    Values operands = {0};
    LIST_EACH (x, batch->inputs) LIST_PUSH(&g->arena, operands, pick(g, *x, 0, iteration->number));
    iteration->stacked = run_scan(g, batch->node, operands);
}

static Values run_batched_scan(Graph *g, Node *n) {
    if (optional_input(n, 0) || !n->inputs.count) graph_fail(g, "sequence_lens is not supported");
    n->inputs = part_of(n->inputs, 1, n->inputs.count);
    Scan batch = {.node = n, .inputs = all_inputs(n)};
    return repeat(g, common_length(g, batch.inputs), (Values){0}, scan_one_of_batch, &batch);
}

static Value *lower_scan(Graph *g, Node *n) {
    Values results = n->opset < 9 ? run_batched_scan(g, n) : run_scan(g, n, all_inputs(n));
    for (int i = 0; i < results.count; i++) set_output(n, i, results.items[i]);
    return NULL;
}

const Operator loop_operators[] = {
    OPERATOR("Loop", lower_loop, .note = "carried values may change their sizes, but not their ranks"),
    OPERATOR("Scan", lower_scan, .note = "without opset 8's sequence_lens"),
    {0},
};
