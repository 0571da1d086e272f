// Moves an activation's halving into the constants that its input is made with.
#include "cuda/halves.h"
#include "graph/build.h"
#include "program/edit.h"
#include "schedule/schedule.h"

enum { MOST_TERMS = 1 << 16 };

typedef struct Halver {
    Graph *g;
    Program *program;
    Kernel *kernel;
} Halver;

static Instruction *at(const Halver *h, int number) { return &h->kernel->body.items[number]; }

static bool does(const Instruction *instruction, Scalar op) {
    return instruction_is(instruction, op) && dtype_info(instruction->type)->class == CLASS_F32;
}

static bool has_one_reader(const Halver *h, int number) {
    int readers = 0;
    LIST_EACH (instruction, h->kernel->body)
        for (int k = 0; k < instruction_arity(instruction); k++) readers += instruction->operands[k] == number;
    return readers == 1;
}

static int before_casts(const Halver *h, int number) {
    while (does(at(h, number), SCALAR_CAST) && has_one_reader(h, number)) number = at(h, number)->operands[0];
    return number;
}

static bool is_own_constant(const Halver *h, int number) {
    const Instruction *term = at(h, number);
    if (dtype_info(term->type)->class != CLASS_F32 || !has_one_reader(h, number) || term->kind != DO_LOAD) return false;
    const Value *constant = h->program->buffers.items[term->buffer].constant;
    return constant && constant->type == term->type && value_count(h->g, constant)->value <= MOST_TERMS;
}

// Which operand of such a sum or product is a constant, if nothing else reads either; else -1.
static int constant_operand(const Halver *h, int number, Scalar op) {
    for (int k = 0; k < 2 && does(at(h, number), op) && has_one_reader(h, number); k++)
        if (is_own_constant(h, before_casts(h, at(h, number)->operands[k]))) return k;
    return -1;
}

// In FP32, where that is exact.
static void halve_constant(const Halver *h, int reader, int k) {
    Instruction *term = at(h, before_casts(h, at(h, reader)->operands[k]));
    Value *whole = cast(h->g, h->program->buffers.items[term->buffer].constant, TYPE_F32);
    term->buffer = program_weight(h->program, binary(h->g, SCALAR_MUL, whole, real(h->g, TYPE_F32, 0.5)));
    term->type = TYPE_F32;
}

// Gives the activation's new number.
static int halve_input(const Halver *h, int activation) {
    int half = at(h, activation)->operands[0], sum = before_casts(h, half), bias = constant_operand(h, sum, SCALAR_ADD);
    int product = bias < 0 ? sum : before_casts(h, at(h, sum)->operands[1 - bias]);
    int scale = constant_operand(h, product, SCALAR_MUL);
    if (scale < 0) return activation;
    halve_constant(h, product, scale);
    if (bias >= 0) halve_constant(h, sum, bias);
    kernel_insert(h->program->arena, h->kernel, activation,
                  (Instruction){DO_SCALAR, at(h, half)->type, SCALAR_ADD, {half, half}, .axes = at(h, half)->axes});
    at(h, activation + 1)->operands[0] = activation;
    return activation + 1;
}

void halve_activation_inputs(Graph *g, Program *program) {
    LIST_EACH (kernel, program->kernels) {
        Halver h = {g, program, kernel};
        for (int i = 0; kernel->approximate && op_is_product(kernel->op) && i < kernel->body.count; i++)
            if (does(at(&h, i), SCALAR_GELU) || does(at(&h, i), SCALAR_SILU)) i = halve_input(&h, i);
    }
}
