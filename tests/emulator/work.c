// Describes, checks and runs one piece of work.
#include "work.h"

#include <pthread.h>

static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

static EmulatedIndex as_index(const unsigned *sizes) { return (EmulatedIndex){sizes[0], sizes[1], sizes[2]}; }

Node launch_node(Arena *arena, const CuKernelNode *kernel) {
    const Function *function = (const Function *)kernel->function;
    const EmulatedEntry *entry = function->entry;
    void **copies = NEW_ARRAY(arena, void *, entry->count);
    for (int i = 0; i < entry->count; i++) // allocations of 256 bytes or more are aligned as tensor maps need
        copies[i] = memcpy(arena_alloc(arena, MAX(entry->bytes[i], 256)), kernel->parameters[i], entry->bytes[i]);
    return (Node){.function = function,
                  .launch = {function->name,
                             entry,
                             copies,
                             as_index(kernel->grid),
                             as_index(kernel->block),
                             {1, 1, 1},
                             kernel->shared_bytes,
                             0},
                  .multiprocessors = emulated_multiprocessors()};
}

int set_attribute(Node *node, int attribute, const unsigned *values) {
    REQUIRE(attribute == CU_LAUNCH_CLUSTER || attribute == CU_LAUNCH_COOPERATIVE ||
            attribute == CU_LAUNCH_SHARED_CARVEOUT);
    if (attribute == CU_LAUNCH_CLUSTER) node->launch.cluster = as_index(values);
    if (attribute == CU_LAUNCH_COOPERATIVE) node->is_cooperative = values[0];
    return 0;
}

static unsigned resident_blocks(const Node *node) {
    return node->multiprocessors * blocks_at_once((int)volume(node->launch.block), node->launch.shared_bytes);
}

int check_launch(const Node *node) {
    const Launch launch = node->launch;
    REQUIRE(volume(launch.block) >= 1 && volume(launch.block) <= 1024 && launch.block.z <= 64);
    REQUIRE(volume(launch.grid) >= 1 && launch.grid.x <= INT32_MAX && launch.grid.y <= 65535 && launch.grid.z <= 65535);
    REQUIRE(volume(launch.cluster) >= 1 && volume(launch.cluster) <= MAX_CLUSTER);
    REQUIRE(
        !(launch.grid.x % launch.cluster.x || launch.grid.y % launch.cluster.y || launch.grid.z % launch.cluster.z));
    REQUIRE(launch.shared_bytes <= node->function->shared_limit);
    REQUIRE(!node->is_cooperative || volume(launch.grid) <= resident_blocks(node));
    return 0;
}

void run_node(const Node *node) {
    pthread_mutex_lock(&device_lock);
    if (node->function) {
        Launch launch = node->launch;
        launch.resident_blocks = resident_blocks(node);
        run_launch(&launch);
    } else if (node->from) {
        memmove(node->to, node->from, node->bytes);
    } else if (node->to) {
        memset(node->to, node->byte, node->bytes);
    }
    pthread_mutex_unlock(&device_lock);
}
