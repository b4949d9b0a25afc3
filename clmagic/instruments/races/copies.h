/* Misuse of asynchronous copies, which the whole group must make with the same arguments, and must wait for. */

/* Adds one side of a copy to a digest of its arguments. */
CLMAGIC_INLINE void clmagic_digest(clmagic_state *state, uint array, ulong offset, ulong elements, ulong stride) {
    ulong digest = state->digest;
    digest = (digest ^ array) * 0x9e3779b97f4a7c15ul;
    digest = (digest ^ offset) * 0x9e3779b97f4a7c15ul;
    digest = (digest ^ elements) * 0x9e3779b97f4a7c15ul;
    state->digest = (digest ^ stride) * 0x9e3779b97f4a7c15ul >> 32;
}

/* Holds that digest against the first work-item's. The others store theirs in a second word, to need no branch. */
CLMAGIC_INLINE void clmagic_compare_copies(clmagic_state *state, uint site) {
    state->digests[state->item % state->size != 0] = state->digest;
    barrier(CLK_LOCAL_MEM_FENCE);
    bool is_first = (state->digests[0] != state->digest) & !state->uneven;
    barrier(CLK_LOCAL_MEM_FENCE);
    state->uneven = is_first ? site : state->uneven;
    state->digest = 0;
}

/* A copy that is given an event may share it, and one that is given 0 is sure to make a new one. */
CLMAGIC_INLINE void clmagic_copy_begins(clmagic_state *state, uint site, bool has_new_event) {
    state->events = max(state->events + has_new_event, 1u);
    state->last_copy = site;
}

CLMAGIC_INLINE void clmagic_copies_end(clmagic_state *state, uint events) {
    state->events -= min(state->events, events);
}

/* This comes before clmagic_finish. After a fault, a group leaves its copies unfinished through no fault of its own. */
CLMAGIC_INLINE void clmagic_finish_copies(clmagic_state *state) {
    if (!CLMAGIC_RARELY(state->clean & ((state->uneven | state->events) != 0))) return;
    uint site = state->uneven ? state->uneven : state->last_copy, what = state->uneven ? CLMAGIC_UNEVEN : CLMAGIC_UNAWAITED;
    clmagic_find(CLMAGIC_ENTRY(state->table, site, what), state->item, 0, 0, 0);
    state->found |= 1;
}
