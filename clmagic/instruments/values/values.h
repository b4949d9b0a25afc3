/* Logging one group's values, and marking what all groups touch. layout.py describes the buffer, and defines the
 * constants. A work-item's counts live in its row of that buffer, so that one which is not recorded carries little.
 */

#define CLMAGIC_PLACE(array, offset) \
    ((ulong)(array) << CLMAGIC_OFFSET_BITS | ((ulong)(offset) & ((1ul << CLMAGIC_OFFSET_BITS) - 1)))
#define CLMAGIC_PUT(probe, place, value) \
    clmagic_put(clmagic->words, clmagic->row, (ulong)(probe) << (64 - CLMAGIC_PROBE_BITS) | (place), value)
#define CLMAGIC_LOG(puts) (CLMAGIC_RARELY(clmagic->row) ? puts : (void)0)
#define CLMAGIC_MARK(inside, place, nbytes, count, stride, how)                                  \
    (CLMAGIC_RARELY(clmagic->marks >= (how ? CLMAGIC_MARKS_WRITES : CLMAGIC_MARKS_ALL)) && (inside) \
        ? (void)(clmagic->hits |= clmagic_mark(clmagic->words, place, nbytes, count, stride, how)) : (void)0)
/* A work-item that writes one place again and again, as in `c[i] += x`, is still its only writer. */
#define CLMAGIC_MARK_WRITE(inside, place, nbytes)                                                                  \
    (CLMAGIC_MARK((inside) && clmagic->written != ((place) | (ulong)(nbytes) << 50), place, nbytes, 1, 0, 1), \
        clmagic->written = (place) | (ulong)(nbytes) << 50)
#define CLMAGIC_IS_FIRST (!(get_local_id(0) | get_local_id(1) | get_local_id(2)))

CLMAGIC_INLINE void clmagic_values_begin(clmagic_state *state, __global ulong *words) {
    state->words = words;
    state->written = state->row = state->marks = state->hits = 0;
    /* A launch that only makes the driver compile is stopped from the start, and has no such buffer. */
    if (state->report->stop) return;
    state->marks = (uint)words[CLMAGIC_MARKS];
    __global ulong *group = words + CLMAGIC_GROUP;
    size_t member = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
    if ((get_group_id(0) == group[0]) & (get_group_id(1) == group[1]) & (get_group_id(2) == group[2]))
        state->row = (uint)(words[CLMAGIC_MEMBERS] + CLMAGIC_MEMBER_ROW * member);
    else if (words[CLMAGIC_SKIPS])
        state->report = (__global clmagic_report *)words;
}

/* Once the log is full, its first half stays, and its second half is a ring of the latest events. */
static __attribute__((noinline)) void clmagic_put(__global ulong *words, uint row, ulong head, ulong value) {
    ulong at = words[row + 2]++, room = words[row + 1], kept = room / 2;
    if (at >= room) at = kept + (at - kept) % (room - kept);
    words[words[row] + 2 * at] = head;
    words[words[row] + 2 * at + 1] = value;
}

/* Sets the bits of an access. `how` is 0 for a read, 1 for a write and 2 for an atomic one. It is also the result, if
 * the access touches the watched bytes. */
static __attribute__((noinline)) uint clmagic_mark(
    __global ulong *words, ulong place, ulong nbytes, ulong count, ulong stride, uint how
) {
    __global ulong *array = words + CLMAGIC_ARRAYS + CLMAGIC_ARRAY_ROW * (place >> CLMAGIC_OFFSET_BITS);
    ulong unit = array[3], start = CLMAGIC_PLACE(0, place);
    volatile __global uint *bits = (volatile __global uint *)(words + array[how != 0]);
    volatile __global uint *twice = (volatile __global uint *)(words + array[2]);
    uint hit = 0;
    for (; unit && count; count--, start += stride) {
        if (start < array[5] && array[4] < start + nbytes) hit = how;
        for (ulong at = start / unit; at * unit < start + nbytes; at++) {
            uint bit = 1u << at % 32, was = bits[at / 32] & bit;
            if (!was) was = atomic_or(bits + at / 32, bit) & bit;
            if (was && how && !(twice[at / 32] & bit)) atomic_or(twice + at / 32, bit);
        }
    }
    return hit;
}

static __attribute__((noinline)) void clmagic_count_writer(__global ulong *words, uint hits, uint item) {
    volatile __global uint *writers = (volatile __global uint *)(words + CLMAGIC_WRITERS);
    atomic_inc(writers);
    if (hits & 1) atomic_inc(writers + 1);
    atomic_min(writers + 2, item);
    atomic_max(writers + 3, item);
}

CLMAGIC_INLINE void clmagic_values_end(clmagic_state *state) {
    /* A compiler that knew some paths to have no hits would lead them past this test: see CLMAGIC_GATHER. */
    volatile uint hits = state->hits;
    if (!CLMAGIC_RARELY(hits)) return;
    size_t plane = get_global_id(2) - get_global_offset(2), row = get_global_id(1) - get_global_offset(1);
    size_t item = (plane * get_global_size(1) + row) * get_global_size(0) + get_global_id(0) - get_global_offset(0);
    clmagic_count_writer(state->words, state->hits, (uint)item);
}
