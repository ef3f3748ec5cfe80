#define SPBENCH_ISA avx512
#define SPBENCH_VECTOR_BYTES 64
#define SPBENCH_TARGET "avx512f,avx512vl,avx512dq,avx512bw,avx2,fma,bmi,bmi2"
#include "isa_table.h"
