// The work that streams and graphs hold.
#pragma once
#include "driver.h"

typedef struct Node {
    LIST(struct Node *) after;
    struct Graph *graph;
    int number; // within it
    uint64_t last_run;
    const Function *function; // of a launch
    Launch launch;
    bool is_cooperative;
    int multiprocessors; // that it may use
    char *to;            // else a copy, or without `from` a fill
    const char *from;
    size_t bytes;
    uint8_t byte;
} Node;

// An executable graph is a copy of its description.
typedef struct Graph {
    Arena arena;
    LIST(Node *) nodes;
    LIST(struct Stream *) streams; // those in its capture, the origin first
    uint64_t runs;
    int mode;
    unsigned disturbances; // as they stood when its capture began
} Graph;

typedef struct Stream {
    Graph *capture;
    Node *last;
    int multiprocessors; // of its green context, or 0
} Stream;

// The default streams have small numbers for handles.
static inline Graph *capture_of(const Stream *stream) { return (uintptr_t)stream > 2 ? stream->capture : NULL; }

Node launch_node(Arena *arena, const CuKernelNode *kernel); // with copies of its parameters
int set_attribute(Node *node, int attribute, const unsigned *values);
int check_launch(const Node *node);
void run_node(const Node *node);
Node *graph_add(Graph *graph, Node node);
void node_follow(Node *node, Node *earlier); // which may be NULL
