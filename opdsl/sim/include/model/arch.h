// The traits that decide which declarations a kernel sees. src/chip.cpp has all the others.
#pragma once

#define OPDSL_HAS_REGISTERS (__NPU_ARCH__ == 3510 || __NPU_ARCH__ == 5102)
#define OPDSL_HAS_SEPARATE_CUBES (__NPU_ARCH__ == 2201 || __NPU_ARCH__ == 3510)
