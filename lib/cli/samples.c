// Joins a tool's options on samples with those of its record.
#include "cli/samples.h"
#include "onnx/model.h"

#include <sys/stat.h>

static void tell(void *job, const char *note) { job_say(job, "%s", note); }

SampleOptions job_samples(Job *job, const char *data, const char *image, int64_t batch) {
    return (SampleOptions){.path = job_setting(job, "data", data),
                           .image = job_setting(job, "image", image),
                           .batch = batch ? batch : json_integer_value(json_object_get(job->record, "batch")),
                           .parse_tensor = onnx_parse_tensor,
                           .tell = tell,
                           .listener = job};
}

void job_keep_batch(Job *job, int64_t batch) {
    if (batch) json_object_set_new(job->record, "batch", json_integer(batch));
}

bool path_can_be_read_again(const char *path) {
    struct stat status;
    return path && !stat(path, &status) && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
}
