// With enough runs, each layer is measured alone. Otherwise layers of like harm on the given samples are measured as a
// bundle, whose harm they share as they do there. The bundle whose harm has grown most is halved, again and again,
// which singles out a layer that only long inputs upset.
#include "quant/budget/bundles.h"

#include <math.h>
#include <stdlib.h>

typedef struct Bundle {
    const Suspect *first;
    int count;
    Harm *harms; // by piece
} Bundle;
typedef LIST(Bundle) Bundles;

static double bounded(const Harm *harm) { return fmin(harm->squared, WORST_HARM); }

static Bundle measure_bundle(Arena *arena, const Inquiry *inquiry, const Suspect *first, int count) {
    Bundle bundle = {first, count, NEW_ARRAY(arena, Harm, inquiry->pieces)};
    inquiry->measure(inquiry->context, first, count, bundle.harms);
    return bundle;
}

static double given_harm(const Bundle *bundle, int piece) {
    double sum = 0;
    for (int i = 0; i < bundle->count; i++) sum += bounded(&bundle->first[i].given[piece]);
    return sum;
}

// Of those that can be halved. NULL if none has grown.
static Bundle *most_grown(const Bundles *bundles, int pieces) {
    Bundle *found = NULL;
    double most = 0;
    LIST_EACH (bundle, *bundles) {
        for (int piece = 0; bundle->count > 1 && piece < pieces; piece++) {
            double growth = bounded(&bundle->harms[piece]) - given_harm(bundle, piece);
            if (growth <= most) continue;
            most = growth;
            found = bundle;
        }
    }
    return found;
}

static void share_out(const Bundle *bundle, int piece) {
    double whole = given_harm(bundle, piece);
    for (const Suspect *suspect = bundle->first; suspect < bundle->first + bundle->count; suspect++) {
        double share = whole > 0 ? bounded(&suspect->given[piece]) / whole : 1.0 / bundle->count;
        const Harm *like = bundle->count > 1 ? suspect->given : bundle->harms;
        suspect->joined[piece] = (Harm){share * bounded(&bundle->harms[piece]), like[piece].evenness};
    }
}

static double worst_given(const Suspect *suspect, int pieces) {
    double worst = 0;
    for (int piece = 0; piece < pieces; piece++) worst = fmax(worst, bounded(&suspect->given[piece]));
    return worst;
}

static int by_harm(const void *first, const void *second, void *pieces) {
    const Suspect *a = first, *b = second;
    double x = worst_given(a, *(int *)pieces), y = worst_given(b, *(int *)pieces);
    return x != y ? (x < y) - (x > y) : a->layer - b->layer;
}

void find_joined_harms(Arena *arena, Inquiry *inquiry) {
    Suspects suspects = inquiry->suspects;
    qsort_r(suspects.items, (size_t)suspects.count, sizeof(Suspect), by_harm, &inquiry->pieces);
    int count = inquiry->most_runs >= suspects.count ? suspects.count : inquiry->most_runs / 2;
    Bundles bundles = {0};
    for (int i = 0; i < count; i++) {
        int first = i * suspects.count / count, end = (i + 1) * suspects.count / count;
        LIST_PUSH(arena, bundles, measure_bundle(arena, inquiry, suspects.items + first, end - first));
    }
    Bundle *grown;
    for (int runs = count + 2; runs <= inquiry->most_runs && (grown = most_grown(&bundles, inquiry->pieces));
         runs += 2) {
        Bundle whole = *grown;
        int half = whole.count / 2;
        *grown = measure_bundle(arena, inquiry, whole.first, half);
        LIST_PUSH(arena, bundles, measure_bundle(arena, inquiry, whole.first + half, whole.count - half));
    }
    LIST_EACH (bundle, bundles)
        for (int piece = 0; piece < inquiry->pieces; piece++) share_out(bundle, piece);
}
