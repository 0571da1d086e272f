// A stack of products on Hopper's tensor cores in one launch, each perhaps with a norm, such as all of a transformer's
// layer between two attentions. Each product's input is the result of the one before.
//
// A block takes 64 rows through all the layers. Their inputs lie whole in two regions of shared memory, by turns, in
// swizzled slices of 128 bytes. The weights stream through one ring, without a pause between layers. A layer's columns
// are cut into panels, which the GROUPS warpgroups take in turn, so that one's epilogue runs behind another's product.
// A layer with a norm has one panel for each. So what one such layer stores and the next one adds can stay in its
// threads' registers, as the `Residual`.
#include "product_norm.cuh"
#include "wgmma.cuh"

constexpr int SLICE_BYTES = 128, INPUT_SLICE_BYTES = 64 * SLICE_BYTES, EVERYONE = 1 + GROUPS; // a named barrier

template <class Layer> constexpr int SLICES = (Layer::BYTES + SLICE_BYTES - 1) / SLICE_BYTES;
template <class Layer> constexpr int ROUNDS = Layer::COLUMNS / (GROUPS * Layer::PANEL);

DEVICE u32 barrier_at(u32 number) { return BarrierMemory::address<8 * ((GROUPS + 1) * STAGES + 2), 8>() + 8 * number; }
DEVICE u32 input_full() { return barrier_at((GROUPS + 1) * STAGES); }
DEVICE u32 input_empty() { return input_full() + 8; }

DEVICE Turn<STAGES> turn_at(u32 step) { return {step % STAGES, step / STAGES & 1}; }

// The ring's stage for a slice of a warpgroup's panel. A warpgroup has its own barriers to say that its slices have
// come, as it may be laps ahead of the ring.
struct Stage {
    Turn<STAGES> ring, own;
    int group;

    // The first of a panel's `slices`, after each warpgroup has had `before` in earlier rounds.
    METHOD Stage(u32 before, int group, int slices)
        : ring(turn_at(before * GROUPS + group * slices)), own(turn_at(before)), group(group) {}

    METHOD u32 data() const { return StageMemory::address<STAGES * STAGE_BYTES, 1024>() + ring.slot * STAGE_BYTES; }
    METHOD u32 empty() const { return barrier_at(ring.slot); }
    METHOD u32 full() const { return barrier_at((1 + group) * STAGES + own.slot); }

    METHOD void advance() {
        ring.advance();
        own.advance();
    }
};

DEVICE void release(u32 empty) {
    if (threadIdx.x % 32 == 0) barrier_arrive(empty);
}

DEVICE int tile_count(const Parameters &p) {
#if HAS_LIVE_ROWS
    return (*p.live_rows + 63) / 64;
#else
    return (p.rows + 63) / 64;
#endif
}

DEVICE int tile_row(const Parameters &p, int index) { return (p.backwards ? tile_count(p) - 1 - index : index) * 64; }

template <class Layer> DEVICE int panel_column(int round, int group) { return (round * GROUPS + group) * Layer::PANEL; }

template <class Layer> DEVICE void feed_layer(const Parameters &p, u32 &before) {
    _Pragma("unroll 1") for (int round = 0; round < ROUNDS<Layer>; round++, before += SLICES<Layer>) {
        _Pragma("unroll 1") for (int group = 0; group < GROUPS; group++) {
            const int runs = panel_column<Layer>(round, group) / (4 * Layer::Body::WIDTH);
            Stage stage(before, group, SLICES<Layer>);
            _Pragma("unroll 1") for (int slice = 0; slice < SLICES<Layer>; slice++, stage.advance()) {
                barrier_wait(stage.empty(), stage.ring.parity ^ 1);
                barrier_expect(stage.full(), Layer::PANEL * SLICE_BYTES);
                tma_load<5>(stage.data(), Layer::map(p), stage.full(), {slice * SLICE_BYTES, 0, 0, 0, runs});
            }
            if (Layer::IS_FIRST) wait_for_inputs(); // more weights would hold up the first input
        }
    }
}

DEVICE void feed_weights(const Parameters &p) {
    u32 before = 0;
#define FEED(Layer, Next) feed_layer<Layer>(p, before);
    for (int index = blockIdx.x; index < tile_count(p); index += gridDim.x) {
        EACH_LAYER(FEED)
    }
}

DEVICE void feed_inputs(const Parameters &p) {
    constexpr int COUNT = SLICES<Layer0>;
    wait_for_inputs();
    start_next_kernel();
    for (int index = blockIdx.x, round = 0; index < tile_count(p); index += gridDim.x, round++) {
        barrier_wait(input_empty(), (round & 1) ^ 1);
        barrier_expect(input_full(), COUNT * LOADED_ROWS * SLICE_BYTES);
        _Pragma("unroll 1") for (int slice = 0; slice < COUNT; slice++)
            tma_load<2>(Layer0::Input::address<COUNT * INPUT_SLICE_BYTES, 1024>() + slice * INPUT_SLICE_BYTES, &p.a,
                        input_full(), {slice * SLICE_BYTES, tile_row(p, index)});
    }
}

template <class Layer> DEVICE void prefetch_layer(const Parameters &p) {
    if (!Layer::IS_FIRST) tensor_map_prefetch(Layer::map(p));
    prefetch_together(Layer::weights(p), Layer::COLUMNS * (Layer::BYTES / 16 * 16));
}

// Starts the products of one slice, and frees the stage of the one before, whose barrier is `running`.
template <class Layer, int BYTES, class Sum, int COUNT>
DEVICE void multiply_slice(Sum (&sums)[COUNT], Stage &stage, int slice, u32 &running) {
    const u32 input = Layer::Input::template address<SLICES<Layer> * INPUT_SLICE_BYTES, 1024>();
    const u64 a = matrix_descriptor<SLICE_BYTES>(input + slice * INPUT_SLICE_BYTES);
    const u64 b = matrix_descriptor<SLICE_BYTES>(stage.data());
    barrier_wait(stage.full(), stage.own.parity);
    wgmma_fence();
    UNROLL for (int k = 0; k < BYTES; k += 32)
        wgmma<Layer::A, Layer::B>(sums, a + k / 16, b + k / 16, slice > 0 || k > 0);
    wgmma_commit();
    wgmma_wait<1>();
    if (slice > 0) release(running);
    running = stage.empty();
    stage.advance();
}

// The last slice is left running. Gives the barrier that frees its stage.
template <class Layer, class Sum, int COUNT> DEVICE u32 start_sums(Sum (&sums)[COUNT], Stage stage) {
    constexpr int WHOLE = Layer::BYTES / SLICE_BYTES, REST = Layer::BYTES % SLICE_BYTES;
    u32 running = 0;
    _Pragma("unroll 4") for (int slice = 0; slice < WHOLE; slice++)
        multiply_slice<Layer, SLICE_BYTES>(sums, stage, slice, running);
    if constexpr (REST > 0) multiply_slice<Layer, REST>(sums, stage, WHOLE, running);
    return running;
}

DEVICE int lane_row() { return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4; }

// Puts a run of the layer's result where the next layer reads it.
template <class Layer, class Results> DEVICE void pass_on(const Results &results, int slot, int column) {
    if constexpr (Layer::HAS_NEXT) {
        const auto run = Layer::passed(results);
        char *to = Layer::Output::template array<char, (Layer::COLUMNS * run.SIZE + 127) / 128 * INPUT_SLICE_BYTES>();
        const u32 byte = column * run.SIZE, within = (lane_row() + 8 * slot) * SLICE_BYTES + byte % SLICE_BYTES;
        run.store((typename decltype(run)::Stored *)(to + byte / SLICE_BYTES * INPUT_SLICE_BYTES +
                                                     swizzled<SLICE_BYTES>(within)));
    }
}

// A warpgroup's terms for one panel, a column to a thread. Loads queue behind the weights and are slow, so they go out
// a whole panel ahead.
template <class Body, int PANEL, class Memory> struct Terms {
    static constexpr int EACH = (PANEL + 127) / 128, RUNS = PANEL / Body::WIDTH;
    typename Body::Single::Column fetched[EACH];

    DEVICE ColumnSlot<Body> *table(int group) {
        static_assert(Memory::holds(GROUPS * RUNS * sizeof(ColumnSlot<Body>)), "the terms have too little room");
        return (ColumnSlot<Body> *)(Memory::template array<char, 0>() + group * (Memory::SIZE / GROUPS));
    }

    METHOD void fetch(const Parameters &p, int column) {
        LANES(EACH) fetched[i] = Body::Single::column(p, column + lesser<int>(128 * i + threadIdx.x % 128, PANEL - 1));
    }

    METHOD void put(int group) const {
        LANES(EACH) {
            const int column = 128 * i + threadIdx.x % 128;
            if (column < PANEL)
                Body::put_single(table(group)[column / Body::WIDTH].column, column % Body::WIDTH, fetched[i]);
        }
    }
};

template <class Layer> using BodyTerms = Terms<typename Layer::Body, Layer::PANEL, ColumnMemory>;

template <class Layer>
DEVICE void run_panel(const Parameters &p, int row, int round, u32 before, int group, u32 lap, BodyTerms<Layer> &terms,
                      Residual &residual) {
    using Body = typename Layer::Body;
    constexpr bool REPEATS = ROUNDS<Layer> != 1;
    const int column = panel_column<Layer>(round, group);
    Epilogue<Body, 1, Layer::PANEL, Layer::AHEAD> epilogue;
    LANES(2) epilogue.set_row(p, i, row + 8 * i < p.rows ? row + 8 * i : -1);
    if (Layer::IS_FIRST) barrier_wait(input_full(), lap & 1); // the body's loads would only hold it up
    epilogue.template start<true>(p, column, Layer::COLUMNS);
    if constexpr (Layer::ADDS_RESIDUAL)
        LANES(2 * epilogue.RUNS) epilogue.loads[i / 2][i % 2].load0 = residual[i / 2][i % 2];
    Terms<typename Layer::Norm, Layer::PANEL, NormMemory> norm_terms;
    if constexpr (Layer::IS_NORMED) norm_terms.fetch(p, column);

    typename Body::Anchor sums[1][Layer::PANEL / 2] = {};
    const u32 running = start_sums<Layer>(sums[0], Stage(before, group, SLICES<Layer>));
    if (REPEATS) named_barrier_sync(1 + group, 128);
    terms.put(group);
    named_barrier_sync(1 + group, 128);
    wgmma_wait<0>();
    release(running);
    if (REPEATS) terms.fetch(p, panel_column<Layer>(lesser(round + 1, ROUNDS<Layer> - 1), group));
    pin_registers(sums[0]);

    const auto of_run = [&](int run) { return terms.table(group)[4 * run + threadIdx.x % 4].column; };
    const auto pass = [&](int slot, int run, const auto &results) {
        pass_on<Layer>(results, slot, epilogue.column_of(run));
        if constexpr (Layer::HOLDS_NORM) residual[run][slot] = Layer::held(results);
    };
    if constexpr (Layer::IS_NORMED) {
        NormedRows<typename Layer::Norm, 1, Layer::PANEL, GROUPS> normed;
        epilogue.template finish<true>(p, sums, of_run, [&](int slot, int run, const auto &results) {
            normed.keep(slot, run, results);
            if constexpr (Layer::HOLDS_SUM) residual[run][slot] = Layer::held(results);
        });
        norm_terms.put(group);
        normed.finish(p, epilogue, norm_terms.table(group), MeetingInBlock<2, GROUPS, MeetingMemory>(EVERYONE), pass);
    } else {
        epilogue.template finish<true>(p, sums, of_run, pass);
    }
}

// The barrier at the end also shows the rest of the block what the layer has stored in memory.
template <class Layer, class Next>
DEVICE void run_layer(const Parameters &p, int row, u32 &before, int group, u32 lap, BodyTerms<Layer> terms,
                      BodyTerms<Next> &next, Residual &residual) {
    next.fetch(p, panel_column<Next>(0, group));
    _Pragma("unroll 1") for (int round = 0; round < ROUNDS<Layer>; round++, before += SLICES<Layer>)
        run_panel<Layer>(p, row, round, before, group, lap, terms, residual);
    async_proxy_fence();
    named_barrier_sync(EVERYONE, 128 * GROUPS);
    if (Layer::FREES_INPUT && threadIdx.x == 0) barrier_arrive(input_empty());
}

DEVICE void consume(const Parameters &p, int group) {
    u32 before = 0;
#define DECLARE(Layer, Next) BodyTerms<Layer> terms_##Layer;
    EACH_LAYER(DECLARE)
    terms_Layer0.fetch(p, panel_column<Layer0>(0, group));
    wait_for_inputs();
#define RUN(Layer, Next)                                                                                               \
    run_layer<Layer, Next>(p, tile_row(p, index) + lane_row(), before, group, lap, terms_##Layer, terms_##Next,        \
                           residual);
    for (int index = blockIdx.x, lap = 0; index < tile_count(p); index += gridDim.x, lap++) {
        Residual residual;
        EACH_LAYER(RUN)
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void wgmma_stack(const __grid_constant__ Parameters p) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 128 * GROUPS) tensor_map_prefetch(Layer0::map(p));
    if (threadIdx.x == 128 * GROUPS + 32) tensor_map_prefetch(&p.a);
    if (HAS_LIVE_ROWS) wait_for_inputs();
    if (threadIdx.x < (GROUPS + 1) * STAGES + 2) {
        barrier_init(barrier_at(threadIdx.x), threadIdx.x < STAGES ? 4 : 1);
        barrier_init_fence();
    }
    __syncthreads();
    if (warp < 4 * GROUPS) {
        registers_acquire<CONSUMER_REGISTERS>();
        consume(p, warp / 4);
        return;
    }
    registers_release<PRODUCER_REGISTERS>();
    if (!elect_one()) return;
#define PREFETCH(Layer, Next) prefetch_layer<Layer>(p);
    if (warp == 4 * GROUPS)
        feed_weights(p);
    else if (warp == 4 * GROUPS + 1)
        feed_inputs(p);
    else if (warp == 4 * GROUPS + 2) {
        EACH_LAYER(PREFETCH)
    }
}
