// A small product or convolution by mma.sync, with operands loaded straight into registers. A warp has 16 rows by
// 8 BLOCKS columns. The generated load_a and load_b give 16 bytes along k, and zeros past every edge.
//
// A sum's terms may come in any order, so those 16 bytes serve as a lane's fragments of two instructions. The columns
// are shuffled so that a lane's sums are adjacent in the result. Rows past the last repeat it, which needs no branch.

DEVICE void work(const Parameters &p, Index thread) {
    using Step = decltype(+p.k);
    const Index tile = thread / FixedDivisor<32>(), layer = tile / p.column_tiles / p.row_tiles;
    const int group = threadIdx.x % 32 / 4, word = threadIdx.x % 4;
    const auto row = (Body::RowIndex)(tile / p.column_tiles % p.row_tiles) * 16 + group;
    const auto first_column = (Body::ColumnIndex)(tile % p.column_tiles) * (8 * BLOCKS);
    if (layer >= p.layers) return;

    Body::Anchor sums[BLOCKS][4] = {};
    _Pragma("unroll 4") for (Step first = 0; first < p.k; first += 4 * RUN_WIDTH) {
        const Step k = first + word * RUN_WIDTH;
        const auto upper = load_a(p, lesser<Body::RowIndex>(row, p.m - 1), k, layer);
        const auto lower = load_a(p, lesser<Body::RowIndex>(row + 8, p.m - 1), k, layer);
        LANES(BLOCKS) {
            const auto outer = first_column + group / 2 * Body::WIDTH + 2 * i + group % 2;
            const auto b = load_b(p, lesser<Body::ColumnIndex>(outer, p.n - 1), k, layer);
            UNROLL for (int at = 0; at < 4; at += 2)
                mma<LEFT, RIGHT>(sums[i], {upper.words[at], lower.words[at], upper.words[at + 1], lower.words[at + 1]},
                                 b.words[at], b.words[at + 1]);
        }
    }

    const auto column = first_column + word * Body::WIDTH;
    UNROLL for (int half = 0; half < 2; half++) {
        Body::Anchor run[Body::WIDTH];
        LANES(Body::WIDTH) run[i] = sums[i / 2][2 * half + i % 2];
        if (row + 8 * half < p.m && column < p.n)
            finish_run<Body>(p, (GROUPED ? 0 : (Body::RowIndex)layer * p.m) + row + 8 * half,
                             GROUPED ? layer * p.n + column : column, run);
    }
}

THREAD_KERNEL(warp_product)
