// Multiplies tiles on the ordinary cores, for the general product and attention.
//
// A block's 256 threads stand in rows of TEAM. Each has a square of 4 by 4 sums in each patch of the tile, which is
// PATCH_ROWS by PATCH_COLUMNS. Operands pass through shared memory 16 steps of k at a time, already widened.
#pragma once

constexpr int TILE_THREADS = 256, DEPTH = 16, RUN = 4;
constexpr int PATCH_ROWS = TILE_THREADS / TEAM * RUN, PATCH_COLUMNS = TEAM * RUN;

// Neighbours share their columns, and next neighbours their rows: shared memory then gives a vector in half the time.
DEVICE int tile_row() { return (threadIdx.x / (2 * TEAM) * 2 + threadIdx.x % 2) * RUN; }
DEVICE int tile_column() { return threadIdx.x / 2 % TEAM * RUN; }

template <class Sum> struct alignas(16) Quad { Sum at[RUN]; };

// DEPTH steps of SIZE rows or columns. The padding spreads a transposing store over the banks.
template <class Sum, int SIZE> struct Panel { Quad<Sum> quads[DEPTH][SIZE / RUN + 1]; };

// A thread's part of a panel, on its way from global memory. With ALONG_K its runs lie along k.
template <class Type, int SIZE, bool ALONG_K> struct Fetch {
    static constexpr int SPAN = SIZE < 64 ? SIZE : 64, RUNS = SIZE / SPAN; // the block fetches SPAN rows at a time
    Packed<Type, RUN> runs[RUNS];

    DEVICE bool takes_part() { return SPAN == 64 || threadIdx.x < SPAN * DEPTH / RUN; }
    DEVICE int outer() { return ALONG_K ? threadIdx.x / 4 : threadIdx.x % (SPAN / RUN) * RUN; }
    DEVICE int step() { return ALONG_K ? threadIdx.x % 4 * RUN : threadIdx.x / (SPAN / RUN); }

    // `loader(row, column)` is a generated one.
    template <class Loader, class Outer, class Step> METHOD void load(Loader loader, Outer first, Step k) {
        if (!takes_part()) return;
        LANES(RUNS) {
            if constexpr (ALONG_K)
                runs[i] = loader(first + i * SPAN + outer(), k + step());
            else
                runs[i] = loader(k + step(), first + i * SPAN + outer());
        }
    }

    template <class Sum> METHOD void put(Panel<Sum, SIZE> &panel) const {
        UNROLL for (int run = 0; run < RUNS && takes_part(); run++) {
            const int at = run * SPAN + outer();
            if constexpr (ALONG_K) {
                LANES(RUN) panel.quads[step() + i][at / RUN].at[at % RUN] = runs[run][i];
            } else {
                Quad<Sum> quad;
                LANES(RUN) quad.at[i] = runs[run][i];
                panel.quads[step()][at / RUN] = quad;
            }
        }
    }
};

template <class Sum, int ROWS, int COLUMNS, int HEIGHT, int WIDTH>
DEVICE void multiply(Sum (&sums)[ROWS][COLUMNS], const Panel<Sum, HEIGHT> &a, const Panel<Sum, WIDTH> &b) {
    UNROLL for (int k = 0; k < DEPTH; k++) {
        Quad<Sum> left[ROWS / RUN], right[COLUMNS / RUN];
        LANES(ROWS / RUN) left[i] = a.quads[k][(i * PATCH_ROWS + tile_row()) / RUN];
        LANES(COLUMNS / RUN) right[i] = b.quads[k][(i * PATCH_COLUMNS + tile_column()) / RUN];
        UNROLL for (int row = 0; row < ROWS; row++) LANES(COLUMNS) sums[row][i] +=
            left[row / RUN].at[row % RUN] * right[i / RUN].at[i % RUN];
    }
}

// Adds the product of two operands' tiles, from step `first` to below `end`. The next panels are fetched during each
// multiplication. A barrier must come between two calls.
template <class Left, bool LEFT_ALONG_K, class Right, bool RIGHT_ALONG_K, class Sum, int ROWS, int COLUMNS, class LoadA,
          class LoadB, class Row, class Column, class Step>
DEVICE void multiply_tiles(Sum (&sums)[ROWS][COLUMNS], LoadA load_left, LoadB load_right, Row row, Column column,
                           Step first, Step end) {
    constexpr int HEIGHT = ROWS / RUN * PATCH_ROWS, WIDTH = COLUMNS / RUN * PATCH_COLUMNS;
    __shared__ Panel<Sum, HEIGHT> a[2];
    __shared__ Panel<Sum, WIDTH> b[2];
    Fetch<Left, HEIGHT, LEFT_ALONG_K> left;
    Fetch<Right, WIDTH, RIGHT_ALONG_K> right;
    int turn = 0;
    _Pragma("unroll 1") for (Step k = first;; k += DEPTH, turn ^= 1) {
        if (k < end) {
            left.load(load_left, row, k);
            right.load(load_right, column, k);
        }
        if (k > first) multiply(sums, a[turn ^ 1], b[turn ^ 1]);
        if (k >= end) break;
        left.put(a[turn]);
        right.put(b[turn]);
        __syncthreads();
    }
}
