// Builds the quantized model as plan-build would, and puts it before the judge.
#include "lower/lower.h"
#include "quant/budget/trials.h"

typedef struct Session {
    Quantizer *q;
    Arena arena;
    Runner plan;
    Verdict *held[MOST_GROUPS], *fresh[MOST_GROUPS];
} Session;

static bool hear_group(Session *session, int number, Rulings *rulings, Error *err) {
    Judge *judge = session->q->judge;
    const Trials *trials = session->q->trials;
    const Group *group = &trials->groups[number];
    int first_fresh = first_fresh_sample(trials, group);
    Verdict *held = session->held[number] = verdict_open(&session->arena, judge, err), *fresh = held;
    if (held && first_fresh > group->first_held)
        fresh = session->fresh[number] = verdict_open(&session->arena, judge, err);
    if (!fresh) return false;
    held->usual = fresh->usual = session->held[GIVEN];
    for (int i = group->first_held; i < group->samples.count; i++) {
        const Tensor *inputs = group->samples.items[i].tensors;
        if (!judge_run(judge, inputs, err) || !runner_run(&session->plan, inputs, err) ||
            !verdict_add(held, inputs, session->plan.outputs, err) ||
            (fresh != held && i >= first_fresh && !verdict_add(fresh, inputs, session->plan.outputs, err)))
            return false;
    }
    rulings->held[number] = verdict_ruling(held);
    rulings->fresh[number] = verdict_ruling(fresh);
    return verdict_add_loss(held, &rulings->held[number], err);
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
    runner_close(&session.plan);
    graph_free(g);
    arena_free(&session.arena);
    must(q, ok);
    return rulings;
}
