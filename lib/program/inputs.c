// Describes a program's inputs, and finds the tables that they index.
#include "program/inputs.h"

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

// Whether an instruction passes on the elements of a marked buffer as they are, at least for some of their values.
static bool passes_on(const Kernel *kernel, int at, const bool *marked, int depth) {
    const Instruction *instruction = &kernel->body.items[at];
    const int *operands = instruction->operands;
    if (instruction->kind == DO_LOAD) return marked[instruction->buffer];
    if (instruction->kind != DO_SCALAR || depth == MAX_TRACE_DEPTH) return false;
    if (instruction->scalar == SCALAR_CAST) return passes_on(kernel, operands[0], marked, depth + 1);
    return instruction->scalar == SCALAR_WHERE &&
           (passes_on(kernel, operands[1], marked, depth + 1) || passes_on(kernel, operands[2], marked, depth + 1));
}

// Follows the input through the buffers that it is copied to.
static int64_t shortest_table(Arena *arena, const Program *program, int input) {
    bool *marked = NEW_ARRAY(arena, bool, program->buffers.count);
    int64_t shortest = 0;
    marked[input] = true;
    LIST_EACH (kernel, program->kernels) {
        LIST_EACH (instruction, kernel->body) {
            bool is_table = instruction->kind == DO_GATHER && dim_is_constant(instruction->limit);
            if (!(is_table || instruction->kind == DO_STORE) || !passes_on(kernel, instruction->operands[0], marked, 0))
                continue;
            if (!is_table)
                marked[instruction->buffer] = true;
            else if (!shortest || instruction->limit->value < shortest)
                shortest = MAX(instruction->limit->value, 0);
        }
    }
    return shortest;
}

void program_note_index_limits(Arena *arena, Program *program) {
    LIST_EACH (port, program->inputs)
        if (!dtype_is_float(port->type)) port->index_limit = shortest_table(arena, program, port->buffer);
}

InputSpecs program_input_specs(Arena *arena, const Program *program) {
    InputSpecs inputs = {0};
    LIST_EACH (port, program->inputs) {
        InputSpec input = input_spec(port->name, port->type, &port->shape);
        input.by_rows = port->by_rows;
        input.fallback = port->fallback;
        if (!dtype_is_float(port->type))
            input.index_limit = program->code ? port->index_limit : shortest_table(arena, program, port->buffer);
        LIST_PUSH(arena, inputs, input);
    }
    return inputs;
}
