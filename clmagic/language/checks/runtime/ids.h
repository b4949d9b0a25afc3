/* Where a group may go two ways, PoCL 7 gives its first work-item a stale global id. Its local id is right.
 * A divided launch has this too, in front of its own macros for the functions that are called here. */
#if defined(POCL_DEVICE_ADDRESS_BITS) && !defined(get_global_id)
__attribute__((always_inline)) size_t clmagic_global_id(uint axis) {
    return get_group_id(axis) * get_local_size(axis) + get_local_id(axis) + get_global_offset(axis);
}
#define get_global_id(axis) clmagic_global_id(axis)
#endif
