// What all attention kernels on tensor cores know of scores, of the weights that they become, and of operands' heads.
#pragma once
#include "element.cuh"

constexpr Element ELEMENT = SAME<Operand, F16> ? Element::F16 : Element::BF16;
constexpr u32 WHOLE_WARP = ~0u;
constexpr float LOG2_E = 1.44269504f;
constexpr float UNIT = CAP != 0 ? CAP : SCALE; // a score is this many times what the registers hold, before any bias

DEVICE float minus_infinity() { return float_from_bits(0xff800000); }
DEVICE float fill() { return FILL_IS_FINITE ? FILL : minus_infinity(); }

DEVICE u32 pack_operands(float low, float high) {
    const float pair[] = {low, high};
    return pack<Operand>(pair).words[0];
}

#define HEAD_OF(name, task, head) (p.name + (i64)(task).batch * p.name##_stride0 + (i64)(head)*p.name##_stride1)
