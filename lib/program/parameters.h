// Where a launch's arguments lie in its one parameter. The runtime fills it in by this, and each kernel is checked
// against it when it compiles.
#pragma once
#include "program/launch.h"

// As in common.cuh.
typedef struct Divisor {
    int64_t value;
    uint32_t multiplier, shift;
} Divisor;

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64 };

// Returns the offset of an argument that follows those that end at *end, and moves *end past it.
static inline size_t parameter_place(ArgumentKind kind, size_t *end) {
    static const struct {
        size_t bytes, alignment;
    } fields[ARGUMENT_KIND_COUNT] = {
        [ARGUMENT_I32] = {sizeof(int32_t), _Alignof(int32_t)},
        [ARGUMENT_I64] = {sizeof(int64_t), _Alignof(int64_t)},
        [ARGUMENT_DIVISOR] = {sizeof(Divisor), _Alignof(Divisor)},
        [ARGUMENT_F32] = {sizeof(float), _Alignof(float)},
        [ARGUMENT_ADDRESS] = {sizeof(uint64_t), _Alignof(uint64_t)},
        [ARGUMENT_TENSOR_MAP] = {TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT},
    };
    size_t offset = ROUND_UP(*end, fields[kind].alignment);
    *end = offset + fields[kind].bytes;
    return offset;
}
