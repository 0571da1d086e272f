// Reads and writes the timing cache.
#include "cuda/tune/timings.h"
#include "base/file.h"

#include <stdlib.h>
#include <string.h>

enum { VERSION = 1, MOST_TIMES = 50000 };
static const char opening[] = "{\"quench_timings\":";

json_t *timings_read(const char *path) {
    json_t *file = path ? json_load_file(path, 0, NULL) : NULL, *times = json_object_get(file, "microseconds");
    bool usable = json_integer_value(json_object_get(file, "quench_timings")) == VERSION && json_is_object(times);
    times = usable ? json_incref(times) : json_object();
    json_decref(file);
    return times;
}

bool timings_write(const char *path, json_t *times, Error *err) {
    json_t *merged = timings_read(path);
    json_object_update(merged, times);
    while (json_object_size(merged) > MOST_TIMES)
        json_object_del(merged, json_object_iter_key(json_object_iter(merged))); // the oldest
    json_t *file = json_pack("{si so}", "quench_timings", VERSION, "microseconds", merged);
    char *text = json_dumps(file, JSON_COMPACT | JSON_REAL_PRECISION(12));
    bool ok = text ? file_write(path, text, strlen(text), err) : error_set(err, "%s: out of memory", path);
    free(text);
    json_decref(file);
    return ok;
}

bool timings_check(const char *path, Error *err) {
    Mapping file;
    Error missing;
    if (!file_map(path, &file, &missing)) return true;
    bool ours = memcmp(file.data, opening, MIN(file.bytes, strlen(opening))) == 0;
    file_unmap(&file);
    if (ours) return true;
    error_set(err, "%s: this is not a timing cache of Quench's, and it would be overwritten", path);
    return error_hint(err, "name a new file for the timing cache");
}
