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

#define CLMAGIC_GROUP_PLUS(a, b) ((a) + (b))

#define CLMAGIC_GROUP_REDUCTION(name, T, combine)                                     \
    static inline T name(T x, __local T *scratch) {                                   \
        uint item = group_item();                                                     \
        scratch[item] = x;                                                            \
        barrier(CLK_LOCAL_MEM_FENCE);                                                 \
        for (uint live = group_items(); live > 1; live = (live + 1) / 2) {            \
            uint other = item + (live + 1) / 2;                                       \
            if (other < live) scratch[item] = combine(scratch[item], scratch[other]); \
            barrier(CLK_LOCAL_MEM_FENCE);                                             \
        }                                                                             \
        T result = scratch[0];                                                        \
        barrier(CLK_LOCAL_MEM_FENCE);                                                 \
        return result;                                                                \
    }

/* The sum up to this work-item, less the last `omitted`. In each round, the upper half of a block takes in the
 * total of the lower half, which nobody writes in that round.
 */
#define CLMAGIC_GROUP_SCAN(name, T, omitted)                                     \
    static inline T name(T x, __local T *scratch) {                              \
        uint item = group_item();                                                \
        scratch[item] = x;                                                       \
        barrier(CLK_LOCAL_MEM_FENCE);                                            \
        for (uint span = 1; span < group_items(); span *= 2) {                   \
            if (item & span) scratch[item] += scratch[(item & ~(span - 1)) - 1]; \
            barrier(CLK_LOCAL_MEM_FENCE);                                        \
        }                                                                        \
        T result = item + 1 > omitted ? scratch[item - omitted] : 0;             \
        barrier(CLK_LOCAL_MEM_FENCE);                                            \
        return result;                                                           \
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
