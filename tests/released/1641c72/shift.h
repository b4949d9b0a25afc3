#define SHIFT 1000
