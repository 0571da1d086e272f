// Attention with few queries: out[b, m, h, :] = body(softmax(masked(SCALE q.k)) v), for 16-bit operands.
//
// A task is ROWS of the queries of the GROUP heads that share their keys, and one panel of V's columns. Up to p.splits
// blocks share its keys, and a block's warps take 16 at a time, straight from memory to mma's registers. Each leaves a
// part: for each row its sums, maximum and total. The last block to finish merges the blocks' parts, in order.
// Blocks that are CLUSTERED meet sooner: each merges some of the columns, whose parts the others send it.
#include "ampere.cuh"
#include "attention_terms.cuh"
#if CLUSTERED
#include "hopper.cuh"
#endif

constexpr int WARPS = THREADS / 32, WARP_KEYS = 16, STRIDE = WARPS * WARP_KEYS, HALVES = ROWS / 8;
constexpr int HEAD_VECTORS = (HEAD_SIZE + 31) / 32, VALUE_VECTORS = PANEL_WIDTH / 64; // that a lane has of one row
constexpr int PANELS = (VALUE_SIZE + PANEL_WIDTH - 1) / PANEL_WIDTH, PITCH = PANEL_WIDTH + 2, PART = ROWS * PITCH;
constexpr int KEYS_AHEAD = 2 * STRIDE;  // that are on their way to L2
constexpr int FEWEST_KEYS = STRIDE / 2; // that are worth a block
using Vector = Words<4>;

DEVICE float weight_of(float score, float maximum) {
    return approximate_exp2((score - (maximum == minus_infinity() ? 0 : maximum)) * LOG2_E);
}

DEVICE Vector load_if(bool exists, const u16 *from) { return exists ? *(const Vector *)from : Vector{}; }

struct Task {
    i32 number, batch, head; // the first of the group
    i32 first_row, row_count, first_column;
    i32 split, splits, first_key, key_end;
    const u16 *keys, *values;

    METHOD Task(const Parameters &p) {
        number = (i32)blockIdx.x / p.splits;
        const i32 tile = number / PANELS, pair = tile / p.row_tiles, key_head = pair % p.key_heads;
        batch = pair / p.key_heads;
        head = key_head * GROUP;
        first_row = tile % p.row_tiles * ROWS;
        row_count = lesser(p.queries * GROUP - first_row, ROWS);
        first_column = number % PANELS * PANEL_WIDTH;
        const i32 share = greater(((p.keys - 1) / p.splits + WARP_KEYS) / WARP_KEYS * WARP_KEYS, FEWEST_KEYS);
        split = (i32)blockIdx.x % p.splits;
        splits = CLUSTERED || MOST_SPLITS == 1 ? MOST_SPLITS : (p.keys + share - 1) / share;
        first_key = split * share;
        key_end = lesser(first_key + share, p.keys);
        keys = HEAD_OF(k, *this, key_head);
        values = HEAD_OF(v, *this, key_head) + first_column;
    }

    METHOD i32 head_of(int row) const { return head + (first_row + lesser(row, row_count - 1)) % GROUP; }
    METHOD i32 query_of(int row) const { return (first_row + lesser(row, row_count - 1)) / GROUP; }

    // Half of the warp takes the keys, and half their values.
    METHOD void prefetch(const Parameters &p, i32 first) const {
        const i32 key = first + threadIdx.x % WARP_KEYS;
        const bool takes_values = threadIdx.x & WARP_KEYS;
        const u16 *row = takes_values ? values + (i64)key * p.v_stride2 : keys + (i64)key * p.k_stride2;
        const int size = takes_values ? lesser(VALUE_SIZE - first_column, PANEL_WIDTH) : HEAD_SIZE;
        for (int column = 0; key < key_end && column < size; column += 64) prefetch_to_l2(row + column);
    }
};

// What the masks do to one score.
struct Masking {
    float bias = 0;
    bool kept = true;

    METHOD void load(const Parameters &p, const Task &task, int row, i32 key) {
        const i32 head = task.head_of(row), query = task.query_of(row), at = lesser(key, p.keys - 1);
#if GENERATED_BIAS
        bias = mask_bias(p, task.batch, head, query, at);
#endif
#if HAS_BIAS
        bias += Bias::decode(HEAD_OF(bias, task, head)[(i64)at * p.bias_stride3]);
#endif
#if GENERATED_KEEP
        kept &= mask_keeps(p, task.batch, head, query, at);
#endif
#if HAS_KEEP
        kept &= HEAD_OF(keep, task, head)[(i64)at * p.keep_stride3] != 0;
#endif
    }

    METHOD float score(float product) const {
        const float score = CAP != 0 ? CAP * approximate_tanh(product * (SCALE / UNIT)) : product * SCALE;
        return kept ? score + bias : fill();
    }
};

// The key of each of a lane's four scores in a row.
DEVICE i32 scored_key(i32 first, int i) { return first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// With quad = lane / 4 and word = lane % 4, a lane has 8 neighbours from each 32 of query `quad` and of key `quad`, as
// their sum may go in any order. Of V it has the 8 columns from 8 quad in each 64, for keys 2 word and the next. So
// sums[8 j + i] are columns 64 j + 16 word + i, and 8 more.
struct WarpKeys {
    Vector keys[2][HEAD_VECTORS], values[4][VALUE_VECTORS];
    Masking masks[HALVES][4];

    METHOD WarpKeys(const Parameters &p, const Task &task, i32 first) {
        const int quad = threadIdx.x % 32 / 4, word = threadIdx.x % 4;
        UNROLL for (int n = 0; n < 2; n++) LANES(HEAD_VECTORS) {
            const i32 key = first + 8 * n + quad, column = 32 * i + 8 * word;
            keys[n][i] = load_if(key < task.key_end && column < HEAD_SIZE, task.keys + (i64)key * p.k_stride2 + column);
        }
        UNROLL for (int n = 0; n < 4; n++) LANES(VALUE_VECTORS) {
            const i32 key = first + n / 2 * 8 + 2 * word + n % 2, column = 64 * i + 8 * quad;
            values[n][i] = load_if(key < task.key_end && task.first_column + column < VALUE_SIZE,
                                   task.values + (i64)key * p.v_stride2 + column);
        }
        LANES(4 * HALVES) masks[i / 4][i % 4].load(p, task, i / 4 * 8 + quad, scored_key(first, i % 4));
        task.prefetch(p, first + KEYS_AHEAD);
    }
};

struct WarpPart {
    Vector queries[2][HEAD_VECTORS] = {};
    float sums[PANEL_WIDTH / 8][4] = {}, maximum[2] = {minus_infinity(), minus_infinity()}, total[2] = {};

    METHOD WarpPart(const Parameters &p, const Task &task) {
        UNROLL for (int r = 0; r < HALVES; r++) {
            const int row = 8 * r + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 8;
            const u16 *query = HEAD_OF(q, task, task.head_of(row)) + (i64)task.query_of(row) * p.q_stride2 + column;
            LANES(HEAD_VECTORS) queries[r][i] = load_if(32 * i + column < HEAD_SIZE, query + 32 * i);
        }
    }

    // Turns products into weights.
    METHOD void weigh(const Task &task, i32 first, const Masking (&masks)[4], float (&scores)[2][4], int r) {
        const auto score = [&](int i) -> float & { return scores[i / 2][2 * r + i % 2]; };
        LANES(4) score(i) = scored_key(first, i) < task.key_end ? masks[i].score(score(i)) : minus_infinity();
        const float before = maximum[r];
        LANES(4) maximum[r] = fmaxf(maximum[r], score(i));
        LANES(2) maximum[r] = fmaxf(maximum[r], __shfl_xor_sync(WHOLE_WARP, maximum[r], 1 << i));
        const float decay = weight_of(before, maximum[r]);
        total[r] *= decay;
        LANES(4) total[r] += score(i) = weight_of(score(i), maximum[r]);
        LANES(PANEL_WIDTH / 4) sums[i / 2][2 * r + i % 2] *= decay;
    }

    METHOD void add(const Task &task, i32 first, const WarpKeys &loaded) {
        const auto &keys = loaded.keys;
        const auto &values = loaded.values;
        float scores[2][4] = {};
        UNROLL for (int step = 0; step < 2 * HEAD_VECTORS; step++) {
            const int v = step / 2, w = step % 2 * 2;
            const u32 q[] = {queries[0][v].at[w], queries[1][v].at[w], queries[0][v].at[w + 1],
                             queries[1][v].at[w + 1]};
            LANES(2) mma<ELEMENT, ELEMENT>(scores[i], q, keys[i][v].at[w], keys[i][v].at[w + 1]);
        }
        u32 weights[2][4] = {}; // rounded, and what that left: the tensor cores have time for both
        UNROLL for (int r = 0; r < HALVES; r++) {
            weigh(task, first, loaded.masks[r], scores, r);
            LANES(2) {
                const float low = scores[i][2 * r], high = scores[i][2 * r + 1];
                const Packed<Operand, 2> rounded = {{pack_operands(low, high)}};
                weights[0][2 * i + r] = rounded.words[0];
                weights[1][2 * i + r] = pack_operands(low - rounded[0], high - rounded[1]);
            }
        }
        LANES(PANEL_WIDTH / 8) {
            const auto pair = [&](int n) {
                return __byte_perm(values[n][i / 8].at[i % 8 / 2], values[n + 1][i / 8].at[i % 8 / 2],
                                   i % 2 ? 0x7632 : 0x5410);
            };
            UNROLL for (const auto &part : weights) mma<ELEMENT, ELEMENT>(sums[i], part, pair(0), pair(2));
        }
    }

    // With LOADS_AHEAD, a warp's next keys are on their way to its registers while it works on these.
    METHOD void add_all(const Parameters &p, const Task &task, i32 first) {
        if constexpr (LOADS_AHEAD) {
            if (first >= task.key_end) return;
            WarpKeys now(p, task, first);
            _Pragma("unroll 1") for (; first < task.key_end; first += STRIDE) {
                const WarpKeys next(p, task, first + STRIDE);
                add(task, first, now);
                now = next;
            }
        } else {
            _Pragma("unroll 1") for (; first < task.key_end; first += STRIDE)
                add(task, first, WarpKeys(p, task, first));
        }
    }

    METHOD void store(float *part) {
        UNROLL for (int r = 0; r < HALVES; r++) {
            float *row = part + (8 * r + threadIdx.x % 32 / 4) * PITCH;
            LANES(2) total[r] += __shfl_xor_sync(WHOLE_WARP, total[r], 1 << i);
            LANES(PANEL_WIDTH / 4)
            row[i / 16 * 64 + threadIdx.x % 4 * 16 + i % 2 * 8 + i / 2 % 8] = sums[i / 2][2 * r + i % 2];
            if (threadIdx.x % 4 < 2) row[PANEL_WIDTH + threadIdx.x % 4] = threadIdx.x % 4 ? total[r] : maximum[r];
        }
    }
};

// One column of one row, over some of the keys.
struct alignas(16) Share {
    float sum = 0, maximum = minus_infinity(), total = 0;

    METHOD float mean() const { return ZERO_EMPTY_ROWS && total == 0 ? 0 : sum * approximate_reciprocal(total); }
};

template <int MOST, class ShareAt> DEVICE Share merge(int count, ShareAt share_at) {
    Share shares[MOST], merged;
    LANES(MOST) shares[i] = i < count ? share_at(i) : Share{};
    LANES(MOST) merged.maximum = fmaxf(merged.maximum, shares[i].maximum);
    LANES(MOST) {
        const float weight = weight_of(shares[i].maximum, merged.maximum);
        merged.sum = fmaf(shares[i].sum, weight, merged.sum);
        merged.total = fmaf(shares[i].total, weight, merged.total);
    }
    return merged;
}

template <int MOST, class Float> DEVICE Share merge_parts(Float *row, int column, int count) {
    return merge<MOST>(count, [&](int i) {
        return Share{row[i * PART + column], row[i * PART + PANEL_WIDTH], row[i * PART + PANEL_WIDTH + 1]};
    });
}

#if CLUSTERED
// Where the blocks' shares of one block's columns meet.
struct Meeting {
    static constexpr int WIDTH = PANEL_WIDTH / MOST_SPLITS, SHARES = ROWS * PANEL_WIDTH;
    DEVICE u32 barrier() { return BarrierRoom::address<sizeof(u64)>(); }
    DEVICE const Share *place(int split, int row, int column) {
        return ShareRoom::array<Share, SHARES>() + (split * ROWS + row) * WIDTH + column % WIDTH;
    }

    METHOD Meeting(const Parameters &, const Task &task) {
        if (threadIdx.x == 0) {
            barrier_init(barrier(), 1);
            barrier_expect(barrier(), task.row_count * PANEL_WIDTH * sizeof(Share));
            barrier_init_fence();
        }
        __syncthreads();
        cluster_arrive();
        cluster_wait();
    }

    METHOD void send(const Task &task, int row, int column, const Share &share) const {
        const u32 owner = column / WIDTH;
        cluster_store(cluster_address(shared_address(place(task.split, row, column)), owner), bit_cast<u32>(share.sum),
                      bit_cast<u32>(share.maximum), bit_cast<u32>(share.total), 0, cluster_address(barrier(), owner));
    }

    METHOD bool awaits(const Parameters &, const Task &task, int column) const {
        if (column / WIDTH != task.split) return false;
        barrier_wait(barrier(), 0);
        return true;
    }

    METHOD Share receive(const Task &, int row, int column) const {
        return merge<MOST_SPLITS>(MOST_SPLITS, [&](int i) { return *place(i, row, column); });
    }
};
#else
// Where the blocks' parts meet, in global memory.
struct Meeting {
    volatile float *parts;

    METHOD Meeting(const Parameters &p, const Task &task) : parts(p.parts + (i64)task.number * p.splits.value * PART) {}

    METHOD void send(const Task &task, int row, int column, const Share &share) const {
        volatile float *to = parts + task.split * PART + row * PITCH;
        to[column] = share.sum;
        if (column < 2) to[PANEL_WIDTH + column] = column ? share.total : share.maximum;
    }

    // Whether the task's other blocks have all stored their parts.
    METHOD bool awaits(const Parameters &p, const Task &task, int) const {
        u32 &arrived = *VerdictRoom::array<u32, 1>();
        __syncthreads();
        if (threadIdx.x == 0) arrived = count_arrival(p.arrivals + task.number, task.splits);
        __syncthreads();
        return arrived == task.splits - 1;
    }

    METHOD Share receive(const Task &task, int row, int column) const {
        return merge_parts<MOST_SPLITS>(parts + row * PITCH, column, task.splits);
    }
};
#endif

extern "C" __global__ __launch_bounds__(THREADS) void attention_split(const __grid_constant__ Parameters p) {
    start_next_kernel();
    const Task task(p);
    if (task.split >= task.splits) return;
    const int own_keys = threadIdx.x / 32 * WARP_KEYS, own_row = threadIdx.x / PANEL_WIDTH;
    const int own_column = threadIdx.x % PANEL_WIDTH, column = lesser(task.first_column + own_column, VALUE_SIZE - 1);
    const auto result_column = [&](int row) { return task.head_of(row) * VALUE_SIZE + column; };
    LANES(KEYS_AHEAD / STRIDE) task.prefetch(p, task.first_key + own_keys + i * STRIDE);
    const Meeting meeting(p, task);
    const Body::Column first_terms = Body::column(p, result_column(own_row)); // waits for the inputs

    WarpPart part(p, task);
    part.add_all(p, task, task.first_key + own_keys);
    float *warps = PartRoom::array<float, WARPS * PART>();
    part.store(warps + threadIdx.x / 32 * PART);
    __syncthreads();

    const auto finish = [&](int row, float value) {
        const int at = result_column(row);
        const Body::Row by_row = Body::row(p, task.batch * p.queries + task.query_of(row));
        const Body::Column terms = row == own_row ? first_terms : Body::column(p, at);
        if (task.first_column + own_column < VALUE_SIZE)
            Body::store(p, by_row, at, Body::compute(p, by_row, terms, Body::load(p, by_row, at), at, &value));
    };
    _Pragma("unroll 1") for (int row = own_row; row < task.row_count; row += THREADS / PANEL_WIDTH) {
        const Share merged = merge_parts<WARPS>(warps + row * PITCH, own_column, WARPS);
        if (task.splits == 1)
            finish(row, merged.mean());
        else
            meeting.send(task, row, own_column, merged);
    }
    if (task.splits == 1 || !meeting.awaits(p, task, own_column)) return;
    _Pragma("unroll 1") for (int row = own_row; row < task.row_count; row += THREADS / PANEL_WIDTH)
        finish(row, meeting.receive(task, row, own_column).mean());
}
