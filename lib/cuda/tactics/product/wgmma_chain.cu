// Several layers on Hopper's tensor cores in one launch, with the activations between them kept in registers:
//
//     [head] -> main -> [tail]          The head is any product whose tile has all its columns. The others mix
//     [side] ---^                       channels only. The side's result is what the main body adds, as a skip.
//
// A run of results is, word for word, a lane's part of A for the next product, whose weights are packed to match. So
// each warpgroup takes 64 rows through all the layers alone, CHUNK columns of the main layer at a time. Either of main
// and side may read the head's result; otherwise it reads its input from memory in the same form.
// All weights stay in shared memory. Only the head needs the ring, and the thread that feeds it.
#include "product_epilogue.cuh"
#include "wgmma.cuh"
#if HAS_HEAD
#include "product_ring.cuh"
#endif

constexpr int CHUNK = 64, CHUNK_RUNS = CHUNK / (4 * Main::WIDTH), CHUNKS = MainLayer::COLUMNS / CHUNK;

// A lane's part of 64 rows of A: for each 64 bytes of a row, two instructions' registers.
template <int BYTES> struct Operand {
    u32 steps[BYTES / 32][4];

    METHOD void put(int run, int half, const u32 (&words)[4]) {
        UNROLL for (int i = 0; i < 4; i++) steps[2 * run + i / 2][i % 2 * 2 + half] = words[i];
    }

    METHOD void load(const u8 *row, int half) {
        UNROLL for (int run = 0; run < BYTES / 64; run++)
            put(run, half, Packed<U8, 16>::load(row + 64 * run + threadIdx.x % 4 * 16).words);
    }
};

template <class Layer> DEVICE u32 weights_of() {
    return Layer::Weights::template address<Layer::COLUMNS * Layer::BYTES>();
}

// Multiplies by the layer's weights from `column` and `byte` on. They lie in blocks of 8 rows by 16 bytes.
template <class Layer, class Sum, int COUNT, int BYTES>
DEVICE void multiply(Sum (&sums)[COUNT], const Operand<BYTES> &a, int column, int byte, bool add) {
    const u32 at = weights_of<Layer>() + column * Layer::BYTES + byte * 8;
    const u64 b = matrix_descriptor<16>(at, 8 * Layer::BYTES, 128);
    wgmma_fence();
    UNROLL for (int i = 0; i < BYTES / 32; i++) wgmma<Layer::A, Layer::B>(sums, a.steps[i], b + 16 * i, add || i > 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(sums);
}

template <class Body, class Layer> DEVICE ColumnSlot<Body> *column_table() {
    return Layer::Table::template array<ColumnSlot<Body>, Layer::COLUMNS / Body::WIDTH>();
}

template <class Body, class Layer> DEVICE void fill_column_table(const Parameters &p) {
    for (int run = threadIdx.x; run * Body::WIDTH < Layer::COLUMNS; run += 128 * CONSUMERS)
        column_table<Body, Layer>()[run].column = Body::column(p, run * Body::WIDTH);
}

// A lane's two rows, -1 where they are outside the result.
struct Rows {
    int at[2];

    METHOD int safe(int half) const { return greater(at[half], 0); }
};

// Runs a body over one run of both rows. `link(half, loads)` may fill in loads, and `take(half, results)` gets results.
template <class Body, class Layer, class Sum, int COUNT, class Link, class Take>
DEVICE void finish_run(const Parameters &p, const Rows &rows, const Sum (&sums)[COUNT], int run, int first_column,
                       Link link, Take take) {
    const int number = first_column / Body::WIDTH + 4 * run + threadIdx.x % 4, column = number * Body::WIDTH;
    const typename Body::Column terms = column_table<Body, Layer>()[number].column;
    UNROLL for (int half = 0; half < 2; half++) {
        Sum gathered[Body::WIDTH];
        gather_run(gathered, sums, run, half);
        const typename Body::Row row = Body::row(p, rows.safe(half));
        const auto results = Body::compute(p, row, terms, link(half, row, column), column, gathered);
        Body::store(p, row, column, results, rows.at[half] >= 0 && !Layer::is_unread(p, rows.at[half]));
        take(half, results);
    }
}

template <class Body, class Layer, class Sum, int COUNT, class Take>
DEVICE void finish_plain_run(const Parameters &p, const Rows &rows, const Sum (&sums)[COUNT], int run, int first_column,
                             Take take) {
    auto load = [&](int, const typename Body::Row &row, int column) { return Body::load(p, row, column); };
    finish_run<Body, Layer>(p, rows, sums, run, first_column, load, take);
}

// What the main body reads for one chunk.
struct ChunkLoads {
    Main::Loads at[CHUNK_RUNS][2];

    METHOD void load(const Parameters &p, const Rows &rows, int chunk) {
        UNROLL for (int i = 0; i < 2 * CHUNK_RUNS; i++) {
            const int column = chunk * CHUNK + (i / 2 * 4 + threadIdx.x % 4) * Main::WIDTH;
            at[i / 2][i % 2] = Main::load(p, Main::row(p, rows.safe(i % 2)), column);
        }
    }
};

struct Inputs {
    Operand<MainLayer::BYTES> main;
#if HAS_SIDE
    Operand<SideLayer::BYTES> side;
#endif

    METHOD void load(const Parameters &p, const Rows &rows) {
        UNROLL for (int half = 0; half < 2; half++) {
            if constexpr (MainLayer::READS_MEMORY) main.load(MainLayer::input(p, rows.safe(half)), half);
#if HAS_SIDE
            if constexpr (SideLayer::READS_MEMORY) side.load(SideLayer::input(p, rows.safe(half)), half);
#endif
        }
    }

    METHOD void take_head(int run, int half, const u32 (&words)[4]) {
        if constexpr (!MainLayer::READS_MEMORY) main.put(run, half, words);
#if HAS_SIDE
        if constexpr (!SideLayer::READS_MEMORY) side.put(run, half, words);
#endif
    }
};

using ChunkResults = Operand<CHUNK_RUNS * 64>;

DEVICE void run_chunk(const Parameters &p, const Rows &rows, const Inputs &inputs, ChunkLoads loads, int chunk,
                      ChunkResults &out) {
#if HAS_SIDE
    Side::Anchor side_sums[CHUNK / 2] = {};
    multiply<SideLayer>(side_sums, inputs.side, chunk * CHUNK, 0, false);
    UNROLL for (int run = 0; run < CHUNK_RUNS; run++) finish_plain_run<Side, SideLayer>(
        p, rows, side_sums, run, chunk * CHUNK,
        [&](int half, const Side::Results &results) { loads.at[run][half].SIDE_LOAD = results.SIDE_STORE; });
#endif
    Main::Anchor sums[CHUNK / 2] = {};
    multiply<MainLayer>(sums, inputs.main, chunk * CHUNK, 0, false);
    UNROLL for (int run = 0; run < CHUNK_RUNS; run++) {
        auto link = [&](int half, const Main::Row &, int) { return loads.at[run][half]; };
        finish_run<Main, MainLayer>(p, rows, sums, run, chunk * CHUNK, link,
                                    [&](int half, const Main::Results &results) {
#if HAS_TAIL
                                        out.put(run, half, results.MAIN_STORE.words);
#endif
                                    });
    }
}

DEVICE void run_layers(const Parameters &p, const Rows &rows, const Inputs &inputs, ChunkLoads next) {
#if HAS_TAIL
    Tail::Anchor tail_sums[TailLayer::COLUMNS / 2] = {};
#endif
    _Pragma("unroll 1") for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const ChunkLoads loads = next;
        if (chunk + 1 < CHUNKS) next.load(p, rows, chunk + 1);
        ChunkResults results;
        run_chunk(p, rows, inputs, loads, chunk, results);
#if HAS_TAIL
        multiply<TailLayer>(tail_sums, results, 0, chunk * CHUNK_RUNS * 64, true);
#endif
    }
#if HAS_TAIL
    UNROLL for (int run = 0; run < TailLayer::COLUMNS / (4 * Tail::WIDTH); run++)
        finish_plain_run<Tail, TailLayer>(p, rows, tail_sums, run, 0, [](int, const Tail::Results &) {});
#endif
}

DEVICE int tile_row(const Parameters &p, int index) { return (p.backwards ? p.tiles - 1 - index : index) * 64; }

#if HAS_HEAD
DEVICE void feed_head(const Parameters &p, const Ring &ring) {
    wait_for_inputs();
    u32 step = 0;
    for (int index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Tile tile = {tile_row(p, index)};
        const Corner corner(p, tile);
        _Pragma("unroll 1") for (int stage = 0; stage < p.stages; stage++, step++) {
            open_stage(p, ring, step, tile, stage);
            fill_stage(p, ring, step, corner, stage);
        }
    }
}

DEVICE void run_head(const Parameters &p, const Rows &rows, int group, int round, Inputs &inputs) {
    const Ring ring = {shared_address(shared_memory())};
    const u32 step = (round * CONSUMERS + group) * p.stages;
    Sum sums[1][TILE_COLUMNS / 2] = {};
    ring.await_turn(group, round);
    start_sums(sums, ring, step, 0, p.stages, 0);
    ring.pass_turn(group);
    finish_sums(sums, ring, step + p.stages - 1);
    UNROLL for (int run = 0; run < TILE_COLUMNS / (4 * Body::WIDTH); run++)
        finish_plain_run<Body, HeadLayer>(p, rows, sums[0], run, 0, [&](int half, const Body::Results &results) {
            inputs.take_head(run, half, results.HEAD_STORE.words);
        });
}

DEVICE int row_at(const Parameters &p, int row) { return result_row(p, {}, row); }
#else
DEVICE int row_at(const Parameters &p, int row) { return row < p.rows ? row : -1; }
#endif

// Brings a tile's rows of the dense tensors that it reads into L2.
DEVICE void prefetch_tile(const Parameters &p, int index) {
    if (threadIdx.x % 128 >= 32 || index >= p.tiles || !elect_one()) return;
    int first = tile_row(p, index), end = lesser(first + 64, p.rows);
#if HAS_HEAD
    first = rows_before(p, first);
    end = rows_before(p, end);
#endif
#define PREFETCH_ROWS(name, row_bytes) bulk_prefetch(p.name + (i64)first * row_bytes, (end - first) * row_bytes);
    if (end > first) {
        EACH_DENSE_INPUT(PREFETCH_ROWS)
    }
}

DEVICE void consume(const Parameters &p, u32 weights_full, int group) {
#if HAS_HEAD
    fill_column_table<Body, HeadLayer>(p);
#endif
#if HAS_SIDE
    fill_column_table<Side, SideLayer>(p);
#endif
#if HAS_TAIL
    fill_column_table<Tail, TailLayer>(p);
#endif
    fill_column_table<Main, MainLayer>(p);
    named_barrier_sync(1, 128 * CONSUMERS);
    wait_for_inputs();
    int index = blockIdx.x + group * gridDim.x;
    for (int round = 0; index < p.tiles; round++, index += CONSUMERS * gridDim.x) {
        const int row = tile_row(p, index) + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
        const Rows rows = {row_at(p, row), row_at(p, row + 8)};
        Inputs inputs;
        ChunkLoads first;
        inputs.load(p, rows);
        first.load(p, rows, 0);
        prefetch_tile(p, index + PREFETCH_AHEAD * gridDim.x);
#if HAS_HEAD
        run_head(p, rows, group, round, inputs);
#endif
        barrier_wait(weights_full, 0);
        run_layers(p, rows, inputs, first);
    }
}

DEVICE void produce(const Parameters &p, u32 weights_full) {
    barrier_expect(weights_full, LAYER_WEIGHT_BYTES);
#define LOAD_WEIGHTS(Layer, name) bulk_load(weights_of<Layer>(), p.name, Layer::COLUMNS *Layer::BYTES, weights_full);
    EACH_LAYER(LOAD_WEIGHTS)
#if HAS_HEAD
    feed_head(p, {shared_address(shared_memory())});
#endif
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void wgmma_chain(const __grid_constant__ Parameters p) {
    const u32 weights_full = WeightBarrierMemory::address<8, 8>();
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    start_next_kernel();
    if (threadIdx.x == 0) {
        barrier_init(weights_full, 1);
        barrier_init_fence();
    }
#if HAS_HEAD
    if (warp == 0) Ring{shared_address(shared_memory())}.initialize();
#endif
    __syncthreads();
    if (warp >= 4 * CONSUMERS) {
        registers_release<PRODUCER_REGISTERS>();
        if (warp == 4 * CONSUMERS && elect_one()) produce(p, weights_full);
    } else {
        registers_acquire<CONSUMER_REGISTERS>();
        consume(p, weights_full, warp / 4);
    }
}
