// Folds a constant by scheduling it as a small program and running that on the CPU back end.
#include "fold/fold.h"

#include "graph/build.h"
#include "program/cost.h"
#include "runtime/cpu/cpu.h"
#include "schedule/schedule.h"

#include <omp.h>
#include <string.h>

// Far above any real model's largest tensor.
#define LARGEST_FOLDED (16LL << 30)
#define MOST_FOLDED_STEPS 5e10 // elements visited, and multiply-adds

typedef struct Folding {
    Value *constant;
    void *out;
    Arena arena;
    Team *team;
} Folding;

static size_t checked_bytes(Graph *g, const Value *x, int64_t bytes) {
    if (bytes > LARGEST_FOLDED)
        graph_fail(g, "node \"%s\": a constant of %.1f GB is past the limit of %lld GiB on constant folding",
                   x->origin ? x->origin : "", (double)bytes / 1e9, LARGEST_FOLDED >> 30);
    return (size_t)bytes;
}

static size_t bytes_of(Graph *g, const Value *x) {
    return checked_bytes(g, x, value_count(g, x)->value * dtype_bytes(x->type));
}

static void check_work(Graph *g, const Value *x, const Program *program) {
    double steps = 0;
    LIST_EACH (kernel, program->kernels) {
        double points = 1;
        for (int axis = 0; axis < kernel->space.rank; axis++) points *= (double)dim_typical(kernel->space.dims[axis]);
        steps += points + kernel_cost(program, kernel, g->dims->typical.items).multiply_adds;
    }
    if (steps > MOST_FOLDED_STEPS)
        graph_fail(g, "node \"%s\": a constant that takes %.2g steps is past the limit of %.0g on constant folding",
                   x->origin ? x->origin : "", steps, MOST_FOLDED_STEPS);
}

static void *address_of(Graph *g, Folding *folding, const Buffer *buffer) {
    if (buffer->kind == BUFFER_OUTPUT) return folding->out;
    size_t bytes = checked_bytes(g, folding->constant, buffer->bytes->value);
    if (buffer->kind != BUFFER_WEIGHT) return arena_alloc(&folding->arena, bytes);
    const void *data = buffer->constant->data;
    return (uintptr_t)data % dtype_bytes(buffer->constant->type) ? arena_copy(&folding->arena, data, bytes)
                                                                 : (void *)data;
}

static void run_folding(Graph *g, void *context) {
    Folding *folding = context;
    Arena *arena = &folding->arena;
    size_t bytes = bytes_of(g, folding->constant);
    if (folding->constant->data || !bytes) {
        if (bytes) memcpy(folding->out, folding->constant->data, bytes);
        return;
    }
    const Program *program = schedule_constant(g, folding->constant, arena);
    check_work(g, folding->constant, program);
    void **buffers = NEW_ARRAY(arena, void *, program->buffers.count);
    for (int i = 0; i < program->buffers.count; i++) buffers[i] = address_of(g, folding, &program->buffers.items[i]);
    const int64_t *values = g->dims->typical.items;
    LIST_EACH (kernel, program->kernels) {
        CpuKernel *bound = cpu_bind(arena, kernel, values, folding->team);
        if (cpu_run(folding->team, bound, buffers, arena_alloc(arena, cpu_workspace_bytes(bound)), g->err)) continue;
        if (folding->constant->origin) error_context(g->err, "node \"%s\"", folding->constant->origin);
        graph_raise(g);
    }
}

bool fold_with_team(Team *team, Graph *g, Value *constant, void *out, Error *err) {
    Folding folding = {constant, out, {.out_of_memory = graph_out_of_memory, .owner = g}, team};
    bool done = graph_try(g, run_folding, &folding, err);
    arena_free(&folding.arena);
    return done;
}

bool fold_into(Graph *g, Value *constant, void *out, Error *err) {
    Team team = {.size = omp_get_max_threads()};
    bool done = fold_with_team(&team, g, constant, out, err);
    team_close(&team);
    return done;
}

const void *fold(Graph *g, Value *constant) {
    if (constant->data) return constant->data;
    void *data = arena_alloc(&g->arena, bytes_of(g, constant));
    if (!fold_into(g, constant, data, g->err)) graph_raise(g);
    return constant->data = data;
}
