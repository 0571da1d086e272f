// Error-compensating rounding. With the inputs' covariance factored as L L', the output error of a row with rounding
// errors e is |e L|. Column j of that depends on e[j] and later entries only, so weights are rounded last to first,
// each to the code that makes its column least. A weight of zero stays zero, so a pruned model keeps its pattern.
//
// The last few weights have no others to make up for them, and in a short row they make most of the error. A slightly
// wider scale rounds them all anew, so such a row is tried with several, and keeps the best.
#include "quant/weights/matrix.h"
#include "quant/weights/symmetric.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PANEL = 32, STRIP = 64 }; // columns that one matrix product serves, and rows that one thread rounds together
enum { MOST_SCALES = 32, COLUMNS_TRIED = 2048 }; // for one row: its scales, and their number times its length
static const float most_widening = 0.125F;

typedef struct WeightColumn {
    float variance, factor;
    float pivot; // its entry on the diagonal of L
    int at;      // in a row of weights
} WeightColumn;

// One group of a product's outputs.
typedef struct OutputGroup {
    int length;
    WeightColumn *columns; // weakest first: the strongest are rounded first, with the most left to make up for them
    float *factored;       // [length, length]: L, with each column divided by its diagonal entry
    bool is_factored;
} OutputGroup;

typedef struct Strip {
    Matrix *matrix;
    const OutputGroup *group;
    int64_t first_row;
    int rows;
    float losses[STRIP];       // each row's squared output error
    float (*errors)[STRIP];    // for each column
    float pulls[PANEL][STRIP]; // what later errors ask of the columns now being rounded
} Strip;

static int by_variance(const void *first, const void *second) {
    const WeightColumn *a = first, *b = second;
    return a->variance != b->variance ? (a->variance > b->variance) - (a->variance < b->variance) : a->at - b->at;
}

static bool factor_covariance(OutputGroup *group, const float *sums, int64_t rows_seen) {
    int length = group->length;
    // Few rows show correlations that are not there, so those are trusted less.
    double scarcity = (double)length * length / ((double)rows_seen * (double)rows_seen), mean = 0;
    for (int i = 0; i < length; i++) mean += group->columns[i].variance / (double)length;
    if (!(mean > 0) || !isfinite(mean)) return false;
    const double most_trust = 0.995, most_doubt = 0.5; // short of 1, so that the matrix can always be factored
    double trust = (most_trust - most_doubt * scarcity / (1 + scarcity)) / (double)rows_seen / mean;
#pragma omp taskloop grainsize(STRIP) if (length > STRIP)
    for (int64_t i = 0; i < length; i++) {
        const WeightColumn *a = &group->columns[i];
        for (int64_t j = 0; j < i; j++) {
            const WeightColumn *b = &group->columns[j];
            float sum = sums[(int64_t)MAX(a->at, b->at) * length + MIN(a->at, b->at)];
            group->factored[i * length + j] = (float)(trust * sum * a->factor * b->factor);
        }
        group->factored[i * length + i] = (float)(a->variance / mean) + 1e-3F;
    }
    if (!symmetric_factor(group->factored, length)) return false;
    for (int64_t j = 0; j < length; j++) group->columns[j].pivot = group->factored[j * length + j];
#pragma omp taskloop grainsize(STRIP) if (length > STRIP)
    for (int64_t i = 0; i < length; i++)
        for (int64_t j = 0; j < i; j++) group->factored[i * length + j] /= group->columns[j].pivot;
    return true;
}

static void prepare_group(OutputGroup *group, int64_t number, const Moments *moments, const Coding *coding,
                          const Profile *profile) {
    const WeightedProduct *product = moments->layer->product;
    int64_t length = group->length;
    const float *sums = moments->sums + number * length * length;
    for (int at = 0; at < length; at++) {
        int64_t channel = number * product->channels + at / product->taps;
        float factor = coding->factors ? coding->factors[channel] : 1;
        float variance = fmaxf(sums[at * length + at] / (float)moments->rows, profile->variance[channel]);
        group->columns[at] = (WeightColumn){.variance = variance * factor * factor, .factor = factor, .at = at};
    }
    qsort(group->columns, (size_t)length, sizeof(WeightColumn), by_variance);
    group->is_factored = factor_covariance(group, sums, moments->rows);
}

static void round_column(Strip *strip, int column, const float *pulls) {
    Matrix *matrix = strip->matrix;
    int at = strip->group->columns[column].at;
    const float *scales = matrix->scales + at / matrix->block;
    for (int i = 0; i < strip->rows; i++) {
        int64_t row = strip->first_row + i;
        float weight = matrix->weights[row * matrix->length + at], scale = scales[row * matrix->blocks];
        uint8_t code = weight == 0 ? 0 : code_of(matrix->precision, (weight + pulls[i]) / scale);
        matrix->codes[row * matrix->length + at] = code;
        float error = strip->errors[column][i] = weight - scale * level_of(matrix->precision, code);
        float left = (error + pulls[i]) * strip->group->columns[column].pivot;
        strip->losses[i] += left * left;
    }
}

static void round_panel(Strip *strip, int first, int end) {
    int length = strip->group->length;
    const float *factored = strip->group->factored;
    memset(strip->pulls, 0, sizeof strip->pulls);
    if (end < length)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, end - first, strip->rows, length - end, 1,
                    factored + (int64_t)end * length + first, length, strip->errors[end], STRIP, 0, strip->pulls[0],
                    STRIP);
    for (int column = end - 1; column >= first; column--) {
        round_column(strip, column, strip->pulls[column - first]);
        for (int earlier = first; earlier < column; earlier++) {
            float weight = factored[(int64_t)column * length + earlier];
#pragma omp simd
            for (int i = 0; i < strip->rows; i++) strip->pulls[earlier - first][i] += weight * strip->errors[column][i];
        }
    }
}

static void round_panels(Strip *strip) {
    memset(strip->losses, 0, sizeof strip->losses);
    for (int end = strip->group->length; end > 0; end -= PANEL) round_panel(strip, MAX(0, end - PANEL), end);
}

// For rows that have one scale each.
static void pick_scales(Strip *strip, int tries) {
    float *scales = strip->matrix->scales + strip->first_row, narrowest[STRIP], best[STRIP], least[STRIP];
    for (int i = 0; i < strip->rows; i++) narrowest[i] = scales[i];
    for (int tried = 0; tried < tries; tried++) {
        for (int i = 0; i < strip->rows; i++)
            scales[i] = narrowest[i] * (1 + most_widening * (float)tried / MOST_SCALES);
        round_panels(strip);
        for (int i = 0; i < strip->rows; i++) {
            if (tried && !(strip->losses[i] < least[i])) continue;
            least[i] = strip->losses[i];
            best[i] = scales[i];
        }
    }
    for (int i = 0; i < strip->rows; i++) scales[i] = best[i];
}

static void round_strip(Matrix *matrix, const OutputGroup *group, int64_t first_row, int64_t rows) {
    Arena arena = {0};
    Strip strip = {matrix, group, first_row, (int)rows,
                   .errors = arena_alloc(&arena, sizeof(float[STRIP]) * (size_t)group->length)};
    int tries = MIN(COLUMNS_TRIED / group->length, MOST_SCALES);
    if (matrix->precision == PRECISION_INT8 && tries > 1) pick_scales(&strip, tries);
    round_panels(&strip);
    arena_free(&arena);
}

void round_compensated(Matrix *matrix, const Moments *moments, const Coding *coding, const Profile *profile) {
    if (!moments->rows) return;
    int64_t count = moments->layer->product->groups, rows = matrix->rows / count, length = matrix->length;
    Arena arena = {0};
    OutputGroup *groups = NEW_ARRAY(&arena, OutputGroup, count);
    for (int64_t i = 0; i < count; i++)
        groups[i] = (OutputGroup){(int)length, NEW_ARRAY(&arena, WeightColumn, length),
                                  .factored = NEW_ARRAY(&arena, float, length *length)};
#pragma omp parallel
    {
#pragma omp for
        for (int64_t i = 0; i < count; i++) prepare_group(&groups[i], i, moments, coding, profile);
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (int64_t i = 0; i < count; i++)
            for (int64_t row = 0; row < rows; row += STRIP)
                if (groups[i].is_factored) round_strip(matrix, &groups[i], i * rows + row, MIN(STRIP, rows - row));
    }
    arena_free(&arena);
}
