// out[outer, p.wanted, p.inner]: where the first elements in order of each line of x[outer, p.length, p.inner] are.
// Stable; NaN is largest.
//
// The first launch sorts runs of CHUNK entries in shared memory. Each later one, which has p.merges set, makes runs of
// p.run entries into ones WAYS times as long: an entry finds its rank by a binary search in each other run. Runs go
// from p.from to p.to, and a line's last to p.out. Only the first p.wanted entries of a run can matter, and are kept.

constexpr int CHUNK = 2 * THREADS;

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

// A warp has 64 adjacent entries to itself while the distance is at most 32.
DEVICE void bitonic_sort(Entry *entries, int size) {
    for (int span = 2; span <= size; span *= 2)
        for (int distance = span / 2; distance > 0; distance /= 2) {
            const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1)), high = low + distance;
            if (distance >= 32 && span > 64)
                __syncthreads();
            else
                __syncwarp();
            if (high < size) {
                const Entry a = entries[low], b = entries[high];
                if ((b < a) == !(low & span)) entries[low] = b, entries[high] = a;
            }
        }
}

DEVICE i64 element_of(const Parameters &p, i64 line, i64 at, i64 length) {
    return (line / p.inner * length + at) * p.inner.value + line % p.inner;
}

// Puts an entry at a rank of the run that starts at `first` and has up to `run` entries.
DEVICE void place(const Parameters &p, i64 line, i64 first, i64 run, i64 rank, const Entry &entry) {
    if (rank >= p.wanted) return;
    if (run >= p.length)
        p.out[element_of(p, line, rank, p.wanted)] = entry.position;
    else
        ((Entry *)p.to)[line * p.length + first + rank] = entry;
}

DEVICE void sort_chunk(const Parameters &p, i64 line, i64 first) {
    __shared__ Entry entries[CHUNK];
    const int count = lesser<i64>(CHUNK, p.length - first);
    int size = 1;
    while (size < count) size *= 2;
    for (int at = threadIdx.x; at < size; at += THREADS) {
        const Key key = at < count ? ascending_key(Element::decode(p.x[element_of(p, line, first + at, p.length)])) : 0;
        entries[at] = {(Key)(first + at), at >= count ? ~(Key)0 : DESCENDING ? ~key : key};
    }
    __syncthreads();
    bitonic_sort(entries, size);
    __syncthreads();
    for (int at = threadIdx.x; at < count; at += THREADS) place(p, line, first, CHUNK, at, entries[at]);
}

// The searches go in step, so that their loads are in flight together.
DEVICE void merge(const Parameters &p, i64 line, i64 run, Index at) {
    const i64 first = run / WAYS * WAYS * p.run;
    const Entry *runs = (const Entry *)p.from + line * p.length + first;
    Index counts[WAYS], before[WAYS] = {}, rank = 0;
    LANES(WAYS) counts[i] = greater<i64>(lesser<i64>(p.kept.value, p.length - first - i * p.run), 0);
    if (run * p.run + at >= p.length) return;
    const Entry entry = runs[run % WAYS * p.run + at];
    Index step = 1;
    while (step <= p.kept.value / 2) step *= 2;
    for (; step > 0; step /= 2) LANES(WAYS) {
            const Index next = before[i] + step;
            if (i != run % WAYS && next <= counts[i] && runs[i * p.run + next - 1] < entry) before[i] = next;
        }
    LANES(WAYS) rank += before[i];
    place(p, line, first, WAYS * p.run, rank + at, entry);
}

extern "C" __global__ void __launch_bounds__(THREADS) sort(const __grid_constant__ Parameters p) {
    const Index run = p.merges ? THREAD_NUMBER / p.kept : (Index)blockIdx.x;
    begin_kernel();
    if (!p.merges)
        sort_chunk(p, run / p.runs, (i64)(run % p.runs) * CHUNK);
    else if (run / p.runs < p.lines)
        merge(p, run / p.runs, run % p.runs, THREAD_NUMBER % p.kept);
}
