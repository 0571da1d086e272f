// Binds and runs a kernel of any kind.
#include "runtime/cpu/cpu.h"

#include "runtime/cpu/anchors.h"

struct CpuKernel {
    void (*run)(const void *bound, const Run *run);
    const void *bound;
    size_t workspace_bytes;
    unsigned runs;
    bool has_tiny_weights;
    const char *origin;
    Strided live_rows; // has no type when all rows are needed
};

static void *plain_bind(Binder *binder, const Kernel *kernel) {
    Nest nest = nest_of(binder->arena, kernel, binder->values);
    Body *body = body_for_nest(binder->arena, &nest, binder->threads);
    binder_reserve(binder, 1, body_workspace_bytes(body));
    return body;
}

static void plain_run(const void *body, const Run *run) { body_run(body, run); }

typedef struct KernelFunctions {
    void *(*bind)(Binder *binder, const Kernel *kernel);
    void (*run)(const void *bound, const Run *run);
} KernelFunctions;

static const KernelFunctions depthwise = {depthwise_bind, depthwise_run};
static const KernelFunctions kinds[OP_COUNT] = {
    [OP_POINTWISE] = {plain_bind, plain_run},      [OP_REDUCE] = {plain_bind, plain_run},
    [OP_SCAN] = {dense_bind, dense_run},           [OP_SORT] = {dense_bind, dense_run},
    [OP_SCATTER] = {dense_bind, dense_run},        [OP_HISTOGRAM] = {dense_bind, dense_run},
    [OP_SUPPRESS] = {suppress_bind, suppress_run}, [OP_MATMUL] = {product_bind, product_run},
    [OP_CONV] = {product_bind, product_run},       [OP_ATTENTION] = {attention_bind, attention_run},
};

enum { CACHE_LINE = 64 };

CpuKernel *cpu_bind(Arena *arena, const Kernel *kernel, const int64_t *values, const Team *team) {
    Binder binder = {arena, values, team->size, 0};
    CpuKernel *bound = NEW(arena, CpuKernel);
    const KernelFunctions *kind = conv_is_depthwise(kernel) ? &depthwise : &kinds[kernel->op];
    bound->run = kind->run;
    bound->bound = kind->bind(&binder, kernel);
    bound->workspace_bytes = binder.workspace_bytes + CACHE_LINE;
    bound->origin = kernel->origins.count ? kernel->origins.items[0] : NULL;
    if (kernel->live_rows) bound->live_rows = strided_of(kernel->live_rows, values);
    return bound;
}

size_t cpu_workspace_bytes(const CpuKernel *kernel) { return kernel->workspace_bytes; }

void cpu_note_tiny_weights(CpuKernel *kernel) { kernel->has_tiny_weights = true; }

bool cpu_run(Team *team, CpuKernel *kernel, void *const *buffers, void *workspace, Error *err) {
    Fault fault = {0};
    Run run = {buffers,
               (char *)workspace + (-(uintptr_t)workspace & (CACHE_LINE - 1)),
               &fault,
               team,
               NULL,
               kernel->runs++ % 2,
               kernel->has_tiny_weights};
    if (kernel->live_rows.type) run.live_rows = (const int32_t *)strided_data(&kernel->live_rows, &run);
    kernel->run(kernel->bound, &run);
    if (fault_check(&fault, err)) return true;
    return kernel->origin ? error_context(err, "node \"%s\"", kernel->origin) : false;
}
