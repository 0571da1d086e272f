// The order of the compiler's passes.
#include "compile/analyses/dequantized.h"
#include "compile/pass.h"

static void (*const passes[])(Compiler *) = {
    find_idioms,
    nest_concats,
    fold_pads,
    find_quantized_attention,
    find_quantized_products,
    find_attention,
    use_fp16,
    narrow_states,
    restate_convolutions,
    lay_out,
    restate_cut_products,
    route_channels,
    fold_scales,
    join_pixels,
    split_batches,
    square_narrow_values,
    find_rotations,
    align_heads,
    merge_siblings,
    interleave_gates,
    keep_one_token,
    inline_masks,
    share_tables,
    skip_padding,
};

typedef struct CompileJob {
    Compiler compiler;
    Program *program;
} CompileJob;

static void mark_int4_weights(Graph *g, Program *program) {
    LIST_EACH (kernel, program->kernels) {
        const Access *weights = &kernel->operands[1];
        Dequantized form;
        kernel->has_int4_weights = op_is_product(kernel->op) && weights->constant && dtype_bytes(weights->type) == 2 &&
                                   as_dequantized(g, weights->constant, &form) &&
                                   dtype_info(form.steps->type)->bits == 4;
    }
}

static void run_passes(Graph *g, void *context) {
    CompileJob *compilation = context;
    g->block = g->top;
    g->origin = NULL;
    compilation->compiler.peaks = compilation->compiler.options->peaks;
    for (int i = 0; i < COUNT_OF(passes) && !compilation->compiler.options->unfused; i++)
        passes[i](&compilation->compiler);
    if (compilation->compiler.options->listing) *compilation->compiler.options->listing = graph_text(g);
    compilation->program = schedule_graph(g, &compilation->compiler.schedule);
    mark_int4_weights(g, compilation->program);
}

Program *compile(Graph *g, const CompileOptions *options, Error *err) {
    CompileJob compilation = {{g, options, .schedule = {options->sm, options->unfused, .notes.arena = &g->arena}},
                              NULL};
    Block *top = g->top;
    graph_try(g, run_passes, &compilation, err);
    g->top = top;
    return compilation.program;
}
