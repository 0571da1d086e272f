// Pairs the rows of two lists by their distance.
#include "measure/lists.h"

#include <math.h>

enum { MOST_ROWS = 1024, MOST_COLUMNS = 16 }; // of a float list, and of each output, that pairing looks at
// Squared distances, in each output's variances.
static const double farthest_partner = 0.25 * 0.25;
static const double place_advantage = 9;   // a row keeps its place unless another is this much nearer
static const double least_variance = 0.25; // of the mean square: a few rows may be nearly alike

// One output, as [lists, rows, width].
typedef struct Columns {
    const Compared *output;
    int64_t rows, got_rows, width;
    double variance;
    Tensor paired, partners; // F64, flat
} Columns;

static double variance_of(const Tensor *tensor) {
    double count = 0, sum = 0, squares = 0;
    for (int64_t i = 0, all = tensor_count(tensor); i < all; i++) {
        double value = tensor_element(tensor, i);
        if (!isfinite(value)) continue;
        count++;
        sum += value;
        squares += value * value;
    }
    return squares > 0 ? fmax(squares - sum * sum / count, least_variance * squares) / count : 1;
}

static double element_at(const Tensor *tensor, int64_t row, int64_t width, int64_t column) {
    return tensor_element(tensor, row * width + column);
}

// That of the output in which the rows differ most. Labels have to be equal.
static double distance(const Columns *all, int count, int64_t row, int64_t other) {
    double most = 0;
    for (const Columns *own = all; own < all + count && most <= farthest_partner; own++) {
        double sum = 0;
        int seen = 0;
        for (int64_t column = 0; column < own->width; column += CEIL_DIV(own->width, MOST_COLUMNS), seen++) {
            double expected = element_at(own->output->expected, row, own->width, column);
            double gap = isfinite(expected) ? element_at(own->output->got, other, own->width, column) - expected : 0;
            sum += isnan(gap) || (own->output->is_label && gap != 0) ? INFINITY : gap * gap;
        }
        most = fmax(most, sum / fmax(seen, 1) / own->variance);
    }
    return most;
}

// Returns the partner's place in its list, or -1.
static int64_t find_partner(const Columns *all, int count, int64_t list, int64_t row, const bool *taken) {
    int64_t best = -1;
    double least = INFINITY;
    for (int64_t other = 0; other < all->got_rows; other++) {
        double away =
            taken[other] ? INFINITY : distance(all, count, list * all->rows + row, list * all->got_rows + other);
        if (away > farthest_partner) continue;
        if (other == row) away /= place_advantage;
        if (away >= least) continue;
        least = away;
        best = other;
    }
    return best;
}

static void add_pair(Columns *own, int64_t row, int64_t other) {
    for (int64_t column = 0; column < own->width; column++) {
        ((double *)own->paired.data)[own->paired.dims[0]++] =
            element_at(own->output->expected, row, own->width, column);
        ((double *)own->partners.data)[own->partners.dims[0]++] =
            element_at(own->output->got, other, own->width, column);
    }
}

static Columns columns_of(Arena *arena, const Compared *output, int64_t lists) {
    const Tensor *expected = output->expected;
    Columns own = {output, expected->dims[output->list_axis], output->got->dims[output->list_axis],
                   tensor_span(expected, output->list_axis + 1, expected->rank), .variance = variance_of(expected)};
    int64_t room = lists * MIN(own.rows, MOST_ROWS) * own.width;
    own.paired = (Tensor){TYPE_F64, 1, .data = NEW_ARRAY(arena, double, room)};
    own.partners = (Tensor){TYPE_F64, 1, .data = NEW_ARRAY(arena, double, room)};
    return own;
}

static void pair_rows(Arena *arena, Columns *all, int count, int64_t lists, Ratio *lost) {
    int64_t tried = MIN(all->rows, MOST_ROWS), found = 0;
    for (int64_t list = 0; list < lists; list++) {
        bool *taken = NEW_ARRAY(arena, bool, all->got_rows);
        for (int64_t row = 0; row < tried; row++) {
            int64_t other = find_partner(all, count, list, row, taken);
            if (other < 0) continue;
            taken[other] = true;
            found++;
            for (int i = 0; i < count; i++) add_pair(&all[i], list * all->rows + row, list * all->got_rows + other);
        }
    }
    double rows = (double)(lists * MAX(all->rows, all->got_rows));
    if (rows > 0) ratio_add(lost, rows - (double)found * (double)all->rows / (double)MAX(tried, 1), rows);
}

void lists_compare(const Compared *outputs, Difference *const *differences, int count, Ratio *lost) {
    Arena arena = {0};
    int64_t lists = tensor_span(outputs->expected, 0, outputs->list_axis);
    Columns *all = NEW_ARRAY(&arena, Columns, count);
    bool are_alike = true;
    for (int i = 0; i < count; i++) {
        all[i] = columns_of(&arena, &outputs[i], lists);
        are_alike &= outputs[i].got->rank == outputs[i].expected->rank &&
                     tensor_count(outputs[i].got) == lists * all->got_rows * all[i].width;
    }
    if (are_alike) pair_rows(&arena, all, count, lists, lost);
    for (int i = 0; i < count; i++)
        if (are_alike)
            difference_add(differences[i], &all[i].paired, &all[i].partners);
        else
            difference_add(differences[i], outputs[i].expected, outputs[i].got);
    arena_free(&arena);
}
