/* Leaving loops: when the host says so, and after a fault, since reads that give 0 could keep one going. */

/* Whether to leave. `cost` is about how many plain iterations one of this loop's is worth. A work-item that has
 * faulted goes on for `patience` more looks at the flag, so that lower ones in its group get to their own faults. */
CLMAGIC_INLINE bool clmagic_leaves(clmagic_state *state, int cost, int patience, uint site) {
    state->fuel -= cost;
    if (!CLMAGIC_RARELY(state->fuel < 0)) return false;
    bool stop = ((volatile __global clmagic_report *)state->report)->stop;
    clmagic_expect(state, !stop, CLMAGIC_STOPPED, site);
    state->overdue += !state->clean && !state->leaving;
    state->leaving |= stop || (!state->clean && state->tag == CLMAGIC_STOPPED) || state->overdue > patience;
    state->fuel = state->leaving ? -1 : CLMAGIC_FUEL;
    return state->leaving;
}

/* Whether a loop may run without looking at the flag. If not, its checked form finds out why. */
CLMAGIC_INLINE bool clmagic_may_run(clmagic_state *state) {
    if (!CLMAGIC_RARELY(state->fuel < 0)) return true;
    if (!state->clean || ((volatile __global clmagic_report *)state->report)->stop) return false;
    state->fuel = CLMAGIC_FUEL;
    return true;
}

CLMAGIC_INLINE void clmagic_spend(clmagic_state *state, ulong cost) {
    state->fuel -= (int)cost;
}

/* A counted loop may run with no checks if its first and last iterations pass them. It then cannot be stopped,
 * so it must be short. `first` and `end` are of the counter, which stays below `end`. Returns 0 if it is not. */
CLMAGIC_INLINE ulong clmagic_trips(long first, long end, long step, ulong most) {
    ulong distance = (ulong)end - (ulong)first;
    if (first >= end || step <= 0 || step > INT_MAX || distance > INT_MAX) return 0;
    uint trips = ((uint)distance - 1) / (uint)step + 1;
    return trips <= most ? trips : 0;
}

/* Whether `first`, `second`, and so on in equal steps, are all below `limit`. */
CLMAGIC_INLINE bool clmagic_all_below(ulong first, ulong second, ulong trips, ulong limit) {
    ulong step = second - first;
    return (first < limit) & (first + step * (trips - 1) < limit) & (step + (1ul << 40) < 1ul << 41);
}

#ifdef CLMAGIC_NULL
CLMAGIC_INLINE bool clmagic_all_inside(
    clmagic_array array, size_t address, ulong first, ulong second, ulong trips, ulong bytes, bool writes
) {
    ulong places = array.size >= bytes && (array.writable || !writes) ? array.size - bytes + 1 : 0;
    ulong shift = (ulong)(long)(ptrdiff_t)(address - array.base) - array.start;
    return clmagic_all_below(first + shift, second + shift, trips, places);
}
#endif
