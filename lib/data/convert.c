// Converts elements from one type to another, when nothing but rounding is lost.
#include "data/convert.h"
#include "base/arena.h"
#include "base/minifloat.h"

#include <math.h>
#include <string.h>

enum { CHUNK_ELEMENTS = 512 };

// The types that have vector loops. Each goes by way of doubles, which hold the integers below EXACT_BELOW exactly.
#define REAL_TYPES(X) X(F64, double) X(F32, float)
#define INTEGER_TYPES(X)                                                                                               \
    X(I64, int64_t) X(I32, int32_t) X(I16, int16_t) X(I8, int8_t) X(U16, uint16_t) X(U8, uint8_t) X(BOOL, uint8_t)
#define EXACT_BELOW 0x1p53
#define EACH_ELEMENT(clause) _Pragma(#clause) for (int i = 0; i < count; i++)

static bool convert_to_integer(DType from, Number number, DType to, Number *converted) {
    const DTypeInfo *info = dtype_info(to);
    double real = number_real(from, number);
    if (info->bits == 64 && !dtype_is_float(from)) {
        *converted = number;
        return number.integer >= 0 || info->is_signed == dtype_info(from)->is_signed;
    }
    // The highest value of a 64-bit type rounds up, as a double, to one that is out of range.
    if (!(real >= info->lowest && real < info->highest + 1) || real != floor(real)) return false;
    converted->integer = real < 0 ? (int64_t)real : (int64_t)(uint64_t)real;
    return true;
}

static bool convert_element(DType from, Number number, DType to, void *out, int64_t index) {
    Number converted = {.real = number_real(from, number)};
    if (!dtype_is_float(to) && !convert_to_integer(from, number, to, &converted)) return false;
    number_store(to, out, index, converted);
    if (!dtype_is_float(to) || !isfinite(converted.real) || fabs(converted.real) <= dtype_info(to)->highest)
        return true;
    return dtype_bytes(to) > 1 && isfinite(number_load(to, out, index).real);
}

// Returns false for a type that has no loop.
static bool widen(DType from, const void *in, int count, double *wide) {
    switch (from) {
#define X(NAME, Type)                                                                                                  \
    case TYPE_##NAME: EACH_ELEMENT(omp simd) wide[i] = (double)((const Type *)in)[i]; return true;
        REAL_TYPES(X)
        INTEGER_TYPES(X)
#undef X
    case TYPE_F16:
        EACH_ELEMENT(omp simd) wide[i] = minifloat_decode(((const uint16_t *)in)[i], FORMAT_F16);
        return true;
    default: return false;
    }
}

static bool all_within(const double *wide, int count, double lowest, double highest) {
    double outside = 0;
    EACH_ELEMENT(omp simd reduction(+ : outside)) outside += ((wide[i] >= lowest) & (wide[i] <= highest)) ? 0.0 : 1.0;
    return !outside;
}

// Returns false for a type that has no loop, and when a value needs a closer look.
static bool narrow(const double *wide, int count, DType to, void *out) {
    int rounded = 0;
    switch (to) {
#define X(NAME, Type)                                                                                                  \
    case TYPE_##NAME: EACH_ELEMENT(omp simd)((Type *)out)[i] = (Type)wide[i]; return true;
        REAL_TYPES(X)
#undef X
#define X(NAME, Type)                                                                                                  \
    case TYPE_##NAME:                                                                                                  \
        EACH_ELEMENT(omp simd reduction(| : rounded))                                                                  \
        rounded |= (double)(((Type *)out)[i] = (Type)wide[i]) != wide[i];                                              \
        return !rounded;
        INTEGER_TYPES(X)
#undef X
    case TYPE_F16:
        EACH_ELEMENT(omp simd)((uint16_t *)out)[i] = minifloat_encode((float)wide[i], FORMAT_F16);
        return true;
    default: return false;
    }
}

static bool convert_quickly(DType from, const void *in, DType to, void *out, int count) {
    double widened[CHUNK_ELEMENTS];
    const double *wide = from == TYPE_F64 ? in : widened;
    const DTypeInfo *source = dtype_info(from), *target = dtype_info(to);
    double lowest = MAX(target->lowest, 1 - EXACT_BELOW), highest = MIN(target->highest, EXACT_BELOW - 1);
    bool always_fits = !source->is_float && source->lowest >= lowest && source->highest <= highest;
    return (wide == in || widen(from, in, count, widened)) &&
           (always_fits || all_within(wide, count, lowest, highest)) && narrow(wide, count, to, out);
}

static bool convert_carefully(DType from, const void *in, DType to, void *out, int count, Error *err) {
    for (int i = 0; i < count; i++) {
        Number number = number_load(from, in, i);
        if (!convert_element(from, number, to, out, i))
            return error_set(err, "the %s value %.10g does not fit %s", dtype_name(from), number_real(from, number),
                             dtype_name(to));
    }
    return true;
}

bool elements_convert(DType from, const void *in, DType to, void *out, int64_t count, Error *err) {
    if (from == to && count) memcpy(out, in, count * dtype_bytes(to));
    for (int64_t done = 0; from != to && done < count; done += CHUNK_ELEMENTS) {
        const void *source = (const char *)in + done * dtype_bytes(from);
        void *target = (char *)out + done * dtype_bytes(to);
        int part = (int)MIN(count - done, CHUNK_ELEMENTS);
        if (!convert_quickly(from, source, to, target, part) && !convert_carefully(from, source, to, target, part, err))
            return false;
    }
    return true;
}

bool elements_are_finite(DType type, const void *data, int64_t count) {
    int finite = 1;
    if (type == TYPE_F32) {
#pragma omp simd reduction(& : finite)
        for (int64_t i = 0; i < count; i++) finite &= fabsf(((const float *)data)[i]) < INFINITY;
    } else if (dtype_is_float(type)) {
        for (int64_t i = 0; i < count; i++) finite &= isfinite(number_load(type, data, i).real) != 0;
    }
    return finite;
}
