// Finds each tensor's bytes, and maps the files of external weights, which must lie within the model's folder.
#include "onnx/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct WeightLoader {
    OnnxModel *model;
    Arena arena;
    Map files; // Mappings, by location and by resolved path
    Error *err;
} WeightLoader;

static const char *resolved(Arena *arena, const char *path) {
    char buffer[PATH_MAX];
    return realpath(path, buffer) ? arena_printf(arena, "%s", buffer) : NULL;
}

const char *onnx_path_within(const char *folder, const char *path) {
    size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
    return !strncmp(path, folder, length) && path[length] == '/' ? path + length + 1 : NULL;
}

// In the Hugging Face cache the model and its weights are both links into one folder of blobs.
static bool is_confined(Arena *arena, const char *model_path, const char *target) {
    const char *folder = resolved(arena, path_folder(arena, model_path)), *model = resolved(arena, model_path);
    if (folder && onnx_path_within(folder, target)) return true;
    return model && !strcmp(path_folder(arena, model), path_folder(arena, target));
}

static bool climbs(const char *location) {
    int depth = 0;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2))
            depth--;
        else if (length != 1 || *part != '.')
            depth++;
        if (depth < 0) return true;
        part += length;
    }
    return false;
}

static const char *find_file(WeightLoader *loader, const char *location) {
    Arena *arena = &loader->arena;
    const char *model_path = loader->model->path;
    if (!model_path) {
        error_set(loader->err, "a model in memory cannot have external weights");
        return NULL;
    }
    if (*location != '/' && !climbs(location)) {
        const char *path = arena_printf(arena, "%s/%s", path_folder(arena, model_path), location);
        const char *target = resolved(arena, path);
        if (!target) {
            error_errno(loader->err, "its weight file %s is missing", path);
            error_hint(loader->err, "keep a model's weight files in its folder");
            return NULL;
        }
        if (is_confined(arena, model_path, target)) return target;
    }
    error_set(loader->err, "its weight file \"%s\" lies outside the model's folder", location);
    error_hint(loader->err, "if you trust the model, move the weights beside it");
    return NULL;
}

static const Mapping *map_file(WeightLoader *loader, const char *location) {
    Mapping *file = map_get(&loader->files, arena_printf(&loader->arena, "./%s", location));
    if (file) return file;
    const char *target = find_file(loader, location);
    if (!target) return NULL;
    if (!(file = map_get(&loader->files, target))) {
        file = NEW(&loader->arena, Mapping);
        if (!file_map(target, file, loader->err)) return NULL;
        Arena *arena = &loader->model->arena;
        LIST_PUSH(arena, loader->model->mappings, (OnnxMapping){*file, arena_printf(arena, "%s", target)});
        map_put(&loader->files, target, file);
    }
    map_put(&loader->files, arena_printf(&loader->arena, "./%s", location), file);
    return file;
}

static const char *entry(const OnnxTensor *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (!strcmp(tensor->external_data[i]->key, key)) return tensor->external_data[i]->value;
    return "";
}

// Leaves `number` as it is when the key is absent.
static bool read_number(const OnnxTensor *tensor, const char *key, int64_t *number, Error *err) {
    const char *text = entry(tensor, key);
    if (!*text) return true;
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return (!errno && !*end && *number >= 0) || error_set(err, "its external %s, \"%s\", is no size", key, text);
}

static bool map_external(WeightLoader *loader, OnnxTensor *tensor) {
    Error *err = loader->err;
    const char *location = entry(tensor, "location");
    if (!*location) return error_set(err, "its data is external but it names no file");
    int64_t needed, offset = 0, length = 0;
    if (!onnx_stored_bytes(tensor, &needed, err) || !read_number(tensor, "offset", &offset, err) ||
        !read_number(tensor, "length", &length, err))
        return false;
    if (!length) length = MAX(needed, 0);
    const Mapping *file = map_file(loader, location);
    if (!file) return false;
    if ((size_t)offset > file->bytes || (size_t)length > file->bytes - offset) {
        error_set(err,
                  "its weight file %s is short: it has %zu bytes, and the tensor needs %" PRId64 " from byte %" PRId64,
                  location, file->bytes, length, offset);
        return error_hint(err, "download or copy it again");
    }
    tensor->raw_data = (ProtobufCBinaryData){length, (uint8_t *)file->data + offset};
    tensor->has_raw_data = true;
    return true;
}

static bool load_tensor(void *message, void *context) {
    WeightLoader *loader = context;
    OnnxTensor *tensor = message;
    if ((tensor->data_location == ONNX_EXTERNAL && !map_external(loader, tensor)) ||
        !onnx_normalize_tensor(&loader->model->arena, tensor, loader->err))
        return error_context(loader->err, "tensor \"%s\"", tensor->name);
    tensor->n_external_data = 0;
    tensor->data_location = 0;
    tensor->has_data_location = false;
    return true;
}

bool onnx_load_weights(OnnxModel *model, Error *err) {
    WeightLoader loader = {.model = model, .files.arena = &loader.arena, .err = err};
    bool loaded = onnx_visit(model->proto, &onnx__tensor_proto__descriptor, load_tensor, &loader);
    arena_free(&loader.arena);
    return loaded;
}

const OnnxMapping *onnx_weight_file(const OnnxModel *model, const OnnxTensor *tensor) {
    uintptr_t address = (uintptr_t)tensor->raw_data.data;
    LIST_EACH (mapping, model->mappings)
        if (mapping->path && address - (uintptr_t)mapping->file.data < mapping->file.bytes) return mapping;
    return NULL;
}

static bool add_bytes(void *tensor, void *total) {
    *(int64_t *)total += (int64_t)((OnnxTensor *)tensor)->raw_data.len;
    return true;
}

int64_t onnx_weight_bytes(const OnnxModel *model) {
    int64_t total = 0;
    onnx_visit(model->proto, &onnx__tensor_proto__descriptor, add_bytes, &total);
    return total;
}
