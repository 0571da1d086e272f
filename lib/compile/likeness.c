// Compares two programs by putting each of their parts in words.
#include "compile/likeness.h"

#include "program/inputs.h"

#include <string.h>

static const char *tensor_words(Arena *arena, DType type, const Shape *shape) {
    int64_t sizes[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) sizes[axis] = dim_typical(shape->dims[axis]);
    return arena_printf(arena, "%s %s", dtype_name(type), dims_text(arena, shape->rank, sizes));
}

// Exporters number their names for sizes anew each time, so those are left out.
static const char *input_words(Arena *arena, const Program *program, int at) {
    if (at >= program->inputs.count) return "no more inputs";
    const Port *port = &program->inputs.items[at];
    InputSpec input = input_spec(port->name, port->type, &port->shape);
    for (int axis = 0; axis < input.rank; axis++) input.axes[axis].symbol = NULL;
    return arena_printf(arena, "the input \"%s\" of %s, tuned for %s", port->name, input_text(arena, &input),
                        tensor_words(arena, port->type, &port->shape));
}

static const char *output_words(Arena *arena, const Program *program, int at) {
    if (at >= program->outputs.count) return "no more outputs";
    const Port *port = &program->outputs.items[at];
    return arena_printf(arena, "the output \"%s\" of %s", port->name, tensor_words(arena, port->type, &port->shape));
}

// A GPU's plan keeps only what a body reads and writes. The rest is in its code.
static const char *kernel_words(Arena *arena, const Program *program, int at) {
    if (at >= program->kernels.count) return "no more kernels";
    const Kernel *kernel = &program->kernels.items[at];
    Text text = {.arena = arena};
    text_printf(&text, "%s", op_name(kernel->op));
    for (int i = 0; i < kernel->operand_count; i++) {
        const Access *operand = kernel_operand(kernel, i);
        if (operand)
            text_printf(&text, " %s %s", i ? "and" : "of", tensor_words(arena, operand->type, &operand->shape));
    }
    LIST_EACH (step, kernel->body) {
        if (step->kind == DO_STORE)
            text_printf(&text, ", write %s", tensor_words(arena, step->type, &kernel->space));
        else if (instruction_touches_memory(step))
            text_printf(&text, ", read %s", dtype_name(step->type));
        else if (!program->sm && (step->kind == DO_SCALAR || step->kind == DO_REDUCE))
            text_printf(&text, ", %s", scalar_info(step->scalar)->name);
    }
    return text.chars;
}

typedef const char *Words(Arena *arena, const Program *program, int at);

// Returns the place of the first that differs, or -1.
static int compare(const Program *former, const Program *program, Words *words, int count, Error *err) {
    Arena arena = {0};
    int found = -1;
    for (int at = 0; found < 0 && at <= count; at++) {
        const char *before = words(&arena, former, at), *now = words(&arena, program, at);
        if (!strcmp(before, now)) continue;
        error_set(err, "the model differs from the plan\n  plan:  %s\n  model: %s", before, now);
        found = at;
    }
    arena_free(&arena);
    return found;
}

bool programs_are_alike(const Program *former, const Program *program, Error *err) {
    int kernel = -1;
    if (compare(former, program, input_words, program->inputs.count, err) < 0 &&
        compare(former, program, output_words, program->outputs.count, err) < 0 &&
        (kernel = compare(former, program, kernel_words, program->kernels.count, err)) < 0)
        return true;
    if (kernel >= 0 && kernel < program->kernels.count)
        error_context(err, "node \"%s\"", kernel_origin(&program->kernels.items[kernel]));
    return error_hint(err, "onnx-qdq --recipe with the earlier recipe keeps each layer's precision; for another "
                           "structure, build without --refit");
}
