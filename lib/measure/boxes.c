// Reads boxes, scores and classes out of a detector's outputs, suppresses overlaps, and pairs what is left.
// The layout is told from the float outputs, and then used for both.
#include "measure/boxes.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_BOXES = 1000, FINEST_STRIDE = 8, MOST_LEVELS = 4 };
// A box counts from the first score, and is still there at the second: one that only crosses a threshold is no loss.
static const double confident = 0.3, present = 0.15;
static const double same_object = 0.5; // overlap over union
static const double most_rows = 0.95;  // the share of rows that must bear a layout out

// An output as [images, rows, width], in either order of the last two.
typedef struct Table {
    const Compared *output;
    int64_t images, width;
    bool is_transposed;
} Table;

typedef struct TableColumns {
    Table table; // has no output when the field is absent
    int64_t first, count;
} TableColumns;

typedef enum Squash { SQUASH_NONE, SQUASH_SIGMOID, SQUASH_SOFTMAX } Squash;

typedef struct Layout {
    TableColumns boxes, scores, objectness, labels, image;
    bool has_corners;      // x1, y1, x2, y2; else the centre and the size
    int64_t height, width; // of the image, when boxes are offsets from a grid and logarithms of sizes; else 0
    Squash squash;
    int64_t background; // a class, or -1
} Layout;

typedef LIST(Layout) Layouts;

typedef struct Detection {
    double left, top, right, bottom, score;
    int64_t class, image;
} Detection;

typedef LIST(Detection) Boxes;

static int64_t rows_of(const Table *table, const Tensor *tensor) {
    return tensor_count(tensor) / MAX(1, table->images * table->width);
}

static const Tensor *side_of(const TableColumns *field, bool got) {
    return got ? field->table.output->got : field->table.output->expected;
}

// `row` counts through all images.
static double read(const TableColumns *field, bool got, int64_t row, int64_t column) {
    const Table *table = &field->table;
    const Tensor *tensor = side_of(field, got);
    int64_t rows = rows_of(table, tensor), at = field->first + column;
    return tensor_element(tensor, table->is_transposed ? (row / rows * table->width + at) * rows + row % rows
                                                       : row * table->width + at);
}

static int64_t all_rows(const TableColumns *field, bool got) {
    return field->table.images * rows_of(&field->table, side_of(field, got));
}

typedef bool RowTest(const TableColumns *field, int64_t row);

static double share_of(const TableColumns *field, RowTest *test) {
    int64_t rows = all_rows(field, false), passed = 0;
    for (int64_t row = 0; row < rows; row++) passed += test(field, row);
    return rows ? (double)passed / (double)rows : 1;
}

static bool has_corners(const TableColumns *field, int64_t row) {
    return read(field, false, row, 2) >= read(field, false, row, 0) &&
           read(field, false, row, 3) >= read(field, false, row, 1);
}

static bool has_size(const TableColumns *field, int64_t row) {
    return read(field, false, row, 2) >= 0 && read(field, false, row, 3) >= 0;
}

static bool is_whole(const TableColumns *field, int64_t row) {
    return read(field, false, row, 0) == rint(read(field, false, row, 0));
}

static bool is_within_unit(const TableColumns *field, int64_t row) {
    for (int64_t column = 0; column < field->count; column++)
        if (read(field, false, row, column) < 0 || read(field, false, row, column) > 1) return false;
    return true;
}

static int64_t best_column(const TableColumns *field, bool got, int64_t row, int64_t skipped) {
    int64_t best = skipped == 0;
    for (int64_t column = best + 1; column < field->count; column++)
        if (column != skipped && read(field, got, row, column) > read(field, got, row, best)) best = column;
    return best;
}

static bool is_negative(const TableColumns *field, int64_t row) {
    return read(field, false, row, best_column(field, false, row, -1)) < 0;
}

static bool sums_to_one(const TableColumns *field, int64_t row) {
    double total = 0;
    for (int64_t column = 0; column < field->count; column++) total += read(field, false, row, column);
    return fabs(total - 1) < 1 - most_rows;
}

static bool first_is_best(const TableColumns *field, int64_t row) { return best_column(field, false, row, -1) == 0; }
static bool last_is_best(const TableColumns *field, int64_t row) {
    return best_column(field, false, row, -1) == field->count - 1;
}

static Table table_of(const Compared *output, bool is_transposed) {
    const Tensor *tensor = output->expected;
    return (Table){output, tensor_span(tensor, 0, tensor->rank - 2), tensor->dims[tensor->rank - 1 - is_transposed],
                   is_transposed};
}

static bool may_be_labels(const TableColumns *field) { return field->count == 1 && share_of(field, is_whole) == 1; }

// Boxes in an output of their own. The others that have a row for each are its scores and its labels.
static bool find_separate(const Compared *outputs, int count, const Compared *boxes, Layout *layout) {
    const Tensor *shape = boxes->expected;
    if (shape->rank < 2 || shape->dims[shape->rank - 1] != 4 || !dtype_is_float(shape->type)) return false;
    *layout = (Layout){.boxes = {table_of(boxes, false), 0, 4}};
    for (const Compared *other = outputs; other < outputs + count; other++) {
        const Tensor *tensor = other->expected;
        bool is_column = tensor->rank == shape->rank - 1;
        if (other == boxes || (!is_column && tensor->rank != shape->rank) ||
            tensor_span(tensor, 0, shape->rank - 1) != tensor_span(shape, 0, shape->rank - 1))
            continue;
        int64_t width = is_column ? 1 : tensor->dims[tensor->rank - 1];
        TableColumns field = {{other, layout->boxes.table.images, width, false}, 0, width};
        if (dtype_is_float(tensor->type) && !layout->labels.count && layout->scores.count &&
            may_be_labels(&layout->scores) && !may_be_labels(&field)) {
            layout->labels = layout->scores;
            layout->scores = field;
            continue;
        }
        bool are_labels =
            other->is_label || !dtype_is_float(tensor->type) || (layout->scores.count && may_be_labels(&field));
        TableColumns *kind = are_labels ? &layout->labels : &layout->scores;
        if (!kind->count) *kind = field;
    }
    return layout->scores.count;
}

// All in one output: a list of detections with their classes, or a raw head with a score for each class.
static bool find_joined(const Compared *output, Layout *layout) {
    const Tensor *tensor = output->expected;
    if (tensor->rank < 2 || !dtype_is_float(tensor->type)) return false;
    int64_t last = tensor->dims[tensor->rank - 1], before = tensor->dims[tensor->rank - 2];
    bool is_list = output->list_axis >= 0;
    Table table = table_of(output, is_list ? output->list_axis == tensor->rank - 1 : before > 4 && before < last);
    if (table.width <= 4) return false;
    *layout = (Layout){.boxes = {table, 0, 4}, .scores = {table, 4, table.width - 4}};
    TableColumns lead = {table, 0, 1}, fifth = {table, 4, 1}, sixth = {table, 5, 1};
    if (table.width == 7 && share_of(&lead, is_whole) == 1 && share_of(&sixth, is_whole) == 1)
        *layout = (Layout){.image = lead, .boxes = {table, 1, 4}, .labels = sixth, .scores = {table, 6, 1}};
    else if (table.width == 6 && share_of(&sixth, is_whole) == 1)
        *layout = (Layout){.boxes = layout->boxes, .scores = fifth, .labels = sixth};
    else if (table.width > 5 && !table.is_transposed)
        *layout = (Layout){.boxes = layout->boxes, .objectness = fifth, .scores = {table, 5, table.width - 5}};
    return true;
}

// The stride of the grid that a row belongs to, and its cell there. Returns 0 past the last row.
static int64_t grid_cell(const Layout *layout, int64_t row, double *x, double *y) {
    for (int64_t stride = FINEST_STRIDE; stride < FINEST_STRIDE << MOST_LEVELS; stride *= 2) {
        int64_t across = CEIL_DIV(layout->width, stride), cells = across * CEIL_DIV(layout->height, stride);
        if (row < cells) {
            int64_t line = row / across;
            *x = (double)(row % across);
            *y = (double)line;
            return stride;
        }
        row -= cells;
    }
    return 0;
}

// Whether the rows are the cells of whole grids over one of the inputs.
static bool find_grids(Layout *layout, const Tensor *inputs, int input_count) {
    int64_t rows = all_rows(&layout->boxes, false) / layout->boxes.table.images;
    for (const Tensor *input = inputs; input < inputs + input_count; input++) {
        if (input->rank != 4) continue;
        int first = input->dims[3] < input->dims[1] ? 1 : 2;
        layout->height = input->dims[first];
        layout->width = input->dims[first + 1];
        double x, y;
        if (grid_cell(layout, rows - 1, &x, &y) != grid_cell(layout, rows, &x, &y)) return true;
    }
    layout->height = layout->width = 0;
    return false;
}

// Returns whether the values bear the layout out.
static bool read_conventions(Layout *layout, const Tensor *inputs, int input_count) {
    const TableColumns *scores = &layout->scores;
    layout->has_corners = share_of(&layout->boxes, has_corners) >= most_rows;
    double sized = layout->has_corners ? 1 : share_of(&layout->boxes, has_size);
    if (sized < 1 && !find_grids(layout, inputs, input_count) && sized < most_rows) return false;
    if (share_of(scores, is_within_unit) < most_rows)
        layout->squash = scores->count == 1 || share_of(scores, is_negative) > 0.5 ? SQUASH_SIGMOID : SQUASH_SOFTMAX;
    bool has_background = scores->count > 1 && !layout->objectness.count &&
                          (layout->squash == SQUASH_SOFTMAX || share_of(scores, sums_to_one) >= most_rows);
    layout->background = !has_background                                                    ? -1
                         : share_of(scores, first_is_best) > share_of(scores, last_is_best) ? 0
                                                                                            : scores->count - 1;
    return true;
}

static double squashed(const Layout *layout, const TableColumns *field, bool got, int64_t row, int64_t column) {
    double score = read(field, got, row, column), total = 0;
    if (layout->squash == SQUASH_NONE) return score;
    if (layout->squash == SQUASH_SIGMOID || field->count == 1) return 1 / (1 + exp(-score));
    for (int64_t other = 0; other < field->count; other++) total += exp(read(field, got, row, other) - score);
    return 1 / total;
}

static Detection read_box(const Layout *layout, bool got, int64_t row) {
    int64_t rows = all_rows(&layout->boxes, got) / layout->boxes.table.images;
    int64_t best = best_column(&layout->scores, got, row, layout->background);
    double v[4], x = 0, y = 0;
    for (int i = 0; i < 4; i++) v[i] = read(&layout->boxes, got, row, i);
    double stride = layout->width ? (double)grid_cell(layout, row % rows, &x, &y) : 0;
    if (stride > 0) {
        v[0] = (v[0] + x) * stride;
        v[1] = (v[1] + y) * stride;
        v[2] = exp(v[2]) * stride;
        v[3] = exp(v[3]) * stride;
    }
    Detection box =
        layout->has_corners
            ? (Detection){.left = v[0], .top = v[1], .right = v[2], .bottom = v[3]}
            : (Detection){
                  .left = v[0] - v[2] / 2, .top = v[1] - v[3] / 2, .right = v[0] + v[2] / 2, .bottom = v[1] + v[3] / 2};
    box.score = squashed(layout, &layout->scores, got, row, best);
    if (layout->objectness.count) box.score *= squashed(layout, &layout->objectness, got, row, 0);
    box.class = layout->labels.count ? llrint(read(&layout->labels, got, row, 0)) : best;
    box.image = layout->image.count ? llrint(read(&layout->image, got, row, 0)) : row / rows;
    return box;
}

static bool overlaps(const Detection *a, const Detection *b) {
    double across = fmin(a->right, b->right) - fmax(a->left, b->left);
    double down = fmin(a->bottom, b->bottom) - fmax(a->top, b->top);
    double both = fmax(across, 0) * fmax(down, 0);
    double either = (a->right - a->left) * (a->bottom - a->top) + (b->right - b->left) * (b->bottom - b->top) - both;
    return a->class == b->class && a->image == b->image && both >= same_object * either;
}

static bool has_match(const Boxes *boxes, const Detection *box) {
    LIST_EACH (other, *boxes)
        if (overlaps(box, other)) return true;
    return false;
}

static int by_falling_score(const void *first, const void *second) {
    const Detection *a = first, *b = second;
    return (a->score < b->score) - (a->score > b->score);
}

static Boxes present_boxes(Arena *arena, const Layouts *layouts, bool got) {
    Boxes boxes = {0};
    LIST_EACH (layout, *layouts)
        for (int64_t row = 0, rows = all_rows(&layout->boxes, got); row < rows; row++) {
            Detection box = read_box(layout, got, row);
            if (box.score >= present) LIST_PUSH(arena, boxes, box);
        }
    if (boxes.count) qsort(boxes.items, (size_t)boxes.count, sizeof(Detection), by_falling_score);
    return boxes;
}

// Counts the confident boxes that no better one hides, and those of them that the others lack.
static int count_missing(Arena *arena, const Boxes *boxes, const Boxes *others, int *counted) {
    Boxes kept = {0};
    int missing = 0;
    LIST_EACH (box, *boxes) {
        if (box->score < confident || kept.count == MOST_BOXES || has_match(&kept, box)) continue;
        LIST_PUSH(arena, kept, *box);
        missing += !has_match(others, box);
    }
    *counted = kept.count;
    return missing;
}

static bool has_rows_alike(const Layout *layout) {
    const TableColumns *others[] = {&layout->scores, &layout->labels};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (others[i]->count && all_rows(others[i], true) != all_rows(&layout->boxes, true)) return false;
    return true;
}

// A head may come in several outputs of one width, one for each level.
static Layouts find_layouts(Arena *arena, const Compared *outputs, int count, const Tensor *inputs, int input_count) {
    Layouts layouts = {0};
    for (int i = 0; i < 2 * count && (i != count || !layouts.count); i++) {
        Layout layout;
        bool found =
            i < count ? find_separate(outputs, count, &outputs[i], &layout) : find_joined(&outputs[i - count], &layout);
        if (found && (!layouts.count || layout.scores.count == layouts.items->scores.count) &&
            has_rows_alike(&layout) && read_conventions(&layout, inputs, input_count))
            LIST_PUSH(arena, layouts, layout);
    }
    return layouts;
}

bool boxes_compare(const Compared *outputs, int count, const Tensor *inputs, int input_count, Ratio *loss, Error *err) {
    Arena arena = {0};
    Layouts layouts = find_layouts(&arena, outputs, count, inputs, input_count);
    Boxes expected = present_boxes(&arena, &layouts, false), got = present_boxes(&arena, &layouts, true);
    int wanted, given, lost = count_missing(&arena, &expected, &got, &wanted);
    int invented = count_missing(&arena, &got, &expected, &given);
    ratio_add(loss, MAX(lost, invented), MAX(wanted, invented));
    arena_free(&arena);
    if (layouts.count) return true;
    error_set(err, "--metric boxes: no output holds boxes with their scores");
    return error_hint(err, "--metric COMMAND, with a script that reads this model's outputs");
}
