// The tactic for calibration's histograms: histogram.cu.
#include "cuda/tactics/general/dense.h"

enum { THREADS = 512, BLOCK_SHARE = 16384 };

static void offer(Site *site) {
    if (site->kernel->op == OP_HISTOGRAM) dense_offer(site, NULL, THREADS, "in shared memory");
}

// Sizes are all passed at run time, so a model's hundreds of histograms share one module.
static void emit(Site *site, const void *choice) {
    int threads = *(const int *)choice;
    Dim count = element_count(&site->kernel->operands[0]);
    Dim blocks = dim_min(dim_ceil_divi(count, BLOCK_SHARE), site_int(site, 4L * site->target->multiprocessors));
    for (int phase = 0; phase < 2; phase++) {
        Source *source = dense_source(site, &site->kernel->operands[0], &site->kernel->result);
        source_threads(source, site_int(site, HISTOGRAM_BINS), threads);
        if (phase) source->launch.grid[0] = blocks;
        source_int(source, "phase", site_int(site, phase));
        source_long(source, "count", count);
        source_launch(source, "histogram");
    }
}

const Tactic histogram_tactic = {"histogram", offer, emit};
