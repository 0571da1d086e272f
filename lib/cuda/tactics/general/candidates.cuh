// A suppression's candidates as keys, and how a block finds the first few among many without sorting them.
//
// A key is a score's order, inverted, above the candidate's position. No two are equal, and the lowest goes first.
#pragma once
#include "base/boxes.h"

constexpr u64 NO_KEY = ~0ULL, FIRST_KEY = (u64)~HIGHEST_SCORE_ORDER << POSITION_BITS;
constexpr u64 POSITION_MASK = (1ULL << POSITION_BITS) - 1;
constexpr u32 ALL_LANES = ~0U;
constexpr int WARPS = THREADS / 32;

// What sample_scores.cu and screen_scores.cu leave of one list, in two tiers. A tier has all the keys below its end,
// unless there are more than it has room for. The short one is usually enough.
enum { SHORT_TIER, LONG_TIER };

struct alignas(16) Screened {
    u64 ends[2];
    u32 counts[2];
    u32 best; // the highest order of a score
};

DEVICE int tier_room(const Parameters &p, int tier) { return tier == SHORT_TIER ? p.short_room : p.long_room; }

DEVICE u64 *tier_keys(const Parameters &p, int list, int tier) {
    return p.keys + (i64)list * ((i64)p.short_room + p.long_room) + (tier == SHORT_TIER ? 0 : p.short_room);
}

// The scores of one list. A place counts them in the order that they are stored in.
struct Scores {
    const Parameters &p;
    const Score::Stored *first;
    int background;

    METHOD Scores(const Parameters &p, int list)
        : p(p), first(p.scores + list / p.groups * (i64)p.image_stride + list % p.groups * (i64)p.group_stride),
          background(BACKGROUND - list % p.groups * (int)p.classes.value) {}

    METHOD int box_at(int place) const { return BOXES_INNER ? place % p.boxes : place / p.classes; }
    METHOD int class_at(int place) const { return BOXES_INNER ? place / p.boxes : place % p.classes; }
    METHOD int position_at(int place) const { return box_at(place) * (int)p.classes.value + class_at(place); }
    METHOD const Score::Stored *address(int box, int label) const {
        return first + (box * (Offset)p.box_stride + label * (Offset)p.class_stride);
    }
    METHOD float score(int box, int label) const { return Score::decode(*address(box, label)); }

    METHOD u64 operator()(int place) const {
        const float value = score(box_at(place), class_at(place));
        if (value != value || (BACKGROUND >= 0 && class_at(place) == background)) return NO_KEY;
        return (u64)~score_order(value) << POSITION_BITS | (u32)position_at(place);
    }
};

// The keys of the scores that are high enough are those below this.
DEVICE u64 end_of_keys(const Parameters &p) {
    return ((u64)~lowest_score_order(p.limits[0], TAKES_LEAST_SCORE) + 1) << POSITION_BITS;
}

DEVICE int running_sum_in_warp(int x) {
    UNROLL for (int step = 1; step < 32; step *= 2) {
        const int before = __shfl_up_sync(ALL_LANES, x, step);
        if (threadIdx.x % 32 >= step) x += before;
    }
    return x;
}

// What the warps before this one hold, and all of them, from a count for each.
struct WarpCounts {
    int before, total;
};

DEVICE WarpCounts sum_over_warps(const int *counts) {
    const int own = threadIdx.x % 32 < WARPS ? counts[threadIdx.x % 32] : 0, running = running_sum_in_warp(own);
    return {__shfl_sync(ALL_LANES, running - own, threadIdx.x / 32), __shfl_sync(ALL_LANES, running, 31)};
}

// Calls `visit` on this thread's share of the keys from `start` to below `end`. Loads are in flight together.
template <class Keys, class Visit>
DEVICE void visit_keys(const Keys &keys, int count, u64 start, u64 end, Visit visit) {
    constexpr int TOGETHER = 4;
    for (u32 at = threadIdx.x; at < count; at += TOGETHER * THREADS) {
        u64 loaded[TOGETHER];
        LANES(TOGETHER) loaded[i] = at + i * THREADS < count ? keys(at + i * THREADS) : NO_KEY;
        LANES(TOGETHER) if (loaded[i] >= start && loaded[i] < end) visit(loaded[i]);
    }
}

// So many keys lie from some start to below `end`.
struct Cut {
    u64 end;
    int count;
};

// Cuts off the first `least` to `most` keys of those from `start` to below `end`, or all of them. Each pass counts the
// keys in THREADS equal parts of a range, and then takes the part in which the count passes `most` as its range.
template <class Keys> DEVICE Cut cut_keys(const Keys &keys, int count, u64 start, u64 end, int least, int most) {
    __shared__ int parts[THREADS], warp_counts[WARPS], crossing_part, before_crossing;
    for (int taken = 0; start < end;) {
        const int shift = 64 - __clzll((end - start - 1) / THREADS);
        parts[threadIdx.x] = 0;
        __syncthreads();
        visit_keys(keys, count, start, end, [&](u64 key) { atomicAdd(&parts[key - start >> shift], 1); });
        __syncthreads();
        const int own = parts[threadIdx.x], running = running_sum_in_warp(own);
        if (threadIdx.x % 32 == 31) warp_counts[threadIdx.x / 32] = running;
        __syncthreads();
        const WarpCounts counts = sum_over_warps(warp_counts);
        if (taken + counts.total <= most) return {end, taken + counts.total};
        const int through = taken + counts.before + running;
        if (through > most && through - own <= most) {
            crossing_part = threadIdx.x;
            before_crossing = through - own;
        }
        __syncthreads();
        taken = before_crossing;
        start += (u64)crossing_part << shift;
        if (taken >= least) return {start, taken};
        end = lesser(end, start + (1ULL << shift));
    }
    return {end, 0};
}
