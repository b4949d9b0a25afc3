/* Races, by shadow memory, with 32-bit atomics alone. Each piece of an array that the kernel writes has two halves
 * of a word, which say exactly whether an access races. A phase is a number of barriers.
 *
 *     owner:   | phase | the first group to use the piece | CLAIMED | turn |
 *     summary: | hash of the value written | work-item in its group | turn | GROUPS | MANY | kinds ever | kinds now |
 *
 * The two never have to change together. The group is set once, by compare-and-swap, and only that group moves the
 * phase on. It flips the turn as it does, so a summary with the other turn is of an earlier phase. The summary
 * changes only by compare-and-swap, and nobody waits for anybody to learn that there is a race.
 *
 * To name the other side, whoever changes the summary then stores a witness, and a spare word keeps the one before.
 * A stamp is a phase and a work-item, and the seal is a digest of the summary that the witness belongs to.
 *
 *     witness: | stamp | site | seal |
 */

#define CLMAGIC_READ 1u
#define CLMAGIC_WRITE 2u
#define CLMAGIC_ATOMIC 4u
#define CLMAGIC_BY_GROUP 8u   /* of a site: an asynchronous copy, which no work-item's own order covers */
#define CLMAGIC_EVER 3
#define CLMAGIC_IS_SET ((CLMAGIC_WRITE | CLMAGIC_ATOMIC) << CLMAGIC_EVER)
#define CLMAGIC_MANY 64u      /* work-items, in the witness's phase */
#define CLMAGIC_GROUPS 128u   /* more than one */
#define CLMAGIC_TURN 256u
#define CLMAGIC_MEMBER 9      /* where a summary's work-item starts */
#define CLMAGIC_CLAIMED 2u
#define CLMAGIC_OWNER_BITS 30 /* for the phase and the group */
#define CLMAGIC_SEAL(summary) ((ushort)((summary) ^ (summary) >> 16))
#define CLMAGIC_PATIENCE 4096 /* looks for a witness that is about to be stored, after which it goes unnamed */
#define CLMAGIC_AT 16
#define CLMAGIC_STAMP (CLMAGIC_AT + CLMAGIC_SITE_BITS)
#define CLMAGIC_SITE_OF(word) ((uint)((word) >> CLMAGIC_AT) & ((1u << CLMAGIC_SITE_BITS) - 1))
#define CLMAGIC_LOCAL_ITEM_BITS 14

/* The table of findings has a row of these for each site. layout.py has the same numbers. */
enum {
    CLMAGIC_BETWEEN, CLMAGIC_WITHIN, CLMAGIC_UNNAMED, CLMAGIC_UNSET, CLMAGIC_EQUAL, CLMAGIC_TRUSTED, CLMAGIC_SPANNING,
    CLMAGIC_UNEVEN, CLMAGIC_UNAWAITED, CLMAGIC_ROW
};
enum { CLMAGIC_GROUP_SIZE, CLMAGIC_DIVERGED, CLMAGIC_UNCOUNTED, CLMAGIC_WASTE }; /* in row 0, which is no site's */
#define CLMAGIC_ENTRY_WORDS 32
#define CLMAGIC_ENTRY(table, site, what) ((table) + ((site) * CLMAGIC_ROW + (what)) * CLMAGIC_ENTRY_WORDS)

/* A work-item's marks: the fences that it, or its group, has followed with an atomic; and an atomic's result used. */
#define CLMAGIC_RELEASED(is_local, by_group) ((is_local ? 1u : 2u) << (by_group ? 2 : 0))
#define CLMAGIC_ACQUIRED 16u

/* An entry keeps the lowest work-item's finding. */
CLMAGIC_INLINE void clmagic_find(__global ulong *entry, uint item, uint other, uint detail, ulong offset) {
    ulong4 finding = (ulong4)((ulong)detail << 32 | other, offset, 0, 0);
    clmagic_offer((__global uint *)entry, 2 * CLMAGIC_ENTRY_WORDS, item, finding);
}

CLMAGIC_INLINE uint clmagic_conflicts(uint kind) {
    return kind & CLMAGIC_WRITE ? 7 : 7 & ~kind;
}

/* `first` is the stamp of the first work-item of this group, and `items` masks a stamp's work-item. */
CLMAGIC_INLINE bool clmagic_is_foreign(ulong word, ulong first, uint items, uint size) {
    return ((uint)((word >> CLMAGIC_STAMP) - first) & items) >= size;
}

CLMAGIC_INLINE bool clmagic_is_in_phase(ulong word, ulong first, uint size) {
    return (word >> CLMAGIC_STAMP) - first < size;
}

/* Records a conflict of the access `mine` with earlier ones, whose witness is `old`, and says what kind it was.
 * `waited` is 2 once this work-item has used an atomic's result, or else 1 once it has passed a barrier. */
static __attribute__((noinline)) uint clmagic_clash(
    __global ulong *table, volatile __global uint *marks, ulong mine, ulong old, ulong spare, ulong first, uint items,
    uint size, uint item, uint array, ulong offset, bool is_local, bool is_equal, bool is_spanning, uint waited
) {
    uint site = CLMAGIC_SITE_OF(mine), kind = clmagic_kinds[site], what = CLMAGIC_UNNAMED;
    ulong witness = old ? old : mine;
    for (int turn = 0; turn < 2; turn++) {
        /* The spare word has an earlier access of this kernel to the piece, or else zeros, which name nobody. */
        if (turn && what != CLMAGIC_UNNAMED && (what == CLMAGIC_BETWEEN || !is_spanning)) break;
        ulong word = turn ? spare : old;
        uint other = clmagic_kinds[CLMAGIC_SITE_OF(word)];
        bool is_foreign = clmagic_is_foreign(word, first, items, size);
        bool is_own = !((word ^ mine) >> CLMAGIC_STAMP) && !((kind | other) & CLMAGIC_BY_GROUP);
        if (!(other & clmagic_conflicts(kind)) || is_own) continue;
        if (!is_foreign && !clmagic_is_in_phase(word, first, size)) continue;
        if (what == CLMAGIC_WITHIN && !is_foreign) continue;
        witness = word;
        what = is_foreign ? CLMAGIC_BETWEEN : CLMAGIC_WITHIN;
    }
    uint other = item + ((uint)(witness >> CLMAGIC_STAMP) & items) - ((uint)(mine >> CLMAGIC_STAMP) & items);
#ifdef CLMAGIC_FENCES
    bool by_group = other / size != item / size;
    uint released = atomic_or(marks + (by_group ? other - other % size : other), 0u);
    bool has_acquired = waited == 2 || (waited && atomic_or(marks + (item - item % size), 0u) & CLMAGIC_ACQUIRED);
    if (has_acquired && released & CLMAGIC_RELEASED(is_local, by_group)) what = CLMAGIC_TRUSTED;
#endif
    if (is_equal && what != CLMAGIC_TRUSTED) what = CLMAGIC_EQUAL;
    if (what <= CLMAGIC_UNNAMED && is_spanning)
        clmagic_find(CLMAGIC_ENTRY(table, site, CLMAGIC_SPANNING), item, 0, array, offset);
    clmagic_find(CLMAGIC_ENTRY(table, site, what), item, other, CLMAGIC_SITE_OF(witness) << 16 | array, offset);
    return what;
}

/* The summary after one more access. `mine` has that access's hash, work-item and turn, and GROUPS if its group is
 * not the owner. `hashes` masks a hash. `clash` gets the kinds of earlier access that it races with. */
CLMAGIC_INLINE uint clmagic_after(uint old, uint mine, uint hashes, bool counts_phases, uint kind, uint *clash) {
    uint who = ~hashes & -CLMAGIC_TURN, hash = mine & hashes, earlier = old & hashes;
    bool by_group = kind & CLMAGIC_BY_GROUP;
    bool is_foreign = (old | mine) & CLMAGIC_GROUPS;
    bool is_open = is_foreign || (counts_phases && !((old ^ mine) & CLMAGIC_TURN));
    bool is_shared = old & CLMAGIC_MANY || by_group || (old ^ mine) & who;
    uint now = is_open ? old & 7 : 0, beside = is_foreign ? old >> CLMAGIC_EVER & 7 : is_shared ? now : 0;
    kind &= 7;
    *clash = beside & clmagic_conflicts(kind);
    if (kind != CLMAGIC_WRITE) hash = earlier;
    else if ((now | beside) & CLMAGIC_WRITE && hash != earlier) hash = 0;
    uint next = hash | (old & 7 << CLMAGIC_EVER) | kind << CLMAGIC_EVER | now | kind;
    next |= (is_foreign ? CLMAGIC_GROUPS : 0) | (beside || by_group ? CLMAGIC_MANY : 0);
    return is_open && next == (old & ~who) ? old : next | (mine & who);
}

/* Never 0, which stands for a value that is unknown, or for several. A summary keeps its upper bits. */
CLMAGIC_INLINE uint clmagic_hash(const __private uchar *bytes, uint count) {
    uint sum = 0;
    for (uint at = 0; at < count; at += 4) {
        uint word = 0;
        if (at + 4 <= count) word = as_uint(vload4(0, bytes + at));
        else for (uint byte = at; byte < count; byte++) word = word << 8 | bytes[byte];
        sum = ((sum << 15 | sum >> 17) ^ word) * 0x9e3779b1u;
    }
    return sum | 1;
}

/* PoCL runs the work-items of a group one after another. Across a barrier it keeps one copy of a variable that it
 * takes to be the same for all, as it does whatever is read from one address. CLMAGIC_PER_ITEM prevents that.
 * For such a variable, PoCL 3.0 also gives all of them the last one's address: CLMAGIC_BYTES gives each its own. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define CLMAGIC_PER_ITEM(variable) ((variable) |= clmagic->zero)
#define CLMAGIC_BYTES(variable) ((const __private uchar *)((size_t)&(variable) | clmagic->zero))
#define CLMAGIC_FETCH_AHEAD(word) __builtin_prefetch((const void *)(size_t)((word) + 32), 1)
#define CLMAGIC_SWAP_local(word, old, next) (*(word) = (next), (old))
#else
#define CLMAGIC_PER_ITEM(variable)
#define CLMAGIC_BYTES(variable) ((const __private uchar *)&(variable))
#define CLMAGIC_FETCH_AHEAD(word)
#define CLMAGIC_SWAP_local atomic_cmpxchg
#endif
#define CLMAGIC_SWAP_global atomic_cmpxchg

/* The opposite of CLMAGIC_ADDRESS. */
#ifndef CLMAGIC_POISONS
#define CLMAGIC_LOCAL_AT(address) ((__local uchar *)0)
#elif __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_generic_address_space)
#define CLMAGIC_LOCAL_AT(address) ((__local uchar *)(void *)(address))
#else
#define CLMAGIC_LOCAL_AT(address) ((__local uchar *)(address))
#endif

CLMAGIC_INLINE uint clmagic_first_summary(uint mine, uint kind) {
    uint flags = (kind & 7) << CLMAGIC_EVER | (kind & 7) | (kind & CLMAGIC_BY_GROUP ? CLMAGIC_MANY : 0);
    return (mine & ~CLMAGIC_GROUPS) | flags;
}

/* Which word keeps a displaced witness of these kinds. With global barriers there is a second, for an earlier phase's
 * write, or else its atomic: other groups race with that, whatever has come since. */
CLMAGIC_INLINE uint clmagic_spare(bool is_local, uint kinds, uint summary) {
    uint strongest = summary & CLMAGIC_WRITE << CLMAGIC_EVER ? CLMAGIC_WRITE : CLMAGIC_ATOMIC;
    return 2 + (!is_local && CLMAGIC_SPARES == 2 && kinds & strongest);
}

/* An owner leaves out this many low bits of a stamp, in which no two groups differ alone. */
CLMAGIC_INLINE uint clmagic_group_shift(bool is_local, uint size) {
    return is_local ? CLMAGIC_LOCAL_ITEM_BITS : 31 - clz(size);
}

/* Notes an access to the piece that has this word, whose witness and spare words lie `apart` from it. Gives a bit for
 * each kind of finding, and CLMAGIC_WAS_SET. Inlined at every access, it would take a compiler several times as long.
 *
 * Whoever loses a compare-and-swap stores to `waste`. If only the winner stored, a compiler could move that store
 * past the loop, and a GPU would hold it back until the losers in its warp had given up waiting for it. */
#define CLMAGIC_WAS_SET 256u
#define CLMAGIC_TOUCH(name, space, is_local, swap)                                                                    \
    static __attribute__((noinline)) uint name(                                                                       \
        volatile space ulong *word, volatile space ulong *waste, ulong apart, ulong stamp, ulong first, uint items,   \
        uint size, uint site, uint kind, uint hash, __global ulong *table, volatile __global uint *marks, uint item,  \
        uint array, ulong offset, uint waited                                                                         \
    ) {                                                                                                               \
        volatile space uint *summary = (volatile space uint *)word, *owner = summary + 1;                             \
        uint shift = clmagic_group_shift(is_local, size), claim = (uint)(first >> shift) << 2 | CLMAGIC_CLAIMED;      \
        uint held = *owner;                                                                                           \
        if (!held && !is_local) held = swap(owner, 0u, claim);                                                        \
        if (!held) held = is_local ? CLMAGIC_CLAIMED : claim;                                                         \
        bool is_foreign = (held ^ claim) >> 2 & items >> shift;                                                       \
        claim |= is_foreign ? 0 : (held & 1) ^ ((held ^ claim) > 1);                                                  \
        if (!is_foreign && claim != held) *owner = claim;                                                             \
                                                                                                                      \
        uint hashes = ~0u << (CLMAGIC_MEMBER + 32 - clz(size - 1)), found = 0, clash;                                 \
        uint mine = (hash ? max(hash & hashes, -hashes) : 0) | ((uint)(stamp - first) & items) << CLMAGIC_MEMBER;     \
        mine |= is_foreign ? CLMAGIC_GROUPS : (claim & 1) * CLMAGIC_TURN;                                             \
        ulong me = stamp << CLMAGIC_STAMP | (ulong)site << CLMAGIC_AT;                                                \
        for (uint seen = *summary, patience = CLMAGIC_PATIENCE;;) {                                                   \
            uint old = seen, next = clmagic_after(old, mine, hashes, stamp >= first, kind, &clash);                   \
            bool is_done = next == old;                                                                               \
            if (!is_done || CLMAGIC_RARELY(clash)) {                                                                  \
                ulong witness = old ? word[apart] : 0;                                                                \
                if (CLMAGIC_RARELY((ushort)witness != CLMAGIC_SEAL(old) && patience)) {                               \
                    patience--;                                                                                       \
                    seen = *summary;                                                                                  \
                    continue;                                                                                         \
                }                                                                                                     \
                bool takes_over = false;                                                                              \
                if (CLMAGIC_RARELY(clash)) {                                                                          \
                    bool is_equal = kind == CLMAGIC_WRITE && clash == kind && next & hashes;                          \
                    uint what = clmagic_clash(                                                                        \
                        table, marks, me, witness, word[apart * clmagic_spare(is_local, clash, old)], first, items,   \
                        size, item, array, offset, is_local, is_equal, next & CLMAGIC_GROUPS, waited                  \
                    );                                                                                                \
                    found |= 1 << what;                                                                               \
                    takes_over = what == CLMAGIC_TRUSTED && kind & CLMAGIC_WRITE;                                     \
                    if (what == CLMAGIC_TRUSTED) next = takes_over ? clmagic_first_summary(mine, kind) : old;         \
                    if (takes_over) *owner = claim;                                                                   \
                    is_done = next == old && !takes_over;                                                             \
                }                                                                                                     \
                if (!is_done) {                                                                                       \
                    if (witness && (kind != CLMAGIC_WRITE || next & CLMAGIC_MANY))                                    \
                        word[apart * clmagic_spare(is_local, clmagic_kinds[CLMAGIC_SITE_OF(witness)], old)] = witness;\
                    is_done = (seen = swap(summary, old, next)) == old;                                               \
                    *(is_done ? word + apart : waste) = me | CLMAGIC_SEAL(next);                                      \
                }                                                                                                     \
            }                                                                                                         \
            if (is_done) return found | (old & CLMAGIC_IS_SET ? CLMAGIC_WAS_SET : 0);                                 \
        }                                                                                                             \
    }

CLMAGIC_TOUCH(clmagic_touch_global, __global, 0, CLMAGIC_SWAP_global)
CLMAGIC_TOUCH(clmagic_touch_local, CLMAGIC_LOCAL_SHADOW, 1, CLMAGIC_SWAP_local)

/* Notes an access to one piece, and says whether that had been set. A `kind` of 0 only asks. */
CLMAGIC_INLINE bool clmagic_touch(
    clmagic_state *state, bool is_local, ulong at, uint site, uint kind, uint hash, uint array, ulong offset
) {
    if (!kind) return *(volatile CLMAGIC_LOCAL_SHADOW uint *)(state->local_shadow + at) & CLMAGIC_IS_SET;
    uint found, waited = state->has_acquired ? 2 : state->first[1] != 0;
    if (is_local) {
        found = clmagic_touch_local(
            state->local_shadow + at, state->local_shadow, state->apart[1], state->stamp[1], state->first[1],
            (1u << CLMAGIC_LOCAL_ITEM_BITS) - 1, state->size, site, kind, hash, state->table, state->marks,
            state->item, array, offset, waited
        );
    } else {
        CLMAGIC_FETCH_AHEAD(state->shadow + at);
        found = clmagic_touch_global(
            state->shadow + at, CLMAGIC_ENTRY(state->table, 0, CLMAGIC_WASTE), state->apart[0], state->stamp[0],
            state->first[0], state->items, state->size, site, kind, hash, state->table, state->marks, state->item,
            array, offset, waited
        );
    }
    state->found |= found % CLMAGIC_WAS_SET;
    return found & CLMAGIC_WAS_SET;
}

/* An access to `pieces` pieces of 2**shift bytes. `base` is where the array's words start, plus 1, or else 0. The
 * bytes of `value` are written, if that is not 0. `unset` is 1 if every piece must be set, and 2 if one must be.
 * A build with CLMAGIC_POISONS fills unset pieces with one byte first, and for that needs the access's `place`. */
CLMAGIC_INLINE void clmagic_access(
    clmagic_state *state, bool is_local, ulong base, uint array, ulong offset, uint pieces, uint shift, uint site,
    uint kind, const __private uchar *value, uint value_bytes, uint unset, __local uchar *place
) {
    bool all = true, any = false;
    base = state->leaving | state->left ? 0 : base; /* what it does on its way out means nothing */
    for (uint piece = 0; base && piece < pieces; piece++) {
        uint start = piece << shift, hash = value_bytes != 0;
        if (start < value_bytes) hash = clmagic_hash(value + start, min(1u << shift, value_bytes - start));
        bool was_set = clmagic_touch(
            state, is_local, base - 1 + (offset >> shift) + piece, site, kind, hash, array, offset + start
        );
#ifdef CLMAGIC_POISONS
        if (is_local && unset && !was_set)
            for (uint byte = start; byte < start + (1u << shift); byte++) place[byte] = (uchar)state->poison;
#endif
        all &= was_set;
        any |= was_set;
    }
    if (is_local && unset) {
        bool is_first = (base != 0) & !(unset == 1 ? all : any) & !state->unset;
        state->unset = is_first ? site << 16 | array : state->unset;
        state->unset_at = is_first ? (uint)offset : state->unset_at;
    }
}

/* An asynchronous copy. The work-items share out its elements. */
CLMAGIC_INLINE void clmagic_copy(
    clmagic_state *state, bool is_local, ulong base, uint array, ulong offset, uint pieces, uint shift, uint site,
    uint kind, ulong elements, ulong stride, uint unset, __local uchar *place
) {
    for (ulong at = state->item % state->size; at < elements; at += state->size)
        clmagic_access(
            state, is_local, base, array, offset + at * stride, pieces, shift, site, kind, 0, 0, unset,
            place + at * stride
        );
}

/* Once the phases run out, `first` stays ahead of every stamp, and the group's accesses all count as ordered. */
CLMAGIC_INLINE void clmagic_next_phase(clmagic_state *state, bool is_local, bool happens) {
    ulong step = is_local ? 1ul << CLMAGIC_LOCAL_ITEM_BITS : (ulong)state->items + 1;
    uint bits = min(64u - CLMAGIC_STAMP, CLMAGIC_OWNER_BITS + clmagic_group_shift(is_local, state->size));
    ulong last = (1ul << bits) - step;
    state->first[is_local] += happens && state->first[is_local] < last ? step : 0;
    state->stamp[is_local] += happens && state->first[is_local] < last ? step : 0;
}

CLMAGIC_INLINE void clmagic_barrier(clmagic_state *state, uint flags) {
    clmagic_next_phase(state, true, flags & CLK_LOCAL_MEM_FENCE);
    if (CLMAGIC_SPARES == 2) clmagic_next_phase(state, false, flags & ~CLK_LOCAL_MEM_FENCE);
}

CLMAGIC_INLINE void clmagic_fence(clmagic_state *state, uint flags) {
    state->fenced |= (flags & CLK_LOCAL_MEM_FENCE ? 1 : 0) | (flags & CLK_GLOBAL_MEM_FENCE ? 2 : 0);
}

/* Before an atomic, which releases what a fence has covered, and `acquires` if its result is used. */
CLMAGIC_INLINE void clmagic_synchronise(clmagic_state *state, bool acquires) {
    uint marks = state->fenced << 2 | (acquires ? CLMAGIC_ACQUIRED : 0);
    state->has_acquired |= acquires;
    if (!(marks & ~state->marked)) return;
    state->marked |= marks;
    atomic_or(state->marks + state->item, state->fenced);
    atomic_or(state->marks + (state->item - state->item % state->size), marks);
    mem_fence(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
}

/* Work-items are numbered group by group. layout.py says what is in `layout`. */
CLMAGIC_INLINE void clmagic_start(clmagic_state *state, __global ulong *memory, clmagic_layout layout) {
    uint width = get_local_size(0), height = get_local_size(1), size = width * height * get_local_size(2);
    uint group = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
    uint own = (get_local_id(2) * height + get_local_id(1)) * width + get_local_id(0);
    state->size = size;
    state->items = layout.items;
    state->poison = layout.poison;
    state->stamp[0] = state->item = group * size + own;
    state->first[0] = group * size;
    state->stamp[1] = own;
    state->first[1] = 0;
    state->table = memory + layout.table;
    state->marks = (__global uint *)(memory + layout.marks);
    state->shadow = memory;
    state->apart[0] = state->apart[1] = layout.apart;
    for (int array = 0; array < CLMAGIC_SHADOWED; array++) state->bases[array] = layout.bases[array];
#ifdef CLMAGIC_SPILLS
    state->local_shadow = memory + layout.spill + group * layout.local_words;
#endif
    state->has_acquired = false;
    state->found = state->unset_at = state->fenced = state->marked = 0;
    state->meetings = state->parted = state->waiting = 0;
    state->zero = own & state->poison >> 8; /* the compiler cannot tell that it is 0 */
    state->unset = CLMAGIC_COOPERATES ? state->zero : 0;
}

/* A barrier must follow. */
CLMAGIC_INLINE void clmagic_clear_local(clmagic_state *state, __local ulong *words, uint count) {
#ifndef CLMAGIC_SPILLS
    state->local_shadow = words;
    state->apart[1] = count;
    for (uint at = (uint)state->stamp[1]; at < 3 * count; at += state->size) words[at] = 0;
#endif
}

/* After an error, later kernels do nothing, as after a stop. Unless the kernel COOPERATES, through barriers or local
 * memory, the compiler can drop most of this. */
CLMAGIC_INLINE void clmagic_finish(clmagic_state *state) {
    __global ulong *table = state->table;
    if (CLMAGIC_RARELY(state->found | state->unset | state->parted))
        *table = get_local_size(0) | (ulong)get_local_size(1) << 16 | (ulong)get_local_size(2) << 32;
    if (CLMAGIC_COOPERATES && CLMAGIC_RARELY(state->stamp[0] < state->first[0] || state->stamp[1] < state->first[1]))
        *CLMAGIC_ENTRY(table, 0, CLMAGIC_UNCOUNTED) = 1;
    if (CLMAGIC_RARELY(state->parted))
        clmagic_find(CLMAGIC_ENTRY(table, 0, CLMAGIC_DIVERGED), state->item, 0, state->parted, state->waiting);
    if (CLMAGIC_RARELY(state->unset)) {
        __global ulong *entry = CLMAGIC_ENTRY(table, state->unset >> 16, CLMAGIC_UNSET);
        clmagic_find(entry, state->item, 0, state->unset & 0xffff, state->unset_at);
    }
#ifdef CLMAGIC_POISONS
    state->unset = 0;
#endif
    clmagic_expect(state, !(state->found % (1 << CLMAGIC_EQUAL) | state->unset), CLMAGIC_STOPPED, CLMAGIC_NOWHERE);
}
