#define SPBENCH_ISA portable
#define SPBENCH_VECTOR_BYTES 16
#include "isa_table.h"
