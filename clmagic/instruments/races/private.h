/* Reads of unset private memory. A variable that may be read too early has marks: a bit for each piece of it, which
 * its declaration clears and each write sets. The first such read is kept as one of unset local memory is. */

/* Keeps a variable of one word in a register, by never indexing it with what only the launch knows. */
#define CLMAGIC_MARKS_AT(marks, words, piece) (marks)[(words) == 1 ? 0 : (piece) / 64]

CLMAGIC_INLINE void clmagic_mark_all(ulong *marks, uint words, ulong value) {
    for (uint word = 0; word < words; word++) marks[word] = value;
}

/* A write of `count` pieces, if it `happens`. */
CLMAGIC_INLINE void clmagic_mark(ulong *marks, uint words, bool happens, uint first, uint count) {
    for (uint step = 0; step < count; step++) {
        uint piece = happens ? first + step : 0;
        CLMAGIC_MARKS_AT(marks, words, piece) |= (ulong)happens << piece % 64;
    }
}

/* A read of `count` pieces, if it `happens`. All must be set, or only some of a type that `has_padding`. */
CLMAGIC_INLINE void clmagic_need(
    clmagic_state *state, ulong *marks, uint words, bool happens, uint first, uint count, bool has_padding,
    uint site_and_array, uint offset
) {
    uint set = 0;
    for (uint step = 0; step < count; step++) {
        uint piece = happens ? first + step : 0;
        set += CLMAGIC_MARKS_AT(marks, words, piece) >> piece % 64 & 1;
    }
    bool is_first = happens & (set < (has_padding ? 1 : count)) & state->clean & !state->unset;
    state->unset = is_first ? site_and_array : state->unset;
    state->unset_at = is_first ? offset : state->unset_at;
}

/* PoCL would give a group one variable between them, if all were seen to set it to the same value as a whole. */
CLMAGIC_INLINE uint clmagic_poison(clmagic_state *state) {
    return state->poison | state->zero;
}

/* A compiler may drop whatever depends on a variable that it knows to be unset, and the report with it. So a small
 * one is always filled. A large one is filled only to see whether its contents matter. */
CLMAGIC_INLINE void clmagic_fill(clmagic_state *state, __private uchar *bytes, uint count) {
#ifndef CLMAGIC_POISONS
    if (count > 256) return;
#endif
    for (uint at = 0; at < count; at++) bytes[at] = (uchar)clmagic_poison(state);
}
