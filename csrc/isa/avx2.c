#define ISA avx2
#define VECTOR_HEADER "../vector/avx2.h"
#include "../kernels/all.h"
