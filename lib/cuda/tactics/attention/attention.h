// What the tactics for attention on tensor cores share: the host's side of attention.cuh.
#pragma once
#include "cuda/emit/body.h"

enum { Q = ATTENTION_Q, K, V };
enum { BATCH, HEAD, ROW, COLUMN }; // the operands' axes

static inline Dim attention_size(const Site *site, int operand, int axis) {
    return site->kernel->operands[operand].shape.dims[axis];
}

typedef struct AttentionTile {
    int groups; // of 64 queries in a block
    int keys;
    int blocks; // on a multiprocessor
    bool one_key_tile;
    int held_registers; // for what the masks load once a task
} AttentionTile;

// For blocks with one producer warp. Each of a multiprocessor's four schedulers has 512 registers a lane for its warps.
static inline int attention_scheduler_warps(const AttentionTile *tile) {
    return CEIL_DIV(tile->blocks * (4 * tile->groups + 1), 4);
}
static inline int attention_launch_registers(const AttentionTile *tile) {
    return 512 / attention_scheduler_warps(tile) / 8 * 8;
}

// When the kernels are right, or NULL if they never are.
Dim attention_tiles_apply(const Site *site);
Dim attention_applies(const Site *site); // the same for a kernel that does not do what roundings.h describes
bool attention_has_map(const Site *site);
int attention_width(const Site *site, int number); // of a tile of it in shared memory, in elements
Dim attention_task_count(const Site *site, const AttentionTile *tile);
double attention_microseconds(const Site *site, const AttentionTile *tile, double efficiency);

// The body's runs are this wide, and its rows are tokens: what varies by head varies by column alone.
int attention_run_width(const Site *site);
Plane attention_plane(const Site *site);

Source *attention_source(Site *site, const AttentionTile *tile); // with all that attention.cuh needs
void attention_pass_scores(Source *source); // the sizes, the scale and the stored masks, for attention_terms.cuh
// Adds p.NAME, and p.NAME_strideN for the operand's first `axes` axes.
void attention_pass_strided(Source *source, const char *name, int number, int axes);
