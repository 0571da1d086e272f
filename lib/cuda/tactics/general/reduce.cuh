// The threads that share one item of a reduction, for the generated reduce_body.
//
// With ALONG, an item is a row and each step is a run of its columns. Otherwise an item is a run of columns and each
// step is a row. TEAM threads share an item and take RUNS steps each a chunk. They sit INNER apart, and the threads
// between them have the next items. Terms are combined in a fixed order.
//
// With SPLIT, p.splits teams share an item, and the kernel is launched once for each pass and once more. Launch
// p.phase leaves its teams' partial results in the workspace, and later launches finish them.
//
// Each stage of a bundle includes this anew, in a namespace of its own.

struct Place {
    RowIndex row;
    ColumnIndex column;
    int count;
};

using Step = decltype(RowIndex() + ColumnIndex());

struct Team {
    Index item;
    int member;

    METHOD int columns_at(const Parameters &p, ColumnIndex column) const {
        return RAGGED ? run_count<RUN_WIDTH>(column, p.columns) : RUN_WIDTH;
    }

    METHOD Place kept(const Parameters &p) const {
        if (ALONG) return {(RowIndex)item, 0, item < p.items};
        const ColumnIndex column = (ColumnIndex)item * RUN_WIDTH;
        return {0, column, item < p.items ? columns_at(p, column) : 0};
    }

    METHOD Place place(const Parameters &p, Step first, int run) const {
        const Step step = first + run * TEAM + member;
        const ColumnIndex column = (ALONG ? (ColumnIndex)step : (ColumnIndex)item) * RUN_WIDTH;
        return {ALONG ? (RowIndex)item : (RowIndex)step, column,
                item < p.items && step < p.steps ? columns_at(p, column) : 0};
    }

    // Leaves every member with the team's result. All of the block's threads call it.
    template <class Combine, class Value, int N> METHOD void share(Value (&values)[N]) const {
        constexpr int SPAN = TEAM * INNER, WARPS = SPAN / 32;
        UNROLL for (int distance = INNER; distance < SPAN && distance < 32; distance *= 2) LANES(N) values[i] =
            Combine::apply(values[i], __shfl_xor_sync(~0u, values[i], distance));
        if constexpr (WARPS > 1) {
            __shared__ Value by_warp[N][THREADS / 32][INNER];
            const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first = warp - warp % WARPS;
            if (lane < INNER) LANES(N) by_warp[i][warp][lane] = values[i];
            __syncthreads();
            // Among many warps, a warp's members each read a part of the others' results.
            constexpr int EVEN_PARTS = WARPS < 8 ? 1 : WARPS & -WARPS;
            constexpr int PARTS = EVEN_PARTS < 32 / INNER ? EVEN_PARTS : 32 / INNER;
            const int own = first + lane / INNER % PARTS;
            LANES(N) values[i] = by_warp[i][own][lane % INNER];
            for (int other = PARTS; other < WARPS; other += PARTS)
                LANES(N) values[i] = Combine::apply(values[i], by_warp[i][own + other][lane % INNER]);
            UNROLL for (int distance = INNER; distance < PARTS * INNER; distance *= 2) LANES(N) values[i] =
                Combine::apply(values[i], __shfl_xor_sync(~0u, values[i], distance));
        }
    }

    template <class Combine, class Value, int N>
    METHOD void combine(const Parameters &p, Value (&values)[N], int pass, int slot) const {
#if SPLIT
        const bool exists = item < p.items;
        u64 *partials = p.partials + ((i64)slot * p.items + item) * p.splits * N;
        for (int split = member; exists && pass < p.phase && split < p.splits; split += TEAM)
            LANES(N) values[i] = Combine::apply(values[i], *(const Value *)&partials[split * N + i]);
        share<Combine>(values);
        if (exists && pass == p.phase && member == 0) LANES(N) * (Value *)&partials[blockIdx.y * N + i] = values[i];
#else
        share<Combine>(values);
#endif
    }

    METHOD bool leads() const { return member == 0 && (!SPLIT || blockIdx.y == 0); }
#if SPLIT
    METHOD bool stops_after(const Parameters &p, int pass) const { return p.phase == pass; }
#else
    METHOD bool stops_after(const Parameters &, int) const { return false; }
#endif
};

#define KEPT_PLACE                                                                                                     \
    constexpr Step chunk = 0;                                                                                          \
    const auto [row, column, count] = team.kept(p);
#define EACH_RUN UNROLL for (int k = 0; k < RUNS; k++)
#define PLACED_RUNS EACH_RUN if (const auto [row, column, count] = team.place(p, chunk, k); true)
#if SPLIT
#define EACH_CHUNK(pass)                                                                                               \
    _Pragma("unroll 1") for (Step chunk = blockIdx.y * (TEAM * RUNS); p.phase == pass && chunk < p.steps;              \
                             chunk += p.splits * (TEAM * RUNS))
#else
#define EACH_CHUNK(pass) _Pragma("unroll 1") for (Step chunk = 0; chunk < p.steps; chunk += TEAM * RUNS)
#endif
