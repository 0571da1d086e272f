// Attention on sm_90: out[b, m, h, :] = body(softmax(masked(SCALE q.k)) v), for 16-bit operands read by the copy
// engine.
//
// Blocks are persistent. One producer thread loads a task's queries, 64 for each of GROUPS consumer warpgroups, then
// its keys and values, KEYS at a time, into a ring of STAGES. A consumer's softmax runs beside the other consumers'
// products and beside its own product with the values of the tile before. Rows in shared memory are cut
// into panels of at most 128 bytes, swizzled; TMA pads heads and tiles with zeros.
#include "attention.cuh"
#include "wgmma.cuh"

constexpr int QUERIES = 64 * GROUPS;

// ROWS rows of WIDTH elements.
template <int ROWS, int WIDTH> struct Tile {
    static constexpr int ROW_BYTES = WIDTH < 64 ? 2 * WIDTH : 128, PANEL_BYTES = ROWS * ROW_BYTES,
                         BYTES = ROWS * WIDTH * 2;

    DEVICE void load(u32 to, const TensorMap *map, u32 barrier, i32 row, i32 head, i32 batch) {
        barrier_expect(barrier, BYTES);
        UNROLL for (int panel = 0; panel < BYTES / PANEL_BYTES; panel++)
            tma_load<4>(to + panel * PANEL_BYTES, map, barrier, {64 * panel, row, head, batch});
    }

    // What to add to a descriptor for 16 elements more along the rows.
    DEVICE int column_step(int step) { return (step / 4 * PANEL_BYTES + step % 4 * 32) / 16; }
};

using QueryTile = Tile<QUERIES, HEAD_WIDTH>;
using KeyTile = Tile<KEYS, HEAD_WIDTH>;
using ValueTile = Tile<KEYS, VALUE_WIDTH>;

// COUNT slots that the producer fills and the consumers empty, in turn. Each thread has its own place in the ring.
template <int COUNT, int SLOT_BYTES, int DATA, int BARRIERS> struct Ring {
    static constexpr int DATA_END = DATA + COUNT * SLOT_BYTES, BARRIERS_END = BARRIERS + 16 * COUNT;
    u32 slot = 0, parity = 0;

    DEVICE u32 base() { return shared_address(shared_memory()); }
    METHOD u32 data() const { return base() + DATA + slot * SLOT_BYTES; }
    METHOD u32 full() const { return base() + BARRIERS + 16 * slot; }
    METHOD u32 empty() const { return full() + 8; }
    METHOD void await_full() const { barrier_wait(full(), parity); }
    METHOD void await_empty() const { barrier_wait(empty(), parity ^ 1); }

    METHOD void advance() {
        if (++slot == COUNT) slot = 0, parity ^= 1;
    }

    METHOD void release() {
        if (threadIdx.x % 32 == 0) barrier_arrive(empty());
        advance();
    }

    METHOD void initialize() {
        UNROLL for (slot = 0; slot < COUNT; slot++) barrier_init(full(), 1), barrier_init(empty(), 4 * GROUPS);
    }
};

constexpr int DATA_BYTES = QUERY_STAGES * QueryTile::BYTES + STAGES * (KeyTile::BYTES + ValueTile::BYTES);
using QueryRing = Ring<QUERY_STAGES, QueryTile::BYTES, 0, DATA_BYTES>;
using KeyRing = Ring<STAGES, KeyTile::BYTES, QueryRing::DATA_END, QueryRing::BARRIERS_END>;
using ValueRing = Ring<STAGES, ValueTile::BYTES, KeyRing::DATA_END, KeyRing::BARRIERS_END>;

struct Pipeline {
    QueryRing queries;
    KeyRing keys;
    ValueRing values;
};

constexpr int TASKS_AT = ValueRing::BARRIERS_END, TABLE_AT = TASKS_AT + 32 * QUERY_STAGES;
static_assert(sizeof(Task) <= 32, "tasks outgrow their slots");

DEVICE ColumnSlot<Body> *column_table() { return (ColumnSlot<Body> *)(shared_memory() + TABLE_AT); }

// Hands the block its tasks. Those of packed sequences differ in length, so the producer takes the next that no block
// has, and passes it on with its queries. It ends with one that has none.
struct Tasks {
    i32 number = blockIdx.x;

    DEVICE Task *slot(const QueryRing &queries) { return (Task *)(shared_memory() + TASKS_AT) + queries.slot; }

    METHOD bool take(const Parameters &p, Task &task) {
        while (number < p.tasks) {
            task = find_task(p, p.backwards ? p.tasks - 1 - number : number, QUERIES);
#if PACKED
            number = gridDim.x + atomicInc(p.taken, p.tasks - 1);
#else
            number += gridDim.x;
#endif
            if (task.query < task.query_end) return true;
        }
        return false;
    }

    METHOD bool send(const Parameters &p, const QueryRing &queries, Task &task) {
        const bool exists = take(p, task);
        if (PACKED) {
            queries.await_empty();
            *slot(queries) = exists ? task : Task{};
            if (!exists) barrier_arrive(queries.full());
        }
        return exists;
    }

    // Waits for the task's queries.
    METHOD bool receive(const Parameters &p, const QueryRing &queries, Task &task) {
        if (!PACKED && !take(p, task)) return false;
        queries.await_full();
        if (PACKED) task = *slot(queries);
        return !PACKED || task.query < task.query_end;
    }
};

// The body's constants come in while the block waits for its inputs, and not at the end of each task.
DEVICE void fill_column_table(const Parameters &p) {
    for (int run = threadIdx.x; run < p.heads.value * VALUE_SIZE / Body::WIDTH; run += 128 * GROUPS)
        column_table()[run].column = Body::column(p, run * Body::WIDTH);
    named_barrier_sync(1 + GROUPS, 128 * GROUPS);
}

// An operand that is the same for every head or batch entry has one of them in its map.
#define LOAD_TILE(Tile, ring, name, row, batch)                                                                        \
    ring.await_empty();                                                                                                \
    Tile::load(ring.data(), &p.name, ring.full(), row, task.head *p.name##_has_heads, batch *p.name##_has_batch);      \
    ring.advance()

DEVICE void produce(const Parameters &p) {
    Pipeline pipeline;
    Tasks tasks;
    Task task;
    if (PACKED) wait_for_inputs();
    bool exists = tasks.send(p, pipeline.queries, task);
    if (!PACKED) wait_for_inputs();
    for (; exists; exists = tasks.send(p, pipeline.queries, task)) {
        LOAD_TILE(QueryTile, pipeline.queries, q, task.query, task.batch);
        _Pragma("unroll 1") for (i32 tile = 0; tile < task.key_tiles(); tile++) {
            const i32 key = task.first_tile_key + tile * KEYS;
            LOAD_TILE(KeyTile, pipeline.keys, k, key, task.batch);
            LOAD_TILE(ValueTile, pipeline.values, v, key - task.first_key, (PACKED ? task.first_key : task.batch));
        }
    }
}

DEVICE void start_scores(const Pipeline &pipeline, int group, float (&scores)[KEYS / 2]) {
    const u64 q = matrix_descriptor<QueryTile::ROW_BYTES>(pipeline.queries.data() + 64 * group * QueryTile::ROW_BYTES);
    const u64 k = matrix_descriptor<KeyTile::ROW_BYTES>(pipeline.keys.data());
    wgmma_fence();
    UNROLL for (int step = 0; step < (HEAD_SIZE + 15) / 16; step++)
        wgmma<ELEMENT, ELEMENT>(scores, q + QueryTile::column_step(step), k + KeyTile::column_step(step), step > 0);
    wgmma_commit();
}

DEVICE void start_sums(const Pipeline &pipeline, u32 (&weights)[KEYS / 16][4], float (&sums)[VALUE_WIDTH / 2]) {
    constexpr int ROW_BYTES = ValueTile::ROW_BYTES;
    const u64 v = matrix_descriptor<ROW_BYTES>(pipeline.values.data(), 8 * ROW_BYTES, ValueTile::PANEL_BYTES);
    pipeline.values.await_full();
    pin_registers(sums);
    UNROLL for (int step = 0; step < KEYS / 16; step++) pin_registers(weights[step]);
    wgmma_fence();
    UNROLL for (int step = 0; step < KEYS / 16; step++)
        wgmma<ELEMENT, ELEMENT, true>(sums, weights[step], v + step * ROW_BYTES, true);
    wgmma_commit();
}

DEVICE void await_sums(Pipeline &pipeline, float (&sums)[VALUE_WIDTH / 2]) {
    wgmma_wait<0>();
    pin_registers(sums);
    pipeline.values.release();
}

// Consumers start their products in turn, which keeps one's softmax beside another's products.
DEVICE void await_turn(int group) {
    if (GROUPS > 1) named_barrier_sync(1 + group, 256);
}

DEVICE void pass_turn(int group) {
    if (GROUPS > 1) named_barrier_arrive(1 + (group + 1) % GROUPS, 256);
}

DEVICE void attend(const Parameters &p, const Task &task, int group, Pipeline &pipeline) {
    const i32 query = task.query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    float scores[KEYS / 2], sums[VALUE_WIDTH / 2] = {};
    u32 weights[KEYS / 16][4];
    Softmax softmax;
    const auto weigh_tile = [&](i32 tile, bool is_first) {
        const KeyMarks marks = KeyMarks::load(p, task, tile);
        pipeline.keys.await_full();
        await_turn(group);
        start_scores(pipeline, group, scores);
        if (!is_first) start_sums(pipeline, weights, sums);
        pass_turn(group);
        is_first ? wgmma_wait<0>() : wgmma_wait<1>();
        pin_registers(scores);
        pipeline.keys.release();
        softmax.weigh(p, task, query, marks, scores);
        if (!is_first) await_sums(pipeline, sums), softmax.rescale(sums);
        pack_weights(scores, weights);
    };
    weigh_tile(0, true);
    _Pragma("unroll 1") for (i32 tile = 1; tile < task.key_tiles(); tile++) weigh_tile(tile, false);
    pipeline.queries.release();
    start_sums(pipeline, weights, sums);
    await_sums(pipeline, sums);
    softmax.finish(p, task, query, sums, [&](i32 column) {
        return HAS_COLUMN_TABLE ? column_table()[column / Body::WIDTH].column : Body::column(p, column);
    });
}

// A consumer with no queries in this task only keeps its place.
DEVICE void stand_by(const Task &task, int group, Pipeline &pipeline) {
    __syncwarp(), pipeline.queries.release();
    _Pragma("unroll 1") for (i32 tile = 0; tile < task.key_tiles(); tile++) {
        await_turn(group), pass_turn(group);
        pipeline.keys.await_full(), pipeline.values.await_full();
        __syncwarp(), pipeline.keys.release(), pipeline.values.release();
    }
}

DEVICE void consume(const Parameters &p, int group) {
    Pipeline pipeline;
    wait_for_inputs();
    if (group == GROUPS - 1) pass_turn(group);
    Tasks tasks;
    for (Task task; tasks.receive(p, pipeline.queries, task);) {
        if (task.query + 64 * group < task.query_end)
            attend(p, task, group, pipeline);
        else
            stand_by(task, group, pipeline);
    }
    if (group == 0) await_turn(group);
}

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void attention_hopper(const __grid_constant__ Parameters p) {
    const int group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0);
    if (threadIdx.x == 128 * GROUPS) {
        tensor_map_prefetch(&p.q), tensor_map_prefetch(&p.k), tensor_map_prefetch(&p.v);
        QueryRing().initialize(), KeyRing().initialize(), ValueRing().initialize();
        barrier_init_fence();
    }
    __syncthreads();
    start_next_kernel();
    if (HAS_COLUMN_TABLE && group < GROUPS) fill_column_table(p);
    if (group == GROUPS) {
        if constexpr (CONSUMER_REGISTERS > 0) registers_release<32>();
        if (__shfl_sync(WHOLE_WARP, threadIdx.x, 0) == 128 * GROUPS && elect_one()) produce(p);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) registers_acquire<CONSUMER_REGISTERS>();
        consume(p, group);
    }
}
