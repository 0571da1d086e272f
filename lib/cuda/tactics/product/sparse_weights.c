// Finds the 2:4 pattern in a product's weights, and packs them without their zeros.
#include "cuda/tactics/product/sparse_weights.h"

#include "compile/analyses/constants.h"
#include "schedule/schedule.h"

enum { GROUP = 4 };

// The four members of each group along the last axis, each as [groups].
typedef struct Groups {
    Value *bits[GROUP];
    Value *is_zero[GROUP];
} Groups;

// Each of x's last axis of `size`, which is dropped, with the other axes as one.
static Value *member(Graph *g, Value *x, int size, int number) {
    Dim count = dim_divi(value_count(g, x), size);
    x = reshape(g, x, SHAPE(count, dim(g, size)));
    return reshape(g, slice(g, x, 1, dim(g, number), dim(g, 1), dim(g, 1)), SHAPE(count));
}

static Groups groups_of(Graph *g, Value *w) {
    int bytes = dtype_bytes(w->type);
    DType type = bytes == 1 ? TYPE_U8 : TYPE_U16;
    Value *all_but_sign = integer(g, type, (1 << (8 * bytes - dtype_is_float(w->type))) - 1);
    Groups groups;
    for (int i = 0; i < GROUP; i++) {
        groups.bits[i] = bitcast(g, member(g, w, GROUP, i), type);
        groups.is_zero[i] =
            binary(g, SCALAR_EQUAL, binary(g, SCALAR_AND, groups.bits[i], all_but_sign), integer(g, type, 0));
    }
    return groups;
}

static bool has_pattern(Graph *g, Value *w) {
    Groups groups = groups_of(g, w);
    Value *zeros = cast(g, groups.is_zero[0], TYPE_U8);
    for (int i = 1; i < GROUP; i++) zeros = binary(g, SCALAR_ADD, zeros, cast(g, groups.is_zero[i], TYPE_U8));
    return fixed_summary(g, reduce(g, SCALAR_MIN, zeros, 1))->low >= 2;
}

// The first column tells nearly all dense weights, with no need to read the rest.
bool product_is_sparse(const Site *site, const Product *product) {
    Graph *g = site->graph;
    Value *weights = product->weights;
    if (site->target->dense_only || !product_can_flip(product)) return false;
    Value *w = padded_to(g, weights, 2, ROUND_UP(weights->shape.dims[2]->value, GROUP));
    return has_pattern(g, slice(g, w, 0, dim(g, 0), dim(g, 1), dim(g, 1))) && has_pattern(g, w);
}

// The two members of each group that are kept, in rising order. Zeros make up the number.
typedef struct Kept {
    Value *bits[2];
    Value *places; // two bits for each
} Kept;

static Kept kept_of(Graph *g, Value *w) {
    Groups groups = groups_of(g, w);
    Value **zero = groups.is_zero, *numbers[GROUP];
    for (int i = 0; i < GROUP; i++) numbers[i] = integer(g, groups.bits[0]->type, i);
    Value *second = where(g, zero[3], where(g, zero[2], numbers[1], numbers[2]), numbers[3]);
    Value *first = where(g, zero[0], where(g, zero[1], numbers[2], numbers[1]), numbers[0]);
    first = binary(g, SCALAR_MIN, first, binary(g, SCALAR_SUB, second, numbers[1]));
    Kept kept = {.places = binary(g, SCALAR_OR, first, binary(g, SCALAR_SHL, second, numbers[2]))};
    for (int k = 0; k < 2; k++) {
        kept.bits[k] = groups.bits[k];
        for (int i = k + 1; i < k + 3; i++)
            kept.bits[k] =
                where(g, binary(g, SCALAR_EQUAL, k ? second : first, numbers[i]), groups.bits[i], kept.bits[k]);
    }
    return kept;
}

// Joins the places of neighbouring groups, four bits each, to fill elements of their type.
static Value *joined_places(Graph *g, Value *places) {
    int count = 2 * dtype_bytes(places->type);
    Value *joined = member(g, places, count, 0);
    for (int i = 1; i < count; i++)
        joined = binary(g, SCALAR_OR, joined,
                        binary(g, SCALAR_SHL, member(g, places, count, i), integer(g, places->type, 4L * i)));
    return joined;
}

Value *sparse_packed_weights(Graph *g, Value *weights, SparseTile tile) {
    const Dim *dims = weights->shape.dims;
    int bytes = dtype_bytes(weights->type), tile_columns = 64 * tile.members * tile.blocks;
    int64_t columns = ROUND_UP(dims[0]->value, (int64_t)tile_columns * tile.cluster);
    int64_t tap_bytes = ROUND_UP(dims[2]->value * bytes, tile.slice_bytes);
    Kept kept = kept_of(g, padded_to(g, padded_to(g, weights, 2, tap_bytes / bytes), 0, columns));
    Shape upright = SHAPE(kept.places->shape.dims[0], dim(g, 1));
    Value *values = concat(g, (Value *[]){reshape(g, kept.bits[0], upright), reshape(g, kept.bits[1], upright)}, 2, 1);

    // A thread's columns are adjacent: two in each block, which the instruction has in rows 8 apart.
    enum { TILE, MEMBER, WARP, QUAD, BLOCK, ROW_HALF, SLICE, STEP, STEP_HALF, ELEMENT, COPY };
    int64_t sizes[] = {columns / tile_columns,
                       tile.members,
                       4,
                       8,
                       tile.blocks,
                       2,
                       dims[1]->value * tap_bytes / tile.slice_bytes,
                       tile.slice_bytes / SPARSE_STEP_BYTES,
                       2,
                       VECTOR_BYTES / bytes,
                       1};
    values = reshape(g, values, static_shape(g, COPY, sizes));
    values = permute(g, values, (int[]){TILE, SLICE, MEMBER, STEP, BLOCK, WARP, ROW_HALF, STEP_HALF, QUAD, ELEMENT});

    // With 16 bits only two lanes of a quad have places to give, and the others get a copy.
    sizes[ELEMENT] = bytes == 1 ? 4 : 1;
    Value *places = reshape(g, joined_places(g, kept.places), static_shape(g, COUNT_OF(sizes), sizes));
    sizes[COPY] = bytes;
    places = permute(g, broadcast(g, places, static_shape(g, COUNT_OF(sizes), sizes)),
                     (int[]){TILE, SLICE, MEMBER, STEP, BLOCK, WARP, QUAD, COPY, STEP_HALF, ROW_HALF, ELEMENT});

    Dim instructions = dim_divi(value_count(g, values), SPARSE_VALUE_BYTES / bytes);
    Value *parts[] = {reshape(g, values, SHAPE(instructions, dim(g, SPARSE_VALUE_BYTES / bytes))),
                      reshape(g, places, SHAPE(instructions, dim(g, SPARSE_PLACE_BYTES / bytes)))};
    return concat(g, parts, COUNT_OF(parts), 1);
}

int sparse_weight_buffer(Site *site, Value *packed) {
    int buffer = program_weight(site->program, packed);
    site->variant->sparse_weights = arena_copy(site->program->arena, &buffer, sizeof buffer);
    return buffer;
}
