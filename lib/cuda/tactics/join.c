// Follows tensors from the kernel that stores them to those that read them.
#include "cuda/tactics/join.h"

bool kernel_gathers(const Kernel *kernel) {
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_GATHER) return true;
    return false;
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

int kernel_reads_from(const Kernel *reader, const Kernel *writer) {
    int count = 0;
    LIST_EACH (store, writer->body)
        if (store->kind == DO_STORE) count += kernel_read_count(reader, store->buffer);
    return count;
}
