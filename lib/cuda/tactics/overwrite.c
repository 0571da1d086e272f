// Stores results over inputs that are then dead. A stream of residual sums then lives in one buffer, not two in turn,
// and needs half as much of L2 and of memory.
#include "cuda/tactics/overwrite.h"

// Whether every launch that may run the kernel reads the buffer only as the kernel's body does, point by point.
static bool launches_allow(const Program *program, int at, int buffer) {
    const Kernel *kernels = program->kernels.items;
    for (int first = at; first >= 0; first--) {
        LIST_EACH (variant, kernels[first].code->variants) {
            if (first + variant->span <= at) continue;
            int reads = 0;
            for (int i = first; i < first + variant->span; i++)
                reads += kernel_read_count(&kernels[i], buffer) + kernel_stores_to(&kernels[i], buffer);
            if (!variant->loads_before_storing || reads != 1) return false;
        }
    }
    return true;
}

static int store_count(const Kernel *kernel, int buffer) {
    int count = 0;
    LIST_EACH (instruction, kernel->body) count += instruction->kind == DO_STORE && instruction->buffer == buffer;
    return count;
}

// Whether the store is all that is ever written to its buffer.
static bool is_only_store(const Program *program, const UseSpan *lifetimes, int at, const Instruction *store) {
    UseSpan life = lifetimes[store->buffer];
    int count = 0;
    if (life.first != at || life.last >= program->kernels.count) return false;
    for (int i = at; i <= life.last; i++) {
        const Kernel *kernel = &program->kernels.items[i];
        count += store_count(kernel, store->buffer);
        count += op_is_anchor(kernel->op) && !op_takes_epilogue(kernel->op) && kernel->result.buffer == store->buffer;
    }
    return count == 1;
}

static bool may_overwrite(const Program *program, const UseSpan *lifetimes, int at, const Instruction *load,
                          const Instruction *store) {
    return load->kind == DO_LOAD && store->kind == DO_STORE && load->offset == store->offset &&
           dtype_bytes(load->type) == dtype_bytes(store->type) && lifetimes[load->buffer].last == at &&
           program->buffers.items[load->buffer].bytes == program->buffers.items[store->buffer].bytes &&
           is_only_store(program, lifetimes, at, store) && launches_allow(program, at, load->buffer);
}

// Gives at most one of the kernel's results the home of one of its inputs.
static void find_home(Program *program, const UseSpan *lifetimes, int at) {
    const Kernel *kernel = &program->kernels.items[at];
    LIST_EACH (store, kernel->body) {
        LIST_EACH (load, kernel->body) {
            if (!may_overwrite(program, lifetimes, at, load, store)) continue;
            Buffer *input = &program->buffers.items[load->buffer], *result = &program->buffers.items[store->buffer];
            result->is_alias = true;
            result->home = input->is_alias ? input->home : load->buffer;
            return;
        }
    }
}

void overwrite_dead_inputs(Program *program, const UseSpan *lifetimes) {
    for (int at = 0; at < program->kernels.count; at++)
        if (op_is_product(program->kernels.items[at].op)) find_home(program, lifetimes, at);
}
