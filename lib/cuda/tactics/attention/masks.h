// Generates attention's masks as CUDA: the bias of each score, and whether it is kept.
#pragma once
#include "cuda/emit/source.h"

// For the tensor-core kernels: defines GENERATED_BIAS and GENERATED_KEEP, and for a kernel with masks
//
//     struct Masks {
//         static Masks hold(p, MaskPlace);             // loads what is the same in every tile of keys
//         void bias<EDGE>(p, MaskPlace, tile, apply);  // calls apply(i, bias) for each of a thread's scores
//         void keep<EDGE>(p, MaskPlace, tile, apply);  // and apply(i, kept)
//     };
//
// where scores are numbered as in attention.cuh, and EDGE says that the tile may pass the last key.
void masks_emit_tiles(Source *source, int keys, bool holds);
int masks_held_registers(Site *site, int keys); // that `hold` takes when it holds anything

// For the general kernels: the same macros, and `float mask_bias(p, batch, head, query, key)` and `mask_keeps`.
void masks_emit_points(Source *source);

// An estimate of the share of the tiles of this size in which any key is seen, from what the masks do with positions.
double masks_seen_share(const Site *site, int queries, int keys);
const void *masks_trial_map(const Site *site); // the contents of the map's buffer, by the same estimate
