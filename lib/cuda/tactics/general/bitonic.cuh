// Sorts entries in shared memory, by a block of MOST / 2 threads.
#pragma once

// `size` is a power of two up to MOST. A warp has 64 adjacent entries to itself while the distance is at most 32.
// The caller puts a barrier before and after.
template <int MOST, class Entry> DEVICE void bitonic_sort(Entry *entries, int size) {
    UNROLL for (int span = 2; span <= MOST; span *= 2)
        UNROLL for (int distance = span / 2; distance > 0; distance /= 2) {
        const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1)), high = low + distance;
        if (span > size) return;
        if (distance >= 32 && span > 64)
            __syncthreads();
        else
            __syncwarp();
        if (high < size) {
            const Entry a = entries[low], b = entries[high];
            if ((b < a) == !(low & span)) {
                entries[low] = b;
                entries[high] = a;
            }
        }
    }
}
