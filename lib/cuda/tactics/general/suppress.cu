// Non-maximum suppression, as graph/primitive.h defines it: a block for each list.
//
// It works in rounds, and stops when the result is full. A round cuts off the next candidates, drops those that a kept
// box hides, and sorts the rest. Each thread then holds one of those, and the first 32 still alive are settled at once.
#include "bitonic.cuh"
#include "candidates.cuh"

constexpr int LARGEST_ROUND = 2 * THREADS, CHAINS = 256, TILE = 32;

struct alignas(16) Candidate {
    Box box;
    int label;
    float share; // its part of the area that it and another must share before one can hide the other
    int position;
    int next; // of a kept one: the one before it in its chain, or -1
};

// Kept boxes are chained by their class, so that a candidate meets few of other classes.
struct Kept {
    Candidate *boxes;
    int *chains;
    int count;
};

struct BoxList {
    const Parameters &p;
    int list;
    float most_overlap, share_of_area;

    METHOD BoxList(const Parameters &p, int list) : p(p), list(list), most_overlap(p.limits[p.limit_stride]) {
        constexpr float ROOM_FOR_ROUNDING = 0.999f;
        share_of_area = most_overlap > 0 ? ROOM_FOR_ROUNDING * most_overlap / (1 + most_overlap) : 0;
    }

    METHOD float corner(int position, int k) const {
        return corner_at(p, list / p.groups, list % p.groups, position / p.classes, position % p.classes, k);
    }

    METHOD Candidate candidate(u64 key) const {
        const int at = key & POSITION_MASK;
        const Box box = box_between(corner(at, 0), corner(at, 1), corner(at, 2), corner(at, 3));
        return {box, ACROSS_CLASSES ? 0 : at % p.classes, share_of_area * box_area(box, AREA_MARGIN), at};
    }

    // True wherever `hides` is, and seldom elsewhere. It has no branch and no division.
    DEVICE bool may_hide(const Candidate &a, const Candidate &b) {
        float shared = 1;
        LANES(2)
        shared *= fmaxf(fminf(a.box.high[i], b.box.high[i]) - fmaxf(a.box.low[i], b.box.low[i]), 0) + OVERLAP_MARGIN;
        return a.label == b.label & !(shared < a.share + b.share);
    }

    METHOD bool hides(const Candidate &a, const Candidate &b) const {
        if (!may_hide(a, b)) return false;
        const float overlap = box_overlap(a.box, b.box, AREA_MARGIN, OVERLAP_MARGIN);
        return DROPS_MOST_OVERLAP ? overlap >= most_overlap : overlap > most_overlap;
    }

    METHOD bool is_hidden(const Kept &kept, const Candidate &own) const {
        for (int at = kept.chains[own.label % CHAINS]; at >= 0; at = kept.boxes[at].next)
            if (hides(kept.boxes[at], own)) return true;
        return false;
    }
};

// Which of a tile's first `count` are kept. hiders[i] has a bit for each one before i that overlaps it. Every turn of
// the loop settles at least one more.
DEVICE u32 settle_tile(const u32 *hiders, int count) {
    const int lane = threadIdx.x % 32;
    const u32 own = lane < count ? hiders[lane] : 0;
    for (u32 guess = 0;;) {
        const u32 better = __ballot_sync(ALL_LANES, lane < count && !(own & guess));
        if (better == guess) return guess;
        guess = better;
    }
}

// Keeps or drops each thread's candidate, in the order of the threads.
DEVICE void settle_candidates(const BoxList &boxes, Kept &kept, const Candidate &own, bool alive) {
    __shared__ Candidate tile[TILE];
    __shared__ u32 hiders[TILE];
    __shared__ int alive_counts[WARPS];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const u32 lanes_before = (1U << lane) - 1;
    while (true) {
        const u32 alive_lanes = __ballot_sync(ALL_LANES, alive);
        if (lane == 0) alive_counts[warp] = __popc(alive_lanes);
        __syncthreads();
        const WarpCounts counts = sum_over_warps(alive_counts);
        const int rank = counts.before + __popc(alive_lanes & lanes_before), count = lesser(counts.total, TILE);
        if (alive && rank < TILE) tile[rank] = own;
        alive &= rank >= TILE;
        __syncthreads();
        if (count == 0) return;
        for (int row = warp; row < count; row += WARPS) {
            const u32 found = __ballot_sync(ALL_LANES, lane < row && boxes.hides(tile[lane], tile[row]));
            if (lane == 0) hiders[row] = found;
        }
        __syncthreads();
        const u32 winners = settle_tile(hiders, count);
        const int slot = kept.count + __popc(winners & lanes_before);
        if (warp == 0 && winners >> lane & 1 && slot < boxes.p.slots) {
            Candidate winner = tile[lane];
            winner.next = atomicExch(&kept.chains[winner.label % CHAINS], slot);
            kept.boxes[slot] = winner;
        }
        kept.count = lesser<int>(kept.count + __popc(winners), boxes.p.slots);
        if (kept.count == boxes.p.slots) return __syncthreads();
        if (!alive) continue;
        u32 suspects = 0;
        LANES(TILE) suspects |= boxes.may_hide(tile[i], own) << i;
        for (suspects &= winners; suspects && alive; suspects &= suspects - 1)
            alive = !boxes.hides(tile[__ffs(suspects) - 1], own);
    }
}

// Takes the next round's keys, from `start` on, and leaves them in `round` in any order.
template <class Keys>
DEVICE Cut take_round(const Keys &keys, int count, u64 start, u64 end, int least, int most, u64 *round) {
    __shared__ int filled;
    if (threadIdx.x == 0) filled = 0;
    const Cut cut = cut_keys(keys, count, start, end, least, most);
    if (cut.count) visit_keys(keys, count, start, cut.end, [&](u64 key) { round[atomicAdd(&filled, 1)] = key; });
    __syncthreads();
    return cut;
}

// Leaves the keys of those that no kept box hides, and gives their number.
DEVICE int drop_hidden(const BoxList &boxes, const Kept &kept, u64 *round, int count) {
    __shared__ int filled;
    constexpr int EACH = LARGEST_ROUND / THREADS;
    u64 keys[EACH];
    Candidate own[EACH];
    LANES(EACH) keys[i] = i * THREADS + threadIdx.x < count ? round[i * THREADS + threadIdx.x] : NO_KEY;
    LANES(EACH) if (keys[i] != NO_KEY) own[i] = boxes.candidate(keys[i]);
    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
    LANES(EACH) if (keys[i] != NO_KEY && !boxes.is_hidden(kept, own[i])) round[atomicAdd(&filled, 1)] = keys[i];
    __syncthreads();
    return filled;
}

DEVICE void settle_round(const BoxList &boxes, Kept &kept, u64 *round, int count) {
    if (kept.count) count = drop_hidden(boxes, kept, round, count);
    int size = 1;
    while (size < count) size *= 2;
    for (int at = count + threadIdx.x; at < size; at += THREADS) round[at] = NO_KEY;
    __syncthreads();
    bitonic_sort<LARGEST_ROUND>(round, size);
    __syncthreads();
    for (int first = 0; first < count && kept.count < boxes.p.slots; first += THREADS) {
        const bool given = first + threadIdx.x < count;
        const Candidate own = given ? boxes.candidate(round[first + threadIdx.x]) : Candidate{};
        settle_candidates(boxes, kept, own, given && !(first && boxes.is_hidden(kept, own)));
    }
}

DEVICE void write_slots(const BoxList &boxes, const Scores &scores, const Kept &kept) {
    const Parameters &p = boxes.p;
    for (i64 at = threadIdx.x; at < (i64)p.slots * SLOT_WORDS; at += THREADS) {
        const int word = at % SLOT_WORDS,
                  position = at / SLOT_WORDS < kept.count ? kept.boxes[at / SLOT_WORDS].position : -1;
        const float real = position < 0 || word == SLOT_POSITION ? 0
                           : word == SLOT_SCORE ? scores.score(position / p.classes, position % p.classes)
                                                : boxes.corner(position, word - SLOT_CORNERS);
        p.out[(i64)boxes.list * p.slots * SLOT_WORDS + at] = word == SLOT_POSITION ? position : bit_cast<i32>(real);
    }
}

struct Tier {
    const u64 *keys;
    int count;
    u64 end;

    METHOD u64 operator()(int at) const { return keys[at]; }
};

// The shortest tier that has the keys from `start` on. Where there is none, the scores themselves must be read.
DEVICE Tier tier_from(const Parameters &p, const Screened &screened, u64 start) {
    LANES(2) {
        if (start < screened.ends[i] && screened.counts[i] <= tier_room(p, i))
            return {tier_keys(p, blockIdx.x, i), (int)screened.counts[i], screened.ends[i]};
    }
    return {};
}

extern "C" __global__ void __launch_bounds__(THREADS) suppress(const __grid_constant__ Parameters p) {
    __shared__ u64 round[LARGEST_ROUND];
    __shared__ Candidate kept_in_block[SHARED_SLOTS ? SHARED_SLOTS : 1];
    __shared__ int chains[CHAINS];
    static_assert(sizeof(Candidate) == KEPT_BYTES && sizeof(Screened) == SCREENED_BYTES);
    for (int at = threadIdx.x; at < CHAINS; at += THREADS) chains[at] = -1;
    __syncthreads();
    begin_kernel();
    const int list = blockIdx.x;
    const Scores scores(p, list);
    const BoxList boxes(p, list);
    Kept kept = {SHARED_SLOTS ? kept_in_block : (Candidate *)p.kept + (i64)list * p.slots, chains, 0};
    const Screened screened = p.long_room ? ((const Screened *)p.screened)[list] : Screened{};
    const u64 end = end_of_keys(p);
    int left = CONSIDERED ? CONSIDERED : p.size, size = FIRST_ROUND;
    u64 start = screened.best ? (u64)~screened.best << POSITION_BITS : FIRST_KEY;
    for (; start < end && left > 0 && kept.count < p.slots; size = lesser(4 * size, LARGEST_ROUND)) {
        const int most = lesser(size, left), least = most == left ? most : most - most / 4;
        const Tier tier = tier_from(p, screened, start);
        const Cut cut = tier.keys ? take_round(tier, tier.count, start, tier.end, least, most, round)
                                  : take_round(scores, p.size, start, end, least, most, round);
        settle_round(boxes, kept, round, cut.count);
        start = cut.end;
        left -= cut.count;
    }
    write_slots(boxes, scores, kept);
}
