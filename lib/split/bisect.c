// Shrinks a failing model: finds the shortest run of its first nodes that fails, then takes out what it can.
#include "split/split.h"

#include <string.h>

typedef struct CulpritSearch {
    const OnnxModel *model;
    FailureTest trial;
    Arena arena;
    int count;        // of the model's nodes
    OnnxNames *reads; // by node
    bool *on_data;    // by node: it depends on an input. The others come along wherever they are needed.
    Map producers, inputs;
    bool *kept;          // the smallest set of nodes known to fail
    OnnxModel *smallest; // and its model
    Error *err;
} CulpritSearch;

typedef LIST(int) Positions;

static int producer_of(const CulpritSearch *search, const char *name) {
    OnnxNode **producer = map_get(&search->producers, name);
    return producer ? (int)(producer - search->model->graph->node) : -1;
}

static bool is_data(const CulpritSearch *search, const char *name) {
    int producer = producer_of(search, name);
    return producer >= 0 ? search->on_data[producer] : map_get(&search->inputs, name) != NULL;
}

static void note(Map *seen, OnnxNames *names, const char *name) {
    if (!map_get(seen, name)) LIST_PUSH(seen->arena, *names, name);
    map_put(seen, name, name);
}

// The inputs are the data that the set reads from outside. The outputs are what nodes outside it, or users, read.
static void find_edges(const CulpritSearch *search, Arena *arena, const bool *set, OnnxNames *inputs,
                       OnnxNames *outputs) {
    const OnnxGraph *graph = search->model->graph;
    Map seen = {.arena = arena};
    for (int i = 0; i < search->count; i++) {
        LIST_EACH (name, search->reads[i]) {
            int producer = producer_of(search, *name);
            bool made_inside = producer >= 0 && set[producer];
            if (set[i] != made_inside && is_data(search, *name)) note(&seen, set[i] ? inputs : outputs, *name);
        }
    }
    for (size_t i = 0; i < graph->n_output; i++) {
        int producer = producer_of(search, graph->output[i]->name);
        if (producer >= 0 && set[producer]) note(&seen, outputs, graph->output[i]->name);
    }
}

// NULL when the types of its inputs are unknown, as they are after a node that cannot be lowered.
static OnnxModel *make_candidate(const CulpritSearch *search, const bool *set) {
    Arena arena = {0};
    Error ignored;
    OnnxNames inputs = {0}, outputs = {0};
    find_edges(search, &arena, set, &inputs, &outputs);
    OnnxModel *candidate = outputs.count ? cut_between(search->model, inputs, outputs, &ignored) : NULL;
    arena_free(&arena);
    return candidate;
}

// Keeps the set if it fails.
static bool try_set(CulpritSearch *search, const bool *set, bool *fails) {
    OnnxModel *candidate = make_candidate(search, set);
    *fails = false;
    bool ran = !candidate || search->trial.run(search->trial.context, candidate, fails, search->err);
    onnx_close(*fails ? search->smallest : candidate);
    if (!*fails) return ran;
    search->smallest = candidate;
    memcpy(search->kept, set, search->count);
    return ran;
}

static Positions members(CulpritSearch *search) {
    Positions positions = {0};
    for (int i = 0; i < search->count; i++)
        if (search->kept[i]) LIST_PUSH(&search->arena, positions, i);
    return positions;
}

// Tries the kept nodes without positions[first] to positions[end - 1].
static bool try_without(CulpritSearch *search, Positions positions, int first, int end, bool *fails) {
    Arena arena = {0};
    bool *set = arena_copy(&arena, search->kept, search->count);
    for (int i = first; i < MIN(end, positions.count); i++) set[positions.items[i]] = false;
    bool ran = try_set(search, set, fails);
    arena_free(&arena);
    return ran;
}

static bool drop_the_end(CulpritSearch *search) {
    Positions positions = members(search);
    for (int passing = 0, failing = positions.count; failing - passing > 1;) {
        int middle = (passing + failing) / 2;
        bool fails;
        if (!try_without(search, positions, middle, failing, &fails)) return false;
        *(fails ? &failing : &passing) = middle;
    }
    return true;
}

// The last node is needed. Takes out runs of the others: all at once, then in halves, down to one at a time.
static bool thin_out(CulpritSearch *search) {
    Positions others = members(search);
    for (int run = others.count - 1; run > 0; run = run > 1 ? CEIL_DIV(run, 2) : 0) {
        others = members(search);
        others.count--;
        for (int first = 0; first < others.count; first += run) {
            bool fails;
            if (!try_without(search, others, first, first + run, &fails)) return false;
        }
    }
    return true;
}

OnnxModel *bisect(const OnnxModel *model, FailureTest trial, Error *err) {
    const OnnxGraph *graph = model->graph;
    CulpritSearch search = {.model = model, .trial = trial, .count = (int)graph->n_node, .err = err};
    Arena *arena = search.inputs.arena = &search.arena;
    search.producers = onnx_producers(arena, graph);
    OnnxNames inputs = input_names(arena, model);
    LIST_EACH (name, inputs) map_put(&search.inputs, *name, *name);
    search.reads = NEW_ARRAY(arena, OnnxNames, search.count);
    search.on_data = NEW_ARRAY(arena, bool, search.count);
    for (int i = 0; i < search.count; i++) {
        search.reads[i] = onnx_reads(arena, graph->node[i]);
        LIST_EACH (name, search.reads[i]) search.on_data[i] |= is_data(&search, *name);
    }
    search.kept = arena_copy(arena, search.on_data, search.count);
    search.smallest = onnx_copy(model);
    bool searched = drop_the_end(&search) && thin_out(&search);
    arena_free(arena);
    if (searched) return search.smallest;
    onnx_close(search.smallest);
    return NULL;
}
