// The tactic for scatters: scatter.cu.
#include "cuda/tactics/general/sort.h"

enum { THREADS = 256, FEW_STEPS = 32 };

typedef enum ScatterWay { REPLACING, SERIAL, SORTED } ScatterWay;

// The serial way is only for few steps, and the sorted one is right for any.
static void offer(Site *site) {
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_SCATTER) return;
    if (kernel->attributes.scalar == SCALAR_CAST) return dense_offer(site, NULL, REPLACING, "replacing");
    Dim few = dim_less(kernel->operands[1].shape.dims[1], site_int(site, FEW_STEPS + 1));
    dense_offer(site, few, SERIAL, "serial");
    if (few->low == 0) dense_offer(site, NULL, SORTED, "sorted");
}

// Lines that have the same positions share one order.
static Access distinct_lines(const Site *site) {
    Access positions = site->kernel->operands[1];
    if (dim_is(positions.strides[2], 0)) positions.shape.dims[2] = dim_min(positions.shape.dims[2], site_int(site, 1));
    return positions;
}

// Leaves at the start of the workspace each line's steps in the order of their positions.
static void sort_steps(Site *site) {
    Access positions = distinct_lines(site);
    Access order = {
        .buffer = MEMORY_WORKSPACE, .type = TYPE_I64, .shape = positions.shape, .offset = site_int(site, 0)};
    Dim bytes = dim_muli(dim_ceil_divi(element_count(&positions), 2), 2 * sizeof(int64_t));
    sort_emit(site,
              &(Sort){&positions, &order, source_is_narrow(site->kernel->operands[0].shape.dims[1]), false, bytes});
}

static void emit(Site *site, const void *choice) {
    const Kernel *kernel = site->kernel;
    const Access *x = &kernel->operands[0], *positions = &kernel->operands[1];
    ScatterWay way = *(const int *)choice;
    Dim elements = element_count(x), updates = element_count(positions);
    Dim threads[] = {elements, way == SERIAL ? dim_min(line_count(x), updates) : updates, updates};
    // In a state's own buffer there is nothing to copy, and only several steps can name one element.
    bool in_place = x->buffer == kernel->result.buffer;
    Dim contested = dim_less(site_int(site, 1), positions->shape.dims[1]);
    if (in_place) threads[0] = way == REPLACING ? dim_mul(contested, updates) : site_int(site, 0);
    if (in_place && way == REPLACING) threads[1] = threads[0];
    if (way == REPLACING)
        site->variant->workspace_bytes = dim_muli(in_place ? dim_mul(contested, elements) : elements, sizeof(uint64_t));
    if (way == SORTED) sort_steps(site);
    for (int phase = 0; phase < 2 + (way == REPLACING); phase++) {
        Source *source = dense_source(site, x, &kernel->result);
        source_threads(source, dim_max(elements, updates), THREADS);
        source->launch.grid[0] = dim_ceil_divi(threads[phase], THREADS);
        source_define(source, "REPLACES", way == REPLACING);
        source_define(source, "IN_PLACE", in_place);
        source_define(source, "SORTED", way == SORTED);
        source_define(source, "SHARED_ORDER", dim_is(positions->strides[2], 0));
        scalar_combiner(source, "Combine", kernel->attributes.scalar, x->type);
        dense_reader(source, "position_at", positions);
        dense_operand(source, "updates", &kernel->operands[2]);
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

const Tactic scatter_tactic = {"scatter", offer, emit};
