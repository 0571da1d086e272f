// Writes, reads or walks the fields that a description names.
#include "program/schema.h"

#include "base/json.h"
#include "base/minifloat.h"
#include "program/sizes.h"
#include "program/uses.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

typedef enum Direction { WRITING, READING, WALKING } Direction;

// What has been written of a struct or an item: it is an object once it has a field, unless it is a bare value.
typedef enum Written { WRITTEN_NOTHING, WRITTEN_FIELDS, WRITTEN_VALUE } Written;

struct Codec {
    Direction direction;
    Arena *arena;
    const Program *program;
    json_t *object; // being read
    FILE *stream;   // being written. A tree of the whole program would take ten times the memory.
    Written written;
    LIST(const char *) asked; // the keys looked for in each object that is being read, the innermost's last
    bool required[FEATURE_COUNT];
    const Blobs *blobs;
    const bool *used; // by buffer, when writing
    SizeTable sizes;
    SizeVisitor *visit;
    void *context;
    jmp_buf escape;
    Error *err;
};

bool codec_reading(const Codec *codec) { return codec->direction == READING; }
const Program *codec_program(const Codec *codec) { return codec->program; }

void codec_require(Codec *codec, bool condition, const char *format, ...) {
    if (condition || !codec_reading(codec)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(codec->err->message, sizeof codec->err->message, format, arguments);
    va_end(arguments);
    codec->err->hint[0] = 0;
    longjmp(codec->escape, 1);
}

static void expect(Codec *codec, const char *key, bool condition, const char *what) {
    codec_require(codec, condition, "\"%s\" is not %s", key ? key : "an item", what);
}

static json_t *get(Codec *codec, const char *key) {
    if (!key) return codec->object;
    json_t *value = json_object_get(codec->object, key);
    if (value) LIST_PUSH(codec->arena, codec->asked, key);
    return value;
}

// Refuses a key that the description has not asked for since it had asked for `first` of them.
static void check_keys(Codec *codec, int first) {
    const char *key;
    json_t *value;
    json_object_foreach (codec->object, key, value) {
        int at = first;
        while (at < codec->asked.count && strcmp(codec->asked.items[at], key) != 0) at++;
        codec_require(codec, at < codec->asked.count, "the key \"%s\" is unknown", key);
    }
    codec->asked.count = first;
}

bool codec_has(Codec *codec, const char *key, bool is_present) {
    return codec_reading(codec) ? get(codec, key) != NULL : is_present;
}

#define X(constant, name) name,
NAMES(feature_name, FEATURES(X))
#undef X

void codec_uses(Codec *codec, Feature feature) { codec->required[feature] = true; }

static json_t *required_features(const Codec *codec) {
    json_t *names = json_array();
    for (int i = 0; i < FEATURE_COUNT; i++)
        if (codec->required[i]) json_array_append_new(names, json_string(feature_name(i)));
    return names;
}

// The value that has the name, or `count`.
static int find_name(const char *text, const char *(*name)(int value), int count) {
    int value = 0;
    while (value < count && !(name(value) && !strcmp(name(value), text))) value++;
    return value;
}

bool program_check_features(const json_t *json, Error *err) {
    const json_t *item;
    size_t i;
    json_array_foreach (json_object_get(json, "requires"), i, item) {
        const char *name = json_string_value(item) ?: "";
        if (find_name(name, feature_name, FEATURE_COUNT) < FEATURE_COUNT) continue;
        error_set(err, "the plan requires the feature \"%s\", which this Quench lacks", name);
        return error_hint(err, "update Quench, or build the plan again with this plan-build");
    }
    return true;
}

// Returns the stream, for the value. Keys need no escaping.
static FILE *put_key(Codec *codec, const char *key) {
    if (key) fprintf(codec->stream, "%c\"%s\":", codec->written == WRITTEN_FIELDS ? ',' : '{', key);
    codec->written = key ? WRITTEN_FIELDS : WRITTEN_VALUE;
    return codec->stream;
}

// Takes the reference.
static void put(Codec *codec, const char *key, json_t *value) {
    json_dumpf(value, put_key(codec, key), JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(value);
}

int64_t codec_int(Codec *codec, const char *key, int64_t value, int64_t low, int64_t high) {
    if (codec->direction == WRITING && (value || !key)) fprintf(put_key(codec, key), "%" PRId64, value);
    if (codec->direction != READING) return value;
    const json_t *json = get(codec, key);
    expect(codec, key, !json || json_is_integer(json), "an integer");
    value = json_integer_value(json);
    codec_require(codec, value >= low && value <= high, "\"%s\" is %" PRId64 ", outside %" PRId64 " to %" PRId64,
                  key ? key : "an item", value, low, high);
    return value;
}

void codec_optional_string(Codec *codec, const char *key, const char **string) {
    if (codec->direction == WRITING && *string) put(codec, key, json_text(*string));
    const json_t *json = codec_reading(codec) ? get(codec, key) : NULL;
    if (!json) return;
    expect(codec, key, json_is_string(json), "a string");
    *string = arena_copy(codec->arena, json_string_value(json), json_string_length(json) + 1);
}

void codec_string(Codec *codec, const char *key, const char **string) {
    codec_optional_string(codec, key, string);
    expect(codec, key, *string != NULL, "a string");
}

int codec_choice(Codec *codec, const char *key, int value, const char *(*name)(int value), int count) {
    if (codec->direction == WRITING) fprintf(put_key(codec, key), "\"%s\"", name(value));
    if (codec->direction != READING) return value;
    const char *text = json_string_value(get(codec, key));
    expect(codec, key, text != NULL, "a name");
    value = find_name(text, name, count);
    codec_require(codec, value < count, "\"%s\" is not a known name for \"%s\"", text, key ? key : "an item");
    return value;
}

static const char *type_name(int type) { return dtype_name(type); }

void codec_type(Codec *codec, const char *key, DType *type) {
    *type = codec_choice(codec, key, *type, type_name, TYPE_COUNT);
}

void codec_float(Codec *codec, const char *key, float *real) {
    *real = float_from_bits((unsigned)codec_int(codec, key, float_to_bits(*real), 0, UINT32_MAX));
}

void codec_optional_dim(Codec *codec, const char *key, Dim *dim) {
    if (codec->direction == WALKING && *dim) codec->visit(codec->context, *dim);
    if (codec->direction == WRITING && *dim) put(codec, key, size_to_json(&codec->sizes, *dim));
    const json_t *json = codec_reading(codec) ? get(codec, key) : NULL;
    if (!json) return;
    *dim = size_from_json(&codec->sizes, json);
    expect(codec, key, *dim != NULL, "a size");
}

void codec_dim(Codec *codec, const char *key, Dim *dim) {
    if (codec->direction == WRITING && !*dim) put(codec, key, json_integer(0));
    codec_optional_dim(codec, key, dim);
    expect(codec, key, *dim != NULL, "a size");
}

void codec_buffer(Codec *codec, const char *key, int *buffer) {
    CODEC_INT(codec, key, *buffer, 0, codec->program->buffers.count - 1);
}

static void code_blob(Codec *codec, const char *key, const Buffer *weight, const void **data, size_t *bytes) {
    const Blobs *blobs = codec->blobs;
    const char *name =
        codec->direction == WRITING ? blobs->write(blobs->context, weight, *data, *bytes, codec->err) : NULL;
    if (codec->direction == WRITING && !name) longjmp(codec->escape, 1);
    codec_string(codec, key, &name);
    if (codec_reading(codec)) *data = blobs->read(blobs->context, name, bytes);
    codec_require(codec, *data != NULL, "the archive lacks \"%s\"", name);
}

void codec_blob(Codec *codec, const char *key, const void **data, size_t *bytes) {
    code_blob(codec, key, NULL, data, bytes);
}

void codec_weight(Codec *codec, const char *key, Buffer *weight) {
    size_t bytes = weight->bytes->value;
    if (codec_reading(codec) ? !get(codec, key) : !codec->used[weight - codec->program->buffers.items]) return;
    code_blob(codec, key, weight, &weight->data, &bytes);
    expect(codec, key, dim_is(weight->bytes, (int64_t)bytes), "of its weight's size");
}

static void describe_in(Codec *codec, json_t *object, void *item, ItemCodec *describe) {
    static const char *const endings[] = {[WRITTEN_NOTHING] = "{}", [WRITTEN_FIELDS] = "}", [WRITTEN_VALUE] = ""};
    json_t *outer = codec->object;
    Written before = codec->written;
    codec->object = object;
    codec->written = WRITTEN_NOTHING;
    int first_key = codec->asked.count;
    describe(codec, item);
    if (codec_reading(codec)) check_keys(codec, first_key);
    if (codec->direction == WRITING) fputs_unlocked(endings[codec->written], codec->stream);
    codec->object = outer;
    codec->written = before;
}

void codec_struct(Codec *codec, const char *key, void *item, ItemCodec *describe) {
    json_t *object = codec_reading(codec) ? get(codec, key) : NULL;
    expect(codec, key, json_is_object(object), "an object");
    if (codec->direction == WRITING) put_key(codec, key);
    describe_in(codec, object, item, describe);
}

void *codec_pointer(Codec *codec, const char *key, void *item, size_t item_bytes, ItemCodec *describe) {
    if (codec_reading(codec)) item = arena_alloc(codec->arena, item_bytes);
    codec_struct(codec, key, item, describe);
    return item;
}

static void code_items(Codec *codec, const char *key, void *items, int count, size_t item_bytes, ItemCodec *describe) {
    json_t *array = codec_reading(codec) ? get(codec, key) : NULL;
    expect(codec, key, (!array || json_is_array(array)) && json_array_size(array) == (size_t)count,
           "an array of the right length");
    FILE *stream = codec->direction == WRITING && (count || !key) ? put_key(codec, key) : NULL;
    if (stream) putc_unlocked('[', stream);
    for (int i = 0; i < count; i++) {
        if (stream && i) putc_unlocked(',', stream);
        describe_in(codec, json_array_get(array, i), (char *)items + i * item_bytes, describe);
    }
    if (stream) putc_unlocked(']', stream);
}

// Items are large beside the JSON that can stand for one, so their number is bounded.
void *codec_array(Codec *codec, const char *key, void *items, int *count, size_t item_bytes, ItemCodec *describe) {
    const size_t most_bytes = (size_t)4 << 30;
    if (codec_reading(codec)) {
        size_t length = json_array_size(get(codec, key));
        expect(codec, key, length <= most_bytes / MAX(item_bytes, 16), "within the limit on its length");
        *count = (int)length;
        items = arena_alloc(codec->arena, length * item_bytes);
    }
    code_items(codec, key, items, *count, item_bytes, describe);
    return items;
}

static void dim_item(Codec *codec, void *item) { codec_dim(codec, NULL, item); }
static void int_item(Codec *codec, void *item) { CODEC_INT(codec, NULL, *(int *)item, INT32_MIN, INT32_MAX); }

void codec_dims(Codec *codec, const char *key, Dim *dims, int count) {
    code_items(codec, key, (void *)dims, count, sizeof *dims, dim_item);
}

void codec_ints(Codec *codec, const char *key, int *values, int count, int low, int high) {
    code_items(codec, key, values, count, sizeof *values, int_item);
    for (int i = 0; i < count; i++) expect(codec, key, values[i] >= low && values[i] <= high, "within its range");
}

void codec_shape(Codec *codec, const char *key, Shape *shape) {
    if (codec_reading(codec)) shape->rank = (int)MIN(json_array_size(get(codec, key)), MAX_RANK);
    codec_dims(codec, key, shape->dims, shape->rank);
}

static bool code_program(Codec *codec) {
    if (setjmp(codec->escape)) return false;
    program_codec(codec, (Program *)codec->program);
    if (!codec_reading(codec)) return true;
    static const char *const tables[] = {"requires", "symbols", "expressions"}; // which were read before
    for (int i = 0; i < COUNT_OF(tables); i++)
        expect(codec, tables[i], !get(codec, tables[i]) || json_is_array(get(codec, tables[i])), "an array");
    check_keys(codec, 0);
    return true;
}

bool program_print(FILE *stream, const Program *program, const Blobs *blobs, Error *err) {
    Arena arena = {0};
    json_t *tables = json_object(), *table;
    const char *key;
    Codec codec = {WRITING,          &arena,         program,
                   .stream = stream, .blobs = blobs, .used = program_used_buffers(&arena, program),
                   .err = err};
    size_table_begin(&codec.sizes, &arena, program->dims, tables);
    bool written = code_program(&codec);
    put(&codec, "requires", required_features(&codec));
    json_object_foreach (tables, key, table) put(&codec, key, json_incref(table));
    putc('}', stream);
    json_decref(tables);
    arena_free(&arena);
    return written;
}

Program *program_from_json(Arena *arena, json_t *json, const Blobs *blobs, Error *err) {
    Program *program = NEW(arena, Program);
    *program = (Program){.arena = arena, .dims = dim_pool_new(arena)};
    Codec codec = {READING, arena, program, json, .blobs = blobs, .err = err};
    return size_table_read(&codec.sizes, program->dims, json, err) && code_program(&codec) ? program : NULL;
}

void kernel_sizes(const Program *program, const Kernel *kernel, SizeVisitor *visit, void *context) {
    kernel_codec(&(Codec){WALKING, .program = program, .visit = visit, .context = context}, (Kernel *)kernel);
}
