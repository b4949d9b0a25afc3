/* Counting and logging, into one buffer of words. layout.py has the host's side, and defines the constants.
 *
 * A launch either counts or logs. Counts stay in private variables until the work-item ends. The log has a stretch
 * for each work-item, which the host has sized from the counts, so nothing depends on the order in which they run.
 */

#define CLMAGIC_CLEAR(field, value) \
    _Pragma("unroll") for (uint clmagic_at = 0; clmagic_at < sizeof clmagic->field / sizeof *clmagic->field; clmagic_at++) \
        clmagic->field[clmagic_at] = value

CLMAGIC_INLINE size_t clmagic_items(void) {
    return get_global_size(0) * get_global_size(1) * get_global_size(2);
}

CLMAGIC_INLINE size_t clmagic_item(void) {
    size_t plane = get_global_id(2) - get_global_offset(2), row = get_global_id(1) - get_global_offset(1);
    return (plane * get_global_size(1) + row) * get_global_size(0) + get_global_id(0) - get_global_offset(0);
}

CLMAGIC_INLINE void clmagic_trace_begin(clmagic_state *state, __global uint *words) {
    /* A launch that only makes the driver compile is stopped from the start, and has no such buffer. */
    state->mode = state->report->stop ? 0 : words[CLMAGIC_MODE];
    state->words = words + CLMAGIC_HEADER;
    state->flops = state->next = state->end = 0;
    if (state->mode < CLMAGIC_LOGGING) return;
    state->next = state->words[clmagic_item()];
    state->end = state->words[clmagic_items() + clmagic_item()];
    /* A work-item skips by heeding a report that says to stop, so that its group leaves as after any stop. */
    if (state->mode == CLMAGIC_SKIPPING && !state->end) state->report = (__global clmagic_report *)words;
}

CLMAGIC_INLINE void clmagic_log(clmagic_state *state, uint probe, uint array, uint moment, ulong value) {
    if (CLMAGIC_RARELY(state->next < state->end)) {
        __global uint *event = state->words + 2 * clmagic_items() + 4 * (size_t)state->next;
        event[0] = probe | array << 16;
        event[1] = moment;
        event[2] = (uint)value;
        event[3] = (uint)(value >> 32);
    }
    state->next++;
}

CLMAGIC_INLINE void clmagic_flops(clmagic_state *state, uint count) {
    state->flops += count;
}

/* An access whose array is known before the launch. */
CLMAGIC_INLINE void clmagic_count(
    clmagic_state *state, ulong *counts, uint probe, uint array, uint moment, ulong offset
) {
    ++*counts;
    clmagic_log(state, probe, array, moment, offset);
}

/* One that has a counter for each of the kernel's arrays. */
CLMAGIC_INLINE void clmagic_count_among(
    clmagic_state *state, ulong *counts, uint probe, uint array, uint moment, ulong offset
) {
#pragma unroll
    for (int which = 0; which < CLMAGIC_ARRAYS; which++) counts[which] += state->arrays[which] == array;
    clmagic_log(state, probe, array, moment, offset);
}

/* The group's work-items take the elements of an asynchronous copy in turn. */
CLMAGIC_INLINE void clmagic_count_copy(
    clmagic_state *state, ulong *counts, uint probe, uint array, uint moment, ulong offset, ulong count, ulong stride
) {
    size_t member = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
    for (ulong at = member; at < count; at += get_local_size(0) * get_local_size(1) * get_local_size(2))
        clmagic_count_among(state, counts, probe, array, moment, offset + at * stride);
}

/* In halves, since a device need not have 64-bit atomics. */
static __attribute__((noinline)) void clmagic_add_total(volatile __global uint *total, ulong count) {
    uint low = (uint)count, high = (uint)(count >> 32);
    if (low) high += atomic_add(total, low) > ~low;
    if (high) atomic_add(total + 1, high);
}

/* Counter `which` of `counters`. */
CLMAGIC_INLINE void clmagic_total(clmagic_state *state, uint counters, uint which, ulong count) {
    if (count) clmagic_add_total(state->words + 2 * ((clmagic_item() >> 8) % CLMAGIC_STRIPES * counters + which), count);
}

CLMAGIC_INLINE void clmagic_column(clmagic_state *state, uint counters, uint column, ulong count) {
    __global uint *mine = state->words + 2 * CLMAGIC_STRIPES * counters + column * clmagic_items() + clmagic_item();
    if (count) *mine = (uint)min(*mine + count, (ulong)CLMAGIC_MOST);
}

/* Whether the counts are wanted. */
CLMAGIC_INLINE bool clmagic_trace_end(clmagic_state *state) {
    clmagic_log(state, CLMAGIC_BARRIER, 0, 0, 0);
    if (state->end) state->words[clmagic_item()] = (uint)min(state->next, (ulong)CLMAGIC_MOST);
    return state->mode == CLMAGIC_COUNTING;
}
