/* Which whole array an address lies in, and where, for an instrument. A field's bounds remember their whole. */

CLMAGIC_INLINE clmagic_array clmagic_observed_field(clmagic_array whole, size_t address, ulong bytes, uint number) {
    clmagic_array field = clmagic_field(whole, address, bytes, number);
    field.whole = whole.whole ? whole.whole : whole.number;
    field.shift = whole.shift + (field.base - whole.base);
    return field;
}
#define clmagic_field clmagic_observed_field

CLMAGIC_INLINE clmagic_array clmagic_origin(clmagic_state *state, clmagic_array array, size_t address) {
    array.number = array.whole ? array.whole : array.number;
    array.base -= array.shift;
#ifdef CLMAGIC_KNOWN_ARRAYS
    if (array.number == 1)
        for (int other = CLMAGIC_KNOWN_ARRAYS; other--;)
            if (clmagic_holds(state->known[other], address, 1, false)) array = state->known[other];
#endif
    return array;
}

CLMAGIC_INLINE uint clmagic_whole(clmagic_state *state, clmagic_array array, size_t address) {
    return clmagic_origin(state, array, address).number;
}

CLMAGIC_INLINE ulong clmagic_offset(clmagic_state *state, clmagic_array array, size_t address) {
    return address - clmagic_origin(state, array, address).base;
}
