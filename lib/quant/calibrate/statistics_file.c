// The statistics file: an .npz whose array "header" holds JSON, with three more arrays for each activation.
//
//     N/range  float32 [channels, 4]     the lowest two and the highest two of the samples' extremes
//     N/sums   int64   [2, channels, 2]  sums and sums of squares, as 128-bit numbers with 56 binary places
//     N/bins   int64   [used, 2]         each histogram bin that is not empty, and its count
#include "base/json.h"
#include "data/npz.h"
#include "quant/calibrate/statistics.h"
#include "quant/calibrate/tensorrt.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SITES = 1 << 16 };

static json_t *describe(const Statistics *statistics, Arena *arena) {
    json_t *tensors = json_array();
    LIST_EACH (each, statistics->observations) {
        const Observation *seen = *each;
        json_t *peak = isfinite(seen->peak) ? json_real(seen->peak) : json_null();
        json_array_append_new(tensors,
                              json_pack("{so so sI sI}", "name", json_text(seen->name), "peak", peak, "channels",
                                        (json_int_t)seen->channels, "count", (json_int_t)seen->count));
    }
    return json_pack("{si ss so so ss sI so}", "version", STATISTICS_VERSION, "model_hash", statistics->model_hash,
                     "model_name", json_text(statistics->model_name), "kept_file", json_text(statistics->kept_file),
                     "kept_hash", arena_printf(arena, "%016" PRIx64, statistics->kept_hash), "samples",
                     (json_int_t)statistics->samples, "tensors", tensors);
}

static void *joined(Arena *arena, const void *first, const void *second, size_t bytes) {
    char *both = arena_alloc(arena, 2 * bytes);
    memcpy(both, first, bytes);
    memcpy(both + bytes, second, bytes);
    return both;
}

static bool write_activation(NpzWriter *writer, const Observation *seen, int number, Error *err) {
    Arena arena = {0};
    size_t channels = (size_t)seen->channels;
    int64_t(*pairs)[2] = arena_alloc(&arena, sizeof *pairs * HISTOGRAM_BINS), used = 0;
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++) {
        if (!seen->histogram[bin]) continue;
        pairs[used][0] = bin;
        pairs[used++][1] = seen->histogram[bin];
    }
    Tensor range = {TYPE_F32, 2, {seen->channels, 4}, seen->extremes};
    Tensor sums = {
        TYPE_I64, 3, {2, seen->channels, 2}, joined(&arena, seen->sums, seen->squares, channels * sizeof(Sum))};
    bool ok = npz_add(writer, arena_printf(&arena, "%d/range", number), &range, err) &&
              npz_add(writer, arena_printf(&arena, "%d/sums", number), &sums, err) &&
              npz_add(writer, arena_printf(&arena, "%d/bins", number), &(Tensor){TYPE_I64, 2, {used, 2}, pairs}, err);
    arena_free(&arena);
    return ok;
}

bool statistics_write(const Statistics *statistics, Output *output, Error *err) {
    NpzWriter *writer = npz_begin(statistics->arena, output, err);
    if (!writer) return false;
    json_t *header = describe(statistics, statistics->arena);
    char *text = json_dumps(header, JSON_COMPACT);
    bool ok = npz_add(writer, "header", &(Tensor){TYPE_U8, 1, {(int64_t)strlen(text)}, text}, err);
    free(text);
    json_decref(header);
    for (int i = 0; ok && i < statistics->observations.count; i++)
        ok = !statistics->observations.items[i]->channels ||
             write_activation(writer, statistics->observations.items[i], i, err);
    return npz_end(writer, ok ? err : NULL) && ok;
}

static bool is_array(const Tensor *array, DType type, int64_t count) {
    return array->type == type && tensor_count(array) == count;
}

static bool read_bins(Observation *seen, const Tensor *bins) {
    if (bins->rank != 2 || !is_array(bins, TYPE_I64, 2 * bins->dims[0])) return false;
    const int64_t(*pairs)[2] = bins->data;
    for (int64_t i = 0; i < bins->dims[0]; i++) {
        if (pairs[i][0] < 0 || pairs[i][0] >= HISTOGRAM_BINS || pairs[i][1] < 0) return false;
        seen->histogram[pairs[i][0]] = pairs[i][1];
    }
    return true;
}

// `*next` is the first array that has not been read.
static bool read_observation(Statistics *statistics, json_t *entry, const NamedTensors *arrays, int *next) {
    const char *name;
    json_t *peak;
    json_int_t channels, count;
    if (json_unpack(entry, "{ss so sI sI}", "name", &name, "peak", &peak, "channels", &channels, "count", &count) ||
        channels < 0 || channels > INT32_MAX || count < 0 || (count && !channels) || statistics_find(statistics, name))
        return false;
    const NamedTensor *own = arrays->items + *next;
    if (channels &&
        (*next + 3 > MIN(arrays->count, 3 * MAX_SITES) || !is_array(&own[0].tensor, TYPE_F32, 4 * channels) ||
         !is_array(&own[1].tensor, TYPE_I64, 4 * channels)))
        return false;
    Observation *seen = statistics_observe(statistics, name, channels);
    seen->peak = json_is_number(peak) ? (float)fabs(json_number_value(peak)) : INFINITY;
    seen->count = count;
    if (!channels) return true;
    *next += 3;

    const char *sums = own[1].tensor.data;
    memcpy(seen->extremes, own[0].tensor.data, channels * sizeof(Extremes));
    memcpy(seen->sums, sums, channels * sizeof(Sum));
    memcpy(seen->squares, sums + channels * sizeof(Sum), channels * sizeof(Sum));
    return read_bins(seen, &own[2].tensor);
}

static bool read_header(Statistics *statistics, json_t *header, const NamedTensors *arrays, Error *err) {
    json_int_t version = json_integer_value(json_object_get(header, "version")), samples;
    if (version && version != STATISTICS_VERSION)
        return error_set(err, "the statistics are of version %lld, and this tool reads version %d", version,
                         STATISTICS_VERSION);
    const char *hash, *name, *kept_file, *kept_hash;
    json_t *tensors;
    if (!version ||
        json_unpack(header, "{ss ss ss ss sI so}", "model_hash", &hash, "model_name", &name, "kept_file", &kept_file,
                    "kept_hash", &kept_hash, "samples", &samples, "tensors", &tensors) ||
        samples < 0 || strchr(kept_file, '/'))
        return error_set(err, "the statistics' header is damaged");
    statistics->model_hash = arena_printf(statistics->arena, "%s", hash);
    statistics->model_name = arena_printf(statistics->arena, "%s", name);
    statistics->kept_file = *kept_file ? arena_printf(statistics->arena, "%s", kept_file) : NULL;
    statistics->kept_hash = strtoull(kept_hash, NULL, 16);
    statistics->samples = samples;
    int next = 1;
    for (size_t i = 0; i < json_array_size(tensors); i++)
        if (!read_observation(statistics, json_array_get(tensors, i), arrays, &next))
            return error_set(err, "the statistics of tensor number %zu are damaged", i);
    return true;
}

static bool read_arrays(Statistics *statistics, const char *path, Error *err) {
    Arena arena = {0};
    NamedTensors arrays = {0};
    bool ok = npz_read(&arena, path, &arrays, err);
    if (ok && (!arrays.count || strcmp(arrays.items[0].name, "header") != 0)) {
        error_set(err, "%s: holds arrays, but no statistics", path);
        ok = error_hint(err, "onnx-calib MODEL --data %s", path);
    } else if (ok) {
        const Tensor *text = &arrays.items[0].tensor;
        json_t *header = json_loadb(text->data, tensor_bytes(text), 0, NULL);
        ok = read_header(statistics, header, &arrays, err) || error_context(err, "%s", path);
        json_decref(header);
    }
    arena_free(&arena);
    return ok;
}

Statistics *statistics_read(Arena *arena, const char *path, Error *err) {
    Mapping file;
    if (!file_map(path, &file, err)) return NULL;
    Statistics *statistics = statistics_new(arena);
    bool ok = file.bytes >= 2 && !memcmp(file.data, "PK", 2)
                  ? read_arrays(statistics, path, err)
                  : tensorrt_cache_read(statistics, file.data, file.bytes, err) || error_context(err, "%s", path);
    file_unmap(&file);
    return ok ? statistics : NULL;
}
