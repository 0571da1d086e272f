// The primitives' names.
#include "graph/primitive.h"

const char *op_name(Op op) {
    static const char *const names[OP_COUNT] = {
        [OP_INPUT] = "input",   [OP_CONSTANT] = "constant",   [OP_INDEX] = "index",
        [OP_VIEW] = "view",     [OP_POINTWISE] = "pointwise", [OP_CONCAT] = "concat",
        [OP_GATHER] = "gather", [OP_REDUCE] = "reduce",       [OP_SCAN] = "scan",
        [OP_SORT] = "sort",     [OP_SCATTER] = "scatter",     [OP_HISTOGRAM] = "histogram",
        [OP_MATMUL] = "matmul", [OP_CONV] = "conv",           [OP_ATTENTION] = "attention",
        [OP_READ] = "read",     [OP_CHECK] = "check",         [OP_IF] = "if",
        [OP_LOOP] = "loop",     [OP_RESULT] = "result",       [OP_SUPPRESS] = "suppress",
        [OP_PLUGIN] = "plugin", [OP_COUNTERS] = "counters",
    };
    return names[op];
}
