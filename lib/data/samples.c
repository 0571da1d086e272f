// Fits sets of arrays to a model's inputs: cuts long ones into batches, gathers short ones, and pads the last batch.
#include "data/source.h"

#include <stdlib.h>
#include <string.h>

// How an input's array is spread over the inferences of its set.
typedef enum Spread {
    SPREAD_WHOLE, // every inference has all of it
    SPREAD_ROWS,  // cut along the first axis, in step with the others of this kind
    SPREAD_PARTS, // each inference has an equal part
} Spread;

typedef struct BatchedInput {
    Spread spread;
    Tensor shape; // of the array, at the input's rank; of one part, when it comes in parts
    int64_t parts;
    void *buffer;
    size_t capacity;
} BatchedInput;

struct Samples {
    Arena arena, label_arena;
    SampleOptions options;
    const InputSpecs *inputs;
    SampleSource *source;
    Samples *given; // in its place, for a completer
    Sample sample;
    const char *first_label; // of the rows that the sample gathers
    BatchedInput *columns;
    // The set being read.
    ArraySet *set;
    int64_t rows, batch; // in all and for each inference, of the arrays that are cut by rows
    int64_t least;       // the fewest rows that the model takes
    int64_t gathered;    // how many rows an inference gathers from this set and the next; 0 when it cannot
    bool may_regroup;    // the rows may be cut apart, gathered and padded
    int64_t steps, step;
    bool is_counted; // the step has been found to belong to this shard
    bool wholes_read, ended;
};

Samples *samples_open(const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    Samples *samples = calloc(1, sizeof *samples);
    if (!samples) abort();
    samples->options = *options;
    samples->inputs = inputs;
    samples->columns = NEW_ARRAY(&samples->arena, BatchedInput, inputs->count);
    samples->sample = (Sample){options->path, NEW_ARRAY(&samples->arena, Tensor, inputs->count), 1, 0};
    if (options->completer) {
        SampleOptions plain = *options;
        plain.completer = NULL;
        options->completer->restart(options->completer);
        samples->given = samples_open(&plain, &options->completer->given, err);
    } else {
        samples->source = source_open(&samples->options, inputs, err);
    }
    if (samples->source || samples->given) return samples;
    samples_close(samples);
    return NULL;
}

static bool later_axes_fit(const InputSpec *input, const int64_t *dims) {
    for (int axis = 1; axis < input->rank; axis++)
        if (dims[axis] < input->axes[axis].low || dims[axis] > input->axes[axis].high) return false;
    return true;
}

static bool misfit(const InputSpec *input, const Tensor *array, Error *err) {
    Arena arena = {0};
    error_set(err, "an array of %s does not fit the input \"%s\", which is %s",
              dims_text(&arena, array->rank, array->dims), input->name, input_text(&arena, input));
    arena_free(&arena);
    if (input->rank != 4 || array->rank < 3 || array->rank > 4) return false;
    const int64_t *d = array->dims + array->rank - 3;
    bool is_nhwc = later_axes_fit(input, (int64_t[]){1, d[2], d[0], d[1]});
    if (!is_nhwc && !later_axes_fit(input, (int64_t[]){1, d[1], d[2], d[0]})) return false;
    error_context(err, is_nhwc ? "the samples are NHWC and the model is NCHW"
                               : "the samples are NCHW and the model is NHWC");
    return error_hint(err, "numpy.moveaxis(array, %s) before saving", is_nhwc ? "-1, -3" : "-3, -1");
}

// An array with an axis too few is one row, and one with an axis too many is a stack of inferences.
static bool match_rank(const InputSpec *input, const Tensor *array, BatchedInput *column, Error *err) {
    int extra = array->rank - input->rank;
    if (abs(extra) > 1) return misfit(input, array, err);
    column->spread = extra > 0 ? SPREAD_PARTS : SPREAD_WHOLE;
    column->parts = extra > 0 ? array->dims[0] : 1;
    column->shape = (Tensor){.type = input->type, .rank = input->rank, .dims = {1}};
    for (int axis = extra < 0; axis < input->rank; axis++) column->shape.dims[axis] = array->dims[axis + extra];
    bool fits =
        extra > 0 ? input_takes(input, input->rank, column->shape.dims) : later_axes_fit(input, column->shape.dims);
    return fits || misfit(input, array, err);
}

static bool is_fixed(const InputAxis *axis) { return axis->low == axis->high; }
static bool takes_one_row(const InputSpec *input) { return is_fixed(&input->axes[0]) && input->axes[0].low == 1; }
static bool has_rows(const BatchedInput *column) { return column->spread != SPREAD_PARTS && column->shape.rank; }

// The length of the first array that must be cut; else of the first with a free first axis; else of the first.
static int64_t leading_rows(const Samples *samples, bool only_proved) {
    int64_t rows = -1;
    for (int i = 0, best = 0; i < samples->inputs->count; i++) {
        const BatchedInput *column = &samples->columns[i];
        const InputSpec *input = &samples->inputs->items[i];
        if (!has_rows(column) || (only_proved && !input->by_rows)) continue;
        int claim = column->shape.dims[0] > input->axes[0].high ? 3 : is_fixed(&input->axes[0]) ? 1 : 2;
        if (claim <= best) continue;
        best = claim;
        rows = column->shape.dims[0];
    }
    return rows;
}

// The proof is of batches in which all its inputs have the same number of rows.
static bool proof_applies(const Samples *samples) {
    int64_t rows = leading_rows(samples, true);
    for (int i = 0; i < samples->inputs->count; i++) {
        const InputSpec *input = &samples->inputs->items[i];
        const BatchedInput *column = &samples->columns[i];
        if (input->by_rows && (!has_rows(column) || column->shape.dims[0] != rows || takes_one_row(input)))
            return false;
    }
    return rows >= 0;
}

// Rows are cut apart, gathered or padded only where that is proved harmless, or the user says that it is. An input
// that takes one row and no other number leaves no choice: each row is an inference.
static void plan_rows(Samples *samples) {
    bool proved = proof_applies(samples), may_regroup = proved || samples->options.batch;
    int64_t rows = leading_rows(samples, proved), most = INT64_MAX, least = 0;
    bool all_by_rows = true, has_wide_rows = false, splits_freely = true, has_picture = false;
    for (int i = 0; i < samples->inputs->count; i++) {
        BatchedInput *column = &samples->columns[i];
        const InputSpec *input = &samples->inputs->items[i];
        if (proved ? input->by_rows : has_rows(column) && column->shape.dims[0] == rows) {
            column->spread = SPREAD_ROWS;
            most = MIN(most, input->axes[0].high);
            least = MAX(least, input->axes[0].low);
            may_regroup |= takes_one_row(input);
            has_wide_rows |= column->shape.rank > 1;
            has_picture |= samples->set->is_image && column->shape.rank == 4;
        } else {
            all_by_rows = false;
            splits_freely &=
                column->spread == SPREAD_WHOLE && (proved || !column->shape.rank || is_fixed(&input->axes[0]));
        }
    }
    int64_t batch = samples->options.batch && splits_freely ? MAX(samples->options.batch, least) : INT64_MAX;
    samples->rows = rows;
    samples->least = least;
    samples->may_regroup = may_regroup;
    samples->batch = MAX(may_regroup ? MIN(batch, most) : rows, 1);
    samples->steps = rows > samples->batch ? CEIL_DIV(rows, samples->batch) : 1;
    bool gathers = may_regroup && rows > 0 && all_by_rows && (proved || has_wide_rows);
    samples->gathered = !gathers ? 0 : has_picture && samples->options.batch ? samples->batch : MAX(least, 1);
}

static bool refuse_to_regroup(const InputSpec *input, const Tensor *array, Error *err) {
    misfit(input, array, err);
    error_context(err, "the model's rows are not proved independent, so its first axis is neither cut nor padded");
    return error_hint(err, "--batch N, if each N rows are an inference of their own%s",
                      is_fixed(&input->axes[0]) ? "" : "; else a plan whose shapes allow for this one");
}

// An array that is a whole multiple of its fixed first axis may go along with the others in parts.
static bool check_column(Samples *samples, int index, Error *err) {
    const InputSpec *input = &samples->inputs->items[index];
    const Tensor *array = &samples->set->arrays[index].whole;
    BatchedInput *column = &samples->columns[index];
    int64_t *rows = &column->shape.dims[0], fixed = input->axes[0].low;
    if (column->spread == SPREAD_ROWS) {
        if (!samples->may_regroup)
            return input_takes(input, input->rank, column->shape.dims) || refuse_to_regroup(input, array, err);
        return ((*rows || !fixed) && samples->batch >= samples->least && (input->axes[0].high || !*rows)) ||
               misfit(input, array, err);
    }
    if (column->spread == SPREAD_WHOLE && !input_takes(input, input->rank, column->shape.dims)) {
        if (!fixed || fixed != input->axes[0].high || *rows % fixed) return misfit(input, array, err);
        column->spread = SPREAD_PARTS;
        column->parts = *rows / fixed;
        *rows = fixed;
    }
    return column->spread == SPREAD_WHOLE || column->parts == samples->steps ||
           error_set(err, "the array for \"%s\" makes %lld inferences, and the others make %lld", input->name,
                     (long long)column->parts, (long long)samples->steps);
}

// With a stack among the arrays, its length is the number of inferences, and what fits as it is goes to each.
static void plan_stack(Samples *samples) {
    for (int i = 0; samples->steps == 1 && i < samples->inputs->count; i++)
        if (samples->columns[i].spread == SPREAD_PARTS && samples->columns[i].parts != 1) {
            samples->steps = samples->columns[i].parts;
            samples->rows = -1;
            samples->gathered = 0;
            for (int k = 0; k < samples->inputs->count; k++)
                if (samples->columns[k].spread == SPREAD_ROWS) samples->columns[k].spread = SPREAD_WHOLE;
        }
}

static bool plan_set(Samples *samples, Error *err) {
    for (int i = 0; i < samples->inputs->count; i++)
        if (!match_rank(&samples->inputs->items[i], &samples->set->arrays[i].whole, &samples->columns[i], err))
            return false;
    plan_rows(samples);
    plan_stack(samples);
    for (int i = 0; i < samples->inputs->count; i++)
        if (!check_column(samples, i, err)) return false;
    bool is_empty = true;
    for (int i = 0; i < samples->inputs->count; i++) is_empty &= !tensor_count(&samples->set->arrays[i].whole);
    if (is_empty && samples->steps > 1) return error_set(err, "its arrays hold no elements to cut into batches");
    samples->step = 0;
    samples->wholes_read = false;
    return true;
}

static int64_t row_elements(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = 1; axis < tensor->rank; axis++) count *= tensor->dims[axis];
    return count;
}

static int64_t step_rows(const Samples *samples) {
    return MIN(samples->batch, samples->rows - samples->step * samples->batch);
}

static int64_t step_elements(const Samples *samples, const BatchedInput *column) {
    return column->spread == SPREAD_ROWS ? step_rows(samples) * row_elements(&column->shape)
                                         : tensor_count(&column->shape);
}

static bool skip_step(Samples *samples, Error *err) {
    for (int i = 0; i < samples->inputs->count; i++)
        if (samples->columns[i].spread != SPREAD_WHOLE &&
            !array_skip(&samples->set->arrays[i], step_elements(samples, &samples->columns[i]), err))
            return false;
    samples->step++;
    return true;
}

// Moves to the next step that belongs to this shard, or sets `ended`.
static bool find_step(Samples *samples, Error *err) {
    while (!samples->ended) {
        if (samples->step == samples->steps) {
            if (!source_next(samples->source, &samples->set, err)) return false;
            samples->ended = !samples->set;
            if (samples->set && !plan_set(samples, err))
                return source_explain(samples->source, samples->set->label, err);
        } else if (samples->is_counted || samples->set->is_image || source_keeps_next(samples->source)) {
            return samples->is_counted = true;
        } else if (!skip_step(samples, err)) {
            return source_explain(samples->source, samples->set->label, err);
        }
    }
    return true;
}

// Makes room for the tensor as it is now shaped, keeping what it holds.
static bool reserve(BatchedInput *column, Tensor *tensor, Error *err) {
    size_t bytes;
    int64_t count = row_elements(tensor);
    if (tensor->rank && __builtin_mul_overflow(count, tensor->dims[0], &count)) count = INT64_MAX;
    if (!held_bytes(count, tensor->type, &bytes, err)) return error_hint(err, "--batch, to cut the first axis");
    if (!column->buffer || bytes > column->capacity) {
        void *grown = realloc(column->buffer, MAX(bytes, 16));
        if (!grown) return error_out_of_memory(err, bytes);
        column->buffer = grown;
        column->capacity = bytes;
    }
    tensor->data = column->buffer;
    return true;
}

// Reads this step's elements of one input, after the `held` rows that its tensor has.
static bool read_column(Samples *samples, int index, int64_t held, Error *err) {
    BatchedInput *column = &samples->columns[index];
    Tensor *tensor = &samples->sample.tensors[index];
    if (column->spread == SPREAD_WHOLE && samples->wholes_read) return true;
    *tensor = column->shape;
    if (column->spread == SPREAD_ROWS) tensor->dims[0] = MAX(held + step_rows(samples), samples->least);
    if (!reserve(column, tensor, err)) return false;
    int64_t count = step_elements(samples, column);
    char *start = (char *)tensor->data + held * row_elements(tensor) * dtype_bytes(tensor->type);
    if (!array_take(&samples->set->arrays[index], count, tensor->type, start, err)) return false;
    return !samples->options.refuse_nan || elements_are_finite(tensor->type, start, count) ||
           error_set(err, "it holds NaN or infinity");
}

static const char *step_label(Samples *samples) {
    Arena *arena = &samples->label_arena;
    if (samples->steps == 1) return arena_printf(arena, "%s", samples->set->label);
    if (samples->rows < 0 || samples->batch == 1)
        return arena_printf(arena, "%s, row %lld", samples->set->label, (long long)samples->step);
    long long first = samples->step * samples->batch, count = step_rows(samples);
    return arena_printf(arena, "%s, rows %lld to %lld", samples->set->label, first, first + count - 1);
}

static bool read_step(Samples *samples, Error *err) {
    Sample *sample = &samples->sample;
    const char *label = step_label(samples);
    for (int i = 0; i < samples->inputs->count; i++) {
        if (read_column(samples, i, sample->rows, err)) continue;
        error_context(err, "input \"%s\"", samples->inputs->items[i].name);
        return source_explain(samples->source, label, err);
    }
    sample->label = sample->rows ? arena_printf(&samples->label_arena, "%s to %s", samples->first_label, label) : label;
    if (!sample->rows) samples->first_label = label;
    sample->rows += samples->rows < 0 ? 1 : step_rows(samples);
    samples->wholes_read = true;
    samples->is_counted = false;
    samples->step++;
    return true;
}

// Whether the next step's rows are shaped as those that the sample has, and there is room for them.
static bool joins_sample(const Samples *samples) {
    if (samples->ended || !samples->gathered || samples->sample.rows + step_rows(samples) > samples->batch)
        return false;
    for (int i = 0; i < samples->inputs->count; i++) {
        const Tensor *held = &samples->sample.tensors[i], *next = &samples->columns[i].shape;
        if (memcmp(held->dims + 1, next->dims + 1, (MAX_RANK - 1) * sizeof *held->dims)) return false;
    }
    return true;
}

static void pad_tensor(Tensor *tensor, int64_t rows) {
    size_t row_bytes = row_elements(tensor) * dtype_bytes(tensor->type);
    char *last = (char *)tensor->data + (rows - 1) * row_bytes;
    for (int64_t row = rows; row < tensor->dims[0]; row++)
        memcpy((char *)tensor->data + row * row_bytes, last, row_bytes);
}

bool samples_next(Samples *samples, const Sample **out, Error *err) {
    Sample *sample = &samples->sample;
    *out = NULL;
    if (samples->given) return samples->options.completer->next(samples->options.completer, samples->given, out, err);
    if (!samples->inputs->count) { // such a model runs once
        if (!samples->ended) *out = sample;
        return samples->ended = true;
    }
    arena_free(&samples->label_arena);
    sample->rows = 0;
    if (!find_step(samples, err)) return false;
    if (samples->ended) return true;
    int64_t wanted = samples->gathered, least = samples->rows < 0 ? 0 : samples->least;
    do {
        if (!read_step(samples, err) || (sample->rows < wanted && !find_step(samples, err))) return false;
    } while (sample->rows < wanted && joins_sample(samples));
    sample->padding = MAX(least - sample->rows, 0);
    for (int i = 0; sample->padding && i < samples->inputs->count; i++)
        if (wanted || samples->columns[i].spread == SPREAD_ROWS) pad_tensor(&sample->tensors[i], sample->rows);
    *out = sample;
    return true;
}

void samples_close(Samples *samples) {
    if (!samples) return;
    samples_close(samples->given);
    source_close(samples->source);
    for (int i = 0; i < samples->inputs->count; i++) free(samples->columns[i].buffer);
    arena_free(&samples->label_arena);
    arena_free(&samples->arena);
    free(samples);
}
