// Hands rows to the teams of a persistent grid, for the generated stream_body.
//
// A norm reads more bytes of scales and biases than of its row. Here a thread keeps them in registers from row to row,
// having fetched them while the kernel ahead still ran, and it loads each row during the one before.
#pragma once
#include "reduce.cuh"

struct Stream {
    static constexpr int TEAMS = THREADS / TEAM;
    RowIndex rows, first = (RowIndex)blockIdx.x * TEAMS; // of the block's rows that are loaded next

    METHOD Team team_at(Index row) const { return {row, (int)(threadIdx.x % TEAM)}; }

    METHOD void begin(const Parameters &p) {
        wait_for_inputs();
        rows = p.items;
#if HAS_LIVE_ROWS
        rows = lesser<RowIndex>(rows, *p.live_rows);
#endif
    }

    METHOD Team next(const Parameters &p) const {
        const RowIndex row = first + (int)threadIdx.x / TEAM;
        return team_at(row >= rows ? p.items : p.backwards ? rows - 1 - row : row);
    }

    // The same for all of the block's threads.
    METHOD bool advance() {
        const bool loaded = first < rows;
        first += gridDim.x * TEAMS;
        return loaded;
    }
};
