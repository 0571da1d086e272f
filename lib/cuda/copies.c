// Finds the results that are stored both narrow and as an output.
#include "cuda/copies.h"
#include "cuda/tactics/tactic.h"
#include "program/edit.h"

enum { STORED_FOR_EACH_READ = 4 }; // with fewer elements, reading twice the bytes would undo the gain

// The kernel's store of the same elements to an output, widened; or NULL.
static const Instruction *wide_twin(const Program *program, const Kernel *kernel, const Instruction *narrow) {
    LIST_EACH (store, kernel->body) {
        if (store->kind != DO_STORE || store->type != TYPE_F32 || store->offset != narrow->offset ||
            instruction_scatters(store) || program->buffers.items[store->buffer].kind != BUFFER_OUTPUT)
            continue;
        const Instruction *value = &kernel->body.items[store->operands[0]];
        if (instruction_is(value, SCALAR_CAST) && value->operands[0] == narrow->operands[0]) return store;
    }
    return NULL;
}

// The elements that the kernel loads from the narrow copy, or -1 if it needs that copy itself.
static double elements_loaded(const Program *program, const Kernel *kernel, const Instruction *narrow) {
    int loads = 0;
    bool reads_bits = false;
    LIST_EACH (instruction, kernel->body) {
        loads +=
            instruction->kind == DO_LOAD && instruction->buffer == narrow->buffer && instruction->type == narrow->type;
        reads_bits |= instruction_is(instruction, SCALAR_BITCAST);
    }
    int reads = kernel_read_count(kernel, narrow->buffer);
    if (kernel_stores_to(kernel, narrow->buffer) || (reads && (reads_bits || loads != reads))) return -1;
    return reads * (double)dim_typical(shape_count(program->dims, &kernel->space));
}

static bool is_little_read(const Program *program, int at, const Instruction *narrow, UseSpan life) {
    const Kernel *kernels = program->kernels.items;
    int uses = 0;
    LIST_EACH (instruction, kernels[at].body)
        uses += instruction_touches_memory(instruction) && instruction->buffer == narrow->buffer;
    if (life.first != at || life.last >= program->kernels.count || uses > 1) return false;
    double loaded = 0;
    for (int reader = at + 1; reader <= life.last; reader++) {
        double more = elements_loaded(program, &kernels[reader], narrow);
        if (more < 0) return false;
        loaded += more;
    }
    return STORED_FOR_EACH_READ * loaded <= (double)dim_typical(shape_count(program->dims, &kernels[at].space));
}

static void read_instead(Kernel *reader, int buffer, const Instruction *wide) {
    LIST_EACH (load, reader->body) {
        if (load->kind != DO_LOAD || load->buffer != buffer) continue;
        load->buffer = wide->buffer;
        load->type = wide->type;
    }
}

void drop_narrow_copies(Arena *arena, Program *program) {
    const UseSpan *lifetimes = buffer_lifetimes(arena, program);
    for (int at = 0; at < program->kernels.count; at++) {
        Kernel *kernel = &program->kernels.items[at];
        for (int place = kernel->body.count - 1; place >= 0; place--) {
            const Instruction *narrow = &kernel->body.items[place];
            if (narrow->kind != DO_STORE || (narrow->type != TYPE_F16 && narrow->type != TYPE_BF16) ||
                instruction_scatters(narrow))
                continue;
            const Instruction *wide = wide_twin(program, kernel, narrow);
            UseSpan life = lifetimes[narrow->buffer];
            if (!wide || !is_little_read(program, at, narrow, life)) continue;
            for (int reader = at + 1; reader <= life.last; reader++)
                read_instead(&program->kernels.items[reader], narrow->buffer, wide);
            kernel_remove(kernel, place);
        }
    }
}
