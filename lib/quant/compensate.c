// Error-compensating rounding. With the inputs' covariance factored as L L', the output error of a row with rounding
// errors e is |e L|. Column j of that depends on e[j] and later entries only, so weights are rounded last to first,
// each to the code that makes its column least.
#include "quant/matrix.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// NOLINTNEXTLINE(readability-identifier-naming): LAPACK's
void spotrf_(const char *triangle, const blasint *order, float *matrix, const blasint *stride, blasint *info, size_t);

enum { PANEL = 64 };

typedef struct Column {
    float variance, factor;
    int at; // in a row of weights
} Column;

// One group of a product's outputs.
typedef struct Group {
    Matrix *matrix;
    int length, rows;
    int64_t first_row;
    Column *columns; // weakest first: the strongest are rounded first, with the most left to make up for them
    float *factored; // [length, length]: L, with each column divided by its diagonal entry
    float *errors;   // [length, rows]
    float *pulls;    // [PANEL, rows]: what later errors ask of the columns now being rounded
} Group;

static int by_variance(const void *first, const void *second) {
    const Column *a = first, *b = second;
    return a->variance != b->variance ? (a->variance > b->variance) - (a->variance < b->variance) : a->at - b->at;
}

static bool factor_covariance(Group *group, const float *sums, int64_t rows_seen) {
    blasint length = group->length, info = 0;
    // Few rows show correlations that are not there, so those are trusted less.
    double scarcity = (double)length * length / ((double)rows_seen * (double)rows_seen), mean = 0;
    float trust = (float)((0.995 - 0.5 * scarcity / (1 + scarcity)) / (double)rows_seen);
    for (int i = 0; i < length; i++) mean += group->columns[i].variance / (double)length;
    if (!(mean > 0) || !isfinite(mean)) return false;
#pragma omp parallel for schedule(dynamic, 32) if (length > 256)
    for (int64_t i = 0; i < length; i++) {
        const Column *a = &group->columns[i];
        for (const Column *b = group->columns; b < a; b++)
            group->factored[i * length + (b - group->columns)] =
                trust * sums[(int64_t)MAX(a->at, b->at) * length + MIN(a->at, b->at)] * a->factor * b->factor /
                (float)mean;
        group->factored[i * length + i] = a->variance / (float)mean + 1e-3F;
    }
    spotrf_("U", &length, group->factored, &length, &info, 1); // LAPACK's upper triangle is this layout's lower one
    for (int64_t i = 0; !info && i < length; i++)
        for (int64_t j = 0; j < i; j++) group->factored[i * length + j] /= group->factored[j * length + j];
    return !info;
}

static void round_column(Group *group, int column, const float *pulls) {
    Matrix *matrix = group->matrix;
    int at = group->columns[column].at;
    const float *scales = matrix->scales + at / matrix->block;
    for (int i = 0; i < group->rows; i++) {
        int64_t row = group->first_row + i;
        float weight = matrix->weights[row * matrix->length + at], scale = scales[row * matrix->blocks];
        uint8_t code = code_of(matrix->precision, (weight + pulls[i]) / scale);
        matrix->codes[row * matrix->length + at] = code;
        group->errors[(int64_t)column * group->rows + i] = weight - scale * level_of(matrix->precision, code);
    }
}

static void round_panel(Group *group, int first, int end) {
    int64_t length = group->length, rows = group->rows;
    memset(group->pulls, 0, sizeof(float) * PANEL * (size_t)rows);
    if (end < length)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, end - first, group->rows, group->length - end, 1,
                    group->factored + end * length + first, group->length, group->errors + end * rows, group->rows, 0,
                    group->pulls, group->rows);
    for (int column = end - 1; column >= first; column--) {
        float *pulls = group->pulls + (column - first) * rows;
        if (column + 1 < end)
            cblas_sgemv(CblasRowMajor, CblasTrans, end - column - 1, group->rows, 1,
                        group->errors + (column + 1) * rows, group->rows,
                        group->factored + (column + 1) * length + column, group->length, 1, pulls, 1);
        round_column(group, column, pulls);
    }
}

void round_compensated(Matrix *matrix, const Moments *moments, const Coding *coding, const Profile *profile) {
    const Product *product = moments->layer->product;
    int length = (int)matrix->length, rows = (int)(matrix->rows / product->groups);
    Arena arena = {0};
    Group group = {matrix,
                   length,
                   rows,
                   0,
                   NEW_ARRAY(&arena, Column, length),
                   NEW_ARRAY(&arena, float, (int64_t)length *length),
                   NEW_ARRAY(&arena, float, (int64_t)length *rows),
                   NEW_ARRAY(&arena, float, (int64_t)PANEL *rows)};
    for (int64_t number = 0; moments->rows && number < product->groups; number++, group.first_row += rows) {
        const float *sums = moments->sums + number * length * length;
        for (int at = 0; at < length; at++) {
            int64_t channel = number * product->channels + at / product->taps;
            float factor = coding->factors ? coding->factors[channel] : 1;
            float variance = fmaxf(sums[(int64_t)at * length + at] / (float)moments->rows, profile->variance[channel]);
            group.columns[at] = (Column){variance * factor * factor, factor, at};
        }
        qsort(group.columns, (size_t)length, sizeof(Column), by_variance);
        if (!factor_covariance(&group, sums, moments->rows)) continue;
        for (int end = length; end > 0; end -= PANEL) round_panel(&group, MAX(0, end - PANEL), end);
    }
    arena_free(&arena);
}
