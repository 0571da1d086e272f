// Chooses where to cut a model into a chain of parts, so that the least data crosses.
//
// Cuts fall between the nodes that compute on data, in their order. Nodes that compute only on constants and shapes
// float: each part that needs one has a copy, so that no weight or shape becomes data that the compiler cannot see.
#include "split/split.h"

#include "base/words.h"
#include "fold/fold.h"

#include <math.h>

enum {
    RECORD_BYTES = 400,  // the most that a weight's place in its file takes to state and align
    HEADER_BYTES = 4096, // allowed for the descriptions of a part's inputs and outputs
};
static const double LEEWAY = 0.3; // how far from an even division a cut may fall, as a fraction of a part

typedef struct Vertex Vertex;
typedef LIST(Vertex *) Vertices;

// A tensor, or a node.
struct Vertex {
    const char *name;
    bool is_data;   // a tensor that is given or computed once, and may cross
    Vertices needs; // of a node, what it reads; of a floating tensor, its node
    int64_t bytes;  // in a part's files
    int users;      // within the run of nodes being weighed
    int made, last; // the first cut that lies after its making, and the last before a reading
};

typedef struct Partition {
    Arena *arena;
    const OnnxModel *model;
    Map tensors; // Items
    Vertices data, nodes, floating;
    double *crossing; // bytes, for the cut before each node
    int64_t held;     // by the run being weighed
    Vertices pending;
} Partition;

static bool reads_only_shape(const OnnxNode *node) { return onnx_is(node, "Shape") || onnx_is(node, "Size"); }

static void make_shapes_constant(Graph *g, void *context) {
    OnnxModel *model = context;
    for (size_t i = 0; i < model->graph->n_node; i++) {
        OnnxNode *node = model->graph->node[i];
        Value *value = reads_only_shape(node) && node->n_output ? map_get(&g->named, node->output[0]) : NULL;
        if (!value || !value->constant) continue;
        int rank = value->shape.rank;
        Tensor sizes = {value->type, rank, {rank ? value->shape.dims[0]->value : 0}, (void *)fold(g, value)};
        node->op_type = "Constant";
        node->n_input = node->n_attribute = 0;
        onnx_set_tensor(model, node, "value", &sizes);
    }
}

static Vertex *add_tensor(Partition *p, const char *name, bool is_data) {
    Vertex *item = NEW(p->arena, Vertex);
    *item = (Vertex){.name = name, .is_data = is_data, .made = p->nodes.count, .last = -1};
    map_put(&p->tensors, name, item);
    if (is_data) LIST_PUSH(p->arena, p->data, item);
    return item;
}

static int64_t stored_bytes(const void *message) {
    return (int64_t)protobuf_c_message_get_packed_size(message) + RECORD_BYTES;
}

static void add_node(Partition *p, const OnnxNode *node) {
    Vertex *item = NEW(p->arena, Vertex);
    *item = (Vertex){.name = onnx_node_name(node), .bytes = stored_bytes(node), .last = -1};
    bool on_data = onnx_holds_draws(node);
    OnnxNames reads = onnx_reads(p->arena, node);
    LIST_EACH (name, reads) {
        Vertex *read = map_get(&p->tensors, *name);
        LIST_PUSH(p->arena, item->needs, read);
        on_data |= read->is_data && !reads_only_shape(node);
    }
    if (on_data)
        LIST_PUSH(p->arena, p->nodes, item);
    else
        LIST_PUSH(p->arena, p->floating, item);
    for (size_t i = 0; i < node->n_output; i++) {
        if (!*node->output[i]) continue;
        Vertex *output = add_tensor(p, node->output[i], on_data);
        if (on_data) continue;
        LIST_PUSH(p->arena, output->needs, item);
        LIST_PUSH(p->arena, p->floating, output);
    }
}

static void note_reads(const Vertex *reader, int position) {
    LIST_EACH (need, reader->needs) (*need)->last = MAX((*need)->last, position);
}

// The last part computes the outputs that float, so they count as read by the last node.
static bool survey(Partition *p, Error *err) {
    const OnnxGraph *graph = p->model->graph;
    OnnxNames inputs = input_names(p->arena, p->model);
    LIST_EACH (name, inputs) add_tensor(p, *name, true);
    for (size_t i = 0; i < graph->n_initializer; i++)
        add_tensor(p, graph->initializer[i]->name, false)->bytes = stored_bytes(graph->initializer[i]);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        const OnnxSparseTensor *sparse = graph->sparse_initializer[i];
        add_tensor(p, sparse->values->name, false)->bytes = stored_bytes(sparse);
    }
    for (size_t i = 0; i < graph->n_node; i++) add_node(p, graph->node[i]);
    if (!p->nodes.count) return error_set(err, "no node computes on the model's inputs, so there is nothing to cut");
    for (size_t i = 0; i < graph->n_output; i++)
        LIST_PUSH(p->arena, p->nodes.items[p->nodes.count - 1]->needs, map_get(&p->tensors, graph->output[i]->name));
    for (int i = 0; i < p->nodes.count; i++) note_reads(p->nodes.items[i], i);
    for (int i = p->floating.count - 1; i >= 0; i--) note_reads(p->floating.items[i], p->floating.items[i]->last);
    return true;
}

// No cut may be crossed by what is not a tensor, such as a sequence.
static void weigh_crossings(Partition *p, const Graph *types) {
    long double *change = NEW_ARRAY(p->arena, long double, p->nodes.count + 1), sum = 0;
    int *barring = NEW_ARRAY(p->arena, int, p->nodes.count + 1), barred = 0;
    LIST_EACH (each, p->data) {
        const Vertex *item = *each;
        if (item->last < item->made) continue;
        const Value *value = map_get(&types->named, item->name);
        double bytes = value ? dtype_bytes(value->type) : 0;
        for (int axis = 0; value && axis < value->shape.rank; axis++)
            bytes *= (double)MAX(dim_typical(value->shape.dims[axis]), 1);
        change[item->made] += bytes;
        change[item->last + 1] -= bytes;
        barring[item->made] += !value;
        barring[item->last + 1] -= !value;
    }
    p->crossing = NEW_ARRAY(p->arena, double, p->nodes.count + 1);
    for (int cut = 0; cut < p->nodes.count; cut++) {
        sum += change[cut];
        barred += barring[cut];
        p->crossing[cut] = barred && cut ? INFINITY : (double)sum;
    }
}

// Adds a node to the run being weighed (+1), or takes it out (-1), with all that no other node of the run needs.
static void weigh(Partition *p, Vertex *node, int change) {
    LIST_PUSH(p->arena, p->pending, node);
    while (p->pending.count) {
        Vertex *item = p->pending.items[--p->pending.count];
        item->users += change;
        if (item->users != (change > 0)) continue;
        p->held += change * item->bytes;
        LIST_EACH (need, item->needs) LIST_PUSH(p->arena, p->pending, *need);
    }
}

// For each cut, the fraction of the model that lies before it, counting bytes and nodes alike.
static const double *fractions(Partition *p) {
    int count = p->nodes.count;
    double *before = NEW_ARRAY(p->arena, double, count + 1);
    for (int i = 0; i < count; i++) {
        weigh(p, p->nodes.items[i], 1);
        before[i + 1] = (double)p->held;
    }
    for (int cut = 0; cut <= count; cut++) before[cut] = (before[cut] / (double)p->held + (double)cut / count) / 2;
    return before;
}

typedef LIST(int) Cuts;

static bool cut_evenly(Partition *p, int parts, Cuts *cuts, Error *err) {
    int possible = 0;
    for (int cut = 1; cut < p->nodes.count; cut++) possible += isfinite(p->crossing[cut]);
    if (possible < parts - 1)
        return error_set(err, "it can be cut into %d part%s at most", possible + 1, plural(possible + 1));
    const double *before = fractions(p);
    for (int part = 1, previous = 0; part < parts; part++) {
        int best = 0, passed = 0, best_passed = 0;
        double best_off = INFINITY, best_excess = INFINITY;
        for (int cut = previous + 1; possible - passed >= parts - part; cut++) {
            if (!isfinite(p->crossing[cut])) continue;
            passed++;
            double off = fabs(before[cut] * parts - part), excess = fmax(off - LEEWAY, 0);
            if (excess > best_excess) break;
            if (excess == best_excess &&
                (p->crossing[cut] > p->crossing[best] || (p->crossing[cut] == p->crossing[best] && off >= best_off)))
                continue;
            best = cut;
            best_passed = passed;
            best_off = off;
            best_excess = excess;
        }
        LIST_PUSH(p->arena, *cuts, previous = best);
        possible -= best_passed;
    }
    return true;
}

// The best way to reach a cut.
typedef struct CutRoute {
    int parts, from;
    double crossing;
} CutRoute;

static bool is_better(CutRoute a, CutRoute b) {
    return a.parts != b.parts ? a.parts < b.parts : a.crossing < b.crossing;
}

static int64_t fixed_bytes(const OnnxModel *model) {
    Onnx__ModelProto shell = *model->proto;
    shell.graph = NULL;
    return stored_bytes(&shell) + HEADER_BYTES;
}

// The fewest parts, and of those the least crossing. `queue` holds the cuts within reach that may yet be the best.
static bool cut_under(Partition *p, int64_t max_bytes, Cuts *cuts, Error *err) {
    int count = p->nodes.count, *queue = NEW_ARRAY(p->arena, int, count + 1), front = 0, back = 1, start = 0;
    CutRoute *routes = NEW_ARRAY(p->arena, CutRoute, count + 1);
    p->held = fixed_bytes(p->model);
    for (int cut = 1; cut <= count; cut++) {
        weigh(p, p->nodes.items[cut - 1], 1);
        for (; p->held > max_bytes && start < cut - 1; start++) weigh(p, p->nodes.items[start], -1);
        while (front < back && queue[front] < start) front++;
        if (p->held > max_bytes || front == back)
            return error_set(err, "no part under %s can hold node \"%s\", which needs %s%s",
                             bytes_text(p->arena, max_bytes), p->nodes.items[cut - 1]->name,
                             bytes_text(p->arena, p->held), front == back ? " and the nodes before it" : "");
        if (!isfinite(p->crossing[cut])) continue;
        CutRoute best = routes[queue[front]];
        routes[cut] = (CutRoute){best.parts + 1, queue[front], best.crossing + p->crossing[cut]};
        while (front < back && !is_better(routes[queue[back - 1]], routes[cut])) back--;
        queue[back++] = cut;
    }
    cuts->count = routes[count].parts - 1;
    cuts->items = NEW_ARRAY(p->arena, int, cuts->count);
    for (int i = cuts->count - 1, cut = count; i >= 0; i--) cuts->items[i] = cut = routes[cut].from;
    return true;
}

bool partition(Arena *arena, OnnxModel *model, Graph *types, int parts, int64_t max_bytes, Borders *borders,
               Error *err) {
    Partition p = {.arena = arena, .model = model, .tensors.arena = arena};
    if (!graph_try(types, make_shapes_constant, model, err) || !onnx_tidy(model, err) || !survey(&p, err)) return false;
    weigh_crossings(&p, types);
    Cuts cuts = {0};
    if (!(parts ? cut_evenly(&p, parts, &cuts, err) : cut_under(&p, max_bytes, &cuts, err))) return false;
    LIST_PUSH(arena, *borders, input_names(arena, model));
    LIST_EACH (cut, cuts) {
        OnnxNames names = {0};
        LIST_EACH (item, p.data)
            if ((*item)->made <= *cut && *cut <= (*item)->last) LIST_PUSH(arena, names, (*item)->name);
        LIST_PUSH(arena, *borders, names);
    }
    LIST_PUSH(arena, *borders, value_names(arena, model->graph->output, model->graph->n_output));
    return true;
}
