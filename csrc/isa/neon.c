#define ISA neon
#define VECTOR_HEADER "../vector/neon.h"
#include "../kernels/all.h"
