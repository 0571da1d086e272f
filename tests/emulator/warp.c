// The PTX instructions that a warp runs together: shuffles, votes, and loads of matrices.
#include "emulator.h"

#define EACH_LANE(lane, mask)                                                                                          \
    for (unsigned lane = 0; lane < WARP_SIZE; lane++)                                                                  \
        if ((mask) >> lane & 1)

void warp_together(Call *call, unsigned mask, void (*work)(Call **lanes, unsigned mask)) {
    Warp *warp = own_warp();
    unsigned own = self->number % WARP_SIZE;
    if (!(mask >> own & 1)) fail("the thread is not in its own mask");
    warp->calls[own] = call;
    warp->waiting |= 1U << own;
    for (; warp->waiting >> own & 1; sleep_until_changed(&warp->released[own])) {
        unsigned members = mask & warp->live, here = 0;
        if (members & ~warp->waiting) continue;
        EACH_LANE(lane, members) here |= (unsigned)(warp->calls[lane]->statement->run == call->statement->run) << lane;
        if (here != members) continue;
        if (work) work(warp->calls, members);
        warp->waiting &= ~members;
        EACH_LANE(lane, members) warp->released[lane]++;
        return;
    }
}

static void shuffle_lanes(Call **lanes, unsigned mask) {
    uint32_t values[WARP_SIZE];
    memset(values, 0xff, sizeof values);
    EACH_LANE(lane, mask) values[lane] = get(lanes[lane], 1, 0);
    EACH_LANE(lane, mask) {
        const Call *call = lanes[lane];
        int own = (int)lane, step = (int)get(call, 2, 0) & 31, control = (int)get(call, 3, 0),
            segment = control >> 8 & 31;
        int limit = (own & segment) | (control & 31 & ~segment);
        int source = has(call, "up")     ? own - step
                     : has(call, "down") ? own + step
                     : has(call, "bfly") ? own ^ step
                                         : (own & segment) | (step & ~segment);
        put(call, 0, 0, values[(has(call, "up") ? source >= limit : source <= limit) ? source : own]);
    }
}

static void vote_lanes(Call **lanes, unsigned mask) {
    unsigned ballot = 0;
    EACH_LANE(lane, mask) ballot |= (unsigned)(get(lanes[lane], 1, 0) != 0) << lane;
    EACH_LANE(lane, mask)
    put(lanes[lane], 0, 0, has(lanes[lane], "all") ? ballot == mask : has(lanes[lane], "any") ? ballot != 0 : ballot);
}

static void elect_lane(Call **lanes, unsigned mask) {
    unsigned leader = __builtin_ctz(mask);
    EACH_LANE(lane, mask) {
        put(lanes[lane], 0, 0, leader);
        put(lanes[lane], 0, 1, lane == leader);
    }
}

// Lanes 8i to 8i + 7 give the addresses of the rows of 8x8 matrix i. A lane holds two neighbours of row lane / 4.
static void load_matrices(Call **lanes, unsigned mask) {
    if (mask != ~0U) fail("part of the warp has ended");
    bool transposed = has(lanes[0], "trans");
    uint16_t *rows[WARP_SIZE];
    int count = element_count(lanes[0], 0);
    for (int row = 0; row < 8 * count; row++) rows[row] = (uint16_t *)shared_pointer(get(lanes[row], 1, 0), 16, 16);
    for (int i = 0; i < count; i++)
        for (int lane = 0; lane < WARP_SIZE; lane++) {
            int row = lane / 4, column = lane % 4 * 2;
            uint16_t *low = transposed ? &rows[8 * i + column][row] : &rows[8 * i + row][column];
            uint16_t *high = transposed ? &rows[8 * i + column + 1][row] : low + 1;
            put(lanes[lane], 0, i, *low | (uint32_t)*high << 16);
        }
}

static unsigned member_mask(const Call *call) { return get(call, argument_count(call) - 1, 0); }
static void shuffle(Call *call) { warp_together(call, member_mask(call), shuffle_lanes); }
static void vote(Call *call) { warp_together(call, member_mask(call), vote_lanes); }
static void elect(Call *call) { warp_together(call, member_mask(call), elect_lane); }
static void matrices(Call *call) { warp_together(call, ~0U, load_matrices); }

const Opcode warp_opcodes[] = {
    {"shfl.sync", shuffle, 0}, {"vote.sync", vote, 0}, {"elect.sync", elect, 0}, {"ldmatrix", matrices, 0}, {0},
};
