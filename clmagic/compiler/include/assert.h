/* `assert` is built in, so this header only does what C's does under NDEBUG. */

#ifdef NDEBUG
#undef assert
#define assert(condition) ((void)0)
#endif
