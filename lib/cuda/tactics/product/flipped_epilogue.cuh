// Runs a generated body over a thread's sums, after a product whose first operand was the weights. It comes after the
// definition of Tile.
//
// The weights' rows are reordered so that a thread has one run of columns, two from each set of its sums, in a quarter
// of HEIGHT rows.
#pragma once

// The body's loads go out AHEAD rows before their use, so that the first ones wait behind the product itself.
template <int HEIGHT> struct FlippedEpilogue {
    static constexpr int ROWS = HEIGHT / 4;
    Tile corner; // of the thread's part
    bool live;
    Body::Column terms;
    Body::Loads loads[ROWS];

    DEVICE int offset_of(int slot) { return slot / 2 * 8 + slot % 2; }
#if SHARED_TAPS > 1
    METHOD int row_of(const Parameters &p, int slot) const { return result_row(p, corner, offset_of(slot)); }
    METHOD bool has_row(const Parameters &p, int slot) const { return row_of(p, slot) >= 0; }
    METHOD Body::Row row(const Parameters &p, int slot) const { return Body::row(p, greater(row_of(p, slot), 0)); }
#else
    METHOD int row_of(const Parameters &, int slot) const { return corner.row + offset_of(slot); }
    METHOD bool has_row(const Parameters &p, int slot) const { return offset_of(slot) < p.rows - corner.row; }
    METHOD Body::Row row(const Parameters &p, int slot) const {
        return Body::row(p, lesser(row_of(p, slot), p.rows - 1));
    }
#endif

    // `thread` counts those that share these rows.
    METHOD FlippedEpilogue(const Parameters &p, const Tile &tile, int thread) : corner(tile) {
        corner.row += thread % 4 * 2;
        corner.column += thread / 4 * Body::WIDTH;
        live = corner.column < p.columns;
        if (!live) corner.column = 0;
        terms = Body::column(p, corner.column);
        UNROLL for (int slot = 0; slot < AHEAD && slot < ROWS; slot++) loads[slot] =
            Body::load(p, row(p, slot), corner.column);
    }

    METHOD void finish(const Parameters &p, const Sum (&sums)[Body::WIDTH / 2][HEIGHT / 2]) {
        UNROLL for (int slot = 0; slot < ROWS; slot++) {
            if (slot + AHEAD < ROWS) loads[slot + AHEAD] = Body::load(p, row(p, slot + AHEAD), corner.column);
            Sum run[Body::WIDTH];
            LANES(Body::WIDTH) run[i] = sums[i / 2][slot / 2 * 4 + slot % 2 + i % 2 * 2];
            const auto results = Body::compute(p, row(p, slot), terms, loads[slot], corner.column, run);
            Body::store(p, Body::row(p, row_of(p, slot)), corner.column, results, live && has_row(p, slot));
        }
    }
};
