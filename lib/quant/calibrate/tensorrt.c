// Reads and writes TensorRT's calibration cache.
#include "quant/calibrate/tensorrt.h"

#include "base/json.h"
#include "base/minifloat.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE_BYTES = 1 << 16 };

// A name may hold colons, so the line is split at its last.
static bool read_entry(Statistics *statistics, const char *line, Error *err) {
    const char *colon = strrchr(line, ':');
    const char *digits = colon ? colon + 1 + strspn(colon + 1, " \t") : "";
    size_t length = strspn(digits, "0123456789abcdefABCDEF");
    if (!length || length > 8 || digits[length + strspn(digits + length, " \t\r\n")])
        return error_set(err, "expected a tensor's name, a colon and up to 8 hexadecimal digits");
    const char *name = arena_printf(statistics->arena, "%.*s", (int)(colon - line), line);
    float scale = float_from_bits((unsigned)strtoul(digits, NULL, 16));
    if (!(scale >= 0)) return error_set(err, "tensor \"%s\" has the scale %g", name, scale);
    statistics_observe(statistics, name, 0)->peak = scale * INT8_LEVELS;
    return true;
}

static bool read_lines(Statistics *statistics, JsonLines *lines, Error *err) {
    const char *line = NULL;
    if (!lines->stream || !json_lines_next(lines, &line, err) || !line || strncmp(line, "TRT-", 4) != 0) {
        error_set(err, "is neither statistics from onnx-calib nor a TensorRT calibration cache");
        return error_hint(err, "onnx-calib MODEL --data SAMPLES");
    }
    while (json_lines_next(lines, &line, err)) {
        if (!line) return statistics->observations.count || error_set(err, "the calibration cache lists no tensor");
        if (!read_entry(statistics, line, err)) return error_context(err, "line %d", lines->line);
    }
    return false;
}

bool tensorrt_cache_read(Statistics *statistics, const void *data, size_t bytes, Error *err) {
    JsonLines lines = {.stream = fmemopen((void *)data, bytes, "r"), .limit = MAX_LINE_BYTES};
    bool ok = read_lines(statistics, &lines, err);
    json_lines_close(&lines);
    if (lines.stream) fclose(lines.stream);
    return ok;
}

bool tensorrt_cache_write(const Statistics *statistics, Method method, Output *output, Error *err) {
    fprintf(output->stream, "TRT-8601-%s\n", method == METHOD_MAX ? "MinMaxCalibration" : "EntropyCalibration2");
    LIST_EACH (each, statistics->observations) {
        const Observation *seen = *each;
        float range = seen->count ? clip_range(seen->histogram, method) : seen->peak;
        range = fminf(range, seen->peak);
        if (!isfinite(range) || strpbrk(seen->name, "\r\n")) continue;
        fprintf(output->stream, "%s: %08x\n", seen->name, float_to_bits((range > 0 ? range : 1) / INT8_LEVELS));
    }
    return output_flush(output, err);
}
