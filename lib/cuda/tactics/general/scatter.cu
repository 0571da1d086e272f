// out = x[outer, p.length, p.inner], updated along its middle axis by updates[outer, p.steps, p.inner], in step order.
//
// Phase 0 copies x. With REPLACES, phase 1 finds the last step that names each element and phase 2 lets that one write.
// With SORTED, p.order lists each line's steps by their positions, or with SHARED_ORDER those of all the lines at one
// outer place, and in phase 1 the first to name an element applies all that do. With neither, in phase 1 one thread
// applies all the steps of a line. With IN_PLACE, out is x, and phase 0 only clears what phase 1 will need.

struct Line {
    Index outer, inner;

    METHOD i64 position(const Parameters &p, Index step) const { return position_at(p, outer, step, inner); }
    METHOD i64 element(const Parameters &p, i64 at) const {
        return ((i64)outer * p.length + at) * p.inner.value + inner;
    }
    METHOD Element::Stored update(const Parameters &p, Index step) const {
        return p.updates[(outer * p.steps.value + step) * p.inner.value + inner];
    }
    METHOD Index sorted_step(const Parameters &p, i64 rank) const {
        const i64 at = outer * p.steps.value + rank;
        return p.order[SHARED_ORDER ? at : at * p.inner.value + inner];
    }
};

DEVICE Element::Stored combined(Element::Stored element, Element::Stored update) {
    return Element::encode(Combine::apply(Element::decode(element), Element::decode(update)));
}

DEVICE void replace(const Parameters &p, Line line, Index step) {
    const i64 position = line.position(p, step);
    if (!checked(position, p.length, p.fault)) return;
    const i64 element = line.element(p, position);
    if (p.phase == 0)
        p.winners[element] = 0;
    else if (p.phase == 1)
        atomicMax(&p.winners[element], (u64)step);
    else if ((IN_PLACE && p.steps.value == 1) || p.winners[element] == (u64)step)
        p.out[element] = line.update(p, step);
}

DEVICE void combine_all(const Parameters &p, Line line) {
    for (Index step = 0; step < p.steps.value; step++) {
        const i64 position = line.position(p, step);
        if (!checked(position, p.length, p.fault)) continue;
        Element::Stored &element = p.out[line.element(p, position)];
        element = combined(element, line.update(p, step));
    }
}

// A few updates are loaded at a time, before it is known whether they are the element's.
DEVICE void combine_sorted(const Parameters &p, Line line, Index rank) {
    constexpr int AHEAD = 8;
    const i64 position = line.position(p, line.sorted_step(p, rank));
    if (!checked(position, p.length, p.fault)) return;
    if (rank > 0 && line.position(p, line.sorted_step(p, rank - 1)) == position) return;
    Element::Stored element = p.x[line.element(p, position)];
    bool more = true;
    for (i64 at = rank; more; at += AHEAD) {
        Element::Stored updates[AHEAD];
        i64 positions[AHEAD];
        LANES(AHEAD) {
            const Index step = line.sorted_step(p, lesser<i64>(at + i, p.steps.value - 1));
            positions[i] = line.position(p, step);
            updates[i] = line.update(p, step);
        }
        LANES(AHEAD) {
            more &= at + i < p.steps.value && positions[i] == position;
            if (more) element = combined(element, updates[i]);
        }
    }
    p.out[line.element(p, position)] = element;
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter(const __grid_constant__ Parameters p) {
    const Index thread = THREAD_NUMBER, step = thread / p.inner % p.steps;
    const Line line = {thread / p.inner / p.steps, thread % p.inner};
    begin_kernel();
    if (thread >= p.threads) return;
    if (p.phase == 0 && !IN_PLACE) {
        p.out[thread] = p.x[thread];
        if (REPLACES) p.winners[thread] = 0;
    } else if (REPLACES) {
        replace(p, line, step);
    } else if (SORTED) {
        combine_sorted(p, line, step);
    } else {
        combine_all(p, {thread / p.inner, line.inner});
    }
}
