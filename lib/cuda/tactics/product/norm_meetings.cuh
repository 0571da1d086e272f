// The ways in which the warps that hold the PARTS parts of some rows swap their moments.
//
// Each has `swap(part, own, all)`. A lane has ROWS rows, and gets every fourth part of them: those from its place in
// its quad on. `leave()` follows once the norm's results are stored.
#pragma once
#include "hopper.cuh"

struct alignas(8) Moments {
    float sum, squares; // the squares are about the part's own mean
};

template <int ROWS, int PARTS> struct MeetingPlan {
    static constexpr int WORDS = 8 * ROWS * PARTS, EACH = (PARTS + 3) / 4;

    DEVICE int word(int slot, int part) { return (part * ROWS + slot) * 8 + threadIdx.x % 32 / 4; }
    DEVICE int collected(int slot, int i) { return word(slot, lesser(4 * i + (int)(threadIdx.x % 4), PARTS - 1)); }

    DEVICE void collect(const Moments *words, Moments (&all)[ROWS][EACH]) {
        LANES(ROWS * EACH) all[i / EACH][i % EACH] = words[collected(i / EACH, i % EACH)];
    }
};

// Among any blocks that run at the same time, in memory that starts and ends as zeros. The last two bits of a word tell
// its round, so that no fence has to order anything. Rounds use two sets of words in turn, as no warp gets more than
// one round ahead of another. A count of the warps that are done follows the words.
template <int ROWS, int PARTS> struct MeetingInL2 : MeetingPlan<ROWS, PARTS> {
    using Plan = MeetingPlan<ROWS, PARTS>;
    static constexpr int WORDS = Plan::WORDS, EACH = Plan::EACH, ROOM = 2 * WORDS + 4;
    u64 *words;
    int round;
    bool is_last_round;
    u32 done = 0;

    METHOD MeetingInL2(u64 *words, int round, bool is_last) : words(words), round(round), is_last_round(is_last) {}

    METHOD void swap(int part, const Moments (&own)[ROWS], Moments (&all)[ROWS][EACH]) {
        const u32 mark = 1 + round / 2 % 2;
        u64 *set = words + round % 2 * WORDS;
        LANES(ROWS) {
            const u64 squares = float_to_bits(own[i].squares) & ~3u | mark;
            if (threadIdx.x % 4 == 0)
                store_relaxed(set + Plan::word(i, part), squares << 32 | float_to_bits(own[i].sum));
        }
        for (bool complete = false; !complete; complete = __all_sync(~0u, complete)) {
            complete = true;
            LANES(ROWS * EACH) {
                const u64 got = load_relaxed(set + Plan::collected(i / EACH, i % EACH));
                all[i / EACH][i % EACH] = {float_from_bits((u32)got), float_from_bits(got >> 32 & ~3u)};
                complete &= (got >> 32 & 3) == mark;
            }
        }
        if (is_last_round && threadIdx.x % 32 == 0) done = atomicInc((u32 *)(words + 2 * WORDS), PARTS - 1);
    }

    // The last warp to leave clears the words.
    METHOD void leave() const {
        if (!is_last_round || __shfl_sync(~0u, done, 0) < PARTS - 1) return;
        for (int i = threadIdx.x % 32; i < 2 * WORDS; i += 32) store_relaxed(words + i, 0);
    }
};

// Among the blocks of a cluster, once. Each warp writes to all its peers, and one barrier counts a block's bytes.
template <int ROWS, int PARTS, int WARPS, class Memory> struct MeetingInCluster : MeetingPlan<ROWS, PARTS> {
    using Plan = MeetingPlan<ROWS, PARTS>;
    u32 barrier;

    METHOD MeetingInCluster(u32 barrier) : barrier(barrier) {}

    METHOD void swap(int part, const Moments (&own)[ROWS], Moments (&all)[ROWS][Plan::EACH]) const {
        const Moments *words = Memory::template array<Moments, WARPS * Plan::WORDS>() + threadIdx.x / 32 * Plan::WORDS;
        UNROLL for (int first = 0; first < PARTS; first += 4) {
            const u32 peer = first + threadIdx.x % 4;
            if (peer >= PARTS) continue;
            LANES(ROWS) {
                const u32 to = cluster_address(shared_address(words + Plan::word(i, part)), peer);
                cluster_store(to, bit_cast<u64>(own[i]), cluster_address(barrier, peer));
            }
        }
        if (threadIdx.x == 0) barrier_expect(barrier, WARPS * Plan::WORDS * sizeof(Moments));
        barrier_wait(barrier, 0);
        Plan::collect(words, all);
    }

    METHOD void leave() const {}
};

// Among a block's PARTS warpgroups. They must pass another barrier before they meet again.
template <int ROWS, int PARTS, class Memory> struct MeetingInBlock : MeetingPlan<ROWS, PARTS> {
    using Plan = MeetingPlan<ROWS, PARTS>;
    int barrier;

    METHOD MeetingInBlock(int barrier) : barrier(barrier) {}

    METHOD void swap(int part, const Moments (&own)[ROWS], Moments (&all)[ROWS][Plan::EACH]) const {
        Moments *words = Memory::template array<Moments, 4 * Plan::WORDS>() + threadIdx.x / 32 % 4 * Plan::WORDS;
        LANES(ROWS) if (threadIdx.x % 4 == 0) words[Plan::word(i, part)] = own[i];
        named_barrier_sync(barrier, 128 * PARTS);
        Plan::collect(words, all);
    }

    METHOD void leave() const {}
};
