// A statistics file, or a file of kept samples. The bytes are an .npz, or else stand for one: each array's .npy file
// after a line with its name. A zip's checksums would stop most changes to the first form.
#include "../statistics.h"
#include "base/member.h"
#include "quant/calibrate/kept.h"

static const char SEPARATOR[] = "\n--\n";

static void write_zip(Arena *arena, const char *path, const uint8_t *data, size_t bytes) {
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    archive_write_zip_set_compression_store(zip);
    archive_write_open_filename(zip, path);
    for (const uint8_t *end = data + bytes, *line, *next; (line = memchr(data, '\n', end - data)); data = next) {
        const uint8_t *stop = memmem(line + 1, end - line - 1, SEPARATOR, strlen(SEPARATOR));
        next = stop ? stop + strlen(SEPARATOR) : end;
        size_t length = (stop ? stop : end) - line - 1;
        if (line > data && *data) member_write(zip, as_text(arena, data, line - data), line + 1, length);
    }
    archive_write_free(zip);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    Arena arena = {0};
    Error err;
    const char *path = as_file(&arena, data, bytes, ".calib");
    if (bytes && *data != 'P') write_zip(&arena, path, data, bytes);
    const Statistics *statistics = statistics_read(&arena, path, &err);
    if (statistics) use_statistics(&arena, statistics);
    InputSpec input = {"x", TYPE_F32, 2, {free_axis(NULL), fixed_axis(4)}, .by_rows = true};
    kept_read(&arena, path, 0, &(InputSpecs){&input, 1, 1}, &(KeptSamples){0}, &(int64_t){0}, &err);
    unlink(path);
    arena_free(&arena);
    return 0;
}
