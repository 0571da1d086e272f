// Joins activations and their channels along carriers, with disjoint sets.
#include "quant/network/family.h"

#include "quant/network/sets.h"

typedef struct FamilyJoiner {
    int *first;                  // by activation: the number of its first channel
    int *activations, *channels; // disjoint sets
} FamilyJoiner;

static void join(FamilyJoiner *joiner, const Activation *part, const Activation *whole, int64_t offset) {
    sets_join(joiner->activations, part->id, whole->id);
    for (int c = 0; c < part->channels; c++)
        sets_join(joiner->channels, joiner->first[part->id] + c, joiner->first[whole->id] + (int)offset + c);
}

static void join_carrier(FamilyJoiner *joiner, const Layer *carrier) {
    bool gathers = onnx_is(carrier->node, "Concat");
    const Wires *parts = gathers ? &carrier->inputs : &carrier->outputs;
    const Activation *whole = (gathers ? carrier->outputs : carrier->inputs).items[0]->activation;
    int64_t offset = carrier->first_channel;
    LIST_EACH (part, *parts) {
        const Activation *activation = (*part)->activation;
        join(joiner, activation, whole, offset);
        if (activation->channels < whole->channels) offset += activation->channels;
    }
}

Family **find_families(Arena *arena, const Network *network) {
    int activation_count = network->activations.count, channel_count = 0;
    FamilyJoiner joiner = {.first = NEW_ARRAY(arena, int, activation_count),
                           .activations = sets_new(arena, activation_count)};
    for (int id = 0; id < activation_count; id++) {
        joiner.first[id] = channel_count;
        channel_count += (int)network->activations.items[id]->channels;
    }
    joiner.channels = sets_new(arena, channel_count);
    LIST_EACH (layer, network->layers) {
        if ((*layer)->role == ROLE_CARRIER) join_carrier(&joiner, *layer);
    }
    Family **families = NEW_ARRAY(arena, Family *, activation_count);
    int *class_after = NEW_ARRAY(arena, int, channel_count); // of each set's root; 0 until it has one
    for (int id = 0; id < activation_count; id++) {
        Family **shared = &families[sets_root(joiner.activations, id)];
        if (!*shared) *shared = NEW(arena, Family);
        Family *family = families[id] = *shared;
        Member member = {network->activations.items[id],
                         NEW_ARRAY(arena, int, network->activations.items[id]->channels)};
        for (int c = 0; c < member.activation->channels; c++) {
            int *after = &class_after[sets_root(joiner.channels, joiner.first[id] + c)];
            if (!*after) *after = ++family->class_count;
            member.classes[c] = *after - 1;
        }
        LIST_PUSH(arena, family->members, member);
    }
    return families;
}

Family *family_of_one(Arena *arena, const Activation *activation) {
    Family *family = NEW(arena, Family);
    family->class_count = (int)activation->channels;
    LIST_PUSH(arena, family->members, (Member){activation, sets_new(arena, family->class_count)});
    return family;
}

bool family_can_pad_first(const Family *family) {
    LIST_EACH (member, family->members) {
        LIST_EACH (reader, member->activation->readers)
            if ((*reader)->product && (*reader)->product->can_pad_first) return true;
    }
    return false;
}
