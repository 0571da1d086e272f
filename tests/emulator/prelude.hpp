// What NVRTC gives a kernel without being asked, for the host's C++ compiler. Intrinsics are the PTX that they stand
// for.
#pragma once
extern "C" {
#include "module.h"
void *memcpy(void *, const void *, unsigned long);
int printf(const char *, ...);
}

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __builtin_assume(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (emulated_place->thread)
#define blockIdx (emulated_place->block)
#define blockDim (emulated_place->block_size)
#define gridDim (emulated_place->grid_size)

typedef unsigned long size_t;
constexpr int warpSize = 32;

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

#define VECTORS(name, T)                                                                                               \
    struct alignas(2 * sizeof(T)) name##2 {                                                                            \
        T x, y;                                                                                                        \
    };                                                                                                                 \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 {                                                       \
        T x, y, z, w;                                                                                                  \
    };                                                                                                                 \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                                         \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
// clang-format off
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)

namespace intrinsics {
#define UNARY(name)                                                                                                    \
    inline float name##f(float a) { return __builtin_##name##f(a); }                                                   \
    inline float name(float a) { return __builtin_##name##f(a); }                                                      \
    inline double name(double a) { return __builtin_##name(a); }
#define BINARY(name)                                                                                                   \
    inline float name##f(float a, float b) { return __builtin_##name##f(a, b); }                                       \
    inline float name(float a, float b) { return __builtin_##name##f(a, b); }                                          \
    inline double name(double a, double b) { return __builtin_##name(a, b); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
BINARY(fmod) BINARY(pow) BINARY(fmin) BINARY(fmax) BINARY(copysign)

        // clang-format on
        inline float
        fmaf(float a, float b, float c) {
        return __builtin_fmaf(a, b, c);
    }
    inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
    inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
    inline float rsqrtf(float a) { return 1 / sqrtf(a); }
    inline float __expf(float a) { return expf(a); }
    inline float __logf(float a) { return logf(a); }
    inline float __log2f(float a) { return log2f(a); }
    inline float __fdividef(float a, float b) { return a / b; }
    inline float __frcp_rn(float a) { return 1 / a; }
    inline float __fadd_rn(float a, float b) { return a + b; }
    inline float __fmul_rn(float a, float b) { return a * b; }
    inline float __saturatef(float a) { return fminf(fmaxf(a, 0), 1); }
    template <class A, class B> auto min(A a, B b) { return a < b || b != b ? a : b; }
    template <class A, class B> auto max(A a, B b) { return a > b || b != b ? a : b; }
    template <class T> T abs(T a) { return a < 0 ? -a : a; }
    template <class T> bool isnan(T a) { return a != a; }

    inline float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
    inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
    inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
    inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
    inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }
    inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }
    inline float __int2float_rn(int a) { return (float)a; }
    inline int __popc(unsigned a) { return __builtin_popcount(a); }
    inline int __ffs(int a) { return __builtin_ffs(a); }
    inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
    inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
    inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
        return (unsigned __int128)a * b >> 64;
    }
    inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
        return ((unsigned long long)high << 32 | low) >> shift % 32;
    }

#define INTRINSIC(Result, signature, text, ...)                                                                        \
    inline Result signature {                                                                                          \
        Result result;                                                                                                 \
        asm(text : "=r"(result) : __VA_ARGS__);                                                                        \
        return result;                                                                                                 \
    }
#define CONVERSION(Result, name, From, types) INTRINSIC(Result, name(From a), "cvt." types " %0, %1;", "r"(a))
    CONVERSION(int, __float2int_rn, float, "rni.s32.f32")
    CONVERSION(int, __float2int_rz, float, "rzi.s32.f32")
    CONVERSION(unsigned, __float2uint_rn, float, "rni.u32.f32")
    CONVERSION(long long, __float2ll_rz, float, "rzi.s64.f32")
    CONVERSION(int, __double2int_rz, double, "rzi.s32.f64")
    CONVERSION(long long, __double2ll_rz, double, "rzi.s64.f64")
    CONVERSION(unsigned long long, __double2ull_rz, double, "rzi.u64.f64")
    INTRINSIC(size_t, __cvta_generic_to_shared(const void *a), "cvta.to.shared.u64 %0, %1;", "l"(a))
    INTRINSIC(void *, __cvta_shared_to_generic(size_t a), "cvta.shared.u64 %0, %1;", "l"(a))
    INTRINSIC(unsigned, __byte_perm(unsigned a, unsigned b, unsigned c), "prmt.b32 %0, %1, %2, %3;", "r"(a), "r"(b),
              "r"(c & 0x7777))
    template <class Half> unsigned halves_maximum(unsigned a, unsigned b) {
        return ((Half)a > (Half)b ? a : b) % 65536 | ((Half)(a >> 16) > (Half)(b >> 16) ? a : b) >> 16 << 16;
    }
    inline unsigned __vmaxs2(unsigned a, unsigned b) { return halves_maximum<short>(a, b); }
    inline unsigned __vmaxu2(unsigned a, unsigned b) { return halves_maximum<unsigned short>(a, b); }
    INTRINSIC(int, __dp4a(int a, int b, int c), "dp4a.s32.s32 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c))
    INTRINSIC(unsigned, __ballot_sync(unsigned mask, int a), "vote.sync.ballot.b32 %0, %1, %2;", "r"(a), "r"(mask))
    INTRINSIC(int, __all_sync(unsigned mask, int a), "vote.sync.all.pred %0, %1, %2;", "r"(a), "r"(mask))
    INTRINSIC(int, __any_sync(unsigned mask, int a), "vote.sync.any.pred %0, %1, %2;", "r"(a), "r"(mask))
    INTRINSIC(unsigned, __match_any_sync(unsigned mask, unsigned a), "match.any.sync.b32 %0, %1, %2;", "r"(a),
              "r"(mask))
    INTRINSIC(int, __syncthreads_or(int a), "bar.red.or.pred %0, 0, %1;", "r"(a))
    INTRINSIC(int, __syncthreads_and(int a), "bar.red.and.pred %0, 0, %1;", "r"(a))
    INTRINSIC(int, __syncthreads_count(int a), "bar.red.popc.u32 %0, 0, %1;", "r"(a))
    inline void __syncthreads() { asm("bar.sync 0;"); }
    inline void __syncwarp(unsigned mask = ~0U) { asm("bar.warp.sync %0;" ::"r"(mask)); }
    inline void __nanosleep(unsigned time) { asm("nanosleep.u32 %0;" ::"r"(time)); }
    inline void __trap() { asm("trap;"); }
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
    SHUFFLE(__shfl_sync, "idx", 31)
    SHUFFLE(__shfl_xor_sync, "bfly", 31)
    SHUFFLE(__shfl_down_sync, "down", 31)
    SHUFFLE(__shfl_up_sync, "up", 0)

    template <class T> T __ldg(const T *from) { return *from; }
    template <class T> T __ldcg(const T *from) { return *from; }
    template <class T> void __stcg(T * to, T value) { *to = value; }

    // One thread runs at a time, so plain arithmetic is atomic.
    template <class T, class U> T atomicExch(T * target, U value) {
        T old = *target;
        *target = value;
        return old;
    }
    template <class T, class U> T atomicAdd(T * target, U value) { return atomicExch(target, *target + value); }
    template <class T, class U> T atomicOr(T * target, U value) { return atomicExch(target, *target | value); }
    template <class T, class U> T atomicMin(T * target, U value) { return atomicExch(target, min(*target, value)); }
    template <class T, class U> T atomicMax(T * target, U value) { return atomicExch(target, max(*target, value)); }
    template <class T, class U> T atomicInc(T * target, U limit) {
        return atomicExch(target, *target >= limit ? 0 : *target + 1);
    }
    template <class T, class U, class V> T atomicCAS(T * target, U old, V value) {
        return atomicExch(target, *target == old ? value : *target);
    }
} // namespace intrinsics
using namespace intrinsics;

#undef VECTORS
#undef UNARY
#undef BINARY
#undef INTRINSIC
#undef CONVERSION
#undef SHUFFLE
