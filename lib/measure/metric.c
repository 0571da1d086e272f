// The metrics that compare rows, and the user's own.
#include "measure/metric.h"

#include "base/words.h"
#include "data/stream.h"

#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const double faintest_probability = 1e-12, probability_slack = 1e-2;

Metric metric_named(const char *text) {
    int metric;
    Error ignored;
    return !text ? METRIC_NONE : choice_parse(METRIC_NAMES, text, &metric, &ignored) ? (Metric)metric : METRIC_COMMAND;
}

double metric_default_loss(Metric metric) {
    return metric == METRIC_COMMAND ? NAN : metric == METRIC_BOXES ? 0.03 : 0.01;
}

// The values of one row: a vector of classes or features.
typedef struct Vector {
    const Tensor *tensor;
    int64_t first, stride, count;
} Vector;

static double at(Vector vector, int64_t i) { return tensor_element(vector.tensor, vector.first + i * vector.stride); }

// A lone value is a logit or a probability of one of two classes.
static int64_t best_class(Vector vector, double threshold) {
    int64_t best = 0;
    for (int64_t i = 1; i < vector.count; i++)
        if (at(vector, i) > at(vector, best)) best = i;
    return vector.count == 1 ? at(vector, 0) > threshold : best;
}

static double cosine_loss(Vector a, Vector b) {
    double product = 0, a_squares = 0, b_squares = 0;
    for (int64_t i = 0; i < a.count; i++) {
        if (!isfinite(at(a, i))) continue;
        product += at(a, i) * at(b, i);
        a_squares += at(a, i) * at(a, i);
        b_squares += at(b, i) * at(b, i);
    }
    return a_squares > 0 && b_squares > 0 ? 1 - product / sqrt(a_squares * b_squares) : a_squares != b_squares;
}

static bool is_distribution(Vector vector) {
    double total = 0;
    for (int64_t i = 0; i < vector.count; i++) total += at(vector, i) < 0 ? INFINITY : at(vector, i);
    return fabs(total - 1) < probability_slack;
}

static double log_total(Vector logits) {
    double most = at(logits, best_class(logits, INFINITY)), total = 0;
    for (int64_t i = 0; i < logits.count; i++) total += exp(at(logits, i) - most);
    return most + log(total);
}

static double divergence(Vector a, Vector b) {
    bool are_logits = !is_distribution(a);
    double a_total = are_logits ? log_total(a) : 0, b_total = are_logits ? log_total(b) : 0, sum = 0;
    for (int64_t i = 0; i < a.count; i++) {
        double own = are_logits ? at(a, i) - a_total : log(at(a, i));
        double other = are_logits ? at(b, i) - b_total : log(at(b, i) + faintest_probability);
        if (exp(own) > faintest_probability) sum += exp(own) * (own - other);
    }
    return sum < 0 ? 0 : sum;
}

static bool is_within_unit(const Tensor *tensor) {
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
        if (tensor_element(tensor, i) < 0 || tensor_element(tensor, i) > 1) return false;
    return true;
}

// Rows lie along the last axis, or along the channels of a map.
void metric_add_rows(Metric metric, const Compared *output, Ratio *loss) {
    const Tensor *expected = output->expected;
    int64_t count = tensor_count(expected);
    if (tensor_count(output->got) != count) {
        ratio_add(loss, INFINITY, 1);
        return;
    }
    int axis = expected->rank >= 4 ? 1 : expected->rank - 1;
    bool are_labels = output->is_label || !dtype_is_float(expected->type);
    int64_t width = are_labels || axis < 0 ? 1 : expected->dims[axis];
    int64_t stride = width == 1 ? 1 : tensor_span(expected, axis + 1, expected->rank);
    double lost = 0, rows = 0, threshold = width == 1 && is_within_unit(expected) ? 0.5 : 0;
    for (int64_t row = 0; count && row < count / width; row++) {
        int64_t first = row / stride * stride * width + row % stride;
        if (output->real && !output->real[first]) continue;
        Vector a = {expected, first, stride, width}, b = {output->got, first, stride, width};
        lost += are_labels                ? at(a, 0) != at(b, 0)
                : metric == METRIC_TOP1   ? best_class(a, threshold) != best_class(b, threshold)
                : metric == METRIC_COSINE ? cosine_loss(a, b)
                                          : divergence(a, b);
        rows++;
    }
    if (rows > 0) ratio_add(loss, isnan(lost) ? INFINITY : lost, rows);
}

static bool write_results(Arena *arena, Results *results, const char *path, Error *err) {
    Output *output = output_open(arena, path, err);
    bool ok = output && results_write(results, output, err) && output_commit(output, err);
    output_discard(output);
    return ok;
}

// The paths are the shell's arguments, so that they stay text. The tool's own standard streams carry manifests.
static bool run_command(Arena *arena, const char *command, char *const *paths, Error *err) {
    char *words[] = {"sh", "-c", arena_printf(arena, "%s \"$@\"", command), "sh", paths[0], paths[1], NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, paths[2], O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = 0, failure = posix_spawn(&child, "/bin/sh", &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure) return error_set(err, "cannot start: %s", strerror(failure));
    if (waitpid(child, &status, 0) < 0) return error_errno(err, "cannot wait for it");
    if (WIFSIGNALED(status)) return error_set(err, "it was killed by signal %d", WTERMSIG(status));
    return !WEXITSTATUS(status) || error_set(err, "it exited with status %d", WEXITSTATUS(status));
}

static bool read_last_number(Arena *arena, const char *path, double *number, Error *err) {
    Mapping file;
    if (!file_map(path, &file, err)) return false;
    char *text = arena_printf(arena, "%.*s", (int)file.bytes, (const char *)file.data), *last = "", *rest, *end;
    file_unmap(&file);
    for (char *word = strtok_r(text, " \t\r\n", &rest); word; word = strtok_r(NULL, " \t\r\n", &rest)) last = word;
    *number = strtod(last, &end);
    return (*last && !*end && !isnan(*number)) || error_set(err, "it printed \"%.40s\" last, which is no number", last);
}

bool metric_run_command(const char *command, Results *expected, Results *got, double *loss, Error *err) {
    Arena arena = {0};
    char *folder = arena_printf(&arena, "%s/quench-metric-XXXXXX", scratch_folder());
    bool has_folder = mkdtemp(folder) || error_errno(err, "cannot make the folder %s", folder);
    char *paths[] = {arena_printf(&arena, "%s/float.npz", folder), arena_printf(&arena, "%s/quantized.npz", folder),
                     arena_printf(&arena, "%s/loss", folder)};
    bool ok = has_folder && write_results(&arena, expected, paths[0], err) && write_results(&arena, got, paths[1], err);
    if (ok && !(run_command(&arena, command, paths, err) && read_last_number(&arena, paths[2], loss, err))) {
        error_context(err, "--metric '%s'", command);
        ok = error_hint(err, "one of " METRIC_NAMES ", or a command that takes two .npz files and prints the loss");
    }
    for (int i = 0; has_folder && i < COUNT_OF(paths); i++) unlink(paths[i]);
    if (has_folder) rmdir(folder);
    arena_free(&arena);
    return ok;
}
