/* Integer division by zero is noted, and divides by one instead: some processors would trap. */

CLMAGIC_INLINE void clmagic_divides(clmagic_state *state, bool by_zero, uint site) {
    if (CLMAGIC_RARELY(by_zero) && state->clean && state->division == CLMAGIC_NOWHERE) state->division = site;
}

#define CLMAGIC_DIVISOR(type)                                                                   \
    CLMAGIC_INLINE type clmagic_divisor_##type(clmagic_state *state, type divisor, uint site) { \
        clmagic_divides(state, divisor == 0, site);                                             \
        return divisor == 0 ? 1 : divisor;                                                      \
    }

#define CLMAGIC_VECTOR_DIVISOR(type)                                                            \
    CLMAGIC_INLINE type clmagic_divisor_##type(clmagic_state *state, type divisor, uint site) { \
        clmagic_divides(state, any(divisor == (type)0), site);                                  \
        return divisor == (type)0 ? (type)1 : divisor;                                          \
    }

static __attribute__((noinline)) void clmagic_note(volatile __global clmagic_report *report, uint serial, uint site) {
    if (clmagic_claims(&report->noted, serial) && site < report->division) atomic_min(&report->division, site);
}

CLMAGIC_INLINE void clmagic_note_division(clmagic_state *state) {
    if (CLMAGIC_RARELY(state->division != CLMAGIC_NOWHERE)) clmagic_note(state->report, state->serial, state->division);
}
