/* What every checked kernel needs: the report that the host reads, and each work-item's own state.
 *
 * A work-item keeps its first fault in private variables, and writes it to the report once, as it ends. So a
 * check is a comparison and a few moves, and a kernel has one copy of the code that reports.
 */

#define CLMAGIC_INLINE static inline __attribute__((always_inline))
#define CLMAGIC_RARELY(condition) __builtin_expect(!!(condition), 0)

/* For the checked copy of a user's function. On PoCL it must not be static: see quirks.shares_lent_locals. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define CLMAGIC_HELPER __attribute__((always_inline))
#else
#define CLMAGIC_HELPER static
#endif

/* Where generic pointers exist, one place may have two numbers: take the generic one. */
#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_generic_address_space)
#define CLMAGIC_ADDRESS(pointer) ((size_t)(const volatile void *)(pointer))
#else
#define CLMAGIC_ADDRESS(pointer) ((size_t)(pointer))
#endif
#define CLMAGIC_CONSTANT_ADDRESS(pointer) ((size_t)(pointer))

/* PoCL runs a group as loops over its work-items, from one barrier to the next. Where a path that skipped a barrier
 * joins one that did not, it copies the rest of the kernel for each edge into the join, and sends the whole group
 * along the first work-item's edge. CLMAGIC_GATHER keeps branches from reaching such a join separately. It is
 * no empty `asm`, on which PoCL 5 crashes, and no array of bytes, which PoCL 7 can place over other variables. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define CLMAGIC_GATHER (void)(volatile uint){0}
#else
#define CLMAGIC_GATHER
#endif

/* PoCL keeps one copy for each work-item of a variable whose address is stored: see quirks.miscompiles_barriers. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define CLMAGIC_OWN(variable) (void)*(volatile size_t[]){(size_t)&(variable)}
#else
#define CLMAGIC_OWN(variable) (void)0
#endif

/* PoCL 7 keeps one for each work-item only if the array itself, and no mere pointer into it, is used past a barrier. */
#define CLMAGIC_KEEP(array) (void)*(const volatile __private void *volatile[]){&(array)}

/* report.py has the same layout. */
typedef struct {
    uint stop;       /* set by the host */
    uint halted;     /* the serial of the first launch that faulted or was stopped */
    uint noted;      /* the serial of the first launch that divided by zero */
    uint division;   /* the site of that division */
    uint loop;       /* the site of a loop that was stopped */
    uint unused;
    uint count[2];   /* of work-items that faulted, in halves */
    uint fault[128]; /* the lowest one's, as clmagic_offer leaves it */
    ulong zeros[16]; /* where a stray read may be sent */
    ulong waste[16]; /* and a stray write */
    uint values[132]; /* of the lowest failed assert's condition, as clmagic_offer leaves them */
} clmagic_report;

/* The bytes that may be touched are those from `base + start` up to `base + start + size`. */
typedef struct {
    size_t base;
    ulong start, size;
    uint number;     /* in the host's table of arrays */
    bool writable;
} clmagic_array;

/* A tag has a site's number, counted from 1, above an array's. */
#define CLMAGIC_SITE(number) ((uint)(number) << CLMAGIC_ARRAY_BITS)
#define CLMAGIC_ARRAY(tag) ((tag) & (CLMAGIC_SITE(1) - 1))
#define CLMAGIC_STOPPED 1u /* as a tag; `low` is then the loop's site */
#define CLMAGIC_NOWHERE 0xffffffffu

typedef struct {
    __global clmagic_report *report;
    uint serial;     /* of this launch */
    bool clean;      /* whether there has been no fault or stop */
    uint tag;        /* if not, the site and the array of the first */
    uint low, high;  /* the halves of that fault's index, or of its offset from the array's base */
    uint division;   /* the site of the first division by zero, or CLMAGIC_NOWHERE */
    int fuel;        /* iterations until the next look at the stop flag */
    int overdue;     /* such looks since a fault */
    bool leaving;
    bool left;       /* the whole group has voted to */
    uint votes;      /* that this work-item has taken part in */
    volatile __local uint *last_vote;
#ifdef CLMAGIC_KNOWN_ARRAYS
    clmagic_array known[CLMAGIC_KNOWN_ARRAYS];
#endif
#ifdef CLMAGIC_ASSERTS
    bool has_values; /* whether the first fault is a failed assert */
    ulong4 values;
#endif
} clmagic_state;

#define CLMAGIC_FUEL 1024

/* Lists an array among those that a pointer of unknown origin may point into. */
#ifdef CLMAGIC_KNOWN_ARRAYS
#define CLMAGIC_KNOW(number, array) if (number < CLMAGIC_KNOWN_ARRAYS) clmagic->known[number] = array
#else
#define CLMAGIC_KNOW(number, array)
#endif

/* What a stray read of a struct gives. */
#ifdef CLMAGIC_LARGEST_STRUCT
__constant uchar clmagic_zeros[CLMAGIC_LARGEST_STRUCT] __attribute__((aligned(128))) = {0};
#endif

CLMAGIC_INLINE void clmagic_begin(clmagic_state *state, __global clmagic_report *report, uint serial) {
    state->report = report;
    state->serial = serial;
    state->clean = true;
    state->tag = state->low = state->high = 0;
    state->division = CLMAGIC_NOWHERE;
    state->fuel = CLMAGIC_FUEL;
    state->overdue = 0;
    state->leaving = state->left = false;
    state->votes = 0;
#ifdef CLMAGIC_ASSERTS
    state->has_values = false;
    state->values = 0;
#endif
#ifdef CLMAGIC_KNOWN_ARRAYS
    clmagic_array nothing = {0, 0, 0, 0, false};
    for (int number = 0; number < CLMAGIC_KNOWN_ARRAYS; number++) state->known[number] = nothing;
#endif
}

/* Keeps the first fault, and returns `fine`. Each check is noted until one fails, which is cheaper than asking
 * whether this one is the first to. */
CLMAGIC_INLINE bool clmagic_expect(clmagic_state *state, bool fine, uint tag, uint low) {
    state->tag = state->clean ? tag : state->tag;
    state->low = state->clean ? low : state->low;
    state->clean &= fine;
    return fine;
}

CLMAGIC_INLINE bool clmagic_expect_long(clmagic_state *state, bool fine, uint tag, ulong offset) {
    state->high = state->clean ? (uint)(offset >> 32) : state->high;
    return clmagic_expect(state, fine, tag, (uint)offset);
}

/* Whether the launch must do nothing. These loads may come from a cache: uncached, they would cost a GPU more
 * than a short kernel does. */
CLMAGIC_INLINE bool clmagic_skips(clmagic_state *state) {
    uint stop = state->report->stop, halted = state->report->halted;
    bool runs = (stop == 0) & ((halted == 0) | (halted == state->serial));
#ifdef CLMAGIC_FRAGILE_BARRIERS
    /* Always true. But the compiler adds barriers only to loops that it knows the whole group to reach. */
    runs &= get_local_id(0) < (ulong)state->serial << 32;
#endif
    return !clmagic_expect(state, runs, CLMAGIC_STOPPED, CLMAGIC_NOWHERE);
}

/* Whether `serial` is the first launch to ask for `owner`. */
CLMAGIC_INLINE bool clmagic_claims(volatile __global uint *owner, uint serial) {
    uint first = *owner;
    if (!first) first = atomic_cmpxchg(owner, 0u, serial);
    return !first || first == serial;
}

/* Offers `news` to `count` words, which keep the lowest work-item's. Each has the work-item's rank, and all but the
 * first have two bits of the news below it. Each keeps the greatest value offered, so they come out whole with no
 * lock. Work-items from 2**30 on share the last rank, and the first of them to come is kept. */
static __attribute__((noinline)) void clmagic_offer(
    volatile __global uint *words, uint count, ulong item, ulong4 news
) {
    uint rank = ~(uint)min(item, (ulong)(1 << 30) - 2) << 2;
    if (*words >= rank || atomic_max(words, rank) >= rank) return;
#pragma unroll 1
    for (uint at = 1; at < count && *words <= rank; at++) {
        atomic_max(words + at, rank | ((uint)news.x & 3));
        news = news >> 2 | (ulong4)(news.y, news.z, news.w, 0) << 62;
    }
}

static __attribute__((noinline)) void clmagic_record(
    volatile __global clmagic_report *report, uint serial, ulong item, uint tag, ulong offset, ulong start, ulong stop
) {
    if (!clmagic_claims(&report->halted, serial)) return;
    if (tag == CLMAGIC_STOPPED) {
        if ((uint)offset < report->loop) atomic_min(&report->loop, (uint)offset);
        return;
    }
    if (atomic_inc(report->count) == UINT_MAX) atomic_inc(report->count + 1);
    ulong4 fault = (ulong4)(offset, start << 16 | (tag & 0xffff), stop << 16 | tag >> 16, item);
    clmagic_offer(report->fault, sizeof report->fault / sizeof *report->fault, item, fault);
}

/* Called by every work-item as it ends. The compiler must not know that `zero` is 0. */
CLMAGIC_INLINE bool clmagic_must_report(clmagic_state *state, uint zero) {
#if defined(POCL_DEVICE_ADDRESS_BITS) && !defined(CLMAGIC_FRAGILE_BARRIERS)
    /* The barrier keeps the report's atomics out of a loop that PoCL can then vectorise. A word crosses it more
     * cheaply than the bool that the compiler would rather keep. */
    uint tag = state->tag = state->clean ? zero : state->tag;
    barrier(CLK_LOCAL_MEM_FENCE);
    return CLMAGIC_RARELY(tag);
#else
    return CLMAGIC_RARELY(!state->clean);
#endif
}

/* `start` and `stop` are the limits of the parameter that the fault concerns, if any. */
CLMAGIC_INLINE void clmagic_end(clmagic_state *state, ulong start, ulong stop) {
    ulong item = 0;
#pragma unroll 1 /* unrolled, it would keep the kernel's own ids alive until here */
    for (uint axis = get_work_dim(); axis--;) item = item * get_global_size(axis) + get_global_id(axis);
    ulong offset = (ulong)state->high << 32 | state->low;
    clmagic_record(state->report, state->serial, item, state->tag, offset, start, stop);
#ifdef CLMAGIC_ASSERTS
    if (state->has_values && clmagic_claims(&state->report->halted, state->serial))
        clmagic_offer(state->report->values, 129, item, state->values);
#endif
}
