#define SPBENCH_ISA avx2
#define SPBENCH_VECTOR_BYTES 32
#define SPBENCH_TARGET "avx2,fma,bmi,bmi2"
#include "isa_table.h"
