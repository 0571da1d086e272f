// Joins sites and their channels along carriers, with disjoint sets.
#include "quant/network/family.h"

#include "quant/network/sets.h"

typedef struct Joiner {
    int *first;            // by site: the number of its first channel
    int *sites, *channels; // disjoint sets
} Joiner;

static void join(Joiner *joiner, const Site *part, const Site *whole, int64_t offset) {
    sets_join(joiner->sites, part->id, whole->id);
    for (int c = 0; c < part->channels; c++)
        sets_join(joiner->channels, joiner->first[part->id] + c, joiner->first[whole->id] + (int)offset + c);
}

static void join_carrier(Joiner *joiner, const Layer *carrier) {
    bool gathers = onnx_is(carrier->node, "Concat");
    const Wires *parts = gathers ? &carrier->inputs : &carrier->outputs;
    const Site *whole = (gathers ? carrier->outputs : carrier->inputs).items[0]->site;
    int64_t offset = carrier->first_channel;
    LIST_EACH (part, *parts) {
        const Site *site = (*part)->site;
        join(joiner, site, whole, offset);
        if (site->channels < whole->channels) offset += site->channels;
    }
}

Family **find_families(Arena *arena, const Network *network) {
    int site_count = network->sites.count, channel_count = 0;
    Joiner joiner = {.first = NEW_ARRAY(arena, int, site_count), .sites = sets_new(arena, site_count)};
    for (int id = 0; id < site_count; id++) {
        joiner.first[id] = channel_count;
        channel_count += (int)network->sites.items[id]->channels;
    }
    joiner.channels = sets_new(arena, channel_count);
    LIST_EACH (layer, network->layers) {
        if ((*layer)->role == ROLE_CARRIER) join_carrier(&joiner, *layer);
    }
    Family **families = NEW_ARRAY(arena, Family *, site_count);
    int *class_after = NEW_ARRAY(arena, int, channel_count); // of each set's root; 0 until it has one
    for (int id = 0; id < site_count; id++) {
        Family **shared = &families[sets_root(joiner.sites, id)];
        if (!*shared) *shared = NEW(arena, Family);
        Family *family = families[id] = *shared;
        Member member = {network->sites.items[id], NEW_ARRAY(arena, int, network->sites.items[id]->channels)};
        for (int c = 0; c < member.site->channels; c++) {
            int *after = &class_after[sets_root(joiner.channels, joiner.first[id] + c)];
            if (!*after) *after = ++family->class_count;
            member.classes[c] = *after - 1;
        }
        LIST_PUSH(arena, family->members, member);
    }
    return families;
}

Family *family_of_one(Arena *arena, const Site *site) {
    Family *family = NEW(arena, Family);
    family->class_count = (int)site->channels;
    LIST_PUSH(arena, family->members, (Member){site, sets_new(arena, family->class_count)});
    return family;
}
