#include "logistic.h"

#ifndef YEARS
#error "Say how long to wait: -D YEARS=100"
#endif

__kernel void settle(__global const float *rate, __global float *population) {
    size_t i = get_global_id(0);
    float x = population[i];
    for (int year = 0; year < YEARS; year++)
        x = next_year(x, rate[i]);
    population[i] = x;
}
