/* The one barrier of a function whose work-items might part ways. See language/rewrite/barrier_divergence.py.
 *
 * A meeting has three words of local memory: the highest point that anyone came from, the complement of the lowest,
 * and how many have not ended. Three meetings take turns, so that one is cleared while its neighbours are in use.
 */

#define CLMAGIC_MEETING_WORDS 9

/* Keeps the compiler from making a copy of a loop for each outcome of a test in it. PoCL would give each copy its own
 * hidden barriers, and send the whole group through the first work-item's copy. Clang ignores `noinline` beside
 * `noduplicate`, but `optnone` implies it. */
#ifdef POCL_DEVICE_ADDRESS_BITS
static __attribute__((optnone, noduplicate)) void clmagic_single_loop(void) {}
#else
#define clmagic_single_loop()
#endif

/* A barrier must follow. */
CLMAGIC_INLINE void clmagic_clear_meetings(clmagic_state *state, volatile __local uint *words) {
    state->meeting = words;
    if (!state->stamp[1]) words[0] = words[1] = words[2] = 0;
}

CLMAGIC_INLINE uint clmagic_meet(clmagic_state *state, uint point) {
    volatile __local uint *words = state->meeting + state->meetings;
    state->meetings = (state->meetings + 3) % CLMAGIC_MEETING_WORDS;
    volatile __local uint *next = state->meeting + state->meetings;
    next[0] = next[1] = next[2] = 0;
    uint own = state->leaving | state->left ? CLMAGIC_NOWHERE : point;
#ifdef POCL_DEVICE_ADDRESS_BITS
    words[0] = max(words[0], own);
    words[1] = max(words[1], ~own);
    words[2] += point != 0;
#else
    atomic_max(words, own);
    atomic_max(words + 1, ~own);
    atomic_add(words + 2, point != 0);
#endif
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    uint highest = words[0], lowest = ~words[1], waiting = words[2];
    bool agrees = (highest == lowest) & (highest != CLMAGIC_NOWHERE);
    /* No branches here: PoCL would send the whole group along the first work-item's. */
    bool reports = !agrees & (highest == point) & (own == point);
    state->parted = reports ? highest << 16 | lowest : state->parted;
    state->waiting = reports ? waiting : state->waiting;
    clmagic_expect(state, agrees, CLMAGIC_STOPPED, CLMAGIC_NOWHERE);
    state->leaving |= !agrees;
    state->left |= !agrees;
    state->fuel = agrees ? state->fuel : -1;
    return agrees ? highest : 0;
}
