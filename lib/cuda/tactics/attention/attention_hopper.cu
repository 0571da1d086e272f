// Attention on sm_90: out[b, m, h, :] = body(softmax(masked(SCALE q.k)) v), for 16-bit operands read by TMA.
//
// Blocks are persistent. One producer thread loads a task's queries, 64 for each of GROUPS consumer warpgroups, then
// its keys and values, KEYS at a time, into a ring of STAGES. A consumer's softmax runs beside the other consumers'
// products and beside its own product with the values of the tile before. TMA pads heads and tiles with zeros.
#include "attention.cuh"
#include "attention_rings.cuh"

constexpr int QUERIES = 64 * GROUPS;

using QueryTile = Tile<QUERIES, HEAD_WIDTH>;
using KeyTile = Tile<KEYS, HEAD_WIDTH>;
using ValueTile = Tile<KEYS, VALUE_WIDTH>;

using QueryRing = Ring<QUERY_STAGES, QueryTile::BYTES, QueryRoom, QueryBarrierRoom>;
using KeyRing = Ring<STAGES, KeyTile::BYTES, KeyRoom, KeyBarrierRoom>;
using ValueRing = Ring<STAGES, ValueTile::BYTES, ValueRoom, ValueBarrierRoom>;

struct Pipeline {
    QueryRing queries;
    KeyRing keys;
    ValueRing values;
};

#if TABLE_RUNS
DEVICE ColumnSlot<Body> *column_table() { return TableRoom::array<ColumnSlot<Body>, TABLE_RUNS>(); }
#else
DEVICE ColumnSlot<Body> *column_table() { return nullptr; }
#endif

// With a map the producer alone reads it, and notes each visit beside its keys.
DEVICE Visit &noted_visit(const KeyRing &keys) { return VisitRoom::array<Visit, STAGES>()[keys.slot]; }

// Hands the block its tasks. Where they differ in length the producer takes the next that no block has, and passes it
// on with its queries. It ends with one that has none.
struct Tasks {
    static constexpr bool UNEVEN = PACKED || HAS_MAP;
    i32 number = blockIdx.x;

    DEVICE Task &slot(const QueryRing &queries) { return TaskRoom::array<Task, QUERY_STAGES>()[queries.slot]; }

    METHOD bool take(const Parameters &p, Task &task) {
        while (number < p.tasks) {
            task = find_task(p, number, QUERIES);
#if PACKED || HAS_MAP
            number = gridDim.x + atomicInc(p.taken, p.tasks - 1);
#else
            number += gridDim.x;
#endif
            if (task.query < task.query_end) return true;
        }
        return false;
    }

    DEVICE void send(const Parameters &p, QueryRing &queries, const Task &task) {
        queries.await_empty();
        if (UNEVEN) slot(queries) = task;
        QueryTile::load(queries.data(), &p.q, queries.full(), 0, task.query, task.head * p.q_has_heads,
                        task.batch * p.q_has_batch);
        queries.advance();
    }

    DEVICE void send_end(const QueryRing &queries) {
        if (!UNEVEN) return;
        queries.await_empty();
        slot(queries) = Task{};
        barrier_arrive(queries.full());
    }

    // Waits for the task's queries only if it comes with them, so that the loads of its masks can go out first.
    METHOD bool receive(const Parameters &p, const QueryRing &queries, Task &task) {
        if (!UNEVEN) return take(p, task);
        queries.await_full();
        task = slot(queries);
        return task.query < task.query_end;
    }
};

// The body's constants come in while the block waits for its inputs, and not at the end of each task.
DEVICE void fill_column_table(const Parameters &p) {
    for (int run = threadIdx.x; run < TABLE_RUNS; run += 128 * GROUPS)
        column_table()[run].column = Body::column(p, run * Body::WIDTH);
    named_barrier_sync(1 + GROUPS, 128 * GROUPS);
}

// An operand that is the same for every head or batch entry has one of them in its map.
DEVICE void send_keys(const Parameters &p, const Task &task, Visit visit, KeyRing &keys) {
    keys.await_empty();
    if (HAS_MAP) noted_visit(keys) = visit;
    KeyTile::load(keys.data(), &p.k, keys.full(), 0, task.first_tile_key + visit.tile() * KEYS,
                  task.head / p.k_group * p.k_has_heads, task.batch * p.k_has_batch);
    keys.advance();
}

// For the map of packed values, see attention_hopper.c.
DEVICE void send_values(const Parameters &p, const Task &task, Visit visit, ValueRing &values) {
    const i32 key = task.first_tile_key + visit.tile() * KEYS;
    i32 row = key - task.first_key, batch = PACKED ? task.first_key : task.batch;
    if (PACKED && !TILES_START_EARLY) {
        batch = lesser(key + KEYS, task.key_end);
        row = key + KEYS - batch;
    }
    values.await_empty();
    ValueTile::load(values.data(), &p.v, values.full(), PANELS > 1 ? task.first_column : 0, row,
                    task.head / p.v_group * p.v_has_heads, batch * p.v_has_batch);
    values.advance();
}

// A lone slot of queries comes free only as its task ends, so the next task's first keys go ahead of its queries.
DEVICE void produce(const Parameters &p) {
    Pipeline pipeline;
    Tasks tasks;
    Task task;
    if (Tasks::UNEVEN) wait_for_inputs();
    bool exists = tasks.take(p, task);
    if (!Tasks::UNEVEN) wait_for_inputs();
    for (; exists; exists = tasks.take(p, task)) {
        if (QUERY_STAGES > 1) Tasks::send(p, pipeline.queries, task);
        Visits<QUERIES> visits(p, task);
        _Pragma("unroll 1") for (bool is_first = true, is_last = false; !is_last; is_first = false) {
            const Visit visit = visits.next(p, task);
            send_keys(p, task, visit, pipeline.keys);
            if (QUERY_STAGES == 1 && is_first) Tasks::send(p, pipeline.queries, task);
            send_values(p, task, visit, pipeline.values);
            is_last = visit.is_last();
        }
    }
    Tasks::send_end(pipeline.queries);
}

DEVICE void start_sums(const Pipeline &pipeline, u32 (&weights)[KEYS / 16][4], float (&sums)[VALUE_WIDTH / 2]) {
    pipeline.values.await_full();
    start_weighted_sums<ValueTile>(pipeline.values.data(), weights, sums);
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
    Scorer scorer(p, task, query);
    // Returns whether it was the last.
    const auto weigh_tile = [&](i32 count, bool is_first) {
        Visit visit = Visit::numbered(task, count);
        scorer.look_ahead(p, task, visit);
        if (is_first && !Tasks::UNEVEN) pipeline.queries.await_full();
        pipeline.keys.await_full();
        if (HAS_MAP) visit = {__shfl_sync(WHOLE_WARP, noted_visit(pipeline.keys).bits, 0)};
        await_turn(group);
        start_tile_scores<QueryTile, KeyTile>(pipeline.queries.data(), group, pipeline.keys.data(), scores);
        if (!is_first) start_sums(pipeline, weights, sums);
        pass_turn(group);
        is_first ? wgmma_wait<0>() : wgmma_wait<1>();
        pin_registers(scores);
        pipeline.keys.release();
        if (QUERY_STAGES == 1 && visit.is_last()) pipeline.queries.release();
        softmax.weigh(p, task, scorer, visit, scores);
        if (!is_first) {
            await_sums(pipeline, sums);
            softmax.rescale(sums);
        }
        pack_weights(scores, weights);
        return visit.is_last();
    };
    bool is_done = weigh_tile(0, true);
    _Pragma("unroll 1") for (i32 count = 1; !is_done; count++) is_done = weigh_tile(count, false);
    if (QUERY_STAGES > 1) pipeline.queries.release();
    start_sums(pipeline, weights, sums);
    await_sums(pipeline, sums);
    softmax.finish(p, task, query, sums, [&](i32 column) {
        return TABLE_RUNS ? column_table()[column / Body::WIDTH].column : Body::column(p, column);
    });
}

// A consumer with no queries in this task only keeps its place.
DEVICE void stand_by(const Task &task, int group, Pipeline &pipeline) {
    if (!Tasks::UNEVEN) pipeline.queries.await_full();
    __syncwarp();
    pipeline.queries.release();
    bool is_done = false;
    _Pragma("unroll 1") for (i32 count = 1; !is_done; count++) {
        await_turn(group);
        pass_turn(group);
        pipeline.keys.await_full();
        pipeline.values.await_full();
        is_done = HAS_MAP ? noted_visit(pipeline.keys).is_last() : count >= visit_count(task);
        __syncwarp();
        pipeline.keys.release();
        pipeline.values.release();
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
        tensor_map_prefetch(&p.q);
        tensor_map_prefetch(&p.k);
        tensor_map_prefetch(&p.v);
        QueryRing().initialize();
        KeyRing().initialize();
        ValueRing().initialize();
        barrier_init_fence();
    }
    __syncthreads();
    start_next_kernel();
    if (TABLE_RUNS > 0 && group < GROUPS) fill_column_table(p);
    if (group == GROUPS) {
        if constexpr (CONSUMER_REGISTERS > 0) registers_release<32>();
        if (__shfl_sync(WHOLE_WARP, threadIdx.x, 0) == 128 * GROUPS && elect_one()) produce(p);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) registers_acquire<CONSUMER_REGISTERS>();
        consume(p, group);
    }
}
