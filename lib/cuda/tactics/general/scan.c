// The tactic for running sums, products and extremes: scan.cu.
#include "cuda/tactics/general/dense.h"

enum { THREADS = 256, CHUNK = 4 * THREADS };

// The choice is the threads that share a line, or 0 for several blocks.
static void offer(Site *site) {
    if (site->kernel->op != OP_SCAN) return;
    const Access *x = &site->kernel->operands[0];
    int64_t length = site_size(site, x->shape.dims[1]), lines = site_size(site, line_count(x));
    int team = length <= 128 || lines >= 4096 ? 32 : length <= 4096 ? THREADS : 1024;
    if (length <= 8 || (site_size(site, inner_size(x)) >= 32 && lines >= 4096)) team = 1;
    if (length > 16L * CHUNK && lines < site->target->multiprocessors) team = 0;
    dense_offer(site, NULL, team, team ? arena_printf(site->arena, "%d threads a line", team) : "split");
}

static void emit(Site *site, const void *choice) {
    const Access *x = &site->kernel->operands[0];
    bool split = *(const int *)choice == 0;
    int team = split ? THREADS : *(const int *)choice;
    Dim length = x->shape.dims[1];
    Dim share = split ? dim_muli(dim_ceil_divi(length, (int64_t)THREADS * CHUNK), CHUNK) : length;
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

const Tactic scan_tactic = {"scan", offer, emit};
