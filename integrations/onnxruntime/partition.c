// Refuses nodes until every group of the others lowers, and trades only plain tensors with the rest of the model.
#include "onnxruntime/partition.h"

#include "lower/lower.h"

#include <string.h>

typedef struct Partitioner {
    Imported *imported;
    OnnxModel *model;
    Arena *arena;
    OnnxNames *reads;       // by node
    Map producers, weights; // as onnx_producers and onnx_weights give them
    Map results;            // the model's outputs
    int *stages;            // by node
    Map crossing;           // the values that are read outside their producer's stage, or are results
    bool changed;
} Partitioner;

static int producer_of(const Partitioner *p, const char *name) {
    OnnxNode **producer = map_get(&p->producers, name);
    return producer ? (int)(producer - p->model->graph->node) : -1;
}

static void refuse(Partitioner *p, int node, const char *reason) {
    if (p->imported->refusals[node]) return;
    p->imported->refusals[node] = arena_printf(&p->model->arena, "%s", reason);
    p->changed = true;
}

// A model of some of the nodes, with no inputs or outputs yet.
static OnnxModel model_of(const Partitioner *p, Arena *arena, const int *nodes, int count) {
    OnnxModel model = {.proto = arena_copy(arena, p->model->proto, sizeof *model.proto)};
    model.graph = model.proto->graph = NEW(arena, OnnxGraph);
    onnx__graph_proto__init(model.graph);
    model.graph->node = NEW_ARRAY(arena, OnnxNode *, count);
    for (int i = 0; i < count; i++) model.graph->node[model.graph->n_node++] = p->model->graph->node[nodes[i]];
    return model;
}

static void refuse_operators(Partitioner *p) {
    for (int node = 0; node < (int)p->model->graph->n_node; node++) {
        if (p->imported->refusals[node]) continue;
        OnnxModel alone = model_of(p, p->arena, &node, 1);
        UnsupportedNodes unsupported = lower_unsupported(p->arena, &alone);
        if (unsupported.count) refuse(p, node, unsupported.items[0].reason);
        if (onnx_holds_draws(alone.graph)) refuse(p, node, "its random numbers are to follow ONNX Runtime's seeds");
    }
}

// Stages count back from the outputs. The even ones are Quench's. Each node runs as late as it can, which keeps
// a weight's dequantization and the arithmetic on shapes beside the nodes that use them.
static NodeGroups group_by_stage(Partitioner *p, Arena *arena) {
    int count = (int)p->model->graph->n_node, last = 0;
    p->stages = NEW_ARRAY(arena, int, count);
    for (int node = count - 1; node >= 0; node--) {
        p->stages[node] += p->stages[node] % 2 != (p->imported->refusals[node] != NULL);
        last = MAX(last, p->stages[node]);
        LIST_EACH (name, p->reads[node]) {
            int producer = producer_of(p, *name);
            if (producer >= 0) p->stages[producer] = MAX(p->stages[producer], p->stages[node]);
        }
    }
    NodeGroups groups = {NEW_ARRAY(arena, NodeGroup, last / 2 + 1), .count = last / 2 + 1};
    p->crossing = (Map){.arena = arena};
    for (int node = 0; node < count; node++) {
        if (!p->imported->refusals[node]) LIST_PUSH(arena, groups.items[p->stages[node] / 2], node);
        LIST_EACH (name, p->reads[node]) {
            int producer = producer_of(p, *name);
            if (producer >= 0 && p->stages[producer] != p->stages[node]) map_put(&p->crossing, *name, *name);
        }
    }
    return groups;
}

// Returns its description, or refuses the node that would take or give it.
static OnnxValueInfo *check_port(Partitioner *p, int node, const char *name) {
    OnnxValueInfo *info = map_get(&p->imported->values, name);
    if (value_type(info)) return info;
    refuse(p, node, arena_printf(p->arena, "\"%s\" is of a type that a plan cannot take or give", name));
    return NULL;
}

// Gives the group's model its inputs, weights and outputs. False if a node had to be refused for one.
static bool add_ports(Partitioner *p, Arena *arena, NodeGroup group, OnnxGraph *graph) {
    OnnxValues inputs = {0}, outputs = {0};
    LIST(OnnxTensor *) weights = {0};
    Map seen = {.arena = arena};
    bool sound = true;
    LIST_EACH (node, group) {
        LIST_EACH (name, p->reads[*node]) {
            int producer = producer_of(p, *name);
            if (producer >= 0 && p->stages[producer] == p->stages[*node]) continue;
            OnnxTensor *weight = map_get(&p->weights, *name);
            bool is_fed = !weight || map_get(&p->imported->values, *name);
            OnnxValueInfo *info = is_fed ? check_port(p, *node, *name) : NULL;
            sound &= !is_fed || info;
            if (map_get(&seen, *name)) continue;
            map_put(&seen, *name, *name);
            if (weight)
                LIST_PUSH(arena, weights, weight);
            else if (info)
                LIST_PUSH(arena, inputs, info);
        }
        const OnnxNode *proto = p->model->graph->node[*node];
        for (char *const *name = proto->output; name < proto->output + proto->n_output; name++) {
            if (!map_get(&p->crossing, *name) && !map_get(&p->results, *name)) continue;
            LIST_PUSH(arena, outputs, check_port(p, *node, *name));
            sound &= outputs.items[outputs.count - 1] != NULL;
        }
    }
    graph->input = inputs.items;
    graph->n_input = inputs.count;
    graph->output = outputs.items;
    graph->n_output = outputs.count;
    graph->initializer = weights.items;
    graph->n_initializer = weights.count;
    return sound;
}

static bool knows_ranks(const OnnxGraph *graph) {
    for (size_t i = 0; i < graph->n_input; i++)
        if (!onnx_declared_shape(graph->input[i])) return false;
    return true;
}

// A group with an input of unknown rank cannot be lowered before its first run.
static void check_group(Partitioner *p, Arena *arena, NodeGroup group) {
    OnnxModel model = model_of(p, arena, group.items, group.count);
    if (!add_ports(p, arena, group, model.graph)) return;
    Error err;
    const char *culprit = NULL;
    if (!model.graph->n_output)
        error_set(&err, "nothing uses its results");
    else if (!knows_ranks(model.graph) || lower_rehearse(&model, &culprit, &err))
        return;
    LIST_EACH (node, group)
        if (!culprit || !strcmp(culprit, onnx_node_name(p->model->graph->node[*node]))) refuse(p, *node, err.message);
}

NodeGroups partition(Imported *imported) {
    OnnxModel *model = imported->model;
    const OnnxGraph *graph = model->graph;
    Arena *arena = &model->arena;
    Partitioner p = {imported,
                     model,
                     arena,
                     NEW_ARRAY(arena, OnnxNames, graph->n_node),
                     onnx_producers(arena, graph),
                     onnx_weights(arena, graph),
                     .results.arena = arena};
    for (size_t i = 0; i < graph->n_node; i++) p.reads[i] = onnx_reads(arena, graph->node[i]);
    for (size_t i = 0; i < graph->n_output; i++) map_put(&p.results, graph->output[i]->name, graph->output[i]);
    refuse_operators(&p);
    do {
        Arena round = {0};
        NodeGroups groups = group_by_stage(&p, &round);
        p.changed = false;
        LIST_EACH (group, groups) check_group(&p, &round, *group);
        arena_free(&round);
    } while (p.changed);
    return group_by_stage(&p, arena);
}
