// out = x[outer, p.length, p.inner], updated along its middle axis by updates[outer, p.steps, p.inner], in step order.
//
// Phase 0 copies x. With REPLACES, phase 1 finds the last step that names each element and phase 2 lets that one write.
// With SORTED, p.order lists each line's steps by their positions, and in phase 1 the first to name an element applies
// all that do. With neither, in phase 1 one thread applies all the steps of a line.

DEVICE i64 element_at(const Parameters &p, Index update, i64 position) {
    return ((i64)(update / p.inner / p.steps) * p.length + position) * p.inner.value + update % p.inner;
}

DEVICE Element::Stored combined(Element::Stored element, Element::Stored update) {
    return Element::encode(Combine::apply(Element::decode(element), Element::decode(update)));
}

DEVICE void replace(const Parameters &p, Index update) {
    const i64 position = p.positions[update];
    if (!checked(position, p.length, p.fault)) return;
    const i64 element = element_at(p, update, position);
    if (p.phase == 1)
        atomicMax(&p.winners[element], (u64)update);
    else if (p.winners[element] == (u64)update)
        p.out[element] = p.updates[update];
}

DEVICE void combine_line(const Parameters &p, Index line) {
    const Index first = line / p.inner * p.steps.value * p.inner.value + line % p.inner;
    for (Index step = 0; step < p.steps.value; step++) {
        const Index update = first + step * p.inner.value;
        if (!checked(p.positions[update], p.length, p.fault)) continue;
        Element::Stored &element = p.out[element_at(p, first, p.positions[update])];
        element = combined(element, p.updates[update]);
    }
}

// A few updates are loaded at a time, before it is known whether they are the element's.
DEVICE void combine_sorted(const Parameters &p, Index thread) {
    constexpr int AHEAD = 8;
    const Index rank = thread / p.inner % p.steps, first = thread - rank * p.inner.value;
    const auto update_at = [&](i64 at) { return first + p.order[first + at * p.inner.value] * p.inner.value; };
    const i64 position = p.positions[update_at(rank)];
    if (!checked(position, p.length, p.fault) || (rank > 0 && p.positions[update_at(rank - 1)] == position)) return;
    Element::Stored element = p.x[element_at(p, thread, position)];
    bool more = true;
    for (i64 at = rank; more; at += AHEAD) {
        Element::Stored updates[AHEAD];
        i64 positions[AHEAD];
        LANES(AHEAD) {
            const i64 update = update_at(lesser<i64>(at + i, p.steps.value - 1));
            positions[i] = p.positions[update], updates[i] = p.updates[update];
        }
        LANES(AHEAD) {
            more &= at + i < p.steps.value && positions[i] == position;
            if (more) element = combined(element, updates[i]);
        }
    }
    p.out[element_at(p, thread, position)] = element;
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter(const __grid_constant__ Parameters p) {
    const Index thread = THREAD_NUMBER;
    begin_kernel();
    if (thread >= p.threads) return;
    if (p.phase == 0) {
        p.out[thread] = p.x[thread];
        if (REPLACES) p.winners[thread] = 0;
    } else if (REPLACES) {
        replace(p, thread);
    } else if (SORTED) {
        combine_sorted(p, thread);
    } else {
        combine_line(p, thread);
    }
}
