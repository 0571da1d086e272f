// out[rows, p.wanted]: where the first elements in order of each row of x[rows, p.length] are. Stable; NaN is largest.
//
// Phase 0 sorts each chunk of a row in shared memory. If a row has several chunks they go to the workspace, and in
// phase 1 each entry finds its rank by a binary search in every other chunk.

constexpr int CHUNK = 2 * THREADS;

// No two are equal, which makes the order stable.
struct Entry {
    u64 key, position;
    METHOD bool operator<(const Entry &other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
};

template <class Value> DEVICE u64 ascending_key(Value x) {
    constexpr u64 TOP = 1ull << 63;
    if constexpr (IS_REAL<Value>) {
        const u64 bits = bit_cast<u64>((double)x);
        return x != x ? ~0ull : x == 0 ? TOP : bits & TOP ? ~bits : bits | TOP;
    } else {
        return SAME<Value, u64> ? x : (u64)(i64)x ^ TOP;
    }
}

DEVICE void bitonic_sort(Entry *entries, int size) {
    for (int span = 2; span <= size; span *= 2)
        for (int distance = span / 2; distance > 0; distance /= 2) {
            const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1)), high = low + distance;
            if (high < size) {
                const Entry a = entries[low], b = entries[high];
                if ((b < a) == !(low & span)) entries[low] = b, entries[high] = a;
            }
            __syncthreads();
        }
}

DEVICE void sort_chunk(const Parameters &p, i64 row, i64 first, int count) {
    __shared__ Entry entries[CHUNK];
    int size = 1;
    while (size < count) size *= 2;
    for (int at = threadIdx.x; at < size; at += THREADS) {
        const u64 key = at < count ? ascending_key(Element::decode(p.x[row * p.length + first + at])) : 0;
        entries[at] = {at >= count ? ~0ull : DESCENDING ? ~key : key, (u64)(first + at)};
    }
    __syncthreads();
    bitonic_sort(entries, size);
    for (int at = threadIdx.x; at < count && at < p.wanted; at += THREADS)
        if (p.chunks.value == 1)
            p.out[row * p.wanted + at] = entries[at].position;
        else
            ((Entry *)p.sorted)[(i64)blockIdx.x * CHUNK + at] = entries[at];
}

// Only the first p.wanted of a chunk can matter.
DEVICE int kept_count(const Parameters &p, i64 chunk) {
    return lesser<i64>(lesser<i64>(CHUNK, p.wanted), p.length - chunk * CHUNK);
}

DEVICE int count_before(const Entry *entries, int count, const Entry &entry) {
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (entries[middle] < entry)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

DEVICE void rank_chunk(const Parameters &p, i64 row, int chunk) {
    const Entry *sorted = (const Entry *)p.sorted + row * p.chunks.value * CHUNK;
    for (int at = threadIdx.x; at < kept_count(p, chunk); at += THREADS) {
        const Entry entry = sorted[(i64)chunk * CHUNK + at];
        i64 rank = at;
        for (i64 other = 0; other < p.chunks.value && rank < p.wanted; other++)
            if (other != chunk) rank += count_before(sorted + other * CHUNK, kept_count(p, other), entry);
        if (rank < p.wanted) p.out[row * p.wanted + rank] = entry.position;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) sort(const __grid_constant__ Parameters p) {
    const int row = (int)blockIdx.x / p.chunks, chunk = (int)blockIdx.x % p.chunks;
    const i64 first = (i64)chunk * CHUNK;
    begin_kernel();
    if (p.phase == 0)
        sort_chunk(p, row, first, lesser<i64>(CHUNK, p.length - first));
    else
        rank_chunk(p, row, chunk);
}
