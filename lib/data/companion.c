// Parses the companions of an image, and works out their elements.
#include "data/companion.h"
#include "base/words.h"
#include "data/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char FACTS[] = "height|width|input-height|input-width|scale-y|scale-x";

static double term_value(const CompanionTerm *term, const ImageFacts *facts) {
    const double values[] = {(double)facts->own[0],
                             (double)facts->own[1],
                             (double)facts->given[0],
                             (double)facts->given[1],
                             (double)facts->resized[0] / (double)facts->own[0],
                             (double)facts->resized[1] / (double)facts->own[1]};
    return term->fact < 0 ? term->number : values[term->fact];
}

static bool parse_term(const char *text, CompanionTerm *term, Error *err) {
    char *end;
    *term = (CompanionTerm){-1, strtod(text, &end)};
    return (end > text && !*end && isfinite(term->number)) || choice_parse(FACTS, text, &term->fact, err);
}

bool companion_parse(Companions *companions, const char *name, const char *terms, Error *err) {
    if (companions->count == MAX_COMPANIONS || strlen(name) >= MAX_COMPANION_NAME)
        return error_set(err, "the limit is %d such inputs, with names under %d bytes", MAX_COMPANIONS,
                         MAX_COMPANION_NAME);
    Companion *companion = &companions->items[companions->count++];
    snprintf(companion->name, sizeof companion->name, "%s", name);
    Arena arena = {0};
    bool parsed = true;
    for (char *rest = arena_printf(&arena, "%s", terms), *term; parsed && (term = strtok_r(rest, ":, []()", &rest));)
        parsed = companion->count < MAX_COMPANION_TERMS ? parse_term(term, &companion->terms[companion->count++], err)
                                                        : error_set(err, "the limit is %d values", MAX_COMPANION_TERMS);
    arena_free(&arena);
    return parsed && (companion->count || error_set(err, "it needs values, such as height:width"));
}

static bool has_companion(const Companions *companions, const InputSpec *input) {
    for (int i = 0; i < companions->count; i++)
        if (!strcmp(companions->items[i].name, input->name)) return true;
    return false;
}

const InputSpec *companions_bind(const Companions *companions, const InputSpecs *inputs, Error *err) {
    for (int i = 0; i < companions->count; i++) {
        if (inputs_find(inputs, companions->items[i].name)) continue;
        inputs_lack(inputs, companions->items[i].name, err);
        return NULL;
    }
    const InputSpec *image = NULL;
    LIST_EACH (input, *inputs)
        if (!has_companion(companions, input) && !input->fallback && (!image || input->rank > image->rank))
            image = input;
    if (!image) error_set(err, "--image gives values for every input, and leaves none for the image");
    LIST_EACH (input, *inputs) {
        if (input == image || input->fallback || has_companion(companions, input)) continue;
        error_set(err, "an image fills the input \"%s\", and nothing fills \"%s\"", image->name, input->name);
        error_hint(err, "add @%s=VALUES to --image: numbers or any of %s, with colons between; or use .npz files",
                   input->name, FACTS);
        return NULL;
    }
    return image;
}

// One row of the input. A mask's free height and width are the image's.
static Tensor row_shape(const Companion *companion, const InputSpec *input, const InputSpec *image,
                        const ImageFacts *facts) {
    Tensor row = {.type = TYPE_F64, .rank = input->rank};
    for (int axis = 0; axis < input->rank; axis++) {
        const InputAxis *size = &input->axes[axis];
        int from_end = input->rank - axis;
        bool is_fixed = size->low == size->high;
        bool is_batch = !axis && (input->rank > 1 || companion->count == 1) &&
                        (!is_fixed || (image->rank == 4 && size->low == image->axes[0].low));
        row.dims[axis] = is_batch                           ? 1
                         : is_fixed                         ? size->low
                         : input->rank > 2 && from_end <= 2 ? facts->given[2 - from_end]
                         : from_end == 1                    ? companion->count
                                                            : 1;
    }
    return row;
}

bool companions_make(Arena *arena, const Companions *companions, const InputSpecs *inputs, const InputSpec *image,
                     const ImageFacts *facts, Tensor *tensors, Error *err) {
    for (const Companion *each = companions->items; each < companions->items + companions->count; each++) {
        const InputSpec *input = inputs_find(inputs, each->name);
        Tensor row = row_shape(each, input, image, facts);
        int64_t count = tensor_count(&row);
        size_t bytes;
        if (each->count > 1 && each->count != count)
            return error_set(err, "--image gives %d values for \"%s\", which is %s", each->count, each->name,
                             input_text(arena, input));
        if (!held_bytes(count, row.type, &bytes, err) || !(row.data = arena_try_alloc(arena, bytes, err))) return false;
        for (int64_t i = 0; i < count; i++) ((double *)row.data)[i] = term_value(&each->terms[i % each->count], facts);
        tensors[input - inputs->items] = row;
    }
    return true;
}
