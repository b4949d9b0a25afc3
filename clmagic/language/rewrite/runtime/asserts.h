/* A failed `assert` is a fault. Each bit of `evaluated` says that one of `values` holds a part of its condition. */

CLMAGIC_INLINE void clmagic_asserts(clmagic_state *state, bool holds, uint site, uint evaluated, ulong4 values) {
    bool is_first = state->clean & !holds;
    state->values = is_first ? values : state->values;
    state->has_values |= is_first;
    clmagic_expect(state, holds, site, evaluated);
}
