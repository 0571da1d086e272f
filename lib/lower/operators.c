// The table of all operators: finding a row, listing the nodes that have none, and printing it.
#include "lower/families.h"
#include "lower/lower.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct OperatorFamily {
    const char *title;
    const Operator *rows;
} OperatorFamily;

static const OperatorFamily families[] = {
#define X(family, title) {title, family##_operators},
    FAMILIES(X)
#undef X
};

static const Operator *find_row(const char *domain, const char *op_type) {
    char name[64];
    int length = snprintf(name, sizeof name, "%s%s%s", domain, *domain ? "." : "", op_type);
    if (strchr(op_type, '.') || length < 0 || (size_t)length >= sizeof name) return NULL;
    for (const OperatorFamily *family = families; family < families + COUNT_OF(families); family++)
        for (const Operator *row = family->rows; row->name; row++)
            if (*row->name == *name && !strcmp(row->name, name)) return row;
    return NULL;
}

const Operator *find_operator(const char *domain, const char *op_type) {
    return find_row(domain, op_type) ?: find_row("*", op_type);
}

bool lower_has_operator(const OnnxNode *node) { return find_operator(node->domain, node->op_type); }

typedef struct SupportSearch {
    Arena *arena;
    const OnnxModel *model;
    int64_t opset;
    Map seen; // functions
    UnsupportedNodes found;
} SupportSearch;

static const char *why_unsupported(const SupportSearch *search, const OnnxNode *node) {
    const Operator *row = find_operator(node->domain, node->op_type);
    if (!row)
        return arena_printf(search->arena, "the operator %s%s%s is not supported", node->domain,
                            *node->domain ? "." : "", node->op_type);
    bool recent = search->opset >= LOWER_OLDEST_OPSET || row->any_opset;
    if (*node->domain || (recent && search->opset <= LOWER_NEWEST_OPSET)) return NULL;
    return arena_printf(search->arena, "%s of opset %" PRId64 " is not supported: opsets %d to %d are", node->op_type,
                        search->opset, LOWER_OLDEST_OPSET, LOWER_NEWEST_OPSET);
}

static bool check_node(void *message, void *context);

static void check_function(SupportSearch *search, const OnnxFunction *function) {
    const void *key[] = {function};
    void **seen = map_slot(&search->seen, key, sizeof key);
    if (*seen) return;
    *seen = search;
    int64_t outer = search->opset, own = onnx_opset_in(function->opset_import, function->n_opset_import, "");
    search->opset = own ? own : outer;
    onnx_visit(function, &onnx__node_proto__descriptor, check_node, search);
    search->opset = outer;
}

static bool check_node(void *message, void *context) {
    SupportSearch *search = context;
    const OnnxNode *node = message;
    const OnnxFunction *function = onnx_function(search->model, node);
    const char *reason = function ? NULL : why_unsupported(search, node);
    if (function) check_function(search, function);
    if (reason) LIST_PUSH(search->arena, search->found, (Unsupported){node, reason});
    return true;
}

UnsupportedNodes lower_unsupported(Arena *arena, const OnnxModel *model) {
    SupportSearch search = {.arena = arena, .model = model, .opset = onnx_opset(model, ""), .seen = {.arena = arena}};
    onnx_visit(model->graph, &onnx__node_proto__descriptor, check_node, &search);
    return search.found;
}

typedef struct Listed {
    const Operator *row;
    const char *family;
} Listed;

static bool is_plugin(const Operator *row) { return !strncmp(row->name, ANY_DOMAIN, strlen(ANY_DOMAIN)); }
static const char *shown_name(const Operator *row) { return row->name + (is_plugin(row) ? strlen(ANY_DOMAIN) : 0); }

static int by_name(const void *a, const void *b) {
    return strcmp(shown_name(((const Listed *)a)->row), shown_name(((const Listed *)b)->row));
}

const char *lower_operator_table(Arena *arena) {
    LIST(Listed) all = {0};
    for (const OperatorFamily *family = families; family < families + COUNT_OF(families); family++)
        for (const Operator *row = family->rows; row->name; row++) LIST_PUSH(arena, all, (Listed){row, family->title});
    if (all.items) qsort(all.items, all.count, sizeof(Listed), by_name);
    Text table = {.arena = arena};
    text_printf(&table, "| operator | family | notes |\n| --- | --- | --- |\n");
    LIST_EACH (listed, all)
        text_printf(&table, "| %s | %s | %s |\n", shown_name(listed->row), listed->family,
                    is_plugin(listed->row) ? "a [plugin node](plugins.md), in any domain" : listed->row->note ?: "");
    return table.chars;
}
