// Works back through the program, so that a kernel which only feeds skipped ones is skipped with them.
#include "cuda/unread.h"

#include "program/uses.h"

// A launch whose blocks wait for each other may give way to the next variant, whatever its guard says.
static bool may_need(const Variant *variant, int buffer) {
    LIST_EACH (launch, variant->launches) {
        if (launch->resident_blocks) return true;
        LIST_EACH (argument, launch->arguments)
            if (argument_names_buffer(argument) && argument->buffer == buffer) return true;
    }
    return false;
}

// Not 0 at the sizes where the kernel surely leaves the buffer alone.
static Dim ignores(DimPool *dims, const Kernel *kernel, int buffer) {
    Dim so_far = dim_int(dims, 0);
    LIST_EACH (variant, kernel->code->variants) {
        if (may_need(variant, buffer)) return so_far;
        so_far = dim_max(so_far, variant->guard);
    }
    return dim_int(dims, 1);
}

typedef struct Writer {
    const Program *program;
    const UseSpan *lifetimes;
    int kernel;
    Dim is_unread;
} Writer;

static void note_readers(void *context, int buffer, bool written) {
    Writer *writer = context;
    const Program *program = writer->program;
    int last = writer->lifetimes[buffer].last;
    if (!written) return;
    if (program->buffers.items[buffer].kind != BUFFER_SCRATCH || last >= program->kernels.count)
        writer->is_unread = dim_int(program->dims, 0);
    for (int at = writer->kernel + 1; at <= last && !dim_is(writer->is_unread, 0); at++)
        writer->is_unread = dim_min(writer->is_unread, ignores(program->dims, &program->kernels.items[at], buffer));
}

void skip_unread_kernels(Program *program, const UseSpan *lifetimes) {
    for (int at = program->kernels.count - 2; at >= 0; at--) {
        Kernel body = program->kernels.items[at];
        KernelCode *code = body.code;
        if (!code->variants.count || !program->kernels.items[at + 1].code->variants.count) continue;
        Writer writer = {program, lifetimes, at, dim_int(program->dims, 1)};
        body.code = NULL;
        kernel_buffers(&body, note_readers, &writer);
        if (dim_is(writer.is_unread, 0)) continue;
        __typeof__(code->variants) others = code->variants;
        code->variants = (__typeof__(others)){0};
        LIST_PUSH(program->arena, code->variants,
                  (Variant){"unread", writer.is_unread, .span = 1, .workspace_bytes = dim_int(program->dims, 0)});
        LIST_EACH (variant, others) LIST_PUSH(program->arena, code->variants, *variant);
    }
}
