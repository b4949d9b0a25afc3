/* Where barriers follow, a group leaves together or not at all.
 *
 * It decides by votes, each of which costs one barrier. One word of local memory holds the number of the earliest
 * vote in which a work-item wanted to leave. So a quick work-item, already at the next vote, cannot change how a
 * slow one reads this one.
 */

/* Whether the group must do nothing. One work-item decides, since the host may set the flag at any moment. */
CLMAGIC_INLINE bool clmagic_group_skips(clmagic_state *state, volatile __local uint *last_vote) {
    state->last_vote = last_vote;
#ifdef CLMAGIC_ALONE /* a group of one, which has lost its barriers */
    *last_vote = CLMAGIC_NOWHERE;
    return clmagic_skips(state);
#endif
    if (!(get_local_id(0) | get_local_id(1) | get_local_id(2)))
        *last_vote = clmagic_skips(state) ? 0 : CLMAGIC_NOWHERE;
    barrier(CLK_LOCAL_MEM_FENCE);
    return *last_vote == 0;
}

CLMAGIC_INLINE void clmagic_vote(clmagic_state *state) {
    state->votes += state->votes < CLMAGIC_NOWHERE - 1;
    if (CLMAGIC_RARELY(state->leaving)) atomic_min(state->last_vote, state->votes);
}

CLMAGIC_INLINE bool clmagic_count_votes(clmagic_state *state) {
    bool leaves = *state->last_vote <= state->votes;
    if (CLMAGIC_RARELY(leaves)) {
        clmagic_expect(state, false, CLMAGIC_STOPPED, CLMAGIC_NOWHERE);
        state->fuel = -1;
    }
    return state->left = leaves;
}

/* A barrier, and whether the group leaves after it. It is a macro because some compilers need constant flags. */
#define clmagic_group_leaves(state, flags) \
    (clmagic_vote(state), barrier((flags) | CLK_LOCAL_MEM_FENCE), clmagic_count_votes(state))
