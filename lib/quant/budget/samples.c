// Shares the kept samples out: to rerun for rounding, to rank the layers, and to measure the error.
#include "quant/budget/trials.h"
#include "quant/calibrate/lengths.h"

#include <math.h>

enum { MOST_RANKING = 8, FEWEST_JOINED = 4, JOINED_TOKENS = 1024, FEWEST_JOINED_RUNS = 48 };
enum { FEW_HELD = 16, MOST_EXTRA = 32, MOST_SCORED = 128 };
// Operations to spend on each trial, by effort, and on each pass over the layers.
static const double check_work[] = {[EFFORT_THOROUGH] = 1e12, [EFFORT_QUICK] = 5e10};
static const double harm_work = 5e12;

// The sample of middling size stands for them all where work is counted.
static void expect_typical_sample(Network *network, const KeptSamples *kept) {
    if (!network->inputs.count) return;
    LIST_EACH (sample, *kept) {
        int smaller = 0, larger = 0;
        LIST_EACH (other, *kept) {
            smaller += tensor_count(other->tensors) < tensor_count(sample->tensors);
            larger += tensor_count(other->tensors) > tensor_count(sample->tensors);
        }
        if (2 * MAX(smaller, larger) > kept->count) continue;
        network_expect(network, sample->tensors);
        return;
    }
}

static void append(Quantizer *q, KeptSamples *to, const KeptSamples *from, int count) {
    for (int i = 0; i < count; i++) LIST_PUSH(q->arena, *to, from->items[i]);
}

void select_samples(Quantizer *q, const KeptSamples *kept, Quantized *result) {
    KeptSamples all = {0};
    q->counted = kept_select(q->arena, kept, true);
    q->held = kept_select(q->arena, kept, false);
    result->checked_on_counted = !q->held.count;
    append(q, &all, &q->counted, q->counted.count);
    append(q, &all, &q->held, q->held.count);
    double work = check_work[q->settings->effort];
    // The error of a single held one would need a wide margin, which costs far more layers than a few runs cost time.
    JoinRequest requests[] = {{.counted = true, .fewest = FEWEST_JOINED, .work = work},
                              {.counted = !q->held.count,
                               .fewest = q->options.unchecked ? 0 : FEWEST_JOINED,
                               .tokens = JOINED_TOKENS,
                               .work = work,
                               .insists = q->settings->effort == EFFORT_THOROUGH}};
    must(q, join_samples(q->network, &all, &q->options.shapes.max, requests, COUNT_OF(requests), q->g->err));
    q->long_counted = requests[0].joined;
    q->long_held = requests[1].joined;
    q->long_work = (work - requests[1].work) / MAX(1, q->long_held.count);
    result->checked_length = requests[1].length;
    expect_typical_sample(q->network, &all);
}

// A few held samples can miss a heavy tail, and are too few to count rare losses on.
static int extra_count(const Quantizer *q, const Quantized *result, int checked) {
    int wanted = q->options.criteria.metric                          ? MOST_SCORED - checked
                 : checked < FEW_HELD && isfinite(result->max_error) ? MOST_EXTRA
                                                                     : 0;
    double affordable = check_work[q->settings->effort] / network_work(q->network) - checked;
    return (int)fmax(0, fmin(MIN(wanted, q->counted.count), affordable));
}

static SampleGroup joined_group(const Quantizer *q, double layers) {
    int ranking = MAX(1, q->long_held.count / 4);
    double affordable = fmin(harm_work / (2 * q->long_work * ranking), layers);
    return (SampleGroup){q->long_held, ranking, .most_runs = (int)fmax(FEWEST_JOINED_RUNS, affordable)};
}

// At most a quarter of the held samples rank the layers, so that the others can say how well that went. Counted ones
// make up the number.
void group_samples(Quantizer *q, Quantized *result) {
    const KeptSamples *held = result->checked_on_counted ? &q->counted : &q->held;
    double work = network_work(q->network), layers = 1;
    LIST_EACH (layer, q->network->layers) layers += (*layer)->role == ROLE_PRODUCT || (*layer)->role == ROLE_READER;
    int ranking = (int)fmax(1, fmin(harm_work / (2 * work * layers), MOST_RANKING));
    int ranking_held = MIN(ranking, MAX(1, held->count / 4));
    int checked = (int)fmin(held->count, fmax(ranking_held + 1, check_work[q->settings->effort] / work));
    SampleGroup *given = &q->trials->groups[q->trials->group_count++];
    given->first_held = result->checked_on_counted ? 0 : MIN(ranking - ranking_held, q->counted.count);
    given->ranking = given->first_held + ranking_held;
    append(q, &given->samples, &q->counted, given->first_held);
    append(q, &given->samples, held, checked);
    if (q->long_held.count) q->trials->groups[q->trials->group_count++] = joined_group(q, layers);
    if (!result->checked_on_counted) append(q, &q->trials->extra, &q->counted, extra_count(q, result, checked));
}
