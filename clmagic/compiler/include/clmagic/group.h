/* Sums, minima, maxima and scans over a work-group of any size and dimension.
 *
 *     __local float scratch[256];  // an element for each work-item of the group
 *     float total = group_sum_float(x, scratch);
 *
 * They hold barriers, so every work-item of the group must make the call. `scratch` is free again on return.
 */
#ifndef CLMAGIC_GROUP_H
#define CLMAGIC_GROUP_H

static inline uint group_items(void) { return (uint)(get_local_size(0) * get_local_size(1) * get_local_size(2)); }

/* This work-item's place in its group, with dimension 0 running fastest. */
static inline uint group_item(void) {
    return (uint)(get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2)));
}

/* The first few work-items each take a part, and then the first of all joins those. No loop holds a barrier, and each
 * has a constant bound, which groups of 65,536 would reach. So checked builds need not watch them.
 */
#define CLMAGIC_GROUP_PARTS 32u
#define CLMAGIC_GROUP_TURNS(count) for (uint turn = 1; turn < 2050; turn++) if (turn >= (count)) break; else
#define CLMAGIC_GROUP_PLUS(a, b) ((a) + (b))

#define CLMAGIC_GROUP_REDUCTION(name, T, combine)                                                   \
    static inline T name(T x, __local T *scratch) {                                                 \
        uint item = group_item(), items = group_items(), parts = min(items, CLMAGIC_GROUP_PARTS);   \
        scratch[item] = x;                                                                          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                               \
        if (item < parts) {                                                                         \
            uint length = (items - item - 1) / CLMAGIC_GROUP_PARTS + 1;                             \
            CLMAGIC_GROUP_TURNS(length) x = combine(x, scratch[item + turn * CLMAGIC_GROUP_PARTS]); \
            scratch[item] = x;                                                                      \
        }                                                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                               \
        if (item == 0) {                                                                            \
            CLMAGIC_GROUP_TURNS(parts) x = combine(x, scratch[turn]);                               \
            scratch[0] = x;                                                                         \
        }                                                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                               \
        T result = scratch[0];                                                                      \
        barrier(CLK_LOCAL_MEM_FENCE);                                                               \
        return result;                                                                              \
    }

/* The sum up to this work-item, less the last `omitted`. Parts of an odd length start in different banks. */
#define CLMAGIC_GROUP_SCAN(name, T, omitted)                                                               \
    static inline T name(T x, __local T *scratch) {                                                        \
        uint item = group_item(), items = group_items(), span = (items / CLMAGIC_GROUP_PARTS) | 1;         \
        scratch[item] = x;                                                                                 \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                      \
        uint first = min(item * span, items), length = min(span, items - first);                           \
        CLMAGIC_GROUP_TURNS(length) scratch[first + turn] += scratch[first + turn - 1];                    \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                      \
        if (item == 0) {                                                                                   \
            CLMAGIC_GROUP_TURNS(items / span) scratch[turn * span + span - 1] += scratch[turn * span - 1]; \
        }                                                                                                  \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                      \
        uint count = item + 1 - omitted, whole = count / span * span;                                      \
        T result = whole > 0 ? scratch[whole - 1] : 0;                                                     \
        if (count > whole) result += scratch[count - 1];                                                   \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                      \
        return result;                                                                                     \
    }

#define CLMAGIC_GROUP_FUNCTIONS(T, least, most)                   \
    CLMAGIC_GROUP_REDUCTION(group_sum_##T, T, CLMAGIC_GROUP_PLUS) \
    CLMAGIC_GROUP_REDUCTION(group_min_##T, T, least)              \
    CLMAGIC_GROUP_REDUCTION(group_max_##T, T, most)               \
    CLMAGIC_GROUP_SCAN(group_scan_##T, T, 0)                      \
    CLMAGIC_GROUP_SCAN(group_exclusive_scan_##T, T, 1)

CLMAGIC_GROUP_FUNCTIONS(int, min, max)
CLMAGIC_GROUP_FUNCTIONS(uint, min, max)
CLMAGIC_GROUP_FUNCTIONS(long, min, max)
CLMAGIC_GROUP_FUNCTIONS(ulong, min, max)
CLMAGIC_GROUP_FUNCTIONS(float, fmin, fmax)
#ifdef cl_khr_fp64
CLMAGIC_GROUP_FUNCTIONS(double, fmin, fmax)
#endif

#endif
