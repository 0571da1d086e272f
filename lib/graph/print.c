// Lists a graph for people, a line for each value.
#include "graph/build.h"

static void print_operand(Graph *g, Text *text, const Value *x) {
    Number number;
    if (!x)
        text_printf(text, " -");
    else if (known_number(x, &number))
        text_printf(text, " %g", number_real(x->type, number));
    else if (x->constant)
        text_printf(text, " constant[%s]", shape_text(g->dims, &x->shape));
    else
        text_printf(text, " v%d", x->id);
}

static void print_block(Graph *g, Text *text, const Block *block, int indent) {
    Values values = block_values(block, &g->arena);
    LIST_EACH (value, values) {
        const Value *x = *value;
        text_printf(text, "%*sv%d = %s", indent, "", x->id, op_name(x->op));
        if (x->op == OP_POINTWISE || x->op == OP_REDUCE)
            text_printf(text, " %s", scalar_info(x->attributes.scalar)->name);
        for (int i = 0; i < x->input_count; i++) print_operand(g, text, x->inputs[i]);
        for (int i = 0; i < value_index_count(x); i++) text_printf(text, "[%s]", dim_text(x->index[i]));
        if (x->control && x->control->condition) text_printf(text, " on %s", dim_text(x->control->condition));
        if (x->type) text_printf(text, " : %s %s", dtype_name(x->type), shape_text(g->dims, &x->shape));
        text_printf(text, "  # %s\n", x->origin ? x->origin : "");
        for (int i = 0; i < 2 && x->control && x->control->blocks[i]; i++)
            print_block(g, text, x->control->blocks[i], indent + 4);
    }
    text_printf(text, "%*sgive", indent, "");
    LIST_EACH (value, block->results) print_operand(g, text, *value);
    text_printf(text, "\n");
}

const char *graph_text(Graph *g) {
    Text text = {.arena = &g->arena};
    print_block(g, &text, g->top, 0);
    return text.chars;
}
