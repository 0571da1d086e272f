// The tactics for the primitives with dense operands and no body: scan, sort, scatter and histogram.
#include "cuda/emit/emitter.h"

enum { THREADS = 256, SORT_CHUNK = 2048, HISTOGRAM_THREADS = 512, HISTOGRAM_SHARE = 16384 };

static Dim element_count(const Site *site, const Access *access) {
    return shape_count(site->program->dims, &access->shape);
}

static void offer_for(Site *site, Op op, int choice, const char *unit) {
    if (site->kernel->op != op) return;
    const Access *x = &site->kernel->operands[0];
    double bytes = 2.0 * (double)site_size(site, element_count(site, x)) * dtype_bytes(x->type);
    site_offer(site, site_memory_time(site, bytes), NULL, &choice, sizeof choice, "%d %s", choice, unit);
}

static void add_operand(Source *source, const char *name, const Access *access) {
    source_pointer(source, name, access->type, access->buffer, access->offset);
}

// Starts a source with `Element`, p.x and p.out.
static Source *dense_source(Site *site) {
    Source *source = source_new(site);
    source_type(source, "Element", site->kernel->operands[0].type);
    add_operand(source, "x", &site->kernel->operands[0]);
    add_operand(source, "out", &site->kernel->result);
    return source;
}

static void offer_scan(Site *site) {
    if (site->kernel->op != OP_SCAN) return;
    const Dim *dims = site->kernel->operands[0].shape.dims;
    int64_t length = site_size(site, dims[1]), lines = site_size(site, dim_mul(dims[0], dims[2]));
    bool serial = length <= 8 || (site_size(site, dims[2]) >= 32 && lines >= 4096);
    offer_for(site, OP_SCAN,
              serial                           ? 1
              : length <= 128 || lines >= 4096 ? 32
              : length <= 4096                 ? THREADS
                                               : 1024,
              "threads a line");
}

static void emit_scan(Site *site, const void *choice) {
    const Access *x = &site->kernel->operands[0];
    int team = *(const int *)choice;
    Dim lines = dim_mul(x->shape.dims[0], x->shape.dims[2]);
    Source *source = dense_source(site);
    source_threads(source, dim_muli(lines, team), MAX(team, THREADS));
    source_define(source, "TEAM", team);
    scalar_combiner(source, "Combine", site->kernel->attributes.scalar, x->type);
    source_size(source, "lines", lines);
    source_size(source, "length", x->shape.dims[1]);
    source_divisor(source, "inner", x->shape.dims[2]);
    source_launch(source, "scan");
}

static void offer_sort(Site *site) {
    if (site->kernel->op == OP_SORT)
        offer_for(site, OP_SORT, MAX(power_of_two_above(site->kernel->operands[0].shape.dims[1]->high, SORT_CHUNK), 64),
                  "a chunk");
}

static void emit_sort(Site *site, const void *choice) {
    const Kernel *kernel = site->kernel;
    const Dim *dims = kernel->operands[0].shape.dims;
    int chunk = *(const int *)choice;
    Dim chunks = dim_ceil_divi(dims[1], chunk), wanted = kernel->result.shape.dims[1];
    Dim slots = dim_muli(dim_mul(dims[0], chunks), chunk);
    bool merges = chunks->high > 1;
    if (merges) site->variant->workspace_bytes = dim_muli(slots, 2 * sizeof(uint64_t));
    for (int phase = 0; phase <= merges; phase++) {
        Source *source = dense_source(site);
        Dim threads = dim_mul(dim_divi(slots, 2), dim_less(site_int(site, 0), wanted));
        source_threads(source, phase ? dim_mul(threads, dim_less(site_int(site, 1), chunks)) : threads, chunk / 2);
        source_define(source, "DESCENDING", kernel->attributes.descending);
        source_int(source, "phase", site_int(site, phase));
        source_size(source, "length", dims[1]);
        source_size(source, "wanted", wanted);
        source_divisor(source, "chunks", chunks);
        source_pointer(source, "sorted", TYPE_U64, MEMORY_WORKSPACE, NULL);
        source_launch(source, "sort");
    }
}

static void offer_scatter(Site *site) { offer_for(site, OP_SCATTER, THREADS, "threads"); }

// The phases of kernels/scatter.cu.
static void emit_scatter(Site *site, const void *choice) {
    const Kernel *kernel = site->kernel;
    const Dim *dims = kernel->operands[0].shape.dims;
    bool replaces = kernel->attributes.scalar == SCALAR_CAST;
    Dim elements = element_count(site, &kernel->operands[0]), updates = element_count(site, &kernel->operands[1]);
    Dim lines = dim_mul(dims[0], dims[2]), one = site_int(site, 1);
    Dim owners =
        dim_clamp(dim_div(site_int(site, 128L * site->target->multiprocessors), lines), one, dim_max(dims[1], one));
    Dim threads[] = {elements, replaces ? updates : dim_mul(lines, owners), updates};
    if (replaces) site->variant->workspace_bytes = dim_muli(elements, sizeof(uint64_t));
    for (int phase = 0; phase < 2 + replaces; phase++) {
        Source *source = dense_source(site);
        source_threads(source, dim_max(dim_max(threads[0], threads[1]), updates), *(const int *)choice);
        source->launch.grid[0] = dim_ceil_divi(threads[phase], *(const int *)choice);
        source_define(source, "REPLACES", replaces);
        scalar_combiner(source, "Combine", kernel->attributes.scalar, kernel->operands[0].type);
        add_operand(source, "positions", &kernel->operands[1]);
        add_operand(source, "updates", &kernel->operands[2]);
        source_pointer(source, "winners", TYPE_U64, MEMORY_WORKSPACE, NULL);
        source_pointer(source, "fault", TYPE_U32, MEMORY_FAULT, NULL);
        source_int(source, "phase", site_int(site, phase));
        source_size(source, "elements", elements);
        source_size(source, "lines", lines);
        source_size(source, "length", dims[1]);
        source_divisor(source, "steps", kernel->operands[1].shape.dims[1]);
        source_divisor(source, "inner", dims[2]);
        source_divisor(source, "owners", owners);
        source_launch(source, "scatter");
    }
}

static void offer_histogram(Site *site) { offer_for(site, OP_HISTOGRAM, HISTOGRAM_THREADS, "threads"); }

// Sizes are all passed at run time, so a model's hundreds of histograms share one module.
static void emit_histogram(Site *site, const void *choice) {
    int threads = *(const int *)choice;
    Dim count = element_count(site, &site->kernel->operands[0]);
    Dim blocks = dim_min(dim_ceil_divi(count, HISTOGRAM_SHARE), site_int(site, 4L * site->target->multiprocessors));
    for (int phase = 0; phase < 2; phase++) {
        Source *source = dense_source(site);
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
