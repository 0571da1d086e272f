// Runs a body at every point of a matrix. A thread takes one run of columns in ROWS_EACH rows, p.groups apart, so that
// what depends on the column alone is computed once for all of them.
//
// Adjacent threads cover a tile of DOWN rows by ACROSS runs. Both are 1 unless the kernel transposes.

DEVICE void work(const Parameters &p, Index thread) {
    const Index tile = thread / FixedDivisor<ACROSS * DOWN>();
    const int place = (u32)thread % (ACROSS * DOWN);
    const Index group = (ONE_ROW ? 0 : tile / p.tiles) * DOWN + place / ACROSS;
    const auto column = ((Body::ColumnIndex)(ONE_ROW ? tile : tile % p.tiles) * ACROSS + place % ACROSS) * Body::WIDTH;
    if (group >= p.groups || group >= p.rows || column >= p.columns) return;

    const Body::Column by_column = Body::column(p, column); // waits for the inputs
    Body::Row by_row[ROWS_EACH];
    Body::Loads loads[ROWS_EACH];
    LANES(ROWS_EACH) {
        by_row[i] = Body::row(p, lesser<Body::RowIndex>(group + (Body::RowIndex)i * p.groups, p.rows - 1));
        loads[i] = Body::load(p, by_row[i], column);
    }
    LANES(ROWS_EACH) {
        if (i == 0 || group + (Body::RowIndex)i * p.groups < p.rows)
            Body::store(p, by_row[i], column, Body::compute(p, by_row[i], by_column, loads[i], column, nullptr));
    }
}

EAGER_THREAD_KERNEL(pointwise)
