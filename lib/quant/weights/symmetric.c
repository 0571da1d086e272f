// Sums of outer products and Cholesky's factorization, a band of rows at a time.
#include "quant/weights/symmetric.h"

#include "base/arena.h"

#include <cblas.h>
#include <omp.h>

// LAPACK's Cholesky factorization, which OpenBLAS holds but cblas.h does not declare.
void spotrf_(const char *triangle, const blasint *order, float *matrix, const blasint *stride, blasint *info, size_t);

enum { BAND = 256 };

typedef struct StridedWeights {
    float *start;
    int stride;
} StridedWeights;

static float *row_of(StridedWeights block, int row) { return block.start + (size_t)row * block.stride; }

void blas_use_one_thread(void) {
    int threads = omp_get_max_threads();
    openblas_set_num_threads(1);
    omp_set_num_threads(threads); // a build of OpenBLAS on OpenMP has just changed it
}

// Adds `sign` times A times A transposed, where A [order, depth] is `terms`, transposed if `layout` says so.
// The longest bands start first.
static void add_square(StridedWeights sums, int order, StridedWeights terms, CBLAS_TRANSPOSE layout, int depth,
                       float sign) {
#pragma omp taskloop grainsize(1) if (order > BAND)
    for (int first = (order - 1) / BAND * BAND; first >= 0; first -= BAND) {
        int rows = MIN(BAND, order - first);
        const float *own = layout == CblasTrans ? terms.start + first : row_of(terms, first);
        cblas_sgemm(CblasRowMajor, layout, layout == CblasTrans ? CblasNoTrans : CblasTrans, rows, first, depth, sign,
                    own, terms.stride, terms.start, terms.stride, 1, row_of(sums, first), sums.stride);
        cblas_ssyrk(CblasRowMajor, CblasLower, layout, rows, depth, sign, own, terms.stride, 1,
                    row_of(sums, first) + first, sums.stride);
    }
}

void symmetric_add_products(float *sums, int order, const float *vectors, int count, int stride) {
    add_square((StridedWeights){sums, order}, order, (StridedWeights){(float *)vectors, stride}, CblasTrans, count, 1);
}

bool symmetric_factor(float *matrix, int order) {
    for (int first = 0; first < order; first += BAND) {
        blasint size = MIN(BAND, order - first), stride = order, info = 0;
        StridedWeights corner = {matrix + (size_t)first * order + first, order};
        spotrf_("U", &size, corner.start, &stride, &info, 1); // LAPACK's upper triangle is this layout's lower one
        int rest = order - first - size;
        if (info || !rest) return !info;
        StridedWeights below = {row_of(corner, size), order};
#pragma omp taskloop grainsize(1)
        for (int row = 0; row < rest; row += BAND)
            cblas_strsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, MIN(BAND, rest - row), size, 1,
                        corner.start, order, row_of(below, row), order);
        add_square((StridedWeights){below.start + size, order}, rest, below, CblasNoTrans, size, -1);
    }
    return true;
}
