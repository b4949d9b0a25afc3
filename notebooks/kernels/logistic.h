// One year in the life of a population x, from 0 to 1, that breeds at rate r.
float next_year(float x, float r) {
    return r * x * (1 - x);
}
