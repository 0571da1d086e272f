// Carries errors, messages and element types to and from Triton.
#include "triton/triton.h"

#include "base/arena.h"
#include "base/dtype.h"

bool triton_check(TritonError *error, Error *err) {
    if (!error) return true;
    error_set(err, "%s", TRITONSERVER_ErrorMessage(error));
    TRITONSERVER_ErrorDelete(error);
    return false;
}

TritonError *triton_error(TritonCode code, const Error *err) {
    return TRITONSERVER_ErrorNew(code, error_text(err->message, err->hint).chars);
}

void triton_warn(const Error *err) {
    Error ignored;
    triton_check(TRITONSERVER_LogMessage(TRITON_WARNING, "quench", 0, error_text(err->message, err->hint).chars),
                 &ignored);
}

void triton_warn_of(TritonError *error) {
    Error err;
    if (!triton_check(error, &err)) triton_warn(&err);
}

const TritonType *triton_type(int own) {
    static const TritonType types[] = {
        {TYPE_BOOL, 1, "TYPE_BOOL"},  {TYPE_U8, 2, "TYPE_UINT8"},   {TYPE_U16, 3, "TYPE_UINT16"},
        {TYPE_U32, 4, "TYPE_UINT32"}, {TYPE_U64, 5, "TYPE_UINT64"}, {TYPE_I8, 6, "TYPE_INT8"},
        {TYPE_I16, 7, "TYPE_INT16"},  {TYPE_I32, 8, "TYPE_INT32"},  {TYPE_I64, 9, "TYPE_INT64"},
        {TYPE_F16, 10, "TYPE_FP16"},  {TYPE_F32, 11, "TYPE_FP32"},  {TYPE_F64, 12, "TYPE_FP64"},
        {TYPE_BF16, 14, "TYPE_BF16"},
    };
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].own == own) return &types[i];
    return NULL;
}
