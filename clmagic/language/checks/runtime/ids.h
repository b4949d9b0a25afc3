/* Where a group may go two ways, PoCL 7 gives its first work-item a stale global id. Its local id is right, and so
 * is its group's, for an axis that is a constant. Hence the sum: the compiler would merge the calls of a `?:`.
 * A divided launch has this too, in front of its own macros for the functions that are called here. */
#if defined(POCL_DEVICE_ADDRESS_BITS) && !defined(get_global_id)
#define CLMAGIC_ID(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis) + get_global_offset(axis))
__attribute__((always_inline)) size_t clmagic_global_id(uint axis) {
    return (axis == 0) * CLMAGIC_ID(0) + (axis == 1) * CLMAGIC_ID(1) + (axis == 2) * CLMAGIC_ID(2);
}
#define get_global_id(axis) clmagic_global_id(axis)
#endif
