// Finds the runs of kernels that one launch can do.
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
        if ((instruction->kind == DO_LOAD || instruction->kind == DO_GATHER) && instruction->buffer == buffer) return true;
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

int run_span(const Site *site) {
    const Kernel *end = site->program->kernels.items + site->program->kernels.count;
    int span = 1;
    while (site->kernel + span < end && site->kernel[span].joined) span++;
    return span;
}

void join_kernels(Site *site) {
    LIST_EACH (step, site->program->steps) {
        if (step->kind != STEP_SEGMENT) continue;
        Kernel *kernel = site->program->kernels.items + step->first, *end = kernel + step->count;
        while (kernel < end) {
            int span = MAX(chain_span(site, kernel, (int)(end - kernel)), 1);
            for (int i = 1; i < span; i++) kernel[i].joined = true;
            kernel += span;
        }
    }
}
