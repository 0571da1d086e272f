// Reads each kind of sample file, and matches its arrays with the inputs by name.
#include "data/source.h"
#include "base/json.h"
#include "base/words.h"
#include "data/image.h"
#include "data/npz.h"
#include "data/walk.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SAMPLE_LINE_BYTES = 64 << 20, MAX_IMAGES_AHEAD = 32 };

// Images are read ahead, so that each thread has one to decode.
typedef struct PendingImage {
    Arena arena;
    const char *label;
    void *encoded;
    size_t bytes;
    Tensor tensor;
    bool loaded;
    Error err;
} PendingImage;

struct SampleSource {
    const SampleOptions *options;
    const InputSpecs *inputs;
    FileWalk *walk;
    const Entry *entry; // not yet used up
    ArraySet set;
    int filled;    // the set's arrays so far
    int64_t count; // of the samples of all shards
    bool has_unmatched_array;
    JsonLines lines;
    ImageSpec image;
    PendingImage images[MAX_IMAGES_AHEAD];
    int image_count, next_image;
};

SampleSource *source_open(const SampleOptions *options, const InputSpecs *inputs, Error *err) {
    SampleSource *source = calloc(1, sizeof *source);
    if (!source) abort();
    source->options = options;
    source->inputs = inputs;
    if ((!options->image || image_spec_parse(options->image, &source->image, err)) &&
        (source->walk = walk_open(options->path, options->name, err)))
        return source;
    source_close(source);
    return NULL;
}

static void clear_set(SampleSource *source) {
    ArraySet *set = &source->set;
    for (int i = 0; set->arrays && i < source->inputs->count; i++) unpacker_close(set->arrays[i].unpacker);
    LIST_EACH (file, set->files) fclose(*file);
    arena_free(&set->arena);
    *set = (ArraySet){0};
    source->filled = 0;
}

bool source_keeps_next(SampleSource *source) {
    return source->count++ % MAX(source->options->shard_count, 1) == source->options->shard;
}

// Where an input is among `names`. A model's only input takes the only array, whatever its name.
static int find_array(const SampleSource *source, const InputSpec *input, const Strings *names, Error *err) {
    if (source->inputs->count == 1 && names->count == 1) return 0;
    Arena arena = {0};
    Text listed = {.arena = &arena};
    Nearest nearest = {.typed = input->name};
    for (int i = 0; i < names->count; i++)
        if (!strcmp(names->items[i], input->name)) return i;
    LIST_EACH (name, *names) {
        if (!inputs_find(source->inputs, *name)) nearest_offer(&nearest, *name);
        text_printf(&listed, "%s\"%s\"", listed.chars ? ", " : "", *name);
    }
    error_set(err, "it has no array for the input \"%s\"; it holds %s", input->name,
              listed.chars ? listed.chars : "none");
    if (nearest.best) error_hint(err, "rename \"%s\" to \"%s\"", nearest.best, input->name);
    arena_free(&arena);
    return -1;
}

// A stream of the entry that can seek, and that stays open for as long as the set.
static FILE *hold_entry(SampleSource *source, Error *err) {
    const Entry *entry = source->entry;
    if (!entry->on_disk && !stream_fits(entry->bytes, err)) return NULL;
    FILE *file = entry->on_disk ? fopen(entry->name, "re") : scratch_copy(entry->stream, err);
    if (file) LIST_PUSH(&source->set.arena, source->set.files, file);
    if (!file && entry->on_disk) error_errno(err, "cannot open it");
    return file;
}

static void *read_whole_entry(const Entry *entry, size_t *bytes, Error *err) {
    return stream_fits(entry->bytes, err) ? stream_read_all(entry->stream, bytes, err) : NULL;
}

static bool read_npz(SampleSource *source, Error *err) {
    ArraySet *set = &source->set;
    NpzIndex index;
    FILE *file = hold_entry(source, err);
    if (!file || !npz_index(&set->arena, file, &index, err)) return false;
    LIST_EACH (input, *source->inputs) {
        int place = find_array(source, input, &index.names, err);
        if (place < 0) return false;
        if (!npz_open_array(&set->arena, file, &index, place, &set->arrays[source->filled++], err))
            return error_context(err, "array \"%s\"", index.names.items[place]);
    }
    return true;
}

static bool read_json_arrays(SampleSource *source, json_t *line, Error *err) {
    ArraySet *set = &source->set;
    if (!json_is_object(line) && source->inputs->count == 1)
        return array_from_json(&set->arena, line, &set->arrays[source->filled++], err);
    Strings names = {0};
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value) LIST_PUSH(&set->arena, names, key);
    LIST_EACH (input, *source->inputs) {
        int place = find_array(source, input, &names, err);
        if (place < 0) return false;
        if (!array_from_json(&set->arena, json_object_get(line, names.items[place]), &set->arrays[source->filled++],
                             err))
            return error_context(err, "\"%s\"", names.items[place]);
    }
    return true;
}

// Leaves lines.stream NULL after the last line.
static bool read_json_line(SampleSource *source, Error *err) {
    JsonLines *lines = &source->lines;
    const char *text;
    json_error_t failure;
    if (!lines->stream) *lines = (JsonLines){.stream = source->entry->stream, .limit = MAX_SAMPLE_LINE_BYTES};
    if (!json_lines_next(lines, &text, err)) return false;
    if (!text) {
        json_lines_close(lines);
        lines->stream = NULL;
        return true;
    }
    json_t *line = json_loads(text, JSON_REJECT_DUPLICATES, &failure);
    if (!line) {
        error_set(err, "line %d, column %d: %s", lines->line, failure.column, failure.text);
        return error_hint(err, "one object on each line, such as {\"input\": [[1, 2]]}");
    }
    source->set.label = arena_printf(&source->set.arena, "%s: line %d", source->entry->label, lines->line);
    bool read = read_json_arrays(source, line, err) || error_context(err, "line %d", lines->line);
    json_decref(line);
    return read;
}

static bool set_is_unfinished(const SampleSource *source, Error *err) {
    int missing = 0;
    while (source->set.arrays[missing].whole.type) missing++;
    return error_set(err, "%s: there is no file beside it for the input \"%s\"", source->set.label,
                     source->inputs->items[missing].name);
}

// Files that each hold one input make a set with those next to them in the same folder.
static Array *join_set(SampleSource *source, int place, Error *err) {
    ArraySet *set = &source->set;
    const char *folder = path_folder(&set->arena, source->entry->name);
    if (source->filled++ && (set->arrays[place].whole.type || strcmp(folder, set->folder))) {
        set_is_unfinished(source, err);
        return NULL;
    }
    set->folder = folder;
    return &set->arrays[place];
}

static bool read_npy(SampleSource *source, Error *err) {
    ArraySet *set = &source->set;
    const Entry *entry = source->entry;
    if (source->inputs->count == 1)
        return array_from_npy(&set->arena, entry->stream, &set->arrays[source->filled++], err);
    const char *stem = path_stem(&set->arena, entry->name);
    const InputSpec *input = inputs_find(source->inputs, stem);
    if (!input) {
        source->has_unmatched_array = true;
        return true;
    }
    Array *array = join_set(source, (int)(input - source->inputs->items), err);
    if (!array) return false;
    if (entry->bytes >= 0 && entry->bytes <= SMALL_ARRAY_BYTES)
        return array_from_npy(&set->arena, entry->stream, array, err) && array_hold(&set->arena, array, err);
    FILE *file = hold_entry(source, err);
    return file && array_from_npy(&set->arena, file, array, err);
}

// ONNX's test folders hold input_0.pb, input_1.pb and so on, beside outputs and perhaps initializers.
static bool read_tensor(SampleSource *source, Error *err) {
    ArraySet *set = &source->set;
    const char *base = path_base(source->entry->name), *name;
    if (strncmp(base, "input_", strlen("input_"))) return true;
    if (!source->options->parse_tensor) return error_set(err, "ONNX tensors are not read here");
    size_t bytes;
    Tensor tensor;
    void *encoded = read_whole_entry(source->entry, &bytes, err);
    bool parsed = encoded && source->options->parse_tensor(&set->arena, encoded, bytes, &tensor, &name, err);
    free(encoded);
    if (!parsed) return false;
    const InputSpec *input = name ? inputs_find(source->inputs, name) : NULL;
    long place = input ? input - source->inputs->items : strtol(base + strlen("input_"), NULL, 10);
    if (place < 0 || place >= source->inputs->count) return true;
    Array *array = join_set(source, (int)place, err);
    if (!tensor.data) tensor.data = arena_alloc(&set->arena, 0);
    if (array) *array = (Array){.whole = tensor};
    return array;
}

static bool queue_image(SampleSource *source, Error *err) {
    if (!source->options->image) {
        error_set(err, "it is an image, and nothing says how to preprocess it");
        return error_hint(err, "--image imagenet, --image yolo, or settings such as --image size=224,mean=0.5,std=0.5");
    }
    if (!source->image.channels && !image_spec_bind(&source->image, source->inputs, err)) return false;
    if (!source_keeps_next(source)) return true;
    PendingImage *image = &source->images[source->image_count++];
    image->label = arena_printf(&image->arena, "%s", source->entry->label);
    image->encoded = read_whole_entry(source->entry, &image->bytes, err);
    return image->encoded;
}

// Leaves `entry` at the first file that it did not take.
static bool read_images(SampleSource *source, Error *err) {
    source->image_count = source->next_image = 0;
    int wanted = MIN(2 * omp_get_max_threads(), MAX_IMAGES_AHEAD);
    while (source->entry && source->entry->kind == FILE_IMAGE && source->image_count < wanted) {
        if (!queue_image(source, err)) return walk_explain(source->walk, err);
        if (!walk_next(source->walk, &source->entry, err)) return false;
    }
#pragma omp parallel for schedule(dynamic) if (source->image_count > 1)
    for (int i = 0; i < source->image_count; i++) {
        PendingImage *image = &source->images[i];
        image->loaded =
            image_load(&image->arena, &source->image, image->encoded, image->bytes, &image->tensor, &image->err);
        free(image->encoded);
        image->encoded = NULL;
    }
    return true;
}

static bool take_image(SampleSource *source, Error *err) {
    PendingImage *image = &source->images[source->next_image++];
    clear_set(source);
    ArraySet *set = &source->set;
    *set = (ArraySet){.arena = image->arena, .label = image->label, .is_image = true};
    image->arena = (Arena){0};
    set->arrays = arena_copy(&set->arena, &(Array){.whole = image->tensor}, sizeof(Array));
    source->filled = 1;
    if (!image->loaded) *err = image->err;
    return image->loaded || error_context(err, "%s", set->label);
}

static bool read_entry(SampleSource *source, Error *err) {
    FileKind kind = source->entry->kind;
    if (source->filled && kind != FILE_NPY && kind != FILE_TENSOR) return set_is_unfinished(source, err);
    if (kind == FILE_IMAGE) return read_images(source, err);
    if (!source->filled) source->set.label = arena_printf(&source->set.arena, "%s", source->entry->label);
    bool read = kind == FILE_NPY      ? read_npy(source, err)
                : kind == FILE_NPZ    ? read_npz(source, err)
                : kind == FILE_TENSOR ? read_tensor(source, err)
                                      : read_json_line(source, err);
    if (!source->lines.stream) source->entry = NULL;
    return read || walk_explain(source->walk, err);
}

static bool check_end(const SampleSource *source, Error *err) {
    if (source->filled) return set_is_unfinished(source, err);
    if (source->count) return true;
    if (source->has_unmatched_array) {
        error_set(err, "%s: a .npy file holds one array, and the model has %d inputs", source->options->path,
                  source->inputs->count);
        return error_hint(err, "an .npz file keyed by input name, or a folder with NAME.npy for each input");
    }
    error_set(err, "%s: it holds no samples", source->options->path);
    return error_hint(err, "files that end in .npy, .npz, .jsonl, .jpg or .png, or test_data_set folders");
}

bool source_next(SampleSource *source, ArraySet **set, Error *err) {
    clear_set(source);
    source->set.arrays = NEW_ARRAY(&source->set.arena, Array, source->inputs->count);
    *set = &source->set;
    while (source->filled < source->inputs->count) {
        if (source->next_image < source->image_count) return take_image(source, err);
        if (!source->entry && !walk_next(source->walk, &source->entry, err)) return false;
        if (!source->entry) {
            *set = NULL;
            return check_end(source, err);
        }
        if (!read_entry(source, err)) return false;
    }
    return true;
}

bool source_explain(const SampleSource *source, const char *label, Error *err) {
    walk_blame_archive(source->walk, err);
    return error_context(err, "%s", label);
}

void source_close(SampleSource *source) {
    if (!source) return;
    clear_set(source);
    for (int i = 0; i < MAX_IMAGES_AHEAD; i++) {
        free(source->images[i].encoded);
        arena_free(&source->images[i].arena);
    }
    json_lines_close(&source->lines);
    walk_close(source->walk);
    free(source);
}
