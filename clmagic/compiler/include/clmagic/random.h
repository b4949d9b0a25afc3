/* Random numbers, from Random123's Philox4x32-10, which ships with pyopencl.
 *
 *     random_state state = random_start(seed, get_global_id(0));
 *     float x = random_uniform(&state);
 *
 * Each pair of seed and stream has its own sequence. A draw of four numbers costs as much as a draw of one.
 */
#ifndef CLMAGIC_RANDOM_H
#define CLMAGIC_RANDOM_H

#include <pyopencl-random123/philox.cl>

typedef struct {
    ulong seed, stream, draws;
} random_state;

static inline random_state random_start(ulong seed, ulong stream) {
    random_state state = {seed, stream, 0};
    return state;
}

static inline uint4 random_uint4(random_state *state) {
    ulong draw = state->draws++;
    philox4x32_key_t key = {{(uint)state->seed, (uint)(state->seed >> 32)}};
    philox4x32_ctr_t counter = {{(uint)draw, (uint)(draw >> 32), (uint)state->stream, (uint)(state->stream >> 32)}};
    philox4x32_ctr_t bits = philox4x32(counter, key);
    return (uint4)(bits.v[0], bits.v[1], bits.v[2], bits.v[3]);
}

/* From 0 up to, but never, 1. */
static inline float4 random_uniform4(random_state *state) {
    return convert_float4(random_uint4(state) >> 8) * 0x1p-24f;
}

/* Mean 0 and deviation 1, by Box and Muller's method. */
static inline float4 random_normal4(random_state *state) {
    float4 u = (convert_float4(random_uint4(state)) + 0.5f) * 0x1p-32f;
    float2 radius = sqrt(-2.0f * log(u.lo)), angle = 2.0f * M_PI_F * u.hi;
    return (float4)(radius * cos(angle), radius * sin(angle));
}

static inline uint random_uint(random_state *state) { return random_uint4(state).x; }
static inline float random_uniform(random_state *state) { return random_uniform4(state).x; }
static inline float random_normal(random_state *state) { return random_normal4(state).x; }

/* From 0 to n - 1. It scales 64 bits, so no value is likelier than another by more than one part in 2^32. */
static inline uint random_below(random_state *state, uint n) {
    uint4 bits = random_uint4(state);
    return (uint)mul_hi(upsample(bits.x, bits.y), (ulong)n);
}

#endif
