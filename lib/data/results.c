// Keeps each output's elements in a scratch file of its own, so that memory does not grow with the samples.
#include "data/results.h"
#include "data/stream.h"

#include <string.h>
#include <sys/mman.h>

typedef struct Result {
    const char *name;
    FILE *scratch;
    size_t bytes;
    LIST(int64_t) shapes; // each inference's rank, then its sizes
    Tensor first;
    int64_t rows;
    bool follows_rows, keeps_shape;
} Result;

struct Results {
    Arena *arena;
    LIST(Result) outputs;
    int64_t inferences;
};

Results *results_open(Arena *arena, const Strings *names, Error *err) {
    Results *results = NEW(arena, Results);
    results->arena = arena;
    LIST_EACH (name, *names) {
        FILE *scratch = scratch_open(err);
        if (!scratch) {
            results_close(results);
            return NULL;
        }
        LIST_PUSH(arena, results->outputs,
                  (Result){.name = *name, .scratch = scratch, .follows_rows = true, .keeps_shape = true});
    }
    return results;
}

static bool same_from_axis(const Tensor *a, const Tensor *b, int first) {
    return a->rank == b->rank && a->rank >= first &&
           !memcmp(a->dims + first, b->dims + first, (a->rank - first) * sizeof *a->dims);
}

static bool add_output(Results *results, Result *result, const Sample *sample, Tensor tensor, Error *err) {
    if (sample->padding && !(tensor.rank && tensor.dims[0] == sample->rows + sample->padding))
        return error_set(err,
                         "%s: the model takes %lld rows at once and these are %lld; they cannot be padded, because "
                         "the output \"%s\" does not have a row for each",
                         sample->label, (long long)sample->rows + sample->padding, (long long)sample->rows,
                         result->name);
    tensor.dims[0] -= sample->padding;
    if (!results->inferences) result->first = tensor;
    result->keeps_shape &= same_from_axis(&tensor, &result->first, 0);
    result->follows_rows &= same_from_axis(&tensor, &result->first, 1) && tensor.dims[0] == sample->rows;
    result->rows += tensor.rank ? tensor.dims[0] : 1;
    LIST_PUSH(results->arena, result->shapes, tensor.rank);
    for (int axis = 0; axis < tensor.rank; axis++) LIST_PUSH(results->arena, result->shapes, tensor.dims[axis]);
    size_t bytes = tensor_bytes(&tensor);
    result->bytes += bytes;
    return !bytes || fwrite(tensor.data, 1, bytes, result->scratch) == bytes || scratch_failed(err);
}

bool results_add(Results *results, const Sample *sample, const Tensor *outputs, Error *err) {
    for (int i = 0; i < results->outputs.count; i++)
        if (!add_output(results, &results->outputs.items[i], sample, outputs[i], err)) return false;
    results->inferences++;
    return true;
}

static bool write_apart(Results *results, const Result *result, char *data, NpzWriter *writer, Error *err) {
    const int64_t *shape = result->shapes.items;
    for (int64_t i = 0; i < results->inferences; i++) {
        Tensor tensor = {.type = result->first.type, .rank = (int)*shape++, .data = data};
        for (int axis = 0; axis < tensor.rank; axis++) tensor.dims[axis] = *shape++;
        if (!npz_add(writer, arena_printf(results->arena, "%s/%lld", result->name, (long long)i), &tensor, err))
            return false;
        data += tensor_bytes(&tensor);
    }
    return true;
}

static bool write_mapped(Results *results, const Result *result, char *data, NpzWriter *writer, Error *err) {
    Tensor whole = result->first;
    whole.data = data;
    if (results->inferences == 1) return npz_add(writer, result->name, &whole, err);
    if (result->follows_rows || (result->keeps_shape && whole.rank && whole.dims[0] == 1)) {
        whole.dims[0] = result->rows;
    } else if (result->keeps_shape && whole.rank < MAX_RANK) {
        memmove(whole.dims + 1, whole.dims, whole.rank++ * sizeof *whole.dims);
        whole.dims[0] = results->inferences;
    } else {
        return write_apart(results, result, data, writer, err);
    }
    return npz_add(writer, result->name, &whole, err);
}

static bool write_result(Results *results, const Result *result, NpzWriter *writer, Error *err) {
    if (fflush(result->scratch)) return scratch_failed(err);
    char *data = mmap(NULL, MAX(result->bytes, 1), PROT_READ, MAP_PRIVATE, fileno(result->scratch), 0);
    if (data == MAP_FAILED) return scratch_failed(err);
    bool written = write_mapped(results, result, data, writer, err);
    munmap(data, MAX(result->bytes, 1));
    return written;
}

bool results_write(Results *results, Output *output, Error *err) {
    NpzWriter *writer = npz_begin(results->arena, output, err);
    bool written = writer;
    LIST_EACH (result, results->outputs) written = written && write_result(results, result, writer, err);
    return npz_end(writer, written ? err : NULL);
}

void results_close(Results *results) {
    if (!results) return;
    LIST_EACH (result, results->outputs) fclose(result->scratch);
}
