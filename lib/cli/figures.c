// Words and manifest keys for shares, errors and losses.
#include "cli/figures.h"

#include "base/words.h"

#include <math.h>

bool criteria_check(const Criteria *criteria, Error *err) {
    if (criteria->metric || criteria->max_loss < 0) return true;
    error_set(err, "--max-loss limits a metric, and none was given");
    return error_hint(err, "--metric " METRIC_NAMES "|COMMAND, or --max-error");
}

const char *describe_shares(Arena *arena, const ProgramCost *cost, json_t *shares) {
    Text text = {.arena = arena};
    text_printf(&text, "%s", "");
    for (int i = 0; i < cost->share_count; i++) {
        json_object_set_new(shares, cost->shares[i].precision, json_real(round(cost->shares[i].fraction * 1e6) / 1e6));
        text_printf(&text, ", %.1f%% %s", 100 * cost->shares[i].fraction, cost->shares[i].precision);
    }
    return text.chars;
}

const char *estimate_text(Arena *arena, Estimate estimate) {
    return estimate.uncertainty > 0 ? arena_printf(arena, "%.3g +- %.2g", estimate.value, estimate.uncertainty)
                                    : arena_printf(arena, "%.3g", estimate.value);
}

void report_loss(Job *job, json_t *report, const char *metric, double loss, double max_loss, int64_t samples) {
    json_object_set_new(report, "metric", json_text(metric));
    json_object_set_new(report, "loss", json_figure(loss));
    json_object_set_new(report, "max_loss", json_figure(max_loss));
    job_say(job, "loss %.3g by %s, on %lld sample%s%s", loss, metric, (long long)samples, plural(samples),
            isinf(max_loss) ? "" : arena_printf(job->arena, "; budget %g", max_loss));
}
