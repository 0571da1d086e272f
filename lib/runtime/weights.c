// Puts an engine's weights on its device.
#include "runtime/runtime.h"

#include "base/attempt.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// More folded weights than this go to a file, which the system can page out.
enum { LARGEST_IN_MEMORY = 512 << 20 };

typedef struct Upload {
    Engine *engine;
    const WeightSource *source;
    bool uses_data; // in place, where a weight has it
    int *owners;    // by buffer: the first with the same data, which is the one that takes memory; -1 if none does
    size_t total;
    void *queue;
    void *staging; // for a GPU: holds the largest weight that has no data
    size_t staging_bytes;
} Upload;

// A plan stores equal weights once, and so does the device.
static bool find_owners(void *context, Error *err) {
    Upload *upload = context;
    Engine *engine = upload->engine;
    const Program *program = engine->program;
    Arena scratch;
    (void)err;
    temporary_open(&scratch, &engine->arena);
    const bool *used = program_used_buffers(&scratch, program);
    Map firsts = {.arena = &scratch};
    engine->weights = NEW_ARRAY(&engine->arena, void *, program->buffers.count);
    upload->owners = NEW_ARRAY(&engine->arena, int, program->buffers.count);
    for (int i = 0; i < program->buffers.count; i++) {
        const Buffer *buffer = &program->buffers.items[i];
        if (upload->uses_data) engine->weights[i] = (void *)buffer->data;
        upload->owners[i] = used[i] && buffer->kind == BUFFER_WEIGHT && !engine->weights[i] ? i : -1;
        if (upload->owners[i] < 0) continue;
        const void *contents[] = {buffer->data ?: buffer, buffer->bytes};
        void **first = map_slot(&firsts, contents, sizeof contents);
        if (*first) {
            upload->owners[i] = *(const int *)*first;
            continue;
        }
        *first = &upload->owners[i];
        upload->total += ROUND_UP(MIN(buffer->bytes->value, LARGEST_BUFFER), BUFFER_ALIGNMENT);
        if (!buffer->data && !engine->backend->host_memory)
            upload->staging_bytes = MAX(upload->staging_bytes, (size_t)buffer->bytes->value);
    }
    temporary_close(&scratch);
    return true;
}

static bool upload_weight(const Upload *upload, const Buffer *weight, void *to, Error *err) {
    const Backend *backend = upload->engine->backend;
    const void *from = weight->data;
    if (!from) {
        void *folded = backend->host_memory ? to : upload->staging;
        if (!upload->source->write(upload->source->context, weight, folded, err)) return false;
        from = folded;
    }
    return from == to || backend->copy(upload->queue, to, from, weight->bytes->value, COPY_TO_DEVICE, err);
}

static bool upload_weights(const Upload *upload, Error *err) {
    Engine *engine = upload->engine;
    const Program *program = engine->program;
    char *next = engine->weight_memory ? engine->weight_memory : (char *)engine->weight_file.data;
    if (!engine->backend->begin(upload->queue, NULL, err)) return false;
    for (int i = 0; i < program->buffers.count; i++) {
        int owner = upload->owners[i];
        if (owner >= 0) engine->weights[i] = owner == i ? next : engine->weights[owner];
        if (owner != i) continue;
        if (!upload_weight(upload, &program->buffers.items[i], next, err)) return false;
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

// `most_in_memory` applies to the host's.
static bool load(Upload upload, size_t most_in_memory, Error *err) {
    Engine *engine = upload.engine;
    const Backend *backend = engine->backend;
    if (!attempt(&engine->arena, find_owners, &upload, err)) return false;
    if (upload.uses_data && !upload.source) return true; // all have their data
    bool in_file = backend->host_memory && upload.total > most_in_memory;
    if (in_file ? !map_temporary(upload.total, &engine->weight_file, err)
                : !(engine->weight_memory = backend->allocate(engine->device, MAX(upload.total, 1), err)))
        return error_context(err, "the weights");
    upload.queue = backend->queue_open(engine->device, err);
    upload.staging = upload.queue ? host_allocate(upload.staging_bytes, err) : NULL;
    bool done = upload.staging && upload_weights(&upload, err);
    if (upload.queue) backend->queue_close(upload.queue);
    free(upload.staging);
    return done;
}

bool engine_load_weights(Engine *engine, const WeightSource *source, Error *err) {
    return load((Upload){engine, source, .uses_data = engine->backend->host_memory}, LARGEST_IN_MEMORY, err);
}

bool engine_leave_file(Engine *engine, Plan *plan, Error *err) {
    enum { PART_OF_MEMORY = 4 }; // a copy larger than a quarter of the machine's goes to a file
    if (engine->backend->host_memory && plan->is_copy) return true;
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (engine->backend->host_memory && !load((Upload){.engine = engine}, memory / PART_OF_MEMORY, err)) return false;
    file_unmap(&plan->mapping);
    return true;
}
