// Compares each output in the way that suits it, and sums the findings up.
#include "measure/boxes.h"
#include "measure/lists.h"
#include "quant/budget/judge.h"

#include <math.h>

enum { LONGEST_LONE_COLUMN = 32 };

Verdict *verdict_open(Arena *arena, const Judge *judge, Error *err) {
    Verdict *verdict = NEW(arena, Verdict);
    *verdict = (Verdict){arena, judge, .findings = NEW_ARRAY(arena, Finding, judge->outputs.count)};
    if (judge->metric != METRIC_COMMAND) return verdict;
    Strings names = {0};
    LIST_EACH (output, judge->outputs)
        if (output->is_judged) LIST_PUSH(arena, names, output->name);
    if ((verdict->expected = results_open(arena, &names, err)) && (verdict->got = results_open(arena, &names, err)))
        return verdict;
    verdict_close(verdict);
    return NULL;
}

void verdict_close(Verdict *verdict) {
    if (!verdict) return;
    results_close(verdict->expected);
    results_close(verdict->got);
    verdict->expected = verdict->got = NULL;
}

// The outputs of one inference that are judged.
typedef struct Hearing {
    Arena arena;
    Verdict *verdict;
    LIST(Compared) outputs;
    LIST(int) places; // among the model's
    bool *is_done;
} Hearing;

static Finding *finding_of(const Hearing *hearing, int at) {
    return &hearing->verdict->findings[hearing->places.items[at]];
}

static bool share_list(const Hearing *hearing, int first, int second) {
    const Compared *a = &hearing->outputs.items[first], *b = &hearing->outputs.items[second];
    const JudgedOutput *outputs = hearing->verdict->judge->outputs.items;
    return b->list_axis >= 0 &&
           outputs[hearing->places.items[first]].value->shape.dims[a->list_axis] ==
               outputs[hearing->places.items[second]].value->shape.dims[b->list_axis] &&
           tensor_span(a->expected, 0, a->list_axis) == tensor_span(b->expected, 0, b->list_axis);
}

// A long column of numbers alone, such as sorted scores or sound, has nothing to know its rows by.
static void compare_list(Hearing *hearing, int first) {
    LIST(Compared) columns = {0};
    LIST(Difference *) differences = {0};
    for (int i = first; i < hearing->outputs.count; i++) {
        if (!share_list(hearing, first, i)) continue;
        LIST_PUSH(&hearing->arena, columns, hearing->outputs.items[i]);
        LIST_PUSH(&hearing->arena, differences, &finding_of(hearing, i)->difference);
    }
    const Compared *lead = &hearing->outputs.items[first];
    if (columns.count == 1 && !lead->is_label && lead->expected->dims[lead->list_axis] > LONGEST_LONE_COLUMN &&
        tensor_span(lead->expected, lead->list_axis + 1, lead->expected->rank) == 1)
        return;
    lists_compare(columns.items, differences.items, columns.count, &finding_of(hearing, first)->changed);
    for (int i = first; i < hearing->outputs.count; i++) {
        if (!share_list(hearing, first, i)) continue;
        finding_of(hearing, i)->changed = finding_of(hearing, first)->changed;
        hearing->is_done[i] = true;
    }
}

// Beside a list, an integer is a count of its rows.
static void compare_counts(const Compared *output, Ratio *changed) {
    double gap = 0, total = 0;
    for (int64_t i = 0, count = tensor_count(output->expected); i < count; i++) {
        double expected = tensor_element(output->expected, i), got = tensor_element(output->got, i);
        gap += fabs(expected - got);
        total += fmax(fabs(expected), fabs(got));
    }
    ratio_add(changed, gap, total);
}

static void compare_output(Hearing *hearing, int at) {
    const Compared *output = &hearing->outputs.items[at];
    Finding *finding = finding_of(hearing, at);
    if (output->list_axis >= 0) compare_list(hearing, at);
    if (hearing->is_done[at]) return;
    bool is_alike = tensor_count(output->expected) == tensor_count(output->got);
    if (is_alike && hearing->verdict->judge->has_lists && !dtype_is_float(output->expected->type)) {
        compare_counts(output, &finding->changed);
    } else if (is_alike && output->is_label) {
        metric_add_rows(METRIC_TOP1, output, &finding->changed);
    } else {
        difference_add_some(&finding->difference, output->expected, output->got, output->real, true);
        difference_add_some(&finding->at_padding, output->expected, output->got, output->real, false);
    }
}

static bool keep_results(Hearing *hearing, const Tensor *inputs, Error *err) {
    Verdict *verdict = hearing->verdict;
    Tensor *expected = NEW_ARRAY(&hearing->arena, Tensor, hearing->outputs.count);
    Tensor *got = NEW_ARRAY(&hearing->arena, Tensor, hearing->outputs.count);
    for (int i = 0; i < hearing->outputs.count; i++) {
        expected[i] = *hearing->outputs.items[i].expected;
        got[i] = *hearing->outputs.items[i].got;
    }
    Sample sample = {.rows = verdict->judge->inputs.count && inputs->rank ? inputs->dims[0] : 1};
    return results_add(verdict->expected, &sample, expected, err) && results_add(verdict->got, &sample, got, err);
}

static bool add_losses(Hearing *hearing, const Tensor *inputs, Error *err) {
    const Judge *judge = hearing->verdict->judge;
    if (judge->metric == METRIC_COMMAND) return keep_results(hearing, inputs, err);
    if (judge->metric == METRIC_BOXES)
        return boxes_compare(hearing->outputs.items, hearing->outputs.count, inputs, judge->inputs.count,
                             &hearing->verdict->findings->loss, err);
    for (int i = 0; judge->metric != METRIC_NONE && i < hearing->outputs.count; i++)
        metric_add_rows(judge->metric, &hearing->outputs.items[i], &finding_of(hearing, i)->loss);
    return true;
}

static void count_padding(Verdict *verdict) {
    const Judge *judge = verdict->judge;
    if (!verdict->padding) verdict->padding = NEW_ARRAY(verdict->arena, Ratio, judge->masks.count);
    for (int mask = 0; mask < judge->masks.count; mask++) {
        const Tensor *real = &judge->runner.outputs[judge->masks.items[mask].real_at];
        int64_t tokens = tensor_count(real), padding = 0;
        for (int64_t i = 0; i < tokens; i++) padding += !((const bool *)real->data)[i];
        ratio_add(&verdict->padding[mask], (double)padding, (double)tokens);
    }
}

static Hearing open_hearing(Verdict *verdict, const Tensor *outputs) {
    const Judge *judge = verdict->judge;
    const Tensor *floats = judge->runner.outputs;
    Hearing hearing = {.verdict = verdict};
    for (int i = 0; i < judge->outputs.count; i++) {
        const JudgedOutput *output = &judge->outputs.items[i];
        if (!output->is_judged) continue;
        LIST_PUSH(&hearing.arena, hearing.places, i);
        LIST_PUSH(&hearing.arena, hearing.outputs,
                  (Compared){&floats[i], &outputs[i], output->real_at < 0 ? NULL : floats[output->real_at].data,
                             output->discreteness.list_axis, output->discreteness.is_label});
    }
    return hearing;
}

bool verdict_add_losses(Verdict *verdict, const Tensor *inputs, const Tensor *outputs, Error *err) {
    Hearing hearing = open_hearing(verdict, outputs);
    bool ok = add_losses(&hearing, inputs, err);
    arena_free(&hearing.arena);
    return ok;
}

bool verdict_add(Verdict *verdict, const Tensor *inputs, const Tensor *outputs, Error *err) {
    Hearing hearing = open_hearing(verdict, outputs);
    hearing.is_done = NEW_ARRAY(&hearing.arena, bool, hearing.outputs.count);
    for (int i = 0; i < hearing.outputs.count; i++)
        if (!hearing.is_done[i]) compare_output(&hearing, i);
    count_padding(verdict);
    verdict->inferences++;
    arena_free(&hearing.arena);
    return verdict_add_losses(verdict, inputs, outputs, err);
}

// Padding is held to being finite, since a NaN would spread through a mask's zeros. It counts in full where the real
// tokens have no error at all: such a model copies those, and its work is to fill in the others.
Estimate verdict_error(const Verdict *verdict, int output) {
    const Finding *finding = &verdict->findings[output];
    Estimate estimate =
        difference_estimate(&finding->difference, verdict->usual ? &verdict->usual->findings[output].difference : NULL);
    Estimate at_padding = difference_estimate(&finding->at_padding, NULL);
    if (isinf(at_padding.value) || (estimate.value == 0 && at_padding.value > 0)) estimate = at_padding;
    double changed = ratio_value(&finding->changed);
    if (changed * changed > estimate.value)
        estimate = (Estimate){changed * changed, 2 * changed * changed * ratio_uncertainty(&finding->changed),
                              fmax(changed * changed, estimate.bound)};
    return estimate;
}

Ruling verdict_ruling(const Verdict *verdict) {
    const Judge *judge = verdict->judge;
    Ruling ruling = {.worst = "", .loss = NAN, .loss_bound = NAN};
    for (int i = 0; i < judge->outputs.count; i++) {
        if (!judge->outputs.items[i].is_judged) continue;
        Estimate error = verdict_error(verdict, i);
        ruling.bound = fmax(ruling.bound, error.bound);
        ruling.padding_error = fmax(ruling.padding_error, difference_error(&verdict->findings[i].at_padding));
        if (*ruling.worst && error.value <= ruling.error.value) continue;
        ruling.error = error;
        ruling.worst = judge->outputs.items[i].name;
    }
    return ruling;
}

bool verdict_rule_on_loss(const Verdict *verdict, Ruling *ruling, Error *err) {
    const Judge *judge = verdict->judge;
    if (judge->metric == METRIC_COMMAND) {
        bool ok = metric_run_command(judge->criteria.metric, verdict->expected, verdict->got, &ruling->loss, err);
        ruling->loss_bound = ruling->loss;
        return ok;
    }
    for (int i = 0; judge->metric != METRIC_NONE && i < judge->outputs.count; i++) {
        const Ratio *loss = &verdict->findings[i].loss;
        if (!(loss->below > 0)) continue;
        ruling->loss = fmax(ruling->loss, ratio_value(loss));
        ruling->loss_bound = fmax(ruling->loss_bound, ratio_value(loss) * ratio_margin(loss));
    }
    return true;
}

const char *verdict_padding_text(const Verdict *verdict) {
    Text text = {.arena = verdict->arena};
    for (int i = 0; verdict->padding && i < verdict->judge->masks.count; i++)
        if (ratio_value(&verdict->padding[i]) > 0)
            text_printf(&text, "%sthe input \"%s\" marks %.3g%% of its tokens as padding", text.length ? ", and " : "",
                        verdict->judge->masks.items[i].input, 100 * ratio_value(&verdict->padding[i]));
    if (text.length) text_printf(&text, ", which is left out");
    return text.chars;
}
