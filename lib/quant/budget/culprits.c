// Finds layers whose harm the ranking missed.
//
// Some layers do their harm through a few values, such as a language model's first token, and how much is a matter of
// chance in each sample. The few that rank may show none of it. No other layer makes up for such a one, so the search
// would raise a great many in vain. Its harm shows in samples that stand out, and halving the layers leads to it.
#include "quant/budget/search.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_WITNESSES = 4, FEWEST_FRESH = 4 }; // the last stay to report the error on
static const double standing_out = 1.25;       // a sample's squared error, over the mean
static const double least_part = 0.1;          // of that error, which a culprit makes beyond its known harm
// A harm, over what it was taken to be. The ranking weighs its harms, so a smaller ratio says nothing.
static const double news = 6;

// A sample, with its squared error in the last trial.
typedef struct Witness {
    SampleGroup *group;
    int sample;
    double error;
} Witness;
typedef LIST(Witness) Witnesses;

typedef struct Hearing {
    Search *search;
    int piece;
    LIST(Climber *) climbers; // that are quantized
    Suspects suspects;        // the same
} Hearing;

static int by_error(const void *first, const void *second) {
    const Witness *a = first, *b = second;
    return a->error != b->error ? (a->error < b->error) - (a->error > b->error) : a->sample - b->sample;
}

static Witnesses find_witnesses(Quantizer *q, int piece) {
    SampleGroup *groups[] = {&q->trials->groups[GIVEN], &q->trials->widened};
    Witnesses all = {0};
    double sum = 0;
    for (SampleGroup **group = groups; group < groups + COUNT_OF(groups); group++) {
        for (int sample = (*group)->first_held; sample < (*group)->samples.count; sample++) {
            LIST_PUSH(q->arena, all,
                      (Witness){*group, sample, (*group)->errors[sample * q->trials->pieces.count + piece]});
            sum += all.items[all.count - 1].error;
        }
    }
    if (all.count) qsort(all.items, (size_t)all.count, sizeof(Witness), by_error);
    int count = 0;
    while (count < MIN(all.count, MOST_WITNESSES) && all.items[count].error * all.count > standing_out * sum) count++;
    all.count = count;
    return all;
}

static bool is_fresh(const Trials *trials, const Witness *witness) {
    return witness->group != &trials->widened && witness->sample >= first_fresh_sample(trials, witness->group);
}

// So many of a group's samples, as a group in which they all rank.
static SampleGroup part_of(const Trials *trials, const SampleGroup *group, int first, int count) {
    SampleGroup part = {.samples = group->samples, .ranking = count, .spreads = trials->groups[GIVEN].spreads};
    if (!count) return part;
    part.samples.items += first;
    part.references = group->references + first;
    return part;
}

static double *known_harm(const Hearing *hearing, int suspect) {
    const Climber *climber = hearing->climbers.items[suspect];
    return &climber->harm[climber->rung][hearing->piece];
}

static double measured_harm(const Hearing *hearing, const SampleGroup *group, int first, int count) {
    Quantizer *q = hearing->search->q;
    Harm *harms = NEW_ARRAY(q->arena, Harm, q->trials->pieces.count);
    trials_measure_harm(q, group, gates_for(q, hearing->suspects.items + first, count), harms);
    return harms[hearing->piece].squared;
}

static double surprise(const Hearing *hearing, const SampleGroup *group, int first, int count) {
    double harm = measured_harm(hearing, group, first, count);
    for (int i = first; i < first + count; i++) harm -= *known_harm(hearing, i);
    return harm;
}

// Gives a suspect's number, or -1.
static int bisect(const Hearing *hearing, const Witness *witness) {
    SampleGroup alone = part_of(hearing->search->q->trials, witness->group, witness->sample, 1);
    int first = 0, count = hearing->suspects.count;
    double least = least_part * measured_harm(hearing, &alone, first, count);
    while (count > 1) {
        int half = count / 2;
        double low = surprise(hearing, &alone, first, half),
               high = surprise(hearing, &alone, first + half, count - half);
        if (!(fmax(low, high) > least)) return -1;
        first += low >= high ? 0 : half;
        count = low >= high ? half : count - half;
    }
    return first;
}

// On the witness and all the samples that are not fresh, so that one bad sample counts as one of many.
static double mean_harm(const Hearing *hearing, const Witness *witness, int suspect) {
    const Trials *trials = hearing->search->q->trials;
    const SampleGroup parts[] = {part_of(trials, &trials->groups[GIVEN], 0, trials->groups[GIVEN].ranking),
                                 part_of(trials, &trials->widened, 0, trials->widened.samples.count),
                                 part_of(trials, witness->group, witness->sample, is_fresh(trials, witness))};
    double sum = 0, count = 0;
    for (const SampleGroup *part = parts; part < parts + COUNT_OF(parts); part++) {
        if (part->ranking) sum += part->ranking * measured_harm(hearing, part, suspect, 1);
        count += part->ranking;
    }
    return fmin(sum / count, WORST_HARM);
}

// A sample that has had a say is fresh no longer. It trades places with the first fresh one.
static void let_rank(Witnesses *witnesses, const Witness *witness) {
    SampleGroup *given = witness->group;
    int place = given->ranking++, sample = witness->sample;
    KeptSample inputs = given->samples.items[sample];
    Tensor *references = given->references[sample];
    given->samples.items[sample] = given->samples.items[place];
    given->references[sample] = given->references[place];
    given->samples.items[place] = inputs;
    given->references[place] = references;
    LIST_EACH (other, *witnesses)
        if (other->group == given && other->sample == place) other->sample = sample;
}

// Returns whether the witness shows a layer to do much more harm than was known.
static bool hear(const Hearing *hearing, const Witness *witness) {
    int suspect = bisect(hearing, witness);
    double found = suspect < 0 ? 0 : mean_harm(hearing, witness, suspect);
    if (suspect < 0 || !(found > news * *known_harm(hearing, suspect))) return false;
    *known_harm(hearing, suspect) = found;
    Climber *climber = hearing->climbers.items[suspect];
    if (climber->rung == RUNG_DEFAULT) climber->alone = fmax(climber->alone, sqrt(found));
    return true;
}

bool expose_culprits(Search *search, int piece) {
    Quantizer *q = search->q;
    Witnesses witnesses = find_witnesses(q, piece);
    Hearing hearing = {search, .piece = piece};
    Precision *precisions = float_precisions(q);
    LIST_EACH (climber, search->climbers) {
        if (!precision_is_quantized(climber->precisions[climber->rung])) continue;
        precisions[climber->layer->id] = climber->precisions[climber->rung];
        LIST_PUSH(q->arena, hearing.climbers, climber);
        LIST_PUSH(q->arena, hearing.suspects, (Suspect){.layer = climber->layer->id});
    }
    if (!witnesses.count || !hearing.suspects.count) return false;
    load_gated(search, precisions);
    bool is_news = false;
    LIST_EACH (witness, witnesses) {
        const SampleGroup *group = witness->group;
        bool was_fresh = is_fresh(q->trials, witness);
        if ((was_fresh && group->samples.count - group->ranking <= FEWEST_FRESH) || !hear(&hearing, witness)) continue;
        if (was_fresh) let_rank(&witnesses, witness);
        is_news = true;
    }
    trials_unload(q);
    return is_news;
}
