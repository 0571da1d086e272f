// Multiplies tiles on the ordinary cores, for the general product and attention.
//
// A block of 256 threads is a square of 16 by 16. In each square of 64 by 64 sums, a thread has 4 adjacent rows and
// 4 adjacent columns. Operands pass through shared memory 16 steps of k at a time, already widened.
#pragma once

constexpr int TILE_THREADS = 256, SIDE = 64, DEPTH = 16, RUN = 4;

DEVICE int tile_row() { return threadIdx.x / 16 * RUN; }
DEVICE int tile_column() { return threadIdx.x % 16 * RUN; }

template <class Sum> struct alignas(16) Quad { Sum at[RUN]; };

// DEPTH steps of SQUARES * SIDE rows or columns. The padding spreads a transposing store over the banks.
template <class Sum, int SQUARES> struct Panel { Quad<Sum> quads[DEPTH][SQUARES * SIDE / RUN + 1]; };

// A thread's part of a panel, on its way from global memory. With ALONG_K its runs lie along k.
template <class Type, int SQUARES, bool ALONG_K> struct Fetch {
    Packed<Type, RUN> runs[SQUARES];

    DEVICE int outer() { return ALONG_K ? threadIdx.x / 4 : threadIdx.x % 16 * RUN; }
    DEVICE int step() { return ALONG_K ? threadIdx.x % 4 * RUN : threadIdx.x / 16; }

    // `loader(row, column)` is a generated one.
    template <class Loader, class Outer, class Step> METHOD void load(Loader loader, Outer first, Step k) {
        LANES(SQUARES) {
            if constexpr (ALONG_K)
                runs[i] = loader(first + i * SIDE + outer(), k + step());
            else
                runs[i] = loader(k + step(), first + i * SIDE + outer());
        }
    }

    template <class Sum> METHOD void put(Panel<Sum, SQUARES> &panel) const {
        UNROLL for (int square = 0; square < SQUARES; square++) {
            const int at = square * SIDE + outer();
            if constexpr (ALONG_K) {
                LANES(RUN) panel.quads[step() + i][at / RUN].at[at % RUN] = runs[square][i];
            } else {
                Quad<Sum> quad;
                LANES(RUN) quad.at[i] = runs[square][i];
                panel.quads[step()][at / RUN] = quad;
            }
        }
    }
};

template <class Sum, int DOWN_BY, int ACROSS_BY>
DEVICE void multiply(Sum (&sums)[DOWN_BY * RUN][ACROSS_BY * RUN], const Panel<Sum, DOWN_BY> &a,
                     const Panel<Sum, ACROSS_BY> &b) {
    _Pragma("unroll 4") for (int k = 0; k < DEPTH; k++) {
        Quad<Sum> left[DOWN_BY], right[ACROSS_BY];
        LANES(DOWN_BY) left[i] = a.quads[k][(i * SIDE + tile_row()) / RUN];
        LANES(ACROSS_BY) right[i] = b.quads[k][(i * SIDE + tile_column()) / RUN];
        UNROLL for (int row = 0; row < DOWN_BY * RUN; row++) LANES(ACROSS_BY * RUN) sums[row][i] +=
            left[row / RUN].at[row % RUN] * right[i / RUN].at[i % RUN];
    }
}

// Adds the product of two operands' tiles, over `depth` steps. The next panels are fetched during each multiplication.
template <class FetchA, class FetchB, class Sum, int ROWS, int COLUMNS, class LoadA, class LoadB, class Row,
          class Column, class Step>
DEVICE void multiply_tiles(Sum (&sums)[ROWS][COLUMNS], LoadA load_left, LoadB load_right, Row row, Column column,
                           Step depth) {
    __shared__ Panel<Sum, ROWS / RUN> a;
    __shared__ Panel<Sum, COLUMNS / RUN> b;
    FetchA left;
    FetchB right;
    _Pragma("unroll 1") for (Step k = 0; k < depth + DEPTH; k += DEPTH) {
        left.load(load_left, row, k);
        right.load(load_right, column, k);
        if (k > 0) multiply(sums, a, b);
        if (k >= depth) break;
        __syncthreads();
        left.put(a);
        right.put(b);
        __syncthreads();
    }
}
