// Finds the dependencies among a segment's kernels from their addresses, and gives each kernel a lane.
#include "runtime/cuda/lanes.h"

#include <string.h>

enum { WINDOW = 96 }; // a task is taken to depend on all that are further back than this
// With more tasks than this for each that is off the first lane, branches cost more than they save.
enum { MOST_FOR_EACH_ASIDE = 32 };

typedef struct MemoryRange {
    const char *start, *end;
    bool written;
} MemoryRange;

typedef struct Footprint {
    LIST(MemoryRange) ranges;
    int done[LANE_COUNT]; // the last task on each lane that has ended when this one has, or -1
} Footprint;

static void collect_ranges(Arena *arena, Footprint *footprint, const Variant *variant, const Program *program,
                           const int64_t *values, void *const *buffers) {
    LIST_EACH (launch, variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            if (!argument_names_buffer(argument)) continue;
            const Buffer *buffer = &program->buffers.items[argument->buffer];
            const char *start = buffers[argument->buffer];
            if (buffer->kind != BUFFER_WEIGHT)
                LIST_PUSH(arena, footprint->ranges,
                          (MemoryRange){start, start + values[buffer->bytes->id], argument->written});
        }
    }
}

static bool conflict(const Footprint *a, const Footprint *b) {
    LIST_EACH (x, a->ranges) {
        LIST_EACH (y, b->ranges)
            if ((x->written || y->written) && x->start < y->end && y->start < x->end) return true;
    }
    return false;
}

// The latest task on each lane that task `at` depends on, and with them all that they imply.
static void find_needs(const Task *tasks, const Footprint *footprints, int at, const int *beyond, int *needs) {
    memcpy(needs, beyond, LANE_COUNT * sizeof *needs);
    for (int earlier = at - 1; earlier >= MAX(at - WINDOW, 0); earlier--) {
        if (earlier <= needs[tasks[earlier].lane] || !conflict(&footprints[at], &footprints[earlier])) continue;
        for (int lane = 0; lane < LANE_COUNT; lane++) needs[lane] = MAX(needs[lane], footprints[earlier].done[lane]);
    }
}

// The lane whose last task is the latest that is needed anyway; else the one that has been idle longest.
static int pick_lane(const int *needs, const int *tails, int lane_limit) {
    int needed = -1, oldest = 0;
    for (int lane = 0; lane < lane_limit; lane++) {
        if (needs[lane] == tails[lane] && (needed < 0 || tails[lane] > tails[needed])) needed = lane;
        if (tails[lane] < tails[oldest]) oldest = lane;
    }
    return needed >= 0 ? needed : oldest;
}

// Waits for the latest needs first, and leaves out those that are then implied.
static void add_waits(Task *tasks, Footprint *footprints, int at, const int *needs) {
    int *done = footprints[at].done;
    for (;;) {
        int latest = -1;
        for (int lane = 0; lane < LANE_COUNT; lane++)
            if (needs[lane] > done[lane]) latest = MAX(latest, needs[lane]);
        if (latest < 0) return;
        tasks[at].after[tasks[latest].lane] = latest;
        for (int lane = 0; lane < LANE_COUNT; lane++) done[lane] = MAX(done[lane], footprints[latest].done[lane]);
    }
}

void lanes_assign(Arena *scratch, Task *tasks, int count, int lane_limit, const Program *program, const int64_t *values,
                  void *const *const buffers[2]) {
    Footprint *footprints = NEW_ARRAY(scratch, Footprint, count);
    int tails[LANE_COUNT], beyond[LANE_COUNT], needs[LANE_COUNT], aside = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++) tails[lane] = beyond[lane] = -1;
    for (int at = 0; at < count; at++) {
        Task *task = &tasks[at];
        if (at > WINDOW) beyond[tasks[at - WINDOW - 1].lane] = at - WINDOW - 1;
        collect_ranges(scratch, &footprints[at], task->variant, program, values, buffers[task->pass % 2]);
        find_needs(tasks, footprints, at, beyond, needs);
        task->lane = pick_lane(needs, tails, lane_limit);
        int tail = tails[task->lane];
        for (int lane = 0; lane < LANE_COUNT; lane++) {
            task->after[lane] = lane == task->lane ? tail : -1;
            footprints[at].done[lane] = tail < 0 ? -1 : footprints[tail].done[lane];
        }
        add_waits(tasks, footprints, at, needs);
        footprints[at].done[task->lane] = tails[task->lane] = at;
        aside += task->lane > 0;
    }
    if (aside && count > MOST_FOR_EACH_ASIDE * aside) lanes_assign(scratch, tasks, count, 1, program, values, buffers);
}
