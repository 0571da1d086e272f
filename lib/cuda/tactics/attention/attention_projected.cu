// Self-attention over short sequences on sm_90, with the product that makes its queries, keys and values.
//
// A block keeps to one head, and takes a sequence at a time: 64 tokens for each of its GROUPS warpgroups. One producer
// thread feeds slices of the tokens and of the head's weights through a ring of STAGES. `Projection`, the product's
// body, leaves the three parts in shared memory, where each makes one tile.
#include "attention.cuh"
#include "attention_rings.cuh"

enum Part { QUERY_PART, KEY_PART, VALUE_PART, PARTS };

constexpr int SLICE_BYTES = 128, SLICES = (INPUT_BYTES + SLICE_BYTES - 1) / SLICE_BYTES;
constexpr int TOKEN_BYTES = KEYS * SLICE_BYTES, PART_BYTES = HEAD_WIDTH * SLICE_BYTES;
constexpr int RUNS = PARTS * HEAD_WIDTH / 8, BODY_RUNS = VALUE_SIZE / Body::WIDTH;
constexpr int EVERYONE = 1; // the consumers' named barrier

using Operands = Tile<KEYS, HEAD_WIDTH>;
using Slices = Ring<STAGES, TOKEN_BYTES + PARTS * PART_BYTES, StageRoom, BarrierRoom>;
using Sums = Projection::Anchor[PARTS * HEAD_WIDTH / 2];

DEVICE i32 own_head(const Parameters &p) { return (i32)blockIdx.x % p.heads; }

// The product's first column of one part of the block's head.
DEVICE i32 first_column(const Parameters &p, int part) {
    return part == QUERY_PART ? Q_COLUMN + own_head(p) * Q_HEAD_COLUMNS
           : part == KEY_PART ? K_COLUMN + own_head(p) * K_HEAD_COLUMNS
                              : V_COLUMN + own_head(p) * V_HEAD_COLUMNS;
}

// The product's column for a lane's pair in a run of 8 of the block's. Past the head it is one that exists.
DEVICE i32 lane_column(const Parameters &p, int run) {
    return first_column(p, run * 8 / HEAD_WIDTH) + lesser(run * 8 % HEAD_WIDTH, HEAD_SIZE - 8) + threadIdx.x % 4 * 2;
}

template <class Work> DEVICE void each_sequence(const Parameters &p, Work work) {
    _Pragma("unroll 1") for (i32 at = (i32)blockIdx.x / p.heads; at < p.sequences; at += (i32)gridDim.x / p.heads)
        work(p.backwards ? p.sequences - 1 - at : at);
}

DEVICE void open_slice(const Parameters &p, const Slices &ring, int slice) {
    ring.await_empty();
    barrier_expect(ring.full(), LOADED_ROWS * SLICE_BYTES + PARTS * PART_BYTES);
    UNROLL for (int part = 0; part < PARTS; part++)
        tma_load<5>(ring.data() + TOKEN_BYTES + part * PART_BYTES, &p.b, ring.full(),
                    {slice * SLICE_BYTES, 0, 0, 0, first_column(p, part) / 8});
}

DEVICE void produce(const Parameters &p) {
    Slices ring;
    int opened = lesser(EARLY_STAGES, SLICES);
    _Pragma("unroll 1") for (Slices early; early.slot < opened && !early.parity; early.advance())
        open_slice(p, early, early.slot);
    prefetch_together(p.weights, p.weight_bytes);
    wait_for_inputs();
    start_next_kernel();
    each_sequence(p, [&](i32 sequence) {
        _Pragma("unroll 1") for (int slice = 0; slice < SLICES; slice++, ring.advance()) {
            if (slice >= opened) open_slice(p, ring, slice);
            tma_load<2>(ring.data(), &p.a, ring.full(), {slice * SLICE_BYTES, sequence * p.keys});
        }
        opened = 0;
    });
    prefetch_together(p.next_weights, p.next_bytes);
}

DEVICE Projection::Column *projection_table() { return ProjectionRoom::array<Projection::Column, 4 * RUNS>(); }
DEVICE ColumnSlot<Body> *body_table() { return TableRoom::array<ColumnSlot<Body>, BODY_RUNS>(); }

DEVICE void fill_tables(const Parameters &p) {
    static_assert(4 * RUNS <= 128 && BODY_RUNS <= 128, "a warpgroup fills each table at once");
    const int run = lesser<int>(threadIdx.x, BODY_RUNS - 1);
    const auto first = Projection::column(p, lane_column(p, lesser<int>(threadIdx.x / 4, RUNS - 1)));
    const auto second = Body::column(p, own_head(p) * VALUE_SIZE + run * Body::WIDTH);
    if (threadIdx.x < 4 * RUNS) projection_table()[threadIdx.x] = first;
    if (threadIdx.x == run) body_table()[run].column = second;
}

DEVICE void project(Sums &sums, Slices &ring, int group) {
    Slices running = ring;
    _Pragma("unroll 1") for (int slice = 0; slice < SLICES; slice++, ring.advance()) {
        const u64 a = matrix_descriptor<SLICE_BYTES>(ring.data() + 64 * group * SLICE_BYTES);
        const u64 b = matrix_descriptor<SLICE_BYTES>(ring.data() + TOKEN_BYTES);
        ring.await_full();
        wgmma_fence();
        UNROLL for (int k = 0; k < SLICE_BYTES; k += 32)
            wgmma<LEFT, RIGHT>(sums, a + k / 16, b + k / 16, slice > 0 || k > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (slice > 0) running.release();
    }
    wgmma_wait<0>();
    running.release();
    pin_registers(sums);
}

// What the projection reads for a lane's two tokens. The loads go out AHEAD runs before their use.
struct TokenLoads {
    Projection::Row rows[2];
    Projection::Loads runs[RUNS][2];

    METHOD TokenLoads(const Parameters &p, const Task &task, i32 token) {
        LANES(2) rows[i] = Projection::row(p, task.batch * p.keys + lesser(token + 8 * i, p.keys - 1));
        UNROLL for (int run = 0; run < AHEAD && run < RUNS; run++) load(p, run);
    }

    METHOD void load(const Parameters &p, int run) {
        LANES(2) runs[run][i] = Projection::load(p, rows[i], lane_column(p, run));
    }
};

// What lies past the sequence or the head is another's, and may be NaN. It becomes zeros.
DEVICE void make_operands(const Parameters &p, i32 token, const Sums &sums, TokenLoads &loads) {
    char *tiles = OperandRoom::array<char, PARTS * Operands::BYTES>();
    UNROLL for (int run = 0; run < RUNS; run++) {
        if (run + AHEAD < RUNS) loads.load(p, run + AHEAD);
        const int part = run * 8 / HEAD_WIDTH, eighth = run % (HEAD_WIDTH / 8);
        const int column = 8 * eighth + threadIdx.x % 4 * 2;
        const Projection::Column terms = projection_table()[4 * run + threadIdx.x % 4];
        UNROLL for (int half = 0; half < 2; half++) {
            const int at = token + 8 * half;
            const auto results = Projection::compute(p, loads.rows[half], terms, loads.runs[run][half],
                                                     lane_column(p, run), sums + 4 * run + 2 * half);
            const u32 pair = 8 * eighth < HEAD_SIZE && at < p.keys ? results.store0.words[0] : 0;
            *(u32 *)(tiles + part * Operands::BYTES +
                     swizzled<Operands::ROW_BYTES>(at * Operands::ROW_BYTES + 2 * column)) = pair;
        }
    }
}

DEVICE void attend(const Parameters &p, const Task &task, i32 token, const Scorer &scorer, int group) {
    const u32 tiles = OperandRoom::address<PARTS * Operands::BYTES, 1024>();
    float scores[KEYS / 2];
    start_tile_scores<Operands, Operands>(tiles + QUERY_PART * Operands::BYTES, group,
                                          tiles + KEY_PART * Operands::BYTES, scores);
    wgmma_wait<0>();
    pin_registers(scores);

    Softmax softmax;
    u32 weights[KEYS / 16][4];
    softmax.weigh(p, task, scorer, Visit::numbered(task, 0), scores);
    pack_weights(scores, weights);
    float sums[VALUE_WIDTH / 2] = {};
    start_weighted_sums<Operands>(tiles + VALUE_PART * Operands::BYTES, weights, sums);
    wgmma_wait<0>();
    pin_registers(sums);
    softmax.finish(p, task, token, sums,
                   [&](i32 column) { return body_table()[(column - task.head * VALUE_SIZE) / Body::WIDTH].column; });
}

DEVICE void consume(const Parameters &p, int group) {
    Slices ring;
    const i32 token = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    fill_tables(p);
    if (!LOADS_ONLY_WEIGHTS) wait_for_inputs();
    each_sequence(p, [&](i32 sequence) {
        const Task task = {sequence, own_head(p), 0, p.keys, 0, p.keys};
        TokenLoads loads(p, task, token);
        if (LOADS_ONLY_WEIGHTS) wait_for_inputs();
        Scorer scorer(p, task, token);
        scorer.look_ahead(p, task, Visit::numbered(task, 0));
        Sums sums = {};
        project(sums, ring, group);
        named_barrier_sync(EVERYONE, 128 * GROUPS); // the last sequence's operands have been read
        make_operands(p, token, sums, loads);
        async_proxy_fence();
        named_barrier_sync(EVERYONE, 128 * GROUPS);
        attend(p, task, token, scorer, group);
    });
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS) void attention_projected(const __grid_constant__ Parameters p) {
    const int group = __shfl_sync(WHOLE_WARP, threadIdx.x / 128, 0);
    if (threadIdx.x == 128 * GROUPS) {
        tensor_map_prefetch(&p.b);
        tensor_map_prefetch(&p.a);
        Slices().initialize();
        barrier_init_fence();
    }
    __syncthreads();
    if (group < GROUPS)
        consume(p, group);
    else if (elect_one())
        produce(p);
}
