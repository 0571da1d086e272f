// Losses over class scores [n, classes, ..] and targets [n, ..].
#include "lower/families.h"

static Value *likelihood_loss(Graph *g, const Node *n, Value *log_probabilities) {
    enum { MEAN, SUM, NONE };
    Value *target = cast(g, input(n, 1), TYPE_I64), *counted = filled(g, TYPE_BOOL, target->shape, 1);
    if (has_attr(n, "ignore_index"))
        counted = is_zero(g, equal(g, target, integer(g, TYPE_I64, attr_int(n, "ignore_index", 0))));
    target = or_zero(g, counted, target);
    Value *loss = drop_axes(g, take_along(g, log_probabilities, 1, insert_axis(g, target, 1)), 1U << 1);
    Value *weight = optional_input(n, 2) ? widen(g, take(g, ranked_input(n, 2, 1, 1), 0, target)) : like(g, loss, 1);
    loss = or_zero(g, counted, multiply(g, unary(g, SCALAR_NEG, loss), weight));
    int reduction = ATTR_CHOICE(n, "reduction", "mean", "sum", "none");
    unsigned all = axes_from(0, loss->shape.rank);
    if (reduction != NONE) loss = drop_axes(g, sum(g, loss, all), all);
    if (reduction == MEAN) loss = divide(g, loss, drop_axes(g, sum(g, or_zero(g, counted, weight), all), all));
    return cast(g, loss, input(n, 0)->type);
}

static Value *lower_likelihood_loss(Graph *g, Node *n) {
    return likelihood_loss(g, n, widen(g, ranked_input(n, 0, 2, MAX_RANK)));
}

static Value *lower_cross_entropy_loss(Graph *g, Node *n) {
    Value *log_probabilities = log_softmax(g, widen(g, ranked_input(n, 0, 2, MAX_RANK)), 1U << 1);
    set_output(n, 1, cast(g, log_probabilities, input(n, 0)->type));
    return likelihood_loss(g, n, log_probabilities);
}

const Operator loss_operators[] = {
    OPERATOR("NegativeLogLikelihoodLoss", lower_likelihood_loss),
    OPERATOR("SoftmaxCrossEntropyLoss", lower_cross_entropy_loss),
    {0},
};
