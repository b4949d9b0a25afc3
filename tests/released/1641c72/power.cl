//cl: -g x.size -o y[x]
//cl: -D EXPONENT=$exponent
#include "shift.h"
__kernel void power(__global const int *x, __global int *y) {
    int i = get_global_id(0);
    y[i] = 1;
    for (int j = 0; j < EXPONENT; j++) y[i] *= x[i];
    y[i] += SHIFT;
}
