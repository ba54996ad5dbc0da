#define ISA portable
#define PLAIN_C
#define VECTOR_HEADER "../vector/portable.h"
#include "../kernels/all.h"
