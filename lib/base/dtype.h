// Element types, and dense tensors of them in host memory.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 12 };

// Numbered as in ONNX. Types narrower than a byte take a whole byte an element everywhere but in ONNX files:
// integers hold their value, sign-extended, and F4E2M1 its code.
typedef enum DType {
    TYPE_NONE = 0,
    TYPE_F32 = 1,
    TYPE_U8 = 2,
    TYPE_I8 = 3,
    TYPE_U16 = 4,
    TYPE_I16 = 5,
    TYPE_I32 = 6,
    TYPE_I64 = 7,
    TYPE_BOOL = 9,
    TYPE_F16 = 10,
    TYPE_F64 = 11,
    TYPE_U32 = 12,
    TYPE_U64 = 13,
    TYPE_BF16 = 16,
    TYPE_F8E4M3 = 17,
    TYPE_F8E4M3FNUZ = 18,
    TYPE_F8E5M2 = 19,
    TYPE_F8E5M2FNUZ = 20,
    TYPE_U4 = 21,
    TYPE_I4 = 22,
    TYPE_F4E2M1 = 23,
    TYPE_F8E8M0 = 24,
    TYPE_U2 = 25,
    TYPE_I2 = 26,
    TYPE_COUNT
} DType;

// The types that arithmetic runs in. Every element type widens to one of them without loss.
typedef enum Class { CLASS_F32, CLASS_F64, CLASS_I32, CLASS_I64, CLASS_U64, CLASS_COUNT } Class;

typedef struct DTypeInfo {
    const char *name; // as NumPy spells it; NULL for a number that is no type here
    int bytes, bits;
    bool is_float, is_signed;
    Class class;
    double lowest, highest; // finite
} DTypeInfo;

const DTypeInfo *dtype_info(DType type); // any number may be given

static inline const char *dtype_name(DType type) { return dtype_info(type)->name; }
static inline int dtype_bytes(DType type) { return dtype_info(type)->bytes; }
static inline bool dtype_is_float(DType type) { return dtype_info(type)->is_float; }

// One element: `real` for float types, `integer` for the others (the bits, for U64).
typedef union Number {
    double real;
    int64_t integer;
} Number;

Number number_load(DType type, const void *data, int64_t index);
void number_store(DType type, void *data, int64_t index, Number number); // rounds to nearest even, or wraps
double number_real(DType type, Number number);

// Row-major. Does not own its data.
typedef struct Tensor {
    DType type;
    int rank;
    int64_t dims[MAX_RANK];
    void *data;
} Tensor;

int64_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
