// Parses shape strings, and holds them against a model's inputs.
#include "base/shapes.h"
#include "base/json.h"
#include "base/words.h"

#include <ctype.h>
#include <string.h>

#define MAX_SIZE ((int64_t)1 << 40)
#define SHAPES_HINT "shapes such as ids:1x128,mask:1x128"

const char *dims_text(Arena *arena, int rank, const int64_t *dims) {
    Text text = {.arena = arena};
    for (int axis = 0; axis < rank; axis++) text_printf(&text, "%s%lld", axis ? "x" : "", (long long)dims[axis]);
    return rank ? text.chars : "scalar";
}

const char *shapes_text(Arena *arena, const Shapes *shapes) {
    Text text = {.arena = arena};
    LIST_EACH (shape, *shapes) {
        const char *quote = !strpbrk(shape->name, ", '\"") ? "" : strchr(shape->name, '"') ? "'" : "\"";
        text_printf(&text, "%s%s%s%s:%s", text.chars ? "," : "", quote, shape->name, quote,
                    dims_text(arena, shape->rank, shape->dims));
    }
    return text.chars;
}

const char *input_text(Arena *arena, const InputSpec *input) {
    Text text = {.arena = arena};
    text_printf(&text, "%s %s", dtype_name(input->type), input->rank ? "[" : "scalar");
    for (int i = 0; i < input->rank; i++) {
        const InputAxis *axis = &input->axes[i];
        if (axis->low == axis->high)
            text_printf(&text, "%lld", (long long)axis->low);
        else
            text_printf(&text, "%s", axis->symbol ? axis->symbol : "?");
        if (axis->low != axis->high && axis->high < INT32_MAX)
            text_printf(&text, " %lld..%lld", (long long)axis->low, (long long)axis->high);
        text_printf(&text, "%s", i + 1 < input->rank ? ", " : "]");
    }
    return text.chars;
}

static char *trim(char *text) {
    text += strspn(text, " \t\r\n");
    for (size_t length = strlen(text); length && isspace((unsigned char)text[length - 1]);) text[--length] = 0;
    return text;
}

static bool parse_dims(const char *text, NamedShape *shape, Error *err) {
    if (!*text || !strcmp(text, "scalar")) return true;
    for (const char *at = text;; at++) {
        if (shape->rank == MAX_RANK) return error_set(err, "\"%s\" has more axes than the limit of %d", text, MAX_RANK);
        const char *digits = at;
        int64_t size = 0;
        for (; isdigit((unsigned char)*at) && size <= MAX_SIZE; at++) size = size * 10 + (*at - '0');
        if (size > MAX_SIZE) return error_set(err, "\"%s\" has a size above the limit of 2^40", text);
        if (at == digits || (*at && *at != 'x' && *at != 'X'))
            return error_set(err, "\"%s\" is not sizes joined by x, such as 1x3x224x224", text);
        shape->dims[shape->rank++] = size;
        if (!*at) return true;
    }
}

// Cuts the next entry from the list. Commas within a quoted name do not end it.
static char *next_entry(char **rest) {
    char *entry = *rest + strspn(*rest, " "),
         *quote = *entry == '\'' || *entry == '"' ? strchr(entry + 1, *entry) : NULL;
    char *comma = strchr(quote ? quote : entry, ',');
    if (comma) *comma = 0;
    *rest = comma ? comma + 1 : NULL;
    return trim(entry);
}

static bool parse_entry(char *entry, NamedShape *shape, Error *err) {
    char *colon = strrchr(entry, ':');
    if (!colon || colon == entry) return error_set(err, "\"%s\" is not NAME:SHAPE", entry);
    *colon = 0;
    char *name = trim(entry);
    size_t length = strlen(name);
    if (length >= 2 && (*name == '\'' || *name == '"') && name[length - 1] == *name) {
        name[length - 1] = 0;
        name++;
    }
    shape->name = name;
    return parse_dims(trim(colon + 1), shape, err) || error_context(err, "the shape of \"%s\"", name);
}

bool shapes_parse(Arena *arena, const char *text, Shapes *shapes, Error *err) {
    *shapes = (Shapes){0};
    for (char *rest = text ? arena_printf(arena, "%s", text) : NULL; rest;) {
        char *entry = next_entry(&rest);
        NamedShape shape = {0};
        if (!*entry) continue;
        if (!parse_entry(entry, &shape, err)) return error_hint(err, SHAPES_HINT);
        if (shapes_find(shapes, shape.name)) return error_set(err, "\"%s\" is given two shapes", shape.name);
        LIST_PUSH(arena, *shapes, shape);
    }
    return true;
}

const NamedShape *shapes_find(const Shapes *shapes, const char *name) {
    LIST_EACH (shape, *shapes)
        if (!strcmp(shape->name, name)) return shape;
    return NULL;
}

static size_t name_length(const char *symbol) {
    const char *mark = strrchr(symbol, '#');
    return mark && mark[1] && !mark[1 + strspn(mark + 1, "0123456789")] ? (size_t)(mark - symbol) : strlen(symbol);
}

bool symbols_are_akin(const char *a, const char *b) {
    return a && b && name_length(a) == name_length(b) && !strncmp(a, b, name_length(a));
}

int inputs_required(const InputSpecs *inputs) {
    int count = 0;
    LIST_EACH (input, *inputs) count += !input->fallback;
    return count;
}

const InputSpec *inputs_find(const InputSpecs *inputs, const char *name) {
    LIST_EACH (input, *inputs)
        if (!strcmp(input->name, name)) return input;
    return NULL;
}

bool inputs_lack(const InputSpecs *inputs, const char *name, Error *err) {
    Arena arena = {0};
    Text names = {.arena = &arena};
    Nearest nearest = {.typed = name};
    LIST_EACH (input, *inputs) {
        nearest_offer(&nearest, input->name);
        text_printf(&names, "%s\"%s\"", names.chars ? ", " : "", input->name);
    }
    error_set(err, "there is no input \"%s\"; the model takes %s", name, names.chars ? names.chars : "none");
    if (nearest.best) error_hint(err, "%s", nearest.best);
    arena_free(&arena);
    return false;
}

// A name may hold colons, so "ids:1x128mask:1x128" parses. It shows as an input's name followed by sizes.
static bool unknown_input(const char *name, const InputSpecs *inputs, Error *err) {
    LIST_EACH (input, *inputs) {
        size_t length = strlen(input->name);
        if (strncmp(name, input->name, length) || name[length] != ':') continue;
        const char *sizes = name + length + 1, *last = sizes, *next = sizes;
        while (isdigit((unsigned char)*next) || (*next == 'x' && isdigit((unsigned char)next[1])))
            if (*next++ == 'x') last = next;
        if (next == sizes || !*next) continue;
        error_set(err, "a comma is missing in \"%s\"", last);
        return error_hint(err, "%.*s,%s:..", (int)(next - name), name, next + strspn(next, " ;"));
    }
    return inputs_lack(inputs, name, err);
}

bool inputs_have_rows(const InputSpecs *inputs) {
    LIST_EACH (input, *inputs)
        if (input->by_rows) return true;
    return false;
}

bool input_takes(const InputSpec *input, int rank, const int64_t *dims) {
    if (rank != input->rank) return false;
    for (int axis = 0; axis < rank; axis++)
        if (dims[axis] < input->axes[axis].low || dims[axis] > input->axes[axis].high) return false;
    return true;
}

bool shapes_check(const Shapes *shapes, const InputSpecs *inputs, Error *err) {
    LIST_EACH (shape, *shapes) {
        const InputSpec *input = inputs_find(inputs, shape->name);
        if (!input) return unknown_input(shape->name, inputs, err);
        if (input_takes(input, shape->rank, shape->dims)) continue;
        Arena arena = {0};
        error_set(err, "%s does not fit the input \"%s\", which is %s", dims_text(&arena, shape->rank, shape->dims),
                  input->name, input_text(&arena, input));
        arena_free(&arena);
        return false;
    }
    return true;
}

static bool read_range(Arena *arena, json_t *stored, const char *key, const char *given, Shapes *shapes, Error *err) {
    if (given) record_set_text(stored, key, given);
    const json_t *value = json_object_get(stored, key);
    if (value && !json_is_string(value) && !json_is_null(value))
        return error_set(err, "the %s shapes are not a string such as \"ids:1x128,mask:1x128\"", key);
    return shapes_parse(arena, json_string_value(value), shapes, err) || error_context(err, "the %s shapes", key);
}

bool shape_ranges_read(Arena *arena, json_t *record, const char *min, const char *opt, const char *max,
                       ShapeRanges *ranges, Error *err) {
    json_t *stored = json_object_get(record, "shapes"), *value;
    const char *key;
    if (stored && !json_is_object(stored) && !json_is_null(stored))
        return error_set(err, "\"shapes\" is not an object with any of \"min\", \"opt\" and \"max\"");
    json_object_foreach (stored, key, value)
        if (strcmp(key, "min") && strcmp(key, "opt") && strcmp(key, "max"))
            return error_set(err, "\"shapes\" has \"%s\", which is none of \"min\", \"opt\" and \"max\"", key);
    if (!json_is_object(stored) && (min || opt || max)) json_object_set_new(record, "shapes", stored = json_object());
    return read_range(arena, stored, "min", min, &ranges->min, err) &&
           read_range(arena, stored, "opt", opt, &ranges->opt, err) &&
           read_range(arena, stored, "max", max, &ranges->max, err);
}

bool shapes_size(const Shapes *shapes, const InputSpecs *inputs, const InputSpec *input, int axis, int64_t *size,
                 Error *err) {
    const char *symbol = input->axes[axis].symbol, *source = NULL;
    const int64_t *akin = NULL;
    LIST_EACH (shape, *shapes) {
        const InputSpec *other = inputs_find(inputs, shape->name);
        for (int k = 0; k < other->rank; k++) {
            bool same_symbol = symbol && other->axes[k].symbol && !strcmp(symbol, other->axes[k].symbol);
            if (!akin && symbols_are_akin(symbol, other->axes[k].symbol)) akin = &shape->dims[k];
            if (!same_symbol && !(other == input && k == axis)) continue;
            if (source && *size != shape->dims[k])
                return error_set(err, "the size \"%s\" is %lld for \"%s\" and %lld for \"%s\"", symbol,
                                 (long long)*size, source, (long long)shape->dims[k], other->name);
            *size = shape->dims[k];
            source = other->name;
        }
    }
    if (!source && akin) *size = *akin;
    return true;
}

static bool narrow_axis(const ShapeRanges *ranges, const InputSpecs *inputs, InputSpec *input, int k, Error *err) {
    InputAxis *axis = &input->axes[k];
    int64_t low = -1, typical = -1, high = -1;
    if (!shapes_size(&ranges->min, inputs, input, k, &low, err)) return error_context(err, "the min shapes");
    if (!shapes_size(&ranges->opt, inputs, input, k, &typical, err)) return error_context(err, "the opt shapes");
    if (!shapes_size(&ranges->max, inputs, input, k, &high, err)) return error_context(err, "the max shapes");
    if (low >= 0) axis->low = axis->typical = low;
    if (high >= 0) axis->high = axis->typical = high;
    if (typical >= 0) axis->typical = typical;
    if (axis->low <= axis->typical && axis->typical <= axis->high) return true;
    bool too_low = axis->typical < axis->low;
    return error_set(err, "axis %d of \"%s\" is %lld in the %s shapes, %s %lld in the %s shapes", k, input->name,
                     (long long)axis->typical, typical >= 0 ? "opt" : "max", too_low ? "below" : "above",
                     (long long)(too_low ? axis->low : axis->high), too_low ? "min" : "max");
}

static bool apply_ranges(const ShapeRanges *ranges, InputSpecs *inputs, Error *err) {
    if (!shapes_check(&ranges->min, inputs, err)) return error_context(err, "the min shapes");
    if (!shapes_check(&ranges->opt, inputs, err)) return error_context(err, "the opt shapes");
    if (!shapes_check(&ranges->max, inputs, err)) return error_context(err, "the max shapes");
    LIST_EACH (input, *inputs)
        for (int axis = 0; axis < input->rank; axis++)
            if (input->axes[axis].low != input->axes[axis].high && !narrow_axis(ranges, inputs, input, axis, err))
                return false;
    return true;
}

bool shape_ranges_apply(const ShapeRanges *ranges, InputSpecs *inputs, Error *err) {
    return apply_ranges(ranges, inputs, err) || error_misused(err);
}
