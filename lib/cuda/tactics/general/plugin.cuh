// What a user's kernel sees of its inputs and outputs.
#pragma once

// Dense and row-major. The data starts at a multiple of 16 bytes.
template <class T> struct Tensor {
    T *data;
    i64 count; // of elements
    int rank;
    i64 shape[MAX_TENSOR_RANK];

    METHOD T &operator[](i64 at) const { return data[at]; }
    METHOD i64 size(int axis) const { return shape[axis < 0 ? axis + rank : axis]; }
};
