// What the kernels use of all that NVRTC gives without being asked, for the host's C++ compiler. Intrinsics are the PTX
// that they stand for.
#pragma once
extern "C" {
#include "module.h"
void *memcpy(void *, const void *, unsigned long);
int printf(const char *, ...);
}

#define __CUDACC__ 1
#define offsetof __builtin_offsetof
#define __CUDACC_RTC__ 1
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (emulated_place->thread)
#define blockIdx (emulated_place->block)
#define blockDim (emulated_place->block_size)
#define gridDim (emulated_place->grid_size)

typedef unsigned long size_t;

template <int count> struct EmulatedOperands { EmulatedOperand items[count]; };
template <class T> EmulatedOperand emulated_input(const T &value) { return {(void *)&value, sizeof value}; }

template <auto kernel, class... Rest, class... Done> void emulated_call(void **, void (*)(), Done &...done) {
    kernel(done...);
}
template <auto kernel, class First, class... Rest, class... Done>
void emulated_call(void **parameters, void (*)(First, Rest...), Done &...done) {
    emulated_call<kernel>(parameters + 1, (void (*)(Rest...)) nullptr, done..., *(First *)*parameters);
}
template <auto kernel, class... Parameters> constexpr EmulatedEntry emulated_entry(void (*)(Parameters...)) {
    return {[](void **parameters) { emulated_call<kernel>(parameters, kernel); },
            sizeof...(Parameters),
            {sizeof(Parameters)...}};
}

namespace intrinsics {
#define UNARY(name)                                                                                                    \
    inline float name##f(float a) { return __builtin_##name##f(a); }                                                   \
    inline float name(float a) { return __builtin_##name##f(a); }                                                      \
    inline double name(double a) { return __builtin_##name(a); }
#define BINARY(name)                                                                                                   \
    inline float name##f(float a, float b) { return __builtin_##name##f(a, b); }                                       \
    inline float name(float a, float b) { return __builtin_##name##f(a, b); }                                          \
    inline double name(double a, double b) { return __builtin_##name(a, b); }
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
BINARY(fmod) BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(copysign)

#define INTRINSIC(Result, signature, text, ...) \
    inline Result signature { Result result; asm(text : "=r"(result) : __VA_ARGS__); return result; }
INTRINSIC(int, __float2int_rn(float a), "cvt.rni.s32.f32 %0, %1;", "r"(a));
INTRINSIC(int, __float2int_rz(float a), "cvt.rzi.s32.f32 %0, %1;", "r"(a));
INTRINSIC(size_t, __cvta_generic_to_shared(const void *a), "cvta.to.shared.u64 %0, %1;", "l"(a));
INTRINSIC(void *, __cvta_shared_to_generic(size_t a), "cvta.shared.u64 %0, %1;", "l"(a));
INTRINSIC(unsigned, __byte_perm(unsigned a, unsigned b, unsigned c), "prmt.b32 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c & 0x7777));
INTRINSIC(unsigned, __ballot_sync(unsigned mask, int a), "vote.sync.ballot.b32 %0, %1, %2;", "r"(a), "r"(mask));
INTRINSIC(int, __all_sync(unsigned mask, int a), "vote.sync.all.pred %0, %1, %2;", "r"(a), "r"(mask));
INTRINSIC(int, __syncthreads_or(int a), "bar.red.or.pred %0, 0, %1;", "r"(a));
// clang-format on

inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
template <class T> bool isnan(T a) { return a != a; }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline int __ffs(int a) { return __builtin_ffs(a); }

template <class Half> unsigned halves_maximum(unsigned a, unsigned b) {
    return ((Half)a > (Half)b ? a : b) % 65536 | ((Half)(a >> 16) > (Half)(b >> 16) ? a : b) >> 16 << 16;
}
inline unsigned __vmaxs2(unsigned a, unsigned b) { return halves_maximum<short>(a, b); }
inline unsigned __vmaxu2(unsigned a, unsigned b) { return halves_maximum<unsigned short>(a, b); }

inline void __syncthreads() { asm("bar.sync 0;"); }
inline void __syncwarp(unsigned mask = ~0U) { asm("bar.warp.sync %0;" ::"r"(mask)); }
inline void __threadfence() {}

#define SHUFFLE(name, mode, last)                                                                                      \
    template <class T> T name(unsigned mask, T value, int lane, int width = 32) {                                      \
        unsigned words[(sizeof(T) + 3) / 4];                                                                           \
        memcpy(words, &value, sizeof value);                                                                           \
        for (unsigned &word : words)                                                                                   \
            asm("shfl.sync." mode ".b32 %0, %0, %1, %2, %3;"                                                           \
                : "+r"(word)                                                                                           \
                : "r"(lane), "r"((32 - width) << 8 | last), "r"(mask));                                                \
        memcpy(&value, words, sizeof value);                                                                           \
        return value;                                                                                                  \
    }
SHUFFLE(__shfl_sync, "idx", 31);
SHUFFLE(__shfl_xor_sync, "bfly", 31);
SHUFFLE(__shfl_down_sync, "down", 31);
SHUFFLE(__shfl_up_sync, "up", 0);

// One thread runs at a time, so plain arithmetic is atomic.
template <class T, class U> T exchanged(T *target, U value) {
    T old = *target;
    *target = value;
    return old;
}
template <class T> T atomicAdd(T *target, T value) { return exchanged(target, *target + value); }
template <class T> T atomicMax(T *target, T value) { return exchanged(target, *target > value ? *target : value); }
template <class T> T atomicExch(T *target, T value) { return exchanged(target, value); }
inline unsigned atomicInc(unsigned *target, unsigned limit) {
    return exchanged(target, *target >= limit ? 0 : *target + 1);
}
} // namespace intrinsics
using namespace intrinsics;

#undef UNARY
#undef BINARY
#undef INTRINSIC
#undef SHUFFLE
