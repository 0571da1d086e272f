// The inline PTX that the general kernels and the generated bodies use, one small function each.
#pragma once

// Dependent launch: lets the next kernel start its set-up, and waits until the kernels before this one are done.
DEVICE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// The launch's dynamic shared memory.
DEVICE char *shared_memory() {
    extern __shared__ __align__(1024) char dynamic_shared[];
    return dynamic_shared;
}

// The same number, of which the compiler then knows nothing.
DEVICE int opaque(int x) {
    asm volatile("" : "+r"(x));
    return x;
}

// Stores BYTES of these words in global memory, under a predicate. The assembler would turn an `if` into a branch and
// move the words' arithmetic behind it, where nothing overlaps with it.
template <int BYTES> DEVICE void store_words_if(bool live, void *to, const u32 *words) {
#define STORE_IF(instruction, ...)                                                                                     \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st.global." instruction "; }" ::"l"(to), "r"((int)live),    \
                 __VA_ARGS__)
    if constexpr (BYTES == 16)
        STORE_IF("v4.b32 [%0], {%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
    else if constexpr (BYTES == 8)
        STORE_IF("v2.b32 [%0], {%2, %3}", "r"(words[0]), "r"(words[1]));
    else if constexpr (BYTES == 4)
        STORE_IF("b32 [%0], %2", "r"(words[0]));
    else if constexpr (BYTES == 2)
        STORE_IF("b16 [%0], %2", "h"((u16)words[0]));
    else
        STORE_IF("b8 [%0], %2", "h"((u16)words[0]));
#undef STORE_IF
}

DEVICE void prefetch_to_l2(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

DEVICE float approximate_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approximate_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approximate_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float approximate_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// These two give NaN when either operand is NaN.
DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

DEVICE float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

// Clamps to 8 bits and gives `rest << 16 | high << 8 | low`.
DEVICE u32 pack_i8(i32 low, i32 high, u32 rest) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(high), "r"(low));
    return rest;
}

DEVICE u32 pack_u8(i32 low, i32 high, u32 rest) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(high), "r"(low));
    return rest;
}

DEVICE float f16_to_float(u16 bits) {
    float real;
    asm("cvt.f32.f16 %0, %1;" : "=f"(real) : "h"(bits));
    return real;
}

// Each of these rounds two floats to nearest even, and puts `low` in the low half.
DEVICE u32 pack_f16(float low, float high) {
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
    asm("{ .reg .f16 l, h; cvt.rn.f16.f32 h, %1; cvt.rn.f16.f32 l, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair)
        : "f"(high), "f"(low));
#endif
    return pair;
}

DEVICE u32 pack_f16_relu(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return pack_f16(max_or_nan(low, 0), max_or_nan(high, 0));
#endif
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif

#if __CUDA_ARCH__ >= 890
// Clamps to the finite range.
DEVICE u16 pack_e4m3(float low, float high) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 e4m3_to_f16(u16 pair) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
}
#endif
