// Tensor maps, held to the driver's rules, and the copies that the tensor memory accelerator makes through them.
#include "driver.h"

#include <stdlib.h>

enum { MAX_AXES = 5, MAP_MARK = 0x7e4507 };

typedef struct TensorMap {
    char *base;
    uint64_t strides[MAX_AXES]; // in bytes
    uint32_t sizes[MAX_AXES], mark;
    uint16_t box[MAX_AXES], pixels; // `pixels` is 0 for a tiled map
    int16_t lower[3], upper[3];
    uint8_t steps[MAX_AXES], rank, span;
} TensorMap;
_Static_assert(sizeof(TensorMap) <= 128, "a tensor map has 128 bytes");

typedef struct TensorCopy {
    Pending pending;
    TensorMap map;
    int start[MAX_AXES], offsets[MAX_AXES];
    uint32_t shared, barrier;
} TensorCopy;

// What tiled and im2col maps have in common.
typedef struct Layout {
    unsigned type, rank;
    void *base;
    const uint64_t *sizes, *strides;
    const uint32_t *steps;
    unsigned interleave, swizzle, fill;
} Layout;

static int encode(TensorMap *map, const Layout *layout, unsigned row_elements) {
    static const unsigned element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    REQUIRE((uintptr_t)map % 64 == 0 && (uintptr_t)layout->base % 16 == 0 && layout->base);
    REQUIRE(layout->rank >= 1 && layout->rank <= MAX_AXES && layout->type < COUNT_OF(element_bytes));
    REQUIRE(!layout->interleave && !layout->fill && layout->swizzle <= 3);
    *map = (TensorMap){.base = layout->base,
                       .strides = {element_bytes[layout->type]},
                       .mark = MAP_MARK,
                       .box = {row_elements},
                       .rank = layout->rank,
                       .span = 16 << layout->swizzle};
    for (unsigned axis = 0; axis < layout->rank; axis++) {
        REQUIRE(layout->sizes[axis] >= 1 && layout->sizes[axis] <= UINT32_MAX);
        REQUIRE(layout->steps[axis] >= 1 && layout->steps[axis] <= 8);
        map->sizes[axis] = layout->sizes[axis];
        map->steps[axis] = layout->steps[axis];
        if (axis) map->strides[axis] = layout->strides[axis - 1];
        REQUIRE(!axis || (map->strides[axis] % 16 == 0 && map->strides[axis] < 1ULL << 40));
    }
    uint64_t row_bytes = row_elements * map->strides[0];
    REQUIRE(row_elements >= 1 && row_elements <= 256 && row_bytes % 16 == 0);
    REQUIRE(!layout->swizzle || row_bytes == map->span); // the driver takes shorter rows, but their layout is not known
    return 0;
}

int cuTensorMapEncodeTiled(TensorMap *map, unsigned type, unsigned rank, void *base, const uint64_t *sizes,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, unsigned interleave,
                           unsigned swizzle, unsigned promotion, unsigned fill) {
    REQUIRE(promotion <= 3 &&
            !encode(map, &(Layout){type, rank, base, sizes, strides, steps, interleave, swizzle, fill}, box[0]));
    for (unsigned axis = 1; axis < rank; axis++) {
        REQUIRE(box[axis] >= 1 && box[axis] <= 256);
        map->box[axis] = CEIL_DIV(box[axis], steps[axis]);
    }
    return 0;
}

int cuTensorMapEncodeIm2col(TensorMap *map, unsigned type, unsigned rank, void *base, const uint64_t *sizes,
                            const uint64_t *strides, const int *lower, const int *upper, unsigned channels,
                            unsigned pixels, const uint32_t *steps, unsigned interleave, unsigned swizzle,
                            unsigned promotion, unsigned fill) {
    REQUIRE(rank >= 3 && pixels >= 1 && pixels <= 1024 && promotion <= 3);
    REQUIRE(!encode(map, &(Layout){type, rank, base, sizes, strides, steps, interleave, swizzle, fill}, channels));
    int limit = 1 << (16 / (rank - 2) - 1);
    for (unsigned i = 0; i < rank - 2; i++) {
        REQUIRE(lower[i] >= -limit && lower[i] < limit && upper[i] >= -limit && upper[i] < limit);
        REQUIRE((int64_t)sizes[i + 1] + upper[i] > lower[i]);
        map->lower[i] = (int16_t)lower[i];
        map->upper[i] = (int16_t)upper[i];
    }
    map->pixels = pixels;
    return 0;
}

static unsigned row_bytes(const TensorMap *map) { return map->box[0] * map->strides[0]; }

static unsigned row_count(const TensorMap *map) {
    unsigned rows = 1;
    for (int axis = 1; axis < map->rank; axis++) rows *= map->box[axis];
    return map->pixels ? map->pixels : rows;
}

// A tiled copy walks its box. An im2col copy walks the pixels between the corners, and on into the next image.
static void next_row(const TensorCopy *copy, int *place) {
    const TensorMap *map = &copy->map;
    for (int axis = 1; axis < map->rank; axis++) {
        place[axis] += map->steps[axis];
        if (axis == map->rank - 1) return;
        int first = map->pixels ? map->lower[axis - 1] : copy->start[axis];
        int end =
            map->pixels ? (int)map->sizes[axis] + map->upper[axis - 1] : first + map->box[axis] * map->steps[axis];
        if (place[axis] < end) return;
        place[axis] = first;
    }
}

static char *row_address(const TensorCopy *copy, const int *place) {
    char *address = copy->map.base;
    for (int axis = 1; axis < copy->map.rank; axis++) {
        unsigned position = place[axis] + copy->offsets[axis];
        if (position >= copy->map.sizes[axis]) return NULL;
        address += position * copy->map.strides[axis];
    }
    return address;
}

static void finish_tensor_copy(Pending *pending) {
    const TensorCopy *copy = (TensorCopy *)pending;
    const TensorMap *map = &copy->map;
    int place[MAX_AXES];
    memcpy(place, copy->start, sizeof place);
    for (unsigned row = 0; row < row_count(map); row++, next_row(copy, place)) {
        char *global = row_address(copy, place);
        for (unsigned byte = 0; byte < row_bytes(map); byte += 16) {
            char *shared = shared_pointer(swizzled(copy->shared + row * row_bytes(map) + byte, map->span), 16, 16);
            int64_t at = copy->start[0] * (int64_t)map->strides[0] + byte;
            int64_t inside = global && at >= 0 ? MIN(16, (int64_t)(map->sizes[0] * map->strides[0]) - at) : 0;
            memset(shared, 0, 16);
            if (inside > 0) memcpy(shared, global + at, inside);
        }
    }
    mbarrier_complete(copy->barrier, (int)(row_count(map) * row_bytes(map)));
}

static TensorCopy *new_tensor_copy(const Call *call, int argument, uint32_t shared, uint32_t barrier) {
    const TensorMap *map = (TensorMap *)get(call, argument, 0); // NOLINT(performance-no-int-to-ptr): a host pointer
    if ((uintptr_t)map % 64 || map->mark != MAP_MARK) fail("%p is no tensor map", (void *)map);
    if (element_count(call, argument) != map->rank + 1 || has(call, "im2col") != (map->pixels > 0))
        fail("the tensor map is of another rank or mode");
    TensorCopy *copy = malloc(sizeof *copy);
    *copy = (TensorCopy){.pending.finish = finish_tensor_copy, .map = *map, .shared = shared, .barrier = barrier};
    for (int axis = 0; axis < map->rank; axis++) copy->start[axis] = (int)get(call, argument, axis + 1);
    if (copy->start[0] * map->strides[0] % 16) fail("the box starts at a global address that is no multiple of 16");
    for (int axis = 1; map->pixels && axis < map->rank - 1; axis++) {
        copy->offsets[axis] = (uint16_t)get(call, 3, axis - 1);
        if (copy->start[axis] < map->lower[axis - 1] ||
            copy->start[axis] >= (int)map->sizes[axis] + map->upper[axis - 1])
            fail("the first pixel is outside the map's corners");
    }
    unsigned bytes = row_count(map) * row_bytes(map);
    char *target = shared_pointer(shared, bytes, 128);
    memset(target, 0xff, bytes);
    return copy;
}

static void copy_tensor(Call *call) {
    uint32_t shared = get(call, 0, 0);
    unsigned ranks = has(call, "multicast") ? get(call, 3 + has(call, "im2col"), 0) : 1U << (shared >> RANK_SHIFT);
    for (unsigned rank = 0; rank < MAX_CLUSTER; rank++) {
        uint32_t barrier = in_block(get(call, 2, 0), rank);
        if (ranks >> rank & 1)
            mbarrier_expect_copy(barrier, &new_tensor_copy(call, 1, in_block(shared, rank), barrier)->pending);
    }
}

const Opcode tensor_opcodes[] = {{"cp.async.bulk.tensor", copy_tensor, 0}, {0}};
