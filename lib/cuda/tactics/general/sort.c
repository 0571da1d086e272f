// The tactic for sorts: sort.cu.
#include "cuda/tactics/general/sort.h"

enum { SORT_CHUNK = 2048, MERGED_RUNS = 4, MERGING_THREADS = 512 };

static int sort_chunk(const Access *x) { return MAX(power_of_two_above(x->shape.dims[1]->high, SORT_CHUNK), 64); }
static bool is_narrow(const Sort *sort) { return sort->narrow_keys && source_is_narrow(sort->x->shape.dims[1]); }

// The launch of a phase, which is the first or else merges runs of that length. Gives the end of its workspace.
static Dim emit_phase(Site *site, const Sort *sort, int phase, int64_t run) {
    Dim length = sort->x->shape.dims[1], wanted = sort->out->shape.dims[1], lines = line_count(sort->x);
    Dim runs = dim_ceil_divi(length, run), kept = dim_min(wanted, site_int(site, run)), zero = site_int(site, 0);
    Dim needed = dim_less(site_int(site, sort_chunk(sort->x)), length);
    Dim half = dim_mul(needed, dim_muli(element_count(sort->x), is_narrow(sort) ? 8 : 16));
    int threads = phase ? MERGING_THREADS : sort_chunk(sort->x) / 2;
    Source *source = source_new(site);
    source_type(source, "Element", sort->x->type);
    dense_reader(source, "x_at", sort->x);
    dense_operand(source, "out", sort->out);
    source_threads(source, dim_muli(dim_mul(lines, dim_addi(length, SORT_CHUNK)), 2), threads);
    source->launch.grid[0] = phase ? dim_mul(dim_ceil_divi(dim_mul(dim_mul(lines, runs), kept), threads),
                                             dim_less(site_int(site, run), length))
                                   : dim_mul(dim_mul(lines, runs), dim_less(zero, wanted));
    source_define(source, "DESCENDING", sort->descending);
    source_define(source, "NARROW", is_narrow(sort));
    source_define(source, "CHUNK", sort_chunk(sort->x));
    source_define(source, "MERGES", phase > 0);
    source_define(source, "WAYS", MERGED_RUNS);
    source_pointer(source, "from", TYPE_U8, MEMORY_WORKSPACE, dim_add(sort->workspace_start, phase % 2 ? zero : half));
    source_pointer(source, "to", TYPE_U8, MEMORY_WORKSPACE, dim_add(sort->workspace_start, phase % 2 ? half : zero));
    source_long(source, "run", site_int(site, run));
    source_size(source, "lines", lines);
    source_size(source, "length", length);
    source_size(source, "wanted", wanted);
    source_divisor(source, "inner", inner_size(sort->x));
    source_any_divisor(source, "runs", runs);
    source_any_divisor(source, "kept", kept);
    source_launch(source, "sort");
    return dim_add(sort->workspace_start, dim_muli(half, 2));
}

// No card has the memory for a longer line.
void sort_emit(Site *site, const Sort *sort) {
    const int64_t longest = MIN(sort->x->shape.dims[1]->high, INT64_C(1) << 35);
    int64_t run = sort_chunk(sort->x);
    site->variant->workspace_bytes = emit_phase(site, sort, 0, run);
    for (int phase = 1; run < longest; phase++, run *= MERGED_RUNS) emit_phase(site, sort, phase, run);
}

static void offer(Site *site) {
    if (site->kernel->op == OP_SORT)
        dense_offer(site, NULL, 0, arena_printf(site->arena, "%d a chunk", sort_chunk(&site->kernel->operands[0])));
}

static void emit(Site *site, const void *choice) {
    (void)choice;
    const Kernel *kernel = site->kernel;
    const Access *x = &kernel->operands[0];
    sort_emit(site,
              &(Sort){x, &kernel->result, dtype_bytes(x->type) <= 4, kernel->attributes.descending, site_int(site, 0)});
}

const Tactic sort_tactic = {"sort", offer, emit};
