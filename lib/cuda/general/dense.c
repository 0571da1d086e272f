// The tactics for the primitives with dense operands and no body: scan, sort, scatter and histogram.
#include "cuda/emit/emitter.h"

enum { THREADS = 256, SCAN_SHARE = 4 * THREADS, SORT_CHUNK = 2048, MERGED_RUNS = 4, FEW_STEPS = 32 };
enum { HISTOGRAM_THREADS = 512, HISTOGRAM_SHARE = 16384 };

static Dim element_count(const Site *site, const Access *access) {
    return shape_count(site->program->dims, &access->shape);
}

// Each of these kernels has one candidate at a size.
static void offer_only(Site *site, Dim guard, int choice, const char *name) {
    const Access *x = &site->kernel->operands[0];
    double bytes = 2.0 * (double)site_size(site, element_count(site, x)) * dtype_bytes(x->type);
    site_offer(site, site_memory_time(site, bytes), guard, &choice, sizeof choice, "%s", name);
}

static void add_operand(Source *source, const char *name, const Access *access) {
    source_pointer(source, name, access->type, access->buffer, access->offset);
}

// Starts a source with `Element`, p.x and p.out.
static Source *dense_source(Site *site, const Access *x, const Access *out) {
    Source *source = source_new(site);
    source_type(source, "Element", x->type);
    add_operand(source, "x", x);
    add_operand(source, "out", out);
    return source;
}

// Of a tensor [outer, length, inner], or [outer, length].
static Dim inner_size(const Access *x) { return x->shape.rank > 2 ? x->shape.dims[2] : dim_int(x->offset->pool, 1); }
static Dim line_count(const Access *x) { return dim_mul(x->shape.dims[0], inner_size(x)); }

// The choice is the threads that share a line, or 0 for several blocks.
static void offer_scan(Site *site) {
    if (site->kernel->op != OP_SCAN) return;
    const Access *x = &site->kernel->operands[0];
    int64_t length = site_size(site, x->shape.dims[1]), lines = site_size(site, line_count(x));
    int team = length <= 128 || lines >= 4096 ? 32 : length <= 4096 ? THREADS : 1024;
    if (length <= 8 || (site_size(site, inner_size(x)) >= 32 && lines >= 4096)) team = 1;
    if (length > 16L * SCAN_SHARE && lines < site->target->multiprocessors) team = 0;
    offer_only(site, NULL, team, team ? arena_printf(site->arena, "%d threads a line", team) : "split");
}

static void emit_scan(Site *site, const void *choice) {
    const Access *x = &site->kernel->operands[0];
    bool split = *(const int *)choice == 0;
    int team = split ? THREADS : *(const int *)choice;
    Dim length = x->shape.dims[1];
    Dim share = split ? dim_muli(dim_ceil_divi(length, (int64_t)THREADS * SCAN_SHARE), SCAN_SHARE) : length;
    Dim splits = split ? dim_ceil_div(length, dim_max(share, site_int(site, 1))) : site_int(site, 1);
    if (split) site->variant->workspace_bytes = dim_muli(dim_mul(line_count(x), splits), sizeof(uint64_t));
    for (int phase = 0; phase <= split; phase++) {
        Source *source = dense_source(site, x, &site->kernel->result);
        source_threads(source, dim_muli(line_count(x), team), MAX(team, THREADS));
        source->launch.grid[1] = splits;
        source_define(source, "TEAM", team);
        source_define(source, "SPLIT", split);
        scalar_combiner(source, "Combine", site->kernel->attributes.scalar, x->type);
        source_pointer(source, "totals", TYPE_U64, MEMORY_WORKSPACE, NULL);
        source_int(source, "phase", site_int(site, phase));
        source_size(source, "lines", line_count(x));
        source_size(source, "length", length);
        source_size(source, "share", share);
        source_divisor(source, "inner", inner_size(x));
        source_launch(source, "scan");
    }
}

// See kernels/sort.cu. It takes the workspace from `workspace_start` bytes on.
typedef struct Sort {
    const Access *x, *out;
    bool narrow_keys, descending;
    Dim workspace_start;
} Sort;

static int sort_chunk(const Access *x) { return MAX(power_of_two_above(x->shape.dims[1]->high, SORT_CHUNK), 64); }
static bool is_narrow(const Sort *sort) { return sort->narrow_keys && source_is_narrow(sort->x->shape.dims[1]); }

// The launch of a phase, which is the first or else merges runs of that length. Gives the end of its workspace.
static Dim emit_sort_phase(Site *site, const Sort *sort, int phase, int64_t run) {
    Dim length = sort->x->shape.dims[1], wanted = sort->out->shape.dims[1], lines = line_count(sort->x);
    Dim runs = dim_ceil_divi(length, run), kept = dim_min(wanted, site_int(site, run)), zero = site_int(site, 0);
    Dim needed = dim_less(site_int(site, sort_chunk(sort->x)), length);
    Dim half = dim_mul(needed, dim_muli(element_count(site, sort->x), is_narrow(sort) ? 8 : 16));
    int threads = sort_chunk(sort->x) / 2;
    Source *source = dense_source(site, sort->x, sort->out);
    source_threads(source, dim_muli(dim_mul(lines, dim_addi(length, 2L * threads)), 2), threads);
    source->launch.grid[0] = phase ? dim_mul(dim_ceil_divi(dim_mul(dim_mul(lines, runs), kept), threads),
                                             dim_less(site_int(site, run), length))
                                   : dim_mul(dim_mul(lines, runs), dim_less(zero, wanted));
    source_define(source, "DESCENDING", sort->descending);
    source_define(source, "NARROW", is_narrow(sort));
    source_define(source, "WAYS", MERGED_RUNS);
    source_pointer(source, "from", TYPE_U8, MEMORY_WORKSPACE, dim_add(sort->workspace_start, phase % 2 ? zero : half));
    source_pointer(source, "to", TYPE_U8, MEMORY_WORKSPACE, dim_add(sort->workspace_start, phase % 2 ? half : zero));
    source_int(source, "merges", site_int(site, phase > 0));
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
static void emit_sort_phases(Site *site, const Sort *sort) {
    const int64_t longest = MIN(sort->x->shape.dims[1]->high, INT64_C(1) << 35);
    int64_t run = sort_chunk(sort->x);
    site->variant->workspace_bytes = emit_sort_phase(site, sort, 0, run);
    for (int phase = 1; run < longest; phase++, run *= MERGED_RUNS) emit_sort_phase(site, sort, phase, run);
}

static void offer_sort(Site *site) {
    if (site->kernel->op == OP_SORT)
        offer_only(site, NULL, 0, arena_printf(site->arena, "%d a chunk", sort_chunk(&site->kernel->operands[0])));
}

static void emit_sort(Site *site, const void *choice) {
    (void)choice;
    const Kernel *kernel = site->kernel;
    const Access *x = &kernel->operands[0];
    emit_sort_phases(
        site, &(Sort){x, &kernel->result, dtype_bytes(x->type) <= 4, kernel->attributes.descending, site_int(site, 0)});
}

typedef enum ScatterWay { REPLACING, SERIAL, SORTED } ScatterWay;

// The serial way is only for few steps, and the sorted one is right for any.
static void offer_scatter(Site *site) {
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_SCATTER) return;
    if (kernel->attributes.scalar == SCALAR_CAST) return offer_only(site, NULL, REPLACING, "replacing");
    Dim few = dim_less(kernel->operands[1].shape.dims[1], site_int(site, FEW_STEPS + 1));
    offer_only(site, few, SERIAL, "serial");
    if (few->low == 0) offer_only(site, NULL, SORTED, "sorted");
}

// Leaves at the start of the workspace each line's steps in the order of their positions.
static void sort_steps(Site *site) {
    const Access *positions = &site->kernel->operands[1];
    Access order = {.buffer = MEMORY_WORKSPACE, .type = TYPE_I64, .shape = positions->shape};
    Dim bytes = dim_muli(dim_ceil_divi(element_count(site, positions), 2), 2 * sizeof(int64_t));
    emit_sort_phases(
        site, &(Sort){positions, &order, source_is_narrow(site->kernel->operands[0].shape.dims[1]), false, bytes});
}

// The phases of kernels/scatter.cu.
static void emit_scatter(Site *site, const void *choice) {
    const Kernel *kernel = site->kernel;
    const Access *x = &kernel->operands[0], *positions = &kernel->operands[1];
    ScatterWay way = *(const int *)choice;
    Dim elements = element_count(site, x), updates = element_count(site, positions);
    Dim threads[] = {elements, way == SERIAL ? dim_min(line_count(x), updates) : updates, updates};
    if (way == REPLACING) site->variant->workspace_bytes = dim_muli(elements, sizeof(uint64_t));
    if (way == SORTED) sort_steps(site);
    for (int phase = 0; phase < 2 + (way == REPLACING); phase++) {
        Source *source = dense_source(site, x, &kernel->result);
        source_threads(source, dim_max(elements, updates), THREADS);
        source->launch.grid[0] = dim_ceil_divi(threads[phase], THREADS);
        source_define(source, "REPLACES", way == REPLACING);
        source_define(source, "SORTED", way == SORTED);
        scalar_combiner(source, "Combine", kernel->attributes.scalar, x->type);
        add_operand(source, "positions", positions);
        add_operand(source, "updates", &kernel->operands[2]);
        source_pointer(source, "winners", TYPE_U64, MEMORY_WORKSPACE, NULL);
        source_pointer(source, "order", TYPE_I64, MEMORY_WORKSPACE, NULL);
        source_pointer(source, "fault", TYPE_U32, MEMORY_FAULT, NULL);
        source_int(source, "phase", site_int(site, phase));
        source_long(source, "threads", threads[phase]);
        source_size(source, "length", x->shape.dims[1]);
        source_divisor(source, "steps", positions->shape.dims[1]);
        source_divisor(source, "inner", inner_size(x));
        source_launch(source, "scatter");
    }
}

static void offer_histogram(Site *site) {
    if (site->kernel->op == OP_HISTOGRAM) offer_only(site, NULL, HISTOGRAM_THREADS, "in shared memory");
}

// Sizes are all passed at run time, so a model's hundreds of histograms share one module.
static void emit_histogram(Site *site, const void *choice) {
    int threads = *(const int *)choice;
    Dim count = element_count(site, &site->kernel->operands[0]);
    Dim blocks = dim_min(dim_ceil_divi(count, HISTOGRAM_SHARE), site_int(site, 4L * site->target->multiprocessors));
    for (int phase = 0; phase < 2; phase++) {
        Source *source = dense_source(site, &site->kernel->operands[0], &site->kernel->result);
        source_threads(source, site_int(site, HISTOGRAM_BINS), threads);
        if (phase) source->launch.grid[0] = blocks;
        source_int(source, "phase", site_int(site, phase));
        source_long(source, "count", count);
        source_launch(source, "histogram");
    }
}

const Tactic scan_tactic = {"scan", offer_scan, emit_scan};
const Tactic sort_tactic = {"sort", offer_sort, emit_sort};
const Tactic scatter_tactic = {"scatter", offer_scatter, emit_scatter};
const Tactic histogram_tactic = {"histogram", offer_histogram, emit_histogram};
