// The vendor's Matmul, called by the cube cores themselves.
#pragma once

#include "kernel_operator.h"
#ifndef ASCENDC_CUBE_ONLY
#define ASCENDC_CUBE_ONLY
#endif
#include "lib/matmul_intf.h"
