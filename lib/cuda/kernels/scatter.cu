// out = x[outer, p.length, p.inner], updated along its middle axis by updates[outer, p.steps, p.inner], in step order.
//
// Phase 0 copies x. With REPLACES, phase 1 finds the last step that names each element and phase 2 lets that one write.
// Otherwise in phase 1 each of a line's p.owners threads goes through all its steps, and applies those that are its
// own.

DEVICE void replace(const Parameters &p, Index update) {
    if (update >= p.lines * p.steps.value) return;
    const Index outer = update / p.inner / p.steps;
    const i64 position = p.positions[update];
    if (!checked(position, p.length, p.fault)) return;
    const i64 element = ((i64)outer * p.length + position) * p.inner.value + update % p.inner;
    if (p.phase == 1)
        atomicMax(&p.winners[element], (u64)update);
    else if (p.winners[element] == (u64)update)
        p.out[element] = p.updates[update];
}

DEVICE void combine(const Parameters &p, Index thread) {
    const Index line = thread / p.owners, owner = thread % p.owners;
    if (line >= p.lines) return;
    const i64 inner = p.inner.value, outer = line / p.inner, first = outer * p.steps.value * inner + line % p.inner;
    Element::Stored *out = p.out + outer * p.length * inner + line % p.inner;
    for (i64 update = first; update < first + p.steps.value * inner; update += inner) {
        const i64 position = p.positions[update];
        if (!checked(position, p.length, p.fault) || position % p.owners != owner) continue;
        Element::Stored &element = out[position * inner];
        element = Element::encode(Combine::apply(Element::decode(element), Element::decode(p.updates[update])));
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter(const __grid_constant__ Parameters p) {
    const Index thread = THREAD_NUMBER;
    begin_kernel();
    if (p.phase > 0) {
        if (REPLACES)
            replace(p, thread);
        else
            combine(p, thread);
    } else if (thread < p.elements) {
        p.out[thread] = p.x[thread];
        if (REPLACES) p.winners[thread] = 0;
    }
}
