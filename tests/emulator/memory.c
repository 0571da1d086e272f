// PTX's addresses, loads, stores and untiled asynchronous copies.
#include "emulator.h"

#include <stdlib.h>

typedef struct Copy {
    Pending pending;
    char *to;
    const char *from;
    unsigned bytes, read_bytes; // the rest is zeros
    uint32_t barrier;           // or 0
} Copy;

Block *shared_block(uint32_t address) {
    Cluster *cluster = self->block->cluster;
    if (address >> RANK_SHIFT >= cluster->size) fail("shared address %#x is outside the cluster", address);
    Block *block = &cluster->blocks[address >> RANK_SHIFT];
    if (!block->live) fail("shared address %#x is in a block that has ended", address);
    return block;
}

char *shared_pointer(uint32_t address, unsigned bytes, unsigned alignment) {
    Block *block = shared_block(address);
    unsigned offset = in_block(address, 0), used = MAX(block->shared_used, self->block->shared_used);
    if (offset < SHARED_START || offset + bytes > used) fail("shared address %#x is out of range", address);
    if (offset % alignment) fail("shared address %#x is no multiple of %u", address, alignment);
    return block->shared + offset;
}

static char *global_pointer(uint64_t address, unsigned alignment) {
    if (address % alignment) fail("address %#lx is no multiple of %u", address, alignment);
    return (char *)address; // NOLINT(performance-no-int-to-ptr): device addresses are host pointers
}

static char *pointer(const Call *call, int argument, unsigned bytes) {
    uint64_t address = get(call, argument, 0);
    return has(call, "shared") ? shared_pointer(address, bytes, bytes) : global_pointer(address, bytes);
}

static void load(Call *call) {
    if (has(call, "acquire") || has(call, "volatile") || has(call, "relaxed")) poll_again();
    size_t bytes = last_type(call).bits / 8;
    const char *from = pointer(call, 1, bytes * element_count(call, 0));
    for (int i = 0; i < element_count(call, 0); i++)
        put(call, 0, i, decode_integer(last_type(call), packed_word(from + i * bytes, bytes)));
}

static void store(Call *call) {
    size_t bytes = last_type(call).bits / 8, count = element_count(call, 1);
    char *to = pointer(call, 0, bytes * count);
    for (size_t i = 0; i < count; i++) memcpy(to + i * bytes, &(uint64_t){get(call, 1, (int)i)}, bytes);
    if (has(call, "async")) mbarrier_complete(get(call, 2, 0), (int)(bytes * count));
}

static void convert_address(Call *call) {
    uint64_t address = get(call, 1, 0);
    if (has(call, "shared") && has(call, "to"))
        address = in_block(address - (uint64_t)self->block->shared, self->block->rank);
    else if (has(call, "shared"))
        address = (uint64_t)shared_pointer(address, 0, 1);
    put(call, 0, 0, address);
}

static void map_address(Call *call) { put(call, 0, 0, in_block(get(call, 1, 0), get(call, 2, 0))); }

static void finish_copy(Pending *pending) {
    const Copy *copy = (Copy *)pending;
    memset(copy->to, 0, copy->bytes);
    if (copy->read_bytes) memcpy(copy->to, copy->from, copy->read_bytes);
    if (copy->barrier) mbarrier_complete(copy->barrier, (int)copy->bytes);
}

static Pending *new_copy(char *to, const char *from, unsigned bytes, unsigned read_bytes, uint32_t barrier) {
    if (read_bytes > bytes) fail("the copy reads more than it writes");
    Copy *copy = malloc(sizeof *copy);
    *copy = (Copy){{.finish = finish_copy}, memset(to, 0xff, bytes), from, bytes, read_bytes, barrier};
    return &copy->pending;
}

static void copy_async(Call *call) {
    unsigned bytes = get(call, 2, 0),
             read_bytes = argument_count(call) - has(call, "cache_hint") > 3 ? get(call, 3, 0) : bytes;
    Pending *copy = new_copy(pointer(call, 0, bytes), global_pointer(get(call, 1, 0), read_bytes ? bytes : 1), bytes,
                             read_bytes, 0);
    queue_add(&self->copies, copy, self->copies.committed);
}

static void copy_bulk(Call *call) {
    uint64_t to = get(call, 0, 0), from = get(call, 1, 0);
    unsigned bytes = get(call, 2, 0);
    if (bytes % 16) fail("a bulk copy of %u bytes, which is no multiple of 16", bytes);
    const char *source = has(call, "global") ? global_pointer(from, 16) : shared_pointer(from, bytes, 16);
    unsigned ranks = has(call, "multicast") ? get(call, 4, 0) : 1U << ((uint32_t)to >> RANK_SHIFT);
    for (unsigned rank = 0; rank < MAX_CLUSTER; rank++) {
        uint32_t barrier = in_block(get(call, 3, 0), rank);
        if (ranks >> rank & 1)
            mbarrier_expect_copy(
                barrier, new_copy(shared_pointer(in_block(to, rank), bytes, 16), source, bytes, bytes, barrier));
    }
}

static void commit_group(Call *call) {
    (void)call;
    self->copies.committed++;
}
static void wait_group(Call *call) { queue_wait(&self->copies, get(call, 0, 0)); }
static void wait_all(Call *call) {
    (void)call;
    queue_finish(&self->copies, 0, UINT64_MAX);
}

// Launches run one after another and memory is coherent, so hints and fences have nothing to run.
const Opcode memory_opcodes[] = {
    {"ld", load, 0},
    {"st", store, 0},
    {"cvta", convert_address, 0},
    {"mapa", map_address, 0},
    {"cp.async.commit_group", commit_group, 0},
    {"cp.async.wait_group", wait_group, 0},
    {"cp.async.wait_all", wait_all, 0},
    {"cp.async.bulk.prefetch", NULL, 0},
    {"cp.async.bulk", copy_bulk, 0},
    {"cp.async.ca", copy_async, 0},
    {"cp.async.cg", copy_async, 0},
    {"createpolicy", NULL, 0},
    {"prefetch", NULL, 0},
    {"fence", NULL, 0},
    {"griddepcontrol", NULL, 0},
    {"setmaxnreg", NULL, 0},
    {0},
};
