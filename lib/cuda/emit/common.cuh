// What every kernel starts with. No kernel includes a system header, which keeps compilation short.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define LANES(count) UNROLL for (int i = 0; i < count; i++)

#include "ptx.cuh"
#include "types.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// A divisor that is known only at run time. The host finds a multiplier and shift that divide any 31-bit number.
struct Divisor {
    i64 value;
    u32 multiplier, shift;
};

DEVICE i32 operator/(i32 x, const Divisor &by) { return (i32)((u64)(u32)x * by.multiplier >> by.shift); }
DEVICE i32 operator%(i32 x, const Divisor &by) { return x - x / by * (i32)by.value; }
DEVICE i64 operator/(i64 x, const Divisor &by) { return x >> 31 == 0 ? (i32)x / by : by.value ? x / by.value : 0; }
DEVICE i64 operator%(i64 x, const Divisor &by) { return x - x / by * by.value; }

// The same interface for a divisor that is known when compiling.
template <i64 VALUE> struct FixedDivisor { static constexpr i64 value = VALUE; };

template <i64 VALUE> DEVICE i64 operator/(i64 x, FixedDivisor<VALUE>) { return VALUE ? (u64)x / (VALUE + !VALUE) : 0; }
template <i64 VALUE> DEVICE i32 operator/(i32 x, FixedDivisor<VALUE>) {
    return VALUE && VALUE >> 31 == 0 ? (u32)x / (u32)(VALUE + !(u32)VALUE) : 0;
}
template <class T, i64 VALUE> DEVICE T operator%(T x, FixedDivisor<VALUE> by) { return x - x / by * (T)VALUE; }

template <class T> DEVICE T floor_divide(T a, T b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> DEVICE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T greater(T a, T b) { return a > b ? a : b; }

// A field of `Parameters` must lie where the runtime puts its argument.
#define CHECK_PARAMETER(name, offset, bytes)                                                                           \
    static_assert(offsetof(Parameters, name) == offset && sizeof(Parameters::name) == bytes,                           \
                  "the runtime puts the parameter " #name " elsewhere");
#ifndef offsetof
#define offsetof(type, name) ((u64)__INTADDR__(&((type *)0)->name))
#endif

// A part of the launch's shared memory, as the tactic declared it with source_shared.
template <int AT, int BYTES> struct SharedRegion {
    static constexpr int SIZE = BYTES;
    static constexpr bool holds(u64 bytes) { return bytes <= BYTES; }

    // Where it starts, for a kernel that keeps so many bytes in it.
    template <int NEEDED, int ALIGNMENT = 16> static constexpr int offset() {
        static_assert(holds(NEEDED), "the kernel needs more shared memory than its tactic gave it");
        static_assert(AT % ALIGNMENT == 0, "a region of shared memory is misaligned");
        return AT;
    }
    template <int NEEDED, int ALIGNMENT = 16> DEVICE u32 address() {
        return shared_address(shared_memory()) + offset<NEEDED, ALIGNMENT>();
    }
    template <class T, int COUNT> DEVICE T *array() {
        return (T *)(shared_memory() + offset<COUNT * sizeof(T), alignof(T)>());
    }
};

// How a kernel with nothing to set up begins.
DEVICE void begin_kernel() {
    start_next_kernel();
    wait_for_inputs();
}

#define THREAD_NUMBER ((Index)blockIdx.x * THREADS + (int)threadIdx.x)

// The entry point of a template that defines `work(p, thread)`, and so can also be a stage of a bundle.
#define THREAD_KERNEL(name) THREAD_KERNEL_AFTER(begin_kernel, name)
// The same for work that calls wait_for_inputs itself.
#define EAGER_THREAD_KERNEL(name) THREAD_KERNEL_AFTER(start_next_kernel, name)
#define THREAD_KERNEL_AFTER(begin, name)                                                                               \
    extern "C" __global__ void __launch_bounds__(THREADS) name(const __grid_constant__ Parameters p) {                 \
        begin();                                                                                                       \
        work(p, THREAD_NUMBER);                                                                                        \
    }

DEVICE void report_fault(u32 *fault) { *(volatile u32 *)fault = 1; }

// Whether 0 <= position < limit.
DEVICE bool within(i32 position, i32 limit) { return (u32)position < (u32)limit; }
template <class A, class B> DEVICE bool within(A position, B limit) { return (u64)(i64)position < (u64)limit; }

// The same for a position that comes from the data, where anything else fails the run.
template <class A, class B> DEVICE bool checked(A position, B limit, u32 *fault) {
    if (!within(position, limit)) report_fault(fault);
    return within(position, limit);
}

#include "math.cuh"
#include "run.cuh"
