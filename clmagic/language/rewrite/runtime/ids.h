/* Work-item functions that avoid two faults of PoCL 7.
 *
 * Where a group may go two ways, its first work-item gets a stale global id, though its local id is right. And each
 * function can be wrong for an axis that is computed. So each answer is a sum over constant axes, and `nomerge` keeps
 * the compiler from making one call of the two in `n ? get_local_id(1) : get_local_id(0)`.
 * A divided or reshaped launch has this file in front of its own macros too, and the second copy is then skipped. */
#if defined(POCL_DEVICE_ADDRESS_BITS) && !defined(get_global_id)
#if __has_attribute(nomerge)
#define CLMAGIC_NO_MERGE __attribute__((nomerge))
#else
#define CLMAGIC_NO_MERGE
#endif
#define CLMAGIC_BY_AXIS(name, answer, beyond)                                                             \
    __attribute__((always_inline)) size_t clmagic_##name(uint axis) {                                     \
        CLMAGIC_NO_MERGE return (axis == 0) * answer(0) + (axis == 1) * answer(1) + (axis == 2) * answer(2) \
            + (axis > 2) * beyond;                                                                        \
    }
#define CLMAGIC_ID(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis) + get_global_offset(axis))
CLMAGIC_BY_AXIS(global_id, CLMAGIC_ID, 0)
CLMAGIC_BY_AXIS(local_id, get_local_id, 0)
CLMAGIC_BY_AXIS(group_id, get_group_id, 0)
CLMAGIC_BY_AXIS(global_offset, get_global_offset, 0)
CLMAGIC_BY_AXIS(global_size, get_global_size, 1)
CLMAGIC_BY_AXIS(local_size, get_local_size, 1)
CLMAGIC_BY_AXIS(num_groups, get_num_groups, 1)
#define get_global_id(axis) clmagic_global_id(axis)
#define get_local_id(axis) clmagic_local_id(axis)
#define get_group_id(axis) clmagic_group_id(axis)
#define get_global_offset(axis) clmagic_global_offset(axis)
#define get_global_size(axis) clmagic_global_size(axis)
#define get_local_size(axis) clmagic_local_size(axis)
#define get_num_groups(axis) clmagic_num_groups(axis)
#endif
