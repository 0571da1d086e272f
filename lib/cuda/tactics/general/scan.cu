// The inclusive running Combine along the middle axis of x[outer, p.length, p.inner].
// TEAM threads share a line: one thread, a warp, or the block. Each takes EACH adjacent elements at a time.
//
// With SPLIT, several blocks share a line, p.share elements each. Phase 0 leaves their totals in the workspace, and
// phase 1 starts each from those before it.

using Value = Combine::Value;
constexpr int EACH = 4;

// Gives what the earlier members' totals combine to after `carry`, and moves `carry` past the whole team's.
DEVICE Value scan_team(Value total, Value &carry) {
    Value before = carry;
    if constexpr (TEAM == 1) {
        carry = Combine::apply(carry, total);
    } else {
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        UNROLL for (int distance = 1; distance < 32; distance *= 2) {
            const Value earlier = __shfl_up_sync(~0u, total, distance);
            if (lane >= distance) total = Combine::apply(earlier, total);
        }
        const Value previous = __shfl_up_sync(~0u, total, 1), whole_warp = __shfl_sync(~0u, total, 31);
        if constexpr (TEAM == 32) {
            carry = Combine::apply(carry, whole_warp);
        } else {
            __shared__ Value by_warp[THREADS / 32];
            __syncthreads();
            if (lane == 0) by_warp[warp] = whole_warp;
            __syncthreads();
            for (int other = 0; other < TEAM / 32; other++) {
                if (other == warp) before = carry;
                carry = Combine::apply(carry, by_warp[other]);
            }
        }
        if (lane > 0) before = Combine::apply(before, previous);
    }
    return before;
}

extern "C" __global__ void __launch_bounds__(THREADS) scan(const __grid_constant__ Parameters p) {
    const Index line = THREAD_NUMBER / TEAM;
    const i64 inner = p.inner.value, start = (i64)(line / p.inner) * p.length * inner + line % p.inner;
    const i64 begin = SPLIT ? blockIdx.y * (i64)p.share : 0, end = lesser<i64>(begin + p.share, p.length);
    Value *totals = (Value *)p.totals + (i64)line * gridDim.y, carry = Combine::identity();
    const bool stores = !SPLIT || p.phase == 1;
    begin_kernel();
    if (line >= p.lines) return;
    if (SPLIT && stores) scan_team(threadIdx.x < blockIdx.y ? totals[threadIdx.x] : Combine::identity(), carry);
    for (i64 chunk = begin; chunk < end; chunk += TEAM * EACH) {
        const i64 first = chunk + threadIdx.x % TEAM * EACH;
        Value values[EACH], total = Combine::identity();
        LANES(EACH)
        values[i] = first + i < end ? Element::decode(p.x[start + (first + i) * inner]) : Combine::identity();
        LANES(EACH) total = Combine::apply(total, values[i]);
        Value running = scan_team(total, carry);
        LANES(EACH) {
            running = Combine::apply(running, values[i]);
            if (stores && first + i < end) p.out[start + (first + i) * inner] = Element::encode(running);
        }
    }
    if (!stores && threadIdx.x == 0) totals[blockIdx.y] = carry;
}
