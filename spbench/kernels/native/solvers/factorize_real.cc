#include "factorize.h"

namespace spbench {
template Header factorized(const Positions&, const double*, bool, double, int64_t, const Allocate&);
}
