// The vendor's Matmul, called by the cube cores themselves.
#ifndef OPDSL_MATMUL_H
#define OPDSL_MATMUL_H

#include "kernel_operator.h"
#ifndef ASCENDC_CUBE_ONLY
#define ASCENDC_CUBE_ONLY
#endif
#include "lib/matmul_intf.h"

#endif
