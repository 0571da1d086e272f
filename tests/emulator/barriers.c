// PTX's barriers: named ones, the cluster's, and mbarriers.
#include "emulator.h"

typedef union Mbarrier {
    uint64_t word;
    struct {
        unsigned phase : 1, pending : 14, expected : 14;
        unsigned copies : 3; // only changes, to wake those that wait
        int bytes;
    };
} Mbarrier;

void barrier_settle(Barrier *barrier, unsigned live) {
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : live)) return;
    *barrier = (Barrier){.generation = barrier->generation + 1, .last_votes = barrier->votes};
}

static void named_barrier(Call *call) {
    int votes = has(call, "red");
    unsigned name = get(call, votes, 0), expected = argument_count(call) > 1 + 2 * votes ? get(call, votes + 1, 0) : 0;
    if (name >= NAMED_BARRIERS || expected % WARP_SIZE) fail("there is no barrier %u of %u threads", name, expected);
    warp_together(call, ~0U, NULL);
    Barrier *barrier = &self->block->barriers[name];
    if (barrier->arrived && barrier->expected != expected) fail("threads disagree on the size of barrier %u", name);
    uint64_t generation = barrier->generation;
    barrier->expected = expected;
    barrier->arrived++;
    if (votes) barrier->votes += !get(call, argument_count(call) - 1, 0) == has(call, "and");
    barrier_settle(barrier, self->block->live);
    if (!has(call, "arrive") && barrier->generation == generation) sleep_until_changed(&barrier->generation);
    if (votes) put(call, 0, 0, has(call, "popc") ? barrier->last_votes : !barrier->last_votes == has(call, "and"));
}

static void cluster_barrier(Call *call) {
    Cluster *cluster = self->block->cluster;
    if (has(call, "arrive")) {
        self->cluster_generation = cluster->barrier.generation;
        cluster->barrier.arrived++;
        barrier_settle(&cluster->barrier, cluster->live);
    } else if (self->cluster_generation == cluster->barrier.generation) {
        sleep_until_changed(&cluster->barrier.generation);
    }
}

static Mbarrier *mbarrier_at(uint32_t address) {
    Mbarrier *barrier = (Mbarrier *)shared_pointer(address, 8, 8);
    if (barrier->word == UINT64_MAX) fail("the mbarrier at %#x is used before it is initialized", address);
    return barrier;
}

static void mbarrier_update(uint32_t address, unsigned arrivals, int bytes) {
    Mbarrier *barrier = mbarrier_at(address);
    // Copies that hardware could have finished by now are the only excuse for arriving at a full barrier.
    if (arrivals > barrier->pending) queue_finish(&shared_block(address)->arriving, address, address + 1);
    if (arrivals > barrier->pending) fail("too many arrivals at the mbarrier at %#x", address);
    barrier->pending -= arrivals;
    barrier->bytes += bytes;
    if (!barrier->pending && !barrier->bytes) {
        barrier->phase ^= 1;
        barrier->pending = barrier->expected;
    }
}

void mbarrier_complete(uint32_t barrier, int bytes) { mbarrier_update(barrier, 0, -bytes); }

void mbarrier_expect_copy(uint32_t barrier, Pending *copy) {
    queue_add(&shared_block(barrier)->arriving, copy, barrier);
    mbarrier_at(barrier)->copies++;
}

static void mbarrier_init(Call *call) {
    unsigned count = get(call, 1, 0);
    *(Mbarrier *)shared_pointer(get(call, 0, 0), 8, 8) = (Mbarrier){.pending = count, .expected = count};
}

static void mbarrier_arrive(Call *call) {
    uint32_t address = get(call, 1, 0), amount = argument_count(call) > 2 ? get(call, 2, 0) : 1;
    if (!has(call, "cluster") && shared_block(address) != self->block) fail("a remote mbarrier needs shared::cluster");
    if (has(call, "expect_tx"))
        mbarrier_update(address, 1, (int)amount);
    else
        mbarrier_update(address, amount, 0);
}

static void mbarrier_wait(Call *call) {
    uint32_t address = get(call, 1, 0);
    Mbarrier *barrier = mbarrier_at(address);
    unsigned parity = get(call, 2, 0) & 1;
    if (barrier->phase == parity) queue_finish(&self->block->arriving, address, address + 1);
    bool complete = barrier->phase != parity;
    put(call, 0, 0, complete);
    if (!complete) sleep_until_changed(&barrier->word);
}

static void warp_barrier(Call *call) { warp_together(call, get(call, 0, 0), NULL); }

const Opcode barrier_opcodes[] = {
    {"bar.warp", warp_barrier, 0},
    {"barrier.cluster", cluster_barrier, 0},
    {"bar", named_barrier, 0},
    {"barrier", named_barrier, 0},
    {"mbarrier.init", mbarrier_init, 0},
    {"mbarrier.arrive", mbarrier_arrive, 0},
    {"mbarrier.try_wait.parity", mbarrier_wait, 0},
    {0},
};
