// Starts a variant of `centre` on a stream. The tensors are in device memory.
#ifndef CENTRE_CUSTOM_LAUNCH_H
#define CENTRE_CUSTOM_LAUNCH_H

#include "op_kernel/centre_custom_tiling.h"

void Launch_variant_default(
    void* stream, uint8_t* xAddress, uint8_t* yAddress, const CentreCustomTilingData& tiling);

#endif
