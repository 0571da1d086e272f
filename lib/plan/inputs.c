// Describes a program's inputs, and finds the tables that they index.
#include "plan/inputs.h"

enum { MAX_TRACE_DEPTH = 6 };

InputSpec input_spec(const char *name, DType type, const Shape *shape) {
    InputSpec input = {.name = name, .type = type, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim size = shape->dims[axis];
        const Symbol *symbol = size->kind == DIM_SYMBOL ? &size->pool->symbols.items[size->value] : NULL;
        input.axes[axis] =
            symbol ? (InputAxis){symbol->low, symbol->typical, symbol->high, symbol->name} : fixed_axis(size->value);
    }
    return input;
}

// Whether an instruction passes on the buffer's elements as they are, at least for some of their values.
static bool passes_on(const Kernel *kernel, int at, int buffer, int depth) {
    const Instruction *instruction = &kernel->body.items[at];
    if (instruction->kind == DO_LOAD) return instruction->buffer == buffer;
    if (instruction->kind != DO_SCALAR || depth == MAX_TRACE_DEPTH) return false;
    if (instruction->scalar == SCALAR_CAST) return passes_on(kernel, instruction->operands[0], buffer, depth + 1);
    return instruction->scalar == SCALAR_WHERE && (passes_on(kernel, instruction->operands[1], buffer, depth + 1) ||
                                                   passes_on(kernel, instruction->operands[2], buffer, depth + 1));
}

static int64_t shortest_table(const Program *program, int buffer) {
    int64_t shortest = 0;
    LIST_EACH (kernel, program->kernels)
        LIST_EACH (instruction, kernel->body)
            if (instruction->kind == DO_GATHER && dim_is_constant(instruction->limit) &&
                (!shortest || instruction->limit->value < shortest) &&
                passes_on(kernel, instruction->operands[0], buffer, 0))
                shortest = MAX(instruction->limit->value, 0);
    return shortest;
}

InputSpecs program_input_specs(Arena *arena, const Program *program) {
    InputSpecs inputs = {0};
    LIST_EACH (port, program->inputs) {
        InputSpec input = input_spec(port->name, port->type, &port->shape);
        if (!dtype_is_float(port->type)) input.index_limit = shortest_table(program, port->buffer);
        LIST_PUSH(arena, inputs, input);
    }
    return inputs;
}
