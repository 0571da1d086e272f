// The general tactic for pointwise kernels: finds the view of the space as a matrix that is cheapest to address.
#include "cuda/body.h"
#include "cuda/emitter.h"

#include <math.h>

enum { THREADS = 256, SECTOR_BYTES = 32 };

typedef struct Choice {
    int first_column_axis, fastest_row;
    int width, rows_each;
    int across; // in a transposition, the runs that a block covers in each of its rows; else 0
} Choice;

static Frame choice_frame(const Site *site, const Choice *choice) {
    return frame_make(site->program->dims, &site->kernel->space, ~0u << choice->first_column_axis, choice->fastest_row);
}

// A tensor that is not dense along the last axis but is along another: gives that axis and the element's size.
static int find_transposed_axis(const Kernel *kernel, int *bytes) {
    int last = kernel->space.rank - 1;
    LIST_EACH (instruction, kernel->body) {
        if (!instruction_touches_memory(instruction)) continue;
        Dim along = dim_stride(instruction->offset, last);
        if (!along || dim_is(along, 0) || dim_is(along, 1)) continue;
        *bytes = dtype_bytes(instruction->type);
        for (int axis = 0; axis < last; axis++) {
            Dim stride = dim_stride(instruction->offset, axis);
            if (stride && dim_is(stride, 1) && kernel->space.dims[axis]->high * 1.0 * *bytes >= SECTOR_BYTES)
                return axis;
        }
    }
    return -1;
}

static bool has_column_work(const Emitter *e) {
    for (int at = 0; at < e->kernel->body.count; at++)
        if (e->values[at].varies == BY_COLUMN) return true;
    return false;
}

// Completes the choice, and gives the machine instructions that it takes for each element.
static double complete(Site *site, Choice *choice) {
    const Kernel *kernel = site->kernel;
    Emitter e = emitter_make(site, NULL, kernel, choice_frame(site, choice), 1, 0);
    double most = (double)e.frame.rows->high * (double)e.frame.columns->high,
           filling = site->target->multiprocessors * THREADS;
    e.width = emitter_best_width(&e, dim_is(e.frame.rows, 1) ? BY_COLUMN : BY_ELEMENT);
    while (e.width > 2 && most / e.width < filling / 2) e.width /= 2;
    double columns = fmax((double)site_size(site, e.frame.columns), 1), runs = ceil(columns / e.width);
    bool plenty = (double)site_size(site, e.frame.rows) * runs >= 16 * filling;
    choice->width = e.width;
    choice->rows_each = plenty && !dim_is(e.frame.rows, 1) && has_column_work(&e) ? 4 : 1;
    double cost = dim_is(e.frame.rows, 1) ? 4 : 10.0 / choice->rows_each;
    for (int at = 0; at < kernel->body.count; at++) {
        const Instruction *instruction = emitter_instruction(&e, at);
        Place place = emitter_place(&e, at);
        double each = instruction_touches_memory(instruction) ? place_cost(&place)
                                                              : instruction_cost(kernel, instruction) * place.width;
        cost += e.values[at].varies & BY_ROW ? each : each / choice->rows_each;
    }
    return cost * runs / columns;
}

static void offer(Site *site) {
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_POINTWISE) return;
    int last = kernel->space.rank - 1, bytes = 0, transposed = find_transposed_axis(kernel, &bytes);
    Choice best = {.first_column_axis = last, .fastest_row = transposed};
    double least = complete(site, &best);
    for (int axis = last - 1; axis >= 0 && transposed < 0; axis--) {
        Choice choice = {.first_column_axis = axis, .fastest_row = -1};
        double cost = complete(site, &choice);
        if (cost <= least) best = choice, least = cost;
    }
    Emitter e = emitter_make(site, NULL, kernel, choice_frame(site, &best), best.width, 0);
    // A warp then covers whole sectors of both the tensors that are dense along rows and those that are along columns.
    if (transposed >= 0)
        best.across = power_of_two_above(dim_ceil_divi(e.frame.columns, best.width)->high, MIN(bytes, 4));
    double elements = (double)site_size(site, shape_count(site->program->dims, &kernel->space));
    double time = fmax(site_memory_time(site, emitter_traffic(site, &e)), elements * least / site->target->scalar_rate);
    site_offer(site, time, NULL, &best, sizeof best, "axis %d, %dx%d%s", best.first_column_axis, best.rows_each,
               best.width, best.across ? ", transposing" : "");
}

static void emit(Site *site, const void *chosen) {
    const Choice *choice = chosen;
    Frame frame = choice_frame(site, choice);
    int across = MAX(choice->across, 1), down = choice->across ? THREADS / across : 1;
    Dim tiles = dim_ceil_divi(frame.columns, (int64_t)choice->width * across);
    Dim groups = dim_muli(dim_ceil_divi(frame.rows, (int64_t)choice->rows_each * down), down);
    Source *source = source_new(site);
    source_threads(source, dim_muli(dim_mul(groups, tiles), across), THREADS);
    source_define(source, "ROWS_EACH", choice->rows_each);
    source_define(source, "ACROSS", across);
    source_define(source, "DOWN", down);
    source_define(source, "ONE_ROW", dim_is(frame.rows, 1));
    source_size(source, "rows", frame.rows);
    source_size(source, "columns", frame.columns);
    source_size(source, "groups", groups);
    source_divisor(source, "tiles", tiles);
    body_emit(source, &(BodyOptions){.width = choice->width, .frame = &frame});
    source_launch(source, "pointwise");
}

const Tactic pointwise_tactic = {"pointwise", offer, emit};
