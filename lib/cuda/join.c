// Follows tensors from the kernel that stores them to those that read them.
#include "cuda/join.h"

bool kernel_stores_to(const Kernel *kernel, int buffer) {
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE && instruction->buffer == buffer) return true;
    return false;
}

static bool kernel_reads(const Kernel *kernel, int buffer) {
    for (int i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].buffer == buffer) return true;
    LIST_EACH (instruction, kernel->body)
        if ((instruction->kind == DO_LOAD || instruction->kind == DO_GATHER) && instruction->buffer == buffer)
            return true;
    return false;
}

bool is_private_to_run(const Program *program, const Kernel *first, int span, int buffer) {
    if (program->buffers.items[buffer].kind != BUFFER_SCRATCH) return false;
    LIST_EACH (kernel, program->kernels)
        if ((kernel < first || kernel >= first + span) && kernel_reads(kernel, buffer)) return false;
    LIST_EACH (step, program->steps)
        if ((step->kind == STEP_READ || step->kind == STEP_COPY) && step->buffer == buffer) return false;
    return true;
}

int find_store(const BodySummary *body, BodyTensor tensor) {
    for (int i = 0; i < body->stores.count && tensor.offset; i++) {
        const BodyTensor *store = &body->stores.items[i];
        if (store->buffer == tensor.buffer && store->type == tensor.type && store->offset == tensor.offset &&
            store->row_stride == tensor.row_stride)
            return i;
    }
    return -1;
}
