// Keeps the outputs' elements in a scratch file, so that memory does not grow with the samples.
#include "data/results.h"

#include <string.h>
#include <sys/mman.h>

typedef struct Result {
    const char *name;
    LIST(int64_t) pieces; // for each inference: where its elements are in the file, its rank, then its sizes
    Tensor first;
    int64_t rows;
    bool follows_rows, keeps_shape;
} Result;

struct Results {
    Arena *arena;
    LIST(Result) outputs;
    int64_t inferences;
    FILE *scratch;
    size_t bytes;
};

Results *results_open(Arena *arena, const Strings *names, Error *err) {
    Results *results = NEW(arena, Results);
    *results = (Results){arena, .scratch = scratch_open(err)};
    LIST_EACH (name, *names)
        LIST_PUSH(arena, results->outputs, (Result){*name, .follows_rows = true, .keeps_shape = true});
    return results->scratch ? results : NULL;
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
    LIST_PUSH(results->arena, result->pieces, results->bytes);
    LIST_PUSH(results->arena, result->pieces, tensor.rank);
    for (int axis = 0; axis < tensor.rank; axis++) LIST_PUSH(results->arena, result->pieces, tensor.dims[axis]);
    size_t bytes = tensor_bytes(&tensor);
    results->bytes += bytes;
    return !bytes || fwrite(tensor.data, 1, bytes, results->scratch) == bytes || scratch_failed(err);
}

bool results_add(Results *results, const Sample *sample, const Tensor *outputs, Error *err) {
    for (int i = 0; i < results->outputs.count; i++)
        if (!add_output(results, &results->outputs.items[i], sample, outputs[i], err)) return false;
    results->inferences++;
    return true;
}

// The shape of an output's pieces as one array. Returns false when they make none.
static bool join_shapes(const Results *results, const Result *result, Tensor *whole) {
    *whole = result->first;
    if (results->inferences == 1) return true;
    if (result->follows_rows || (result->keeps_shape && whole->rank && whole->dims[0] == 1)) {
        whole->dims[0] = result->rows;
        return true;
    }
    if (!result->keeps_shape || whole->rank == MAX_RANK) return false;
    memmove(whole->dims + 1, whole->dims, whole->rank++ * sizeof *whole->dims);
    whole->dims[0] = results->inferences;
    return true;
}

static bool write_result(Results *results, const Result *result, char *elements, NpzWriter *writer, Error *err) {
    Tensor whole;
    bool is_joined = join_shapes(results, result, &whole);
    bool written = !is_joined || npz_begin_array(writer, result->name, &whole, err);
    const int64_t *next = result->pieces.items;
    for (long long i = 0; written && i < results->inferences; i++) {
        Tensor piece = {.type = whole.type, .data = elements + *next++};
        piece.rank = (int)*next++;
        for (int axis = 0; axis < piece.rank; axis++) piece.dims[axis] = *next++;
        written = is_joined ? npz_append(writer, &piece, err)
                            : npz_add(writer, arena_printf(results->arena, "%s/%lld", result->name, i), &piece, err);
    }
    return written;
}

bool results_write(Results *results, Output *output, Error *err) {
    if (fflush(results->scratch)) return scratch_failed(err);
    char *elements = mmap(NULL, MAX(results->bytes, 1), PROT_READ, MAP_PRIVATE, fileno(results->scratch), 0);
    if (elements == MAP_FAILED) return scratch_failed(err);
    NpzWriter *writer = npz_begin(results->arena, output, err);
    bool written = writer;
    LIST_EACH (result, results->outputs) written = written && write_result(results, result, elements, writer, err);
    munmap(elements, MAX(results->bytes, 1));
    return npz_end(writer, written ? err : NULL);
}

void results_close(Results *results) {
    if (results) fclose(results->scratch);
}
