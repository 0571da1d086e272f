// out[outer, p.wanted, p.inner]: where the first elements in order of each line of x[outer, p.length, p.inner] are.
// Stable; NaN is largest.
//
// The first launch sorts runs of CHUNK entries in shared memory. Each later one, which has MERGES set, makes runs of
// p.run entries into ones WAYS times as long: an entry finds its rank by a binary search in each other run. Runs go
// from p.from to p.to, and a line's last to p.out. Only the first p.wanted entries of a run can matter, and are kept.
#include "bitonic.cuh"

// No two are equal, which makes the order stable. NARROW says that keys and positions have 32 bits.
struct alignas(NARROW ? 8 : 16) Entry {
#if NARROW
    u32 position, key;
    METHOD bool operator<(const Entry &other) const { return bit_cast<u64>(*this) < bit_cast<u64>(other); }
#else
    u64 position, key;
    METHOD bool operator<(const Entry &other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
#endif
};

using Key = decltype(Entry::key);

template <class Value> DEVICE Key ascending_key(Value x) {
    constexpr Key TOP = (Key)1 << (8 * sizeof(Key) - 1);
    if constexpr (IS_REAL<Value>) {
        const Key bits = NARROW ? bit_cast<u32>((float)x) : bit_cast<u64>((double)x);
        return x != x ? ~(Key)0 : x == 0 ? TOP : bits & TOP ? ~bits : bits | TOP;
    } else {
        return SAME<Element, U64> || SAME<Element, U32> ? (Key)x : (Key)(i64)x ^ TOP;
    }
}

// Puts an entry at a rank of the run that starts at `first` and has up to `run` entries.
DEVICE void place(const Parameters &p, Index line, i64 first, i64 run, i64 rank, const Entry &entry) {
    if (rank >= p.wanted) return;
    if (run >= p.length)
        p.out[((i64)(line / p.inner) * p.wanted + rank) * p.inner.value + line % p.inner] = entry.position;
    else
        ((Entry *)p.to)[(i64)line * p.length + first + rank] = entry;
}

DEVICE void sort_chunk(const Parameters &p, Index line, i64 first) {
    __shared__ Entry entries[CHUNK];
    const int count = lesser<i64>(CHUNK, p.length - first);
    int size = 1;
    while (size < count) size *= 2;
    for (int at = threadIdx.x; at < size; at += THREADS) {
        const Key key =
            at < count ? ascending_key(Element::decode(x_at(p, line / p.inner, first + at, line % p.inner))) : 0;
        entries[at] = {(Key)(first + at), at >= count ? ~(Key)0 : DESCENDING ? ~key : key};
    }
    __syncthreads();
    bitonic_sort<CHUNK>(entries, size);
    __syncthreads();
    for (int at = threadIdx.x; at < count; at += THREADS) place(p, line, first, CHUNK, at, entries[at]);
}

// The searches go in step, and with no branch, so that their loads are in flight together.
DEVICE void merge(const Parameters &p, Index line, Index run, Index at) {
    const Entry *entries = (const Entry *)p.from + (i64)line * p.length, *others[WAYS - 1];
    const Index kept = p.kept.value, first = run / WAYS * WAYS;
    if (run * p.run + at >= p.length) return;
    const Entry entry = entries[run * p.run + at];
    Index counts[WAYS - 1], before[WAYS - 1] = {}, step = 1;
    LANES(WAYS - 1) {
        const i64 start = (first + (run + 1 + i) % WAYS) * p.run;
        counts[i] = greater<i64>(lesser<i64>(kept, p.length - start), 0);
        others[i] = entries + (counts[i] ? start : 0);
    }
    while (step <= kept / 2) step *= 2;
    for (; step > 0; step /= 2) {
        Entry probes[WAYS - 1];
        LANES(WAYS - 1) probes[i] = others[i][before[i] + step <= counts[i] ? before[i] + step - 1 : 0];
        LANES(WAYS - 1) before[i] += (before[i] + step <= counts[i]) & (probes[i] < entry) ? step : 0;
    }
    LANES(WAYS - 1) at += before[i];
    place(p, line, first * p.run, WAYS * p.run, at, entry);
}

extern "C" __global__ void __launch_bounds__(THREADS) sort(const __grid_constant__ Parameters p) {
    const Index run = MERGES ? THREAD_NUMBER / p.kept : (Index)blockIdx.x;
    begin_kernel();
    if constexpr (!MERGES)
        sort_chunk(p, run / p.runs, (i64)(run % p.runs) * CHUNK);
    else if (run / p.runs < p.lines)
        merge(p, run / p.runs, run % p.runs, THREAD_NUMBER % p.kept);
}
