// Picks, writes and reads kept samples. The file is an .npz: "index" is int64 [version, the largest sample's bytes,
// then 1 for each sample that is counted and 0 for each that is held out], and "K/I" is input I of sample K.
#include "quant/calibrate/kept.h"

#include "data/npz.h"
#include "data/stream.h"
#include "quant/calibrate/twins.h"

#include <string.h>
#include <xxhash.h>

enum { KEPT_VERSION = 1, INDEX_HEAD = 2, FEWEST_KEPT = 8, MOST_KEPT = 288, MOST_HELD = 32, KEPT_BYTES = 96 << 20 };
enum { LOADED_BYTES = 12 << 20 }; // at once, so that memory does not grow with the samples
enum { FEWEST_HELD = 2 };         // one alone says nothing of how the error varies
// Shares of the kept samples. Thinning is worth a second count from so many twins. With so few that have no twin, the
// samples that were not kept hold little that is new.
static const double many_twins = 0.25, few_loners = 0.1;

typedef struct KeptEntry {
    KeptSample sample; // whose tensors have no data
    const char *label;
    off_t offset;
} KeptEntry;

struct Reservoir {
    Arena *arena;
    FILE *spill;
    int input_count;
    SampleCounter *count;
    void *context;
    int64_t largest_bytes;
    LIST(KeptEntry) entries; // by rising hash
};

uint64_t sample_hash(const Tensor *tensors, int count) {
    uint64_t hash = 0;
    for (int i = 0; i < count; i++) {
        hash = XXH3_64bits_withSeed(tensors[i].dims, sizeof(int64_t) * (size_t)tensors[i].rank, hash);
        hash = XXH3_64bits_withSeed(tensors[i].data, tensor_bytes(&tensors[i]), hash);
    }
    return hash;
}

uint64_t kept_hash(const KeptSamples *samples) {
    uint64_t hash = 0;
    LIST_EACH (sample, *samples) hash = XXH3_64bits_withSeed(&sample->hash, sizeof hash, hash + sample->counted);
    return hash;
}

KeptSamples kept_select(Arena *arena, const KeptSamples *samples, bool counted) {
    KeptSamples selected = {0};
    LIST_EACH (sample, *samples) {
        bool is_first = true, is_counted = false;
        LIST_EACH (twin, *samples) {
            if (twin->hash != sample->hash) continue;
            is_first &= twin >= sample;
            is_counted |= twin->counted;
        }
        if (is_first && is_counted == counted)
            LIST_PUSH(arena, selected, (KeptSample){sample->hash, counted, sample->tensors});
    }
    return selected;
}

static bool read_samples(Arena *arena, const NamedTensors *arrays, const InputSpecs *inputs, KeptSamples *samples) {
    const Tensor *index = arrays->count ? &arrays->items[0].tensor : NULL;
    if (!index || index->type != TYPE_I64 || tensor_count(index) < INDEX_HEAD) return false;
    const int64_t *entries = index->data, count = tensor_count(index) - INDEX_HEAD;
    if (entries[0] != KEPT_VERSION || count > MOST_KEPT || arrays->count != 1 + count * inputs->count) return false;
    for (int k = 0; k < count; k++) {
        Tensor *tensors = NEW_ARRAY(arena, Tensor, inputs->count);
        for (int i = 0; i < inputs->count; i++) {
            tensors[i] = arrays->items[1 + k * inputs->count + i].tensor;
            const InputSpec *input = &inputs->items[i];
            if (tensors[i].rank != input->rank + 1 || tensors[i].type != TYPE_U8 ||
                tensors[i].dims[input->rank] != dtype_bytes(input->type))
                return false;
            tensors[i].type = input->type;
            tensors[i].rank = input->rank;
        }
        KeptSample sample = {sample_hash(tensors, inputs->count), entries[INDEX_HEAD + k] != 0, tensors};
        LIST_PUSH(arena, *samples, sample);
    }
    return true;
}

bool kept_read(Arena *arena, const char *path, uint64_t hash, const InputSpecs *inputs, KeptSamples *samples,
               int64_t *largest_bytes, Error *err) {
    NamedTensors arrays = {0};
    if (!npz_read(arena, path, &arrays, err)) return false;
    if (!read_samples(arena, &arrays, inputs, samples) || kept_hash(samples) != hash) {
        error_set(err, "%s: these are not the samples that were kept with the statistics", path);
        return error_hint(err, "run onnx-calib again");
    }
    *largest_bytes = ((const int64_t *)arrays.items[0].tensor.data)[1];
    return true;
}

Reservoir *reservoir_open(Arena *arena, int input_count, SampleCounter *count, void *context, Error *err) {
    Reservoir *reservoir = NEW(arena, Reservoir);
    *reservoir = (Reservoir){arena, scratch_open(err), input_count, count, context, .largest_bytes = 1};
    return reservoir->spill ? reservoir : NULL;
}

void reservoir_close(Reservoir *reservoir) {
    if (reservoir) fclose(reservoir->spill);
}

void reservoir_expect(Reservoir *reservoir, int64_t sample_bytes) {
    reservoir->largest_bytes = MAX(reservoir->largest_bytes, sample_bytes);
}

static int capacity(const Reservoir *reservoir) {
    return (int)MAX(FEWEST_KEPT, MIN(MOST_KEPT, KEPT_BYTES / reservoir->largest_bytes));
}

static int most_held(const Reservoir *reservoir) { return MIN(MOST_HELD, capacity(reservoir) / 4); }

static Tensor *load(Reservoir *reservoir, const KeptEntry *entry, Arena *arena, Error *err) {
    Tensor *tensors = arena_copy(arena, entry->sample.tensors, sizeof(Tensor) * (size_t)reservoir->input_count);
    bool ok = !fseeko(reservoir->spill, entry->offset, SEEK_SET);
    for (int i = 0; ok && i < reservoir->input_count; i++) {
        size_t bytes = tensor_bytes(&tensors[i]);
        tensors[i].data = arena_alloc(arena, bytes);
        ok = fread(tensors[i].data, 1, bytes, reservoir->spill) == bytes;
    }
    if (!ok) scratch_failed(err);
    return ok ? tensors : NULL;
}

static bool store(Reservoir *reservoir, const KeptSample *sample, const char *label, KeptEntry *entry, Error *err) {
    Arena *arena = reservoir->arena;
    bool ok = !fseeko(reservoir->spill, 0, SEEK_END);
    *entry = (KeptEntry){*sample, arena_printf(arena, "%s", label), ftello(reservoir->spill)};
    entry->sample.tensors = arena_copy(arena, sample->tensors, sizeof(Tensor) * (size_t)reservoir->input_count);
    for (int i = 0; ok && i < reservoir->input_count; i++) {
        size_t bytes = tensor_bytes(&sample->tensors[i]);
        ok = fwrite(sample->tensors[i].data, 1, bytes, reservoir->spill) == bytes;
        entry->sample.tensors[i].data = NULL;
    }
    return (ok && !fflush(reservoir->spill)) || scratch_failed(err);
}

// Counts every entry from number `first` on that is not counted yet.
static bool count_from(Reservoir *reservoir, int first, Error *err) {
    for (int i = first; i < reservoir->entries.count; i++) {
        KeptEntry *entry = &reservoir->entries.items[i];
        if (entry->sample.counted) continue;
        Arena arena = {0};
        const Tensor *tensors = load(reservoir, entry, &arena, err);
        entry->sample.counted = tensors && reservoir->count(reservoir->context, tensors, entry->label, err);
        arena_free(&arena);
        if (!entry->sample.counted) return false;
    }
    return true;
}

bool reservoir_offer(Reservoir *reservoir, const KeptSample *sample, const char *label, Error *err) {
    int64_t bytes = 0;
    for (int i = 0; i < reservoir->input_count; i++) bytes += (int64_t)tensor_bytes(&sample->tensors[i]);
    reservoir_expect(reservoir, bytes);
    int place = reservoir->entries.count;
    while (place > 0 && reservoir->entries.items[place - 1].sample.hash > sample->hash) place--;
    if (place < capacity(reservoir)) {
        KeptEntry entry;
        if (!store(reservoir, sample, label, &entry, err)) return false;
        LIST_PUSH(reservoir->arena, reservoir->entries, entry);
        KeptEntry *at = reservoir->entries.items + place;
        memmove(at + 1, at, sizeof entry * (size_t)(reservoir->entries.count - 1 - place));
        *at = entry;
    } else if (!sample->counted && !reservoir->count(reservoir->context, sample->tensors, label, err)) {
        return false;
    }
    if (!count_from(reservoir, most_held(reservoir), err)) return false;
    reservoir->entries.count = MIN(reservoir->entries.count, capacity(reservoir));
    return true;
}

static const Tensor *load_numbered(void *context, int number, Arena *arena, Error *err) {
    Reservoir *reservoir = context;
    return load(reservoir, &reservoir->entries.items[number], arena, err);
}

bool reservoir_thin(Reservoir *reservoir, int64_t *total, Error *err) {
    int count = reservoir->entries.count, kinds = 0, loners = 0;
    if (count < 2) return true;
    const int *twins = find_twins(reservoir->arena, count, reservoir->input_count, load_numbered, reservoir, err);
    if (!twins) return false;
    int members[MOST_KEPT] = {0};
    for (int i = 0; i < count; i++) kinds += !members[twins[i]]++;
    for (int i = 0; i < count; i++) loners += members[i] == 1;
    if (count - kinds < many_twins * count || (*total > count && loners > few_loners * count)) return true;
    reservoir->entries.count = 0;
    for (int i = 0; i < count; i++) {
        reservoir->entries.items[i].sample.counted = false;
        if (members[i]) reservoir->entries.items[reservoir->entries.count++] = reservoir->entries.items[i];
    }
    *total = kinds;
    return true;
}

bool reservoir_settle(Reservoir *reservoir, int64_t total, Error *err) {
    int64_t held = MAX((total + 2) / 5, MIN(total / 3, FEWEST_HELD));
    return count_from(reservoir, (int)MIN(most_held(reservoir), held), err);
}

KeptSamples reservoir_samples(const Reservoir *reservoir) {
    KeptSamples samples = {0};
    LIST_EACH (entry, reservoir->entries) LIST_PUSH(reservoir->arena, samples, entry->sample);
    return samples;
}

bool reservoir_load(Reservoir *reservoir, Arena *arena, KeptSamples *samples, Error *err) {
    *samples = (KeptSamples){0};
    LIST_EACH (entry, reservoir->entries) {
        if (samples->count >= MAX(FEWEST_KEPT, LOADED_BYTES / reservoir->largest_bytes)) break;
        if (!entry->sample.counted) continue;
        KeptSample sample = {entry->sample.hash, true, load(reservoir, entry, arena, err)};
        if (!sample.tensors) return false;
        LIST_PUSH(arena, *samples, sample);
    }
    return true;
}

// Elements are written as their bytes, along one more axis, because NumPy lacks some of the types.
static bool write_entry(Reservoir *reservoir, NpzWriter *writer, int number, Error *err) {
    Arena arena = {0};
    Tensor *tensors = load(reservoir, &reservoir->entries.items[number], &arena, err);
    bool ok = tensors != NULL;
    for (int i = 0; ok && i < reservoir->input_count; i++) {
        Tensor *bytes = &tensors[i];
        if (bytes->rank == MAX_RANK) {
            ok = error_set(err, "an input of rank %d cannot be kept", MAX_RANK);
            break;
        }
        bytes->dims[bytes->rank++] = dtype_bytes(bytes->type);
        bytes->type = TYPE_U8;
        ok = npz_add(writer, arena_printf(&arena, "%d/%d", number, i), bytes, err);
    }
    arena_free(&arena);
    return ok;
}

bool reservoir_write(Reservoir *reservoir, Output *output, Error *err) {
    int count = reservoir->entries.count;
    int64_t index[INDEX_HEAD + MOST_KEPT] = {KEPT_VERSION, reservoir->largest_bytes};
    for (int k = 0; k < count; k++) index[INDEX_HEAD + k] = reservoir->entries.items[k].sample.counted;
    NpzWriter *writer = npz_begin(reservoir->arena, output, err);
    if (!writer) return false;
    bool ok = npz_add(writer, "index", &(Tensor){TYPE_I64, 1, {INDEX_HEAD + count}, index}, err);
    for (int k = 0; ok && k < count; k++) ok = write_entry(reservoir, writer, k, err);
    return npz_end(writer, ok ? err : NULL) && ok;
}
