// Builds a graph's nodes and edges, and updates the nodes whose calls have changed.
#include "runtime/cuda/nodes.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct CallNode {
    CuGraphNode handle;
    uint64_t contents; // a hash of all that an update can change
} CallNode;

uint64_t calls_layout(const Calls *calls) {
    uint64_t hash = 0;
    LIST_EACH (call, *calls) {
        CuLaunchAttribute attributes[MOST_CALL_ATTRIBUTES] = {0};
        int count = call_attributes(call, attributes);
        hash = XXH3_64bits_withSeed(&call->launch->module, sizeof call->launch->module, hash);
        hash = XXH3_64bits_withSeed(call->after, call->after_count * sizeof *call->after, hash + call->dependent);
        for (const CuLaunchAttribute *attribute = attributes; attribute < attributes + count; attribute++)
            hash = XXH3_64bits_withSeed(attribute->values, sizeof attribute->values, hash + attribute->id);
    }
    return hash;
}

// The node's parameters point at `arguments`.
static CuKernelNode describe_node(const Call *call, void **arguments) {
    CuKernelNode node = {.function = call->function, .shared_bytes = call->shared_bytes, .parameters = arguments};
    memcpy(node.grid, call->grid, sizeof node.grid);
    memcpy(node.block, call->block, sizeof node.block);
    *arguments = call->parameters;
    return node;
}

static uint64_t contents_of(const Call *call) {
    uint64_t hash = XXH3_64bits_withSeed(call->grid, sizeof call->grid, call->shared_bytes);
    hash = XXH3_64bits_withSeed(call->block, sizeof call->block, hash);
    return XXH3_64bits_withSeed(call->parameters, call->parameter_bytes, hash);
}

// A call that may start early does so in a graph too, where the driver has edges that say it.
static CuResult add_node(CallGraph *graph, const Gpu *gpu, const Call *call, CallNode *node) {
    CuGraphNode earlier[LANE_COUNT];
    for (int i = 0; i < call->after_count; i++) earlier[i] = graph->nodes[call->after[i]].handle;
    bool overlaps = call->dependent && gpu->graph_add_edges;
    void *arguments;
    CuKernelNode kernel = describe_node(call, &arguments);
    node->contents = contents_of(call);
    CuResult result =
        gpu->graph_add_kernel(&node->handle, graph->description, earlier, overlaps ? 0 : call->after_count, &kernel);
    CuLaunchAttribute attributes[MOST_CALL_ATTRIBUTES];
    int count = call_attributes(call, attributes);
    for (int i = 0; !result && i < count; i++)
        result = gpu->node_set(node->handle, attributes[i].id, attributes[i].values);
    const CuEdge early = {.from_port = CU_PORT_PROGRAMMATIC, .type = CU_EDGE_PROGRAMMATIC};
    for (int i = 0; !result && overlaps && i < call->after_count; i++)
        result = gpu->graph_add_edges(graph->description, &earlier[i], &node->handle, &early, 1);
    return result;
}

bool call_graph_make(CallGraph *graph, const Gpu *gpu, const Calls *calls, Error *err) {
    *graph = (CallGraph){.nodes = calloc(calls->count, sizeof(CallNode)), .count = calls->count};
    if (!graph->nodes) return error_out_of_memory(err, calls->count * sizeof(CallNode));
    CuResult result = gpu->graph_create(&graph->description, 0);
    for (int i = 0; !result && i < calls->count; i++) result = add_node(graph, gpu, &calls->items[i], &graph->nodes[i]);
    if (!result) result = gpu->graph_instantiate(&graph->executable, graph->description, 0);
    if (result) call_graph_free(graph, gpu);
    return gpu_check(gpu, result, "make a CUDA graph", err);
}

bool call_graph_update(CallGraph *graph, const Gpu *gpu, const Calls *calls) {
    for (int i = 0; i < graph->count; i++) {
        CallNode *node = &graph->nodes[i];
        uint64_t contents = contents_of(&calls->items[i]);
        if (contents == node->contents) continue;
        void *arguments;
        CuKernelNode kernel = describe_node(&calls->items[i], &arguments);
        if (gpu->graph_update_kernel(graph->executable, node->handle, &kernel)) return false;
        node->contents = contents;
    }
    return true;
}

bool call_graph_start(const CallGraph *graph, const Gpu *gpu, CuStream stream, Error *err) {
    return gpu_check(gpu, gpu->graph_launch(graph->executable, stream), "launch a CUDA graph", err);
}

void call_graph_free(CallGraph *graph, const Gpu *gpu) {
    if (graph->executable) gpu->graph_exec_destroy(graph->executable);
    if (graph->description) gpu->graph_destroy(graph->description);
    free(graph->nodes);
    *graph = (CallGraph){0};
}
