// Puts an engine's weights on its device.
#include "runtime/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// More folded weights than this go to a file, which the system can page out.
enum { LARGEST_IN_MEMORY = 512 << 20 };

typedef struct Upload {
    const WeightSource *source;
    void *queue;
    void *staging; // for a GPU: holds the largest weight that has no data
} Upload;

static bool upload_weight(const Engine *engine, const Upload *upload, const Buffer *weight, void *to, Error *err) {
    const Backend *backend = engine->backend;
    if (!weight->data &&
        !upload->source->write(upload->source->context, weight, backend->host_memory ? to : upload->staging, err))
        return false;
    return backend->host_memory || backend->copy(upload->queue, to, weight->data ? weight->data : upload->staging,
                                                 weight->bytes->value, COPY_TO_DEVICE, err);
}

// `wanted` flags the weights that need memory of the engine's own.
static bool upload_weights(Engine *engine, const Upload *upload, const bool *wanted, Error *err) {
    const Program *program = engine->program;
    char *next = engine->weight_memory ? engine->weight_memory : (char *)engine->weight_file.data;
    if (!engine->backend->begin(upload->queue, NULL, err)) return false;
    for (int i = 0; i < program->buffers.count; i++) {
        if (!wanted[i]) continue;
        if (!upload_weight(engine, upload, &program->buffers.items[i], next, err)) return false;
        engine->weights[i] = next;
        next += ROUND_UP(program->buffers.items[i].bytes->value, BUFFER_ALIGNMENT);
    }
    return engine->backend->wait(upload->queue, err);
}

static bool map_temporary(size_t bytes, Mapping *mapping, Error *err) {
    const char *folder = getenv("TMPDIR") ? getenv("TMPDIR") : "/var/tmp";
    int file = file_open_scratch(folder);
    bool has_room = file >= 0 && !(errno = posix_fallocate(file, 0, (off_t)bytes));
    void *data = has_room ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (data != MAP_FAILED)
        *mapping = (Mapping){data, bytes};
    else
        error_errno(err, "cannot keep %zu bytes in %s", bytes, folder);
    if (file >= 0) close(file);
    return data != MAP_FAILED || error_hint(err, "set TMPDIR to a folder with more room");
}

bool engine_load_weights(Engine *engine, const WeightSource *source, Arena *scratch, Error *err) {
    const Program *program = engine->program;
    const Backend *backend = engine->backend;
    bool *wanted = program_used_buffers(scratch, program);
    size_t total = 0, largest = 0;
    engine->weights = NEW_ARRAY(&engine->arena, void *, program->buffers.count);
    for (int i = 0; i < program->buffers.count; i++) {
        const Buffer *buffer = &program->buffers.items[i];
        if (backend->host_memory) engine->weights[i] = (void *)buffer->data;
        wanted[i] &= buffer->kind == BUFFER_WEIGHT && !engine->weights[i];
        if (!wanted[i]) continue;
        total += ROUND_UP(MIN(buffer->bytes->value, LARGEST_BUFFER), BUFFER_ALIGNMENT);
        if (!buffer->data && !backend->host_memory) largest = MAX(largest, (size_t)buffer->bytes->value);
    }
    bool in_file = backend->host_memory && total > LARGEST_IN_MEMORY;
    if (in_file ? !map_temporary(total, &engine->weight_file, err)
                : !(engine->weight_memory = backend->allocate(engine->device, MAX(total, 1), err)))
        return error_context(err, "the weights");
    Upload upload = {source, backend->queue_open(engine->device, err), host_allocate(largest, err)};
    bool done = upload.queue && upload.staging && upload_weights(engine, &upload, wanted, err);
    if (upload.queue) backend->queue_close(upload.queue);
    free(upload.staging);
    return done;
}
