// Counts a program's multiply-adds, traffic and memory.
#include "program/cost.h"

#include "program/memory.h"
#include "program/uses.h"

#include <stdlib.h>
#include <string.h>

const int64_t *program_sizes(Arena *arena, const Program *program, const int64_t *symbols) {
    const DimPool *pool = program->dims;
    int64_t *sizes = arena_copy(arena, pool->typical.items, sizeof(int64_t) * pool->nodes.count);
    if (symbols) dim_evaluate_all(pool, pool->nodes.count, symbols, sizes);
    return sizes;
}

static double points(const Shape *shape, unsigned axes, const int64_t *sizes) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1) count *= (double)sizes[shape->dims[axis]->id];
    return count;
}

static const char *precision_of(DType type) {
    const DTypeInfo *info = dtype_info(type);
    if (info->bits == 4) return "int4";
    if (info->bits == 8) return info->is_float ? "fp8" : "int8";
    return type == TYPE_F16    ? "fp16"
           : type == TYPE_BF16 ? "bf16"
           : type == TYPE_F32  ? "fp32"
           : type == TYPE_F64  ? "fp64"
                               : "other";
}

static double multiply_adds(const Kernel *kernel, const int64_t *sizes) {
    const Shape *second = &kernel->operands[1].shape;
    double results = points(&kernel->space, ~0u, sizes);
    if (kernel->op == OP_MATMUL) return results * points(second, 1u << (second->rank - 1), sizes);
    if (kernel->op == OP_ATTENTION)
        return (results + points(&kernel->operands[0].shape, ~0u, sizes)) *
               (double)sizes[attention_length(kernel, ATTENTION_K)->id];
    double count = results * points(second, ~1u, sizes);
    for (int axis = 0; axis < second->rank - 2; axis++) count /= kernel->attributes.conv.spread[axis];
    return count;
}

static double traffic(const Program *program, int buffer, DType type, double elements, const int64_t *sizes) {
    return MIN(elements * dtype_bytes(type), (double)sizes[program->buffers.items[buffer].bytes->id]);
}

static double access_traffic(const Program *program, const Access *access, const int64_t *sizes) {
    if (access->buffer < 0) return 0;
    unsigned varying = 0;
    for (int axis = 0; axis < access->shape.rank; axis++)
        varying |= (unsigned)(sizes[access->strides[axis]->id] != 0) << axis;
    return traffic(program, access->buffer, access->type, points(&access->shape, varying, sizes), sizes);
}

double instruction_bytes(const Program *program, const Kernel *kernel, const Instruction *instruction,
                         const int64_t *sizes) {
    return traffic(program, instruction->buffer, instruction->type, points(&kernel->space, instruction->axes, sizes),
                   sizes);
}

KernelCost kernel_cost(const Program *program, const Kernel *kernel, const int64_t *sizes) {
    KernelCost cost = {0};
    if (op_takes_epilogue(kernel->op))
        cost = (KernelCost){precision_of(kernel->has_int4_weights ? TYPE_I4 : kernel->operands[1].type),
                            multiply_adds(kernel, sizes), 0};
    else if (op_is_anchor(kernel->op))
        cost.bytes = access_traffic(program, &kernel->result, sizes);
    for (int i = 0; i < kernel->operand_count; i++) cost.bytes += access_traffic(program, &kernel->operands[i], sizes);
    LIST_EACH (instruction, kernel->body)
        if (instruction_touches_memory(instruction))
            cost.bytes += instruction_bytes(program, kernel, instruction, sizes);
    return cost;
}

static void add_share(ProgramCost *total, KernelCost cost) {
    int at = 0;
    while (at < total->share_count && strcmp(total->shares[at].precision, cost.precision) != 0) at++;
    total->share_count = MAX(total->share_count, at + 1);
    total->shares[at].precision = cost.precision;
    total->shares[at].fraction += cost.multiply_adds;
    for (; at > 0 && total->shares[at].fraction > total->shares[at - 1].fraction; at--) {
        __typeof__(total->shares[0]) larger = total->shares[at];
        total->shares[at] = total->shares[at - 1];
        total->shares[at - 1] = larger;
    }
}

static void count_memory(ProgramCost *total, const Program *program, const int64_t *sizes) {
    Arena arena = {0};
    int *places = NEW_ARRAY(&arena, int, program->buffers.count);
    LIST_EACH (step, program->steps) {
        if (step->kind != STEP_SEGMENT) continue;
        Lifetimes lifetimes = segment_lifetimes(&arena, program, step, places);
        size_t bytes = plan_scratch(&arena, program, &lifetimes, sizes, NEW_ARRAY(&arena, size_t, lifetimes.count));
        total->activation_bytes = MAX(total->activation_bytes, bytes);
    }
    const bool *used = program_used_buffers(&arena, program);
    for (int i = 0; i < program->buffers.count; i++) {
        const Buffer *buffer = &program->buffers.items[i];
        size_t bytes = MAX(sizes[buffer->bytes->id], 0);
        if (buffer->kind == BUFFER_INPUT || buffer->kind == BUFFER_OUTPUT) total->port_bytes += bytes;
        if (buffer->kind == BUFFER_WEIGHT && used[i]) total->weight_bytes += bytes;
        if (buffer->kind == BUFFER_KEPT && used[i]) total->activation_bytes += bytes;
    }
    arena_free(&arena);
}

ProgramCost program_cost(const Program *program, const int64_t *sizes) {
    ProgramCost total = {0};
    double products = 0, largest_attention = 0;
    LIST_EACH (kernel, program->kernels) {
        KernelCost cost = kernel_cost(program, kernel, sizes);
        total.multiply_adds += cost.multiply_adds;
        if (kernel->op == OP_ATTENTION && cost.multiply_adds > largest_attention) {
            largest_attention = cost.multiply_adds;
            total.attention_precision = cost.precision;
        }
        if (!op_is_product(kernel->op) || cost.multiply_adds <= 0) continue;
        products += cost.multiply_adds;
        add_share(&total, cost);
    }
    for (int i = 0; i < total.share_count; i++) total.shares[i].fraction /= products;
    if (largest_attention > 0) total.attention = 1 - products / total.multiply_adds;
    count_memory(&total, program, sizes);
    return total;
}

static bool has_negative_size(const Shape *shape, const int64_t *values) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (values[shape->dims[axis]->id] < 0) return true;
    return false;
}

bool kernel_has_negative_size(const Kernel *kernel, const int64_t *sizes) {
    bool negative = has_negative_size(&kernel->space, sizes);
    for (int i = 0; i < kernel->operand_count; i++)
        negative |= kernel->operands[i].buffer >= 0 && has_negative_size(&kernel->operands[i].shape, sizes);
    return negative;
}
