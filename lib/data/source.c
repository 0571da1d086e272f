// Reads each kind of sample file, and matches its arrays with the inputs by name.
#include "data/source.h"
#include "base/json.h"
#include "base/words.h"
#include "data/image.h"
#include "data/labels.h"
#include "data/npz.h"
#include "data/walk.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_SAMPLE_LINE_BYTES = 64 << 20, MAX_IMAGES_AHEAD = 32 };

// Images are read ahead, so that each thread has one to decode.
typedef struct PendingImage {
    Arena arena;
    const char *label;
    void *encoded;
    size_t bytes;
    Tensor *tensors; // one an input
    bool loaded;
    Error err;
} PendingImage;

// The files that were taken to hold no samples.
typedef struct Passed {
    int64_t count;
    const char *first;
} Passed;

struct SampleSource {
    const SampleOptions *options;
    const InputSpecs *inputs;
    FileWalk *walk;
    const Entry *entry; // not yet used up
    ArraySet set;
    int required;  // the number of inputs that have no default
    int filled;    // the set's arrays for those so far
    int64_t count; // of the samples of all shards
    bool has_unmatched_array;
    bool array_may_follow; // the entry is a .npy file, and the set holds its latest array
    int64_t arrays_read;   // from that file, before this one
    Arena arena;
    Passed passed;
    FirstArray first_array;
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
    source->required = inputs_required(inputs);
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

static bool pass_over(SampleSource *source) {
    if (!source->passed.count++) source->passed.first = arena_printf(&source->arena, "%s", source->entry->label);
    return true;
}

static bool check_not_frozen(const SampleSource *source, const char *name, Error *err) {
    LIST_EACH (frozen, source->options->frozen) {
        if (strcmp(*frozen, name) != 0) continue;
        error_set(err, "it gives a value for \"%s\", whose default is built in as a weight", name);
        return error_hint(err, "leave that array out, or remove the initializer from the model");
    }
    return true;
}

static bool check_none_frozen(const SampleSource *source, const Strings *names, Error *err) {
    LIST_EACH (name, *names)
        if (!check_not_frozen(source, *name, err)) return false;
    return true;
}

// Files of one array each make a set once the required ones have come, so one for a default could be missed.
static bool check_not_default(const SampleSource *source, const char *name, Error *err) {
    const InputSpec *input = inputs_find(source->inputs, name);
    if (!input || !input->fallback) return check_not_frozen(source, name, err);
    error_set(err, "the input \"%s\" has a default, and another value for it cannot be a file of its own", name);
    return error_hint(err, "an .npz file with all the inputs");
}

enum { NOT_FOUND = -1, USE_DEFAULT = -2 };

// Where an input is among `names`. A model's only input takes the only array, whatever its name.
static int find_array(const SampleSource *source, const InputSpec *input, const Strings *names, Error *err) {
    if (!input->fallback && source->required == 1 && names->count == 1 && !inputs_find(source->inputs, names->items[0]))
        return 0;
    Arena arena = {0};
    Text listed = {.arena = &arena};
    Nearest nearest = {.typed = input->name};
    for (int i = 0; i < names->count; i++)
        if (!strcmp(names->items[i], input->name)) return i;
    if (input->fallback) return USE_DEFAULT;
    LIST_EACH (name, *names) {
        if (!inputs_find(source->inputs, *name)) nearest_offer(&nearest, *name);
        text_printf(&listed, "%s\"%s\"", listed.chars ? ", " : "", *name);
    }
    error_set(err, "it has no array for the input \"%s\"; it holds %s", input->name,
              listed.chars ? listed.chars : "none");
    if (nearest.best) error_hint(err, "rename \"%s\" to \"%s\"", nearest.best, input->name);
    arena_free(&arena);
    return NOT_FOUND;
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
    if (!file || !npz_index(&set->arena, file, &index, err) || !check_none_frozen(source, &index.names, err))
        return false;
    LIST_EACH (input, *source->inputs) {
        int place = find_array(source, input, &index.names, err);
        if (place == NOT_FOUND) return false;
        Array *array = &set->arrays[source->filled++];
        if (place != USE_DEFAULT && !npz_open_array(&set->arena, file, &index, place, array, err))
            return error_context(err, "array \"%s\"", index.names.items[place]);
    }
    return true;
}

static bool read_json_arrays(SampleSource *source, json_t *line, Error *err) {
    ArraySet *set = &source->set;
    if (!json_is_object(line) && source->required == 1)
        return array_from_json(&set->arena, line, &set->arrays[source->filled++], err);
    Strings names = {0};
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value) LIST_PUSH(&set->arena, names, key);
    if (!check_none_frozen(source, &names, err)) return false;
    LIST_EACH (input, *source->inputs) {
        int place = find_array(source, input, &names, err);
        if (place == NOT_FOUND) return false;
        Array *array = &set->arrays[source->filled++];
        if (place != USE_DEFAULT &&
            !array_from_json(&set->arena, json_object_get(line, names.items[place]), array, err))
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

// A model's only input takes each array of the file in turn: numpy.save appends to an open file, and so does cat.
static bool read_only_input(SampleSource *source, Error *err) {
    ArraySet *set = &source->set;
    const Entry *entry = source->entry;
    const char *input = source->inputs->items[0].name;
    if (!entry->is_named && named_as_labels(entry->name, input)) return pass_over(source);
    if (!array_from_npy(&set->arena, entry->stream, set->arrays, err)) return false;
    if (!entry->is_named && unlike_its_neighbour(entry, input, &set->arrays->whole)) return pass_over(source);
    if (source->arrays_read)
        set->label = arena_printf(&set->arena, "%s, array %lld", entry->label, (long long)source->arrays_read + 1);
    source->filled++;
    source->array_may_follow = true;
    return check_like_first(&source->arena, &source->first_array, entry->label, &set->arrays->whole, err);
}

static bool refuse_more_arrays(Error *err) {
    error_set(err, "it holds more than one array, and the model has several inputs");
    return error_hint(err, "an .npz file for each inference");
}

static bool read_npy(SampleSource *source, Error *err) {
    ArraySet *set = &source->set;
    const Entry *entry = source->entry;
    const char *stem = path_stem(&set->arena, entry->name);
    if (!check_not_default(source, stem, err)) return false;
    if (source->required == 1) return read_only_input(source, err);
    const InputSpec *input = inputs_find(source->inputs, stem);
    source->has_unmatched_array |= !input;
    if (!input) return pass_over(source);
    Array *array = join_set(source, (int)(input - source->inputs->items), err);
    if (!array) return false;
    if (entry->bytes >= 0 && entry->bytes <= SMALL_ARRAY_BYTES)
        return array_from_npy(&set->arena, entry->stream, array, err) && array_hold(&set->arena, array, err) &&
               (!stream_has_more(entry->stream) || refuse_more_arrays(err));
    FILE *file = hold_entry(source, err);
    struct stat status;
    if (!file || !array_from_npy(&set->arena, file, array, err)) return false;
    int64_t unread = array->whole.data ? 0 : (int64_t)tensor_bytes(&array->whole);
    return fstat(fileno(file), &status) || status.st_size <= ftello(file) + unread || refuse_more_arrays(err);
}

// Goes past the set's array, which another shard may have left unread, and keeps the entry if there is more in it.
static bool finish_array(SampleSource *source, Error *err) {
    Array *array = source->set.arrays;
    source->array_may_follow = false;
    if (!array_skip(array, tensor_count(&array->whole) - array->taken, err)) return walk_explain(source->walk, err);
    if (!stream_has_more(source->entry->stream)) source->entry = NULL;
    source->arrays_read = source->entry ? source->arrays_read + 1 : 0;
    return true;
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
    if (!parsed || (name && !check_not_default(source, name, err))) return false;
    const InputSpec *input = name ? inputs_find(source->inputs, name) : NULL;
    long place = input ? input - source->inputs->items : strtol(base + strlen("input_"), NULL, 10);
    if (place < 0 || place >= source->required) return true;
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
    if (!image->encoded || source->entry->bytes >= 0 || !pictures_are_joined(image->encoded, image->bytes))
        return image->encoded;
    error_set(err, "it holds one image after another");
    return error_hint(err, "tar -c in place of cat");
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
        image->tensors = NEW_ARRAY(&image->arena, Tensor, source->inputs->count);
        image->loaded =
            image_load(&image->arena, &source->image, image->encoded, image->bytes, image->tensors, &image->err);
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
    set->arrays = NEW_ARRAY(&set->arena, Array, source->inputs->count);
    for (; source->filled < source->inputs->count; source->filled++)
        set->arrays[source->filled].whole = image->tensors[source->filled];
    if (!image->loaded) *err = image->err;
    return image->loaded || error_context(err, "%s", set->label);
}

static bool read_entry(SampleSource *source, Error *err) {
    FileKind kind = source->entry->kind;
    if (kind == FILE_OTHER) {
        pass_over(source);
        source->entry = NULL;
        return true;
    }
    if (source->filled && kind != FILE_NPY && kind != FILE_TENSOR) return set_is_unfinished(source, err);
    if (kind == FILE_IMAGE) return read_images(source, err);
    if (!source->filled) source->set.label = arena_printf(&source->set.arena, "%s", source->entry->label);
    bool read = kind == FILE_NPY      ? read_npy(source, err)
                : kind == FILE_NPZ    ? read_npz(source, err)
                : kind == FILE_TENSOR ? read_tensor(source, err)
                                      : read_json_line(source, err);
    if (!source->lines.stream && !source->array_may_follow) source->entry = NULL;
    return read || walk_explain(source->walk, err);
}

static void tell_passed(SampleSource *source) {
    const Passed *passed = &source->passed;
    if (!passed->count || !source->options->tell) return;
    source->options->tell(source->options->listener,
                          arena_printf(&source->arena, "passed over %lld file%s that hold%s no samples, such as %s",
                                       (long long)passed->count, plural(passed->count), passed->count == 1 ? "s" : "",
                                       passed->first));
}

static bool check_end(SampleSource *source, Error *err) {
    if (source->filled) return set_is_unfinished(source, err);
    tell_passed(source);
    if (source->count) return true;
    if (source->has_unmatched_array) {
        error_set(err, "%s: a .npy file holds one array, and the model has %d inputs", source->options->path,
                  source->required);
        return error_hint(err, "an .npz file keyed by input name, or a folder with NAME.npy for each input");
    }
    error_set(err, "%s: it holds no samples", source->options->path);
    return error_hint(err, "files that end in .npy, .npz, .jsonl, .jpg or .png, or test_data_set folders");
}

static bool read_set(SampleSource *source, ArraySet **set, Error *err) {
    if (source->array_may_follow && !finish_array(source, err)) return false;
    clear_set(source);
    source->set.arrays = NEW_ARRAY(&source->set.arena, Array, source->inputs->count);
    *set = &source->set;
    while (source->filled < MAX(source->required, 1)) {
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

bool source_next(SampleSource *source, ArraySet **set, Error *err) {
    if (!read_set(source, set, err)) return false;
    for (int i = source->required; *set && i < source->inputs->count; i++)
        if (!(*set)->arrays[i].whole.type) (*set)->arrays[i].whole = *source->inputs->items[i].fallback;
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
    arena_free(&source->arena);
    free(source);
}
