// Marks the wires whose padding tokens calibration leaves out.
#include "quant/network/padding.h"

#include "base/words.h"

void find_padded_wires(Network *network) {
    LIST_EACH (each, network->wires) {
        Wire *wire = *each;
        wire->is_padded = wire_is_data(wire) && !wire_is_hidden(wire) && real_elements(&network->places, wire->value) &&
                          !padding_spreads(&network->places, wire->value);
    }
}

bool padding_parse(const char *choice, bool *keeps, Error *err) {
    int chosen = false;
    bool is_known = !choice || choice_parse(PADDING_NAMES, choice, &chosen, err);
    *keeps = chosen;
    return is_known || error_context(err, "padding");
}

void padding_keep(Network *network) {
    LIST_EACH (set, network->places.sets) set->real = NULL;
    LIST_EACH (wire, network->wires) (*wire)->is_padded = false;
}

Value *wire_unpadded(const Network *network, const Wire *wire, float fill) {
    return wire->is_padded ? without_padding(network, wire->value, fill) : cast(network->graph, wire->value, TYPE_F32);
}

Value *without_padding(const Network *network, Value *x, float fill) {
    Graph *g = network->graph;
    Value *flags = real_elements(&network->places, x);
    return flags ? where(g, flags, cast(g, x, TYPE_F32), real(g, TYPE_F32, fill)) : cast(g, x, TYPE_F32);
}
