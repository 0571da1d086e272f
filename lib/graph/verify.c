// States what a valid graph is.
#include "graph/build.h"

#define EXPECT(rule)                                                                                                   \
    if (!(rule)) graph_fail(g, "internal fault: the %s v%d breaks the rule %s", op_name(x->op), x->id, #rule)

static bool encloses(const Block *outer, const Block *block) {
    while (block && block != outer) block = block->parent;
    return block == outer;
}

static void verify_value(Graph *g, const Value *x) {
    Value *const *inputs = x->inputs;
    for (int i = 0; i < x->input_count; i++) {
        EXPECT(inputs[i] || (x->op == OP_ATTENTION && i >= 3));
        EXPECT(!inputs[i] || (inputs[i]->id < x->id && encloses(inputs[i]->block, x->block)));
        EXPECT(x->op != OP_POINTWISE || shape_equal(&inputs[i]->shape, &x->shape));
        EXPECT(x->op != OP_CONCAT || (inputs[i]->type == x->type && inputs[i]->shape.rank == x->shape.rank));
    }
    for (int axis = 0; axis < x->shape.rank; axis++) EXPECT(!x->shape.dims[axis]->axes);
    for (int i = 0; i < value_index_count(x); i++) EXPECT(x->index[i]->axes >> x->shape.rank == 0);
    switch (x->op) {
    case OP_VIEW: EXPECT(inputs[0]->op != OP_VIEW && inputs[0]->op != OP_INDEX && inputs[0]->type == x->type); break;
    case OP_POINTWISE: EXPECT(x->input_count == scalar_info(x->attributes.scalar)->arity); break;
    case OP_GATHER: EXPECT(shape_equal(&inputs[1]->shape, &x->shape) && inputs[0]->type == x->type); break;
    case OP_REDUCE: EXPECT(x->attributes.axes && inputs[0]->shape.rank == x->shape.rank); break;
    case OP_MATMUL:
    case OP_CONV: EXPECT(inputs[0]->shape.rank == x->shape.rank && inputs[1]->shape.rank == x->shape.rank); break;
    case OP_RESULT: EXPECT(inputs[0]->op == OP_IF || inputs[0]->op == OP_LOOP); break;
    default: break;
    }
}

static void verify_block(Graph *g, const Block *block) {
    Values values = block_values(block, &g->arena);
    LIST_EACH (value, values) {
        verify_value(g, *value);
        for (int i = 0; i < 2 && (*value)->control && (*value)->control->blocks[i]; i++)
            verify_block(g, (*value)->control->blocks[i]);
    }
}

void graph_verify(Graph *g) { verify_block(g, g->top); }
