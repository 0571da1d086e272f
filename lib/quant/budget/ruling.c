// Builds the quantized model as plan-build would, and puts it before the judge.
#include "lower/lower.h"
#include "quant/budget/trials.h"

typedef struct Session {
    Quantizer *q;
    Arena arena;
    Runner plan;
    Verdict *held[MOST_GROUPS], *fresh[MOST_GROUPS], *extra;
} Session;

static bool run_both(Session *session, const Tensor *inputs, Error *err) {
    return judge_run(session->q->judge, inputs, err) && runner_run(&session->plan, inputs, err);
}

// Their errors are kept apart from the held samples', which they would flatter. Their losses add to those.
static bool hear_extra(Session *session, Rulings *rulings, Error *err) {
    const KeptSamples *samples = &session->q->trials->extra;
    if (!samples->count) return true;
    if (!(session->extra = verdict_open(&session->arena, session->q->judge, err))) return false;
    session->extra->usual = session->held[GIVEN];
    LIST_EACH (sample, *samples)
        if (!run_both(session, sample->tensors, err) ||
            !verdict_add(session->extra, sample->tensors, session->plan.outputs, err) ||
            !verdict_add_losses(session->held[GIVEN], sample->tensors, session->plan.outputs, err))
            return false;
    rulings->extra = verdict_ruling(session->extra);
    return true;
}

static bool hear_group(Session *session, int number, Rulings *rulings, Error *err) {
    Judge *judge = session->q->judge;
    const Trials *trials = session->q->trials;
    const SampleGroup *group = &trials->groups[number];
    int first_fresh = first_fresh_sample(trials, group);
    Verdict *held = session->held[number] = verdict_open(&session->arena, judge, err), *fresh = held;
    if (held && first_fresh > group->first_held)
        fresh = session->fresh[number] = verdict_open(&session->arena, judge, err);
    if (!fresh) return false;
    held->usual = fresh->usual = session->held[GIVEN];
    for (int i = group->first_held; i < group->samples.count; i++) {
        const Tensor *inputs = group->samples.items[i].tensors;
        if (!run_both(session, inputs, err) || !verdict_add(held, inputs, session->plan.outputs, err) ||
            (fresh != held && i >= first_fresh && !verdict_add(fresh, inputs, session->plan.outputs, err)))
            return false;
    }
    rulings->held[number] = verdict_ruling(held);
    rulings->fresh[number] = verdict_ruling(fresh);
    return (number != GIVEN || hear_extra(session, rulings, err)) &&
           verdict_rule_on_loss(held, &rulings->held[number], err);
}

Rulings judge_trial(Quantizer *q) {
    Error *err = q->g->err;
    Session session = {.q = q};
    Rulings rulings = {0};
    Graph *g = lower_model(q->trial, NULL, err);
    must(q, g);
    graph_expect(g, q->trials->groups[GIVEN].samples.items[0].tensors);
    bool ok = runner_open(&session.plan, g, NULL, NULL, q->options.device, err) &&
              judge_check_ports(q->judge, engine_program(session.plan.engine), err);
    for (int i = 0; ok && i < q->trials->group_count; i++) ok = hear_group(&session, i, &rulings, err);
    const char *padding = ok ? verdict_padding_text(session.held[GIVEN]) : NULL;
    rulings.padding = padding ? arena_printf(q->arena, "%s", padding) : NULL;
    for (int i = 0; i < MOST_GROUPS; i++) {
        verdict_close(session.held[i]);
        verdict_close(session.fresh[i]);
    }
    verdict_close(session.extra);
    runner_close(&session.plan);
    graph_free(g);
    arena_free(&session.arena);
    must(q, ok);
    return rulings;
}
