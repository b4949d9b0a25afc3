/* Holding an access against its array. Beside each pointer of the user's goes a clmagic_array. */

CLMAGIC_INLINE clmagic_array clmagic_array_at(size_t base, ulong start, ulong size, uint number, bool writable) {
    clmagic_array array = {base, start, size, number, writable};
    return array;
}

/* Arrays 0 and 1 are no arrays of the user's. */
#define CLMAGIC_NULL clmagic_array_at(0, 0, 0, 0, true)
#define CLMAGIC_UNKNOWN clmagic_array_at(0, 0, 0, 1, true)
#define CLMAGIC_UNCHECKED clmagic_array_at(0, 0, ULONG_MAX, 1, true)

CLMAGIC_INLINE bool clmagic_holds(clmagic_array array, size_t address, ulong bytes, bool writes) {
    ulong places = array.size >= bytes && (array.writable || !writes) ? array.size - bytes + 1 : 0;
    return (ulong)(long)(ptrdiff_t)(address - array.base) - array.start < places;
}

/* Whether `bytes` bytes at `address` may be touched. */
CLMAGIC_INLINE bool clmagic_inside(
    clmagic_state *state, clmagic_array array, size_t address, ulong bytes, bool writes, uint site
) {
    bool fine = clmagic_holds(array, address, bytes, writes);
#ifdef CLMAGIC_KNOWN_ARRAYS
    /* A pointer of unknown origin may point into any of the kernel's arrays. */
    if (!fine && array.number == 1)
        for (int other = 0; other < CLMAGIC_KNOWN_ARRAYS; other++)
            fine |= clmagic_holds(state->known[other], address, bytes, writes);
#endif
    return clmagic_expect_long(state, fine, site | array.number, (ptrdiff_t)(address - array.base));
}

/* Whether `address` is a multiple of `bytes`. */
CLMAGIC_INLINE bool clmagic_aligned(clmagic_state *state, clmagic_array array, size_t address, uint bytes, uint site) {
    return clmagic_expect_long(state, address % bytes == 0, site | array.number, (ptrdiff_t)(address - array.base));
}

/* The commonest check, in 32 bits: an int subscript of a kernel's own parameter. The host gives the range. */
CLMAGIC_INLINE bool clmagic_among(clmagic_state *state, int index, uint first, uint count, uint tag) {
    return clmagic_expect(state, (uint)index - first < count, tag, index);
}

/* The same for a wider subscript. Unlike addresses, subscripts can be compared several at a time. */
CLMAGIC_INLINE bool clmagic_long_among(
    clmagic_state *state, long index, ulong start, ulong size, ulong bytes, uint tag
) {
    bool fine = ((ulong)index >= (start + bytes - 1) / bytes) & ((ulong)index < (start + size) / bytes);
    return clmagic_expect_long(state, fine, tag, index);
}

/* For a subscript of an array whose length is part of its type. */
CLMAGIC_INLINE bool clmagic_below(clmagic_state *state, long index, ulong length, uint site) {
    return clmagic_expect_long(state, (ulong)index < length, site, index);
}

CLMAGIC_INLINE bool clmagic_int_below(clmagic_state *state, int index, uint length, uint site) {
    return clmagic_expect(state, (uint)index < length, site, index);
}

/* The bounds of a struct's array field. If the field itself lies outside `whole`, that is the fault to report. */
CLMAGIC_INLINE clmagic_array clmagic_field(clmagic_array whole, size_t address, ulong bytes, uint number) {
    if (!whole.writable || !clmagic_holds(whole, address, bytes, false)) return whole;
    return clmagic_array_at(address, 0, bytes, number, true);
}

/* For an image, whose length the host does not know. */
CLMAGIC_INLINE bool clmagic_pixel(clmagic_state *state, int index, uint length, uint site) {
    return clmagic_expect_long(state, (uint)index < length, site, (long)((ulong)length << 32 | (uint)index));
}

/* For a read through a sampler. `range` is a SamplerRange, of report.py: 0 allows anything, and 2 is normalized. */
CLMAGIC_INLINE bool clmagic_int_sample(clmagic_state *state, int index, uint length, uint range, uint site) {
    bool fine = (range == 0) | ((uint)index < length);
    return clmagic_expect_long(state, fine, site, (ulong)length << 32 | (uint)index);
}

CLMAGIC_INLINE bool clmagic_float_sample(clmagic_state *state, float at, uint length, uint range, uint site) {
    float pixels = range == 2 ? at * length : at;
    bool fine = (range == 0) | ((pixels >= 0) & (pixels < length));
    return clmagic_expect_long(state, fine, site, (ulong)length << 32 | as_uint(pixels));
}

/* How many elements an asynchronous copy may move: all of them, or none. */
CLMAGIC_INLINE size_t clmagic_copied(
    clmagic_state *state, clmagic_array array, size_t address, size_t count, size_t stride, ulong bytes,
    bool writes, uint site
) {
    if (!count || !clmagic_inside(state, array, address, bytes, writes, site)) return 0;
    ulong step = stride * bytes, fitting = count;
    if (array.number != 1 && step) fitting = (array.base + array.start + array.size - bytes - address) / step + 1;
    size_t last = address + (fitting < count ? fitting : count - 1) * step;
    return clmagic_inside(state, array, last, bytes, writes, site) ? count : 0;
}
