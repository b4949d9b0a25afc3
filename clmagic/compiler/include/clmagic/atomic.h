/* Atomic functions for floats, which OpenCL C 1.2 lacks. Each returns the value that it found.
 *
 *     atomic_add_float(&total[0], x);        // __global
 *     atomic_add_local_float(&bins[bin], x); // __local
 */
#ifndef CLMAGIC_ATOMIC_H
#define CLMAGIC_ATOMIC_H

/* It starts from a guess, since a plain read would race with the others' writes. Bits are compared, so NaN ends it. */
#define CLMAGIC_ATOMIC_ADD(name, space, T, Bits, exchange)                                       \
    static inline T name(volatile space T *place, T x) {                                         \
        Bits guess, found = 0;                                                                   \
        do {                                                                                     \
            guess = found;                                                                       \
            found = exchange((volatile space Bits *)place, guess, as_##Bits(as_##T(guess) + x)); \
        } while (found != guess);                                                                \
        return as_##T(found);                                                                    \
    }

/* Positive floats are ordered as their bits are, and negative ones the other way round. A NaN changes nothing. */
#define CLMAGIC_ATOMIC_EXTREME(name, space, if_positive, if_negative, neutral)                   \
    static inline float name(volatile space float *place, float x) {                             \
        int bits = as_int(isnan(x) ? neutral : x);                                               \
        if (bits < 0) return as_float(if_negative((volatile space uint *)place, as_uint(bits))); \
        return as_float(if_positive((volatile space int *)place, bits));                         \
    }

CLMAGIC_ATOMIC_ADD(atomic_add_float, __global, float, uint, atomic_cmpxchg)
CLMAGIC_ATOMIC_ADD(atomic_add_local_float, __local, float, uint, atomic_cmpxchg)
CLMAGIC_ATOMIC_EXTREME(atomic_min_float, __global, atomic_min, atomic_max, INFINITY)
CLMAGIC_ATOMIC_EXTREME(atomic_min_local_float, __local, atomic_min, atomic_max, INFINITY)
CLMAGIC_ATOMIC_EXTREME(atomic_max_float, __global, atomic_max, atomic_min, -INFINITY)
CLMAGIC_ATOMIC_EXTREME(atomic_max_local_float, __local, atomic_max, atomic_min, -INFINITY)

#if defined(cl_khr_fp64) && defined(cl_khr_int64_base_atomics)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
CLMAGIC_ATOMIC_ADD(atomic_add_double, __global, double, ulong, atom_cmpxchg)
CLMAGIC_ATOMIC_ADD(atomic_add_local_double, __local, double, ulong, atom_cmpxchg)
#endif

#endif
