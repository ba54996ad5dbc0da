/* The same kernels, but prefetching into the first-level cache. Zen 5 decodes about a tenth faster
 * that way, and Zen 4 about a fifth slower. */
#define PREFETCH_LOCALITY 3
#define kernels_avx512 kernels_avx512_zen5
#include "avx512.c"
