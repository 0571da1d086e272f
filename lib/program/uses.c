// Finds the buffers and sizes that kernels and steps use.
#include "program/uses.h"

#include "program/launch.h"

static void launched_buffers(const Kernel *kernel, BufferVisitor *visit, void *context) {
    LIST_EACH (variant, kernel->code->variants) {
        LIST_EACH (launch, variant->launches) {
            LIST_EACH (argument, launch->arguments)
                if (argument_names_buffer(argument)) visit(context, argument->buffer, argument->written);
        }
    }
}

void kernel_buffers(const Kernel *kernel, BufferVisitor *visit, void *context) {
    if (kernel->code) {
        launched_buffers(kernel, visit, context);
        return;
    }
    for (int i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].buffer >= 0) visit(context, kernel->operands[i].buffer, false);
    if (kernel->masks) kernel_buffers(kernel->masks->kernel, visit, context);
    if (kernel->live_rows) visit(context, kernel->live_rows->buffer, false);
    if (op_is_anchor(kernel->op) && !op_takes_epilogue(kernel->op)) visit(context, kernel->result.buffer, true);
    LIST_EACH (instruction, kernel->body)
        if (instruction_touches_memory(instruction)) visit(context, instruction->buffer, instruction->kind == DO_STORE);
}

static void mark_used(void *used, int buffer, bool written) {
    (void)written;
    ((bool *)used)[buffer] = true;
}

bool *program_used_buffers(Arena *arena, const Program *program) {
    bool *used = NEW_ARRAY(arena, bool, program->buffers.count);
    LIST_EACH (kernel, program->kernels) kernel_buffers(kernel, mark_used, used);
    LIST_EACH (step, program->steps)
        if (step->kind == STEP_READ || step->kind == STEP_COPY) used[step->buffer] = true;
    return used;
}

void needs_begin(NeedsFinder *finder, Needs *needs) {
    finder->number++;
    finder->needs = needs;
}

void needs_add(void *context, Dim size) {
    NeedsFinder *finder = context;
    if (!size || finder->found_in[size->id] == finder->number) return;
    finder->found_in[size->id] = finder->number;
    for (int i = 0; i < size->count; i++) needs_add(finder, size->operands[i]);
    needs_add(finder, size->extent);
    LIST_PUSH(finder->arena, finder->needs->nodes, size);
    if (size->kind == DIM_SYMBOL) LIST_PUSH(finder->arena, finder->needs->symbols, (int)size->value);
    finder->needs->end = MAX(finder->needs->end, size->id + 1);
}

void needs_evaluate(const Needs *needs, const int64_t *symbols, int64_t *values) {
    LIST_EACH (item, needs->nodes) {
        Dim node = *item;
        values[node->id] = node->kind == DIM_CONSTANT ? node->value
                           : node->kind == DIM_SYMBOL ? symbols[node->value]
                                                      : dim_apply(node, values);
    }
}
