#define ISA avx512
#define VECTOR_HEADER "../vector/avx512.h"
#include "../kernels/all.h"
