// The host's side of product_ring.cuh: the ring's sizes, its definitions and its tensor maps.
#pragma once
#include "cuda/tactics/product/product.h"

enum { BARRIER_BYTES = 512, MAX_STAGES = 24 };

// Named as in the kernel.
typedef struct Ring {
    int team, teams, blocks, tile_columns;
    int slice_bytes, slices, shared_taps, stages;
    int multicast;
    int flipped_rows;    // of a tile whose weights are wgmma's first operand; else 0
    bool shares_weights; // a flipped cluster does, in place of its input
    bool sparse;         // the weights come without their zeros
    bool resident;
    int width; // of the body's runs
} Ring;

static inline int ring_tile_rows(const Ring *ring) { return ring->flipped_rows ?: ring->team * ring->blocks * 64; }
// A ring of plain 128-byte slices, for a kernel that only needs its tensor maps.
static inline Ring ring_plain(int team, int tile_columns, int width) {
    return (Ring){.team = team,
                  .teams = 1,
                  .blocks = 1,
                  .tile_columns = tile_columns,
                  .slice_bytes = 128,
                  .shared_taps = 1,
                  .multicast = 1,
                  .width = width};
}
// Whether TMA can give a batched product's lanes runs of this width, as it does with constant weights.
bool ring_can_reorder_batches(const Product *product, int width);

static inline int ring_instruction_width(const Ring *ring) { return ring->flipped_rows ?: ring->tile_columns; }
// How many blocks share each load of the operand.
static inline int ring_sharing_a(const Ring *ring) {
    return ring->flipped_rows && !ring->shares_weights ? ring->multicast : 1;
}
static inline int ring_sharing_b(const Ring *ring) { return ring->multicast / ring_sharing_a(ring); }

// Fits the product to TMA, and adds its limits to the product's guard. False when they cannot hold.
bool ring_admits(Site *site, Product *product);
bool ring_can_share_taps(const Product *product);
int ring_slice_bytes(const Site *site, const Product *product); // the size that wastes least
int ring_used_bytes(const Product *product, const Ring *ring);  // of each slice, in whole instructions

Dim ring_rows(const Product *product, const Ring *ring);        // that tiles cover, dropped ones included
int ring_plain_slices(const Product *product);                  // in one sum, for a `ring_plain`
Dim ring_slice_count(const Product *product, const Ring *ring); // in one sum
int ring_loaded_rows(const Product *product, const Ring *ring); // of A in a slice
int ring_weight_bytes(const Ring *ring);                        // of one slice and tap
int ring_stage_bytes(const Product *product, const Ring *ring);
int64_t ring_resident_bytes(const Product *product, const Ring *ring);
int ring_slices_per_stage(const Product *product, const Ring *ring);

// A thread's registers in a block of so many consumer warpgroups and one that produces.
int launch_registers(int consumers); // before any have moved
int producer_registers(int consumers);
int consumer_registers(int consumers);

// Add the tensor map of A as p.a, and that of constant weights as p.NAME. The second returns the packed weights.
void ring_pass_input(Source *source, const Product *product, const Ring *ring);
Value *ring_pass_weights(Source *source, const char *name, const Product *product, const Ring *ring);

// Emits all that product_ring.cuh needs but `Body` and `BarrierMemory`. Its regions of shared memory come first.
// Returns the packed weights, if there are any.
Value *ring_emit(Source *source, const Product *product, const Ring *ring);
