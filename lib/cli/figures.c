// Words and manifest keys for shares, errors and losses.
#include "cli/figures.h"

#include "base/words.h"

#include <math.h>

bool criteria_check(const Criteria *criteria, Error *err) {
    if (criteria->metric || criteria->max_loss < 0) return true;
    error_set(err, "--max-loss limits a metric, and none was given");
    return error_hint(err, "--metric " METRIC_NAMES "|COMMAND, or --max-error");
}

static json_t *json_share(double fraction) { return json_real(round(fraction * 1e6) / 1e6); }

const char *describe_shares(Arena *arena, const ProgramCost *cost, json_t *report) {
    Text text = {.arena = arena};
    json_t *shares = json_object();
    json_object_set_new(report, "share", shares);
    text_printf(&text, "%s", "");
    for (int i = 0; i < cost->share_count; i++) {
        json_object_set_new(shares, cost->shares[i].precision, json_share(cost->shares[i].fraction));
        text_printf(&text, ", %.1f%% %s", 100 * cost->shares[i].fraction, cost->shares[i].precision);
    }
    if (!cost->attention_precision) return text.chars;
    json_object_set_new(report, "attention", json_share(cost->attention));
    text_printf(&text, ", besides attention in %s (%.1f%% of all)", cost->attention_precision, 100 * cost->attention);
    return text.chars;
}

const char *estimate_text(Arena *arena, Estimate estimate) {
    return estimate.uncertainty > 0 ? arena_printf(arena, "%.3g +- %.2g", estimate.value, estimate.uncertainty)
                                    : arena_printf(arena, "%.3g", estimate.value);
}

bool refuse_empty_loss(const char *metric, Error *err) {
    error_set(err, "--metric %s has nothing to count: the float model gives no %s on these samples", metric,
              metric_named(metric) == METRIC_BOXES ? "confident box" : "row");
    return error_hint(err, "samples like the real inputs, and prepared as those are");
}

void report_loss(Job *job, json_t *report, const char *metric, double loss, double max_loss, int64_t samples) {
    json_object_set_new(report, "metric", json_text(metric));
    json_object_set_new(report, "loss", json_figure(loss));
    json_object_set_new(report, "max_loss", json_figure(max_loss));
    job_say(job, "loss %.3g by %s, on %lld sample%s%s", loss, metric, (long long)samples, plural(samples),
            isinf(max_loss) ? "" : arena_printf(job->arena, "; budget %g", max_loss));
}
