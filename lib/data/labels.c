// Recognizes labels by a file's name, and by how its array differs from the others.
#include "data/labels.h"
#include "base/file.h"
#include "base/shapes.h"
#include "base/words.h"
#include "data/array.h"

#include <ctype.h>
#include <string.h>

static size_t letters(const char *text) {
    size_t length = 0;
    while (isalpha((unsigned char)text[length])) length++;
    return length;
}

// Numbered files such as target_7.npy may well be inputs.
bool named_as_labels(const char *path, const char *input) {
    const char *name = path_base(path), *end = strrchr(name, '.') ?: name;
    bool is_numbered = strpbrk(name, "0123456789"), found = false;
    for (size_t length; name < end; name += MAX(length, 1)) {
        length = letters(name);
        if (is_listed(input, name, length)) return false;
        found |=
            is_listed("label labels", name, length) || (!is_numbered && is_listed("y target targets", name, length));
    }
    return found && strncmp(path_base(path), input, end - path_base(path)) != 0;
}

static bool same_kind(const Tensor *a, const Tensor *b) { return dtype_is_float(a->type) == dtype_is_float(b->type); }

bool unlike_its_neighbour(const Entry *entry, const char *input, const Tensor *array) {
    Arena arena = {0};
    const char *path = arena_printf(&arena, "%s/%s.npy", path_folder(&arena, entry->name), input);
    FileIdentity identity;
    FILE *file = entry->on_disk && file_identify(path, &identity) ? fopen(path, "re") : NULL;
    Array named;
    bool differs = file && npy_read_header(&arena, file, &named, &(bool){0}, &(Error){0}) &&
                   (named.whole.rank != array->rank || !same_kind(&named.whole, array));
    if (file) fclose(file);
    arena_free(&arena);
    return differs;
}

bool check_like_first(Arena *arena, FirstArray *first, const char *label, const Tensor *array, Error *err) {
    if (!first->label) *first = (FirstArray){arena_printf(arena, "%s", label), *array};
    if (first->shape.rank == array->rank || same_kind(&first->shape, array)) return true;
    error_set(err, "it is %s %s, and %s is %s %s: they are not both samples", dtype_name(array->type),
              dims_text(arena, array->rank, array->dims), first->label, dtype_name(first->shape.type),
              dims_text(arena, first->shape.rank, first->shape.dims));
    return error_hint(err, "--data with the file of samples alone, or move the other away");
}
