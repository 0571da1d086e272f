// The driver's graphs. One runs each node as late as its dependencies allow, so that a missing one shows.
#include "work.h"

#include <stdatomic.h>
#include <stdlib.h>

static atomic_int instantiated, launched;

// For tests, and no part of the driver.
int emulated_graphs_made(void) { return instantiated; }
int emulated_graphs_run(void) { return launched; }

Node *graph_add(Graph *graph, Node node) {
    node.graph = graph;
    node.number = graph->nodes.count;
    LIST_PUSH(&graph->arena, graph->nodes, arena_copy(&graph->arena, &node, sizeof node));
    return graph->nodes.items[node.number];
}

void node_follow(Node *node, Node *earlier) {
    if (earlier) LIST_PUSH(&node->graph->arena, node->after, earlier);
}

int cuGraphCreate(Graph **graph, unsigned flags) {
    REQUIRE(!flags);
    *graph = calloc(1, sizeof **graph);
    return 0;
}

int cuGraphAddKernelNode_v2(Node **added, Graph *graph, Node *const *after, size_t count, const CuKernelNode *kernel) {
    REQUIRE(has_context() && !kernel->extra);
    *added = graph_add(graph, launch_node(&graph->arena, kernel));
    for (size_t i = 0; i < count; i++) node_follow(*added, after[i]);
    return check_launch(*added);
}

int cuGraphKernelNodeSetAttribute(Node *node, int attribute, const unsigned *values) {
    return set_attribute(node, attribute, values) ?: check_launch(node);
}

int cuGraphAddDependencies_v2(Graph *graph, Node *const *from, Node *const *to, const CuEdge *edges, size_t count) {
    for (size_t i = 0; i < count; i++) {
        REQUIRE(from[i]->graph == graph && to[i]->graph == graph && from[i]->number < to[i]->number);
        REQUIRE(!edges || (edges[i].from_port == CU_PORT_PROGRAMMATIC) == (edges[i].type == CU_EDGE_PROGRAMMATIC));
        LIST_EACH (earlier, to[i]->after) REQUIRE(*earlier != from[i]);
        node_follow(to[i], from[i]);
    }
    return 0;
}

int cuGraphInstantiateWithFlags(Graph **made, const Graph *graph, uint64_t flags) {
    REQUIRE(has_context() && !flags);
    Graph *exec = *made = calloc(1, sizeof *exec);
    LIST_EACH (original, graph->nodes) {
        Node copy = **original;
        memset(&copy.after, 0, sizeof copy.after);
        CuKernelNode kernel = {(CuFunction)copy.function, .parameters = copy.launch.parameters};
        if (copy.function) copy.launch.parameters = launch_node(&exec->arena, &kernel).launch.parameters;
        Node *node = graph_add(exec, copy);
        LIST_EACH (earlier, (*original)->after) node_follow(node, exec->nodes.items[(*earlier)->number]);
    }
    instantiated++;
    return 0;
}

int cuGraphExecKernelNodeSetParams_v2(Graph *exec, const Node *original, const CuKernelNode *kernel) {
    REQUIRE(has_context() && original->number < exec->nodes.count);
    Node *node = exec->nodes.items[original->number];
    REQUIRE(node->function == (const Function *)kernel->function);
    Launch *launch = &node->launch;
    for (int i = 0; i < launch->entry->count; i++)
        memcpy(launch->parameters[i], kernel->parameters[i], launch->entry->bytes[i]);
    memcpy(&launch->grid, kernel->grid, sizeof kernel->grid);
    memcpy(&launch->block, kernel->block, sizeof kernel->block);
    launch->shared_bytes = kernel->shared_bytes;
    return check_launch(node);
}

static void visit(Node *node, uint64_t run) {
    if (node->last_run == run) return;
    node->last_run = run;
    for (int i = node->after.count - 1; i >= 0; i--) visit(node->after.items[i], run);
    run_node(node);
}

int cuGraphLaunch(Graph *exec, const Stream *stream) {
    REQUIRE(has_context() && !capture_of(stream));
    exec->runs++;
    launched++;
    for (int i = exec->nodes.count - 1; i >= 0; i--) visit(exec->nodes.items[i], exec->runs);
    return 0;
}

int cuGraphUpload(const Graph *exec, const Stream *stream) {
    REQUIRE(has_context() && exec && !capture_of(stream));
    return 0;
}

int cuGraphDestroy(Graph *graph) {
    arena_free(&graph->arena);
    free(graph);
    return 0;
}

int cuGraphExecDestroy(Graph *exec) { return cuGraphDestroy(exec); }
